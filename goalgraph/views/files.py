"""The files that a run wrote, for the page and for the terminal."""

from __future__ import annotations

from typing import Any

from goalgraph.record import RunRecord
from goalgraph.views.formatting import one_line, printable
from goalgraph.wording import some_of

_MAX_ON_PAGE = 200
_MAX_IN_LINE = 10


def files_data(record: RunRecord) -> dict[str, Any]:
    """The files for the page. It is fetched again and again during a run, so pictures wait for the end."""
    files = record.files.lasting()
    kinds = ("text", "diff") if record.status == "running" else ("text", "diff", "picture")
    chosen = set(sorted(files, key=lambda path: "picture" not in files[path].last)[:_MAX_ON_PAGE])
    shown = [
        {"path": path, "state": file.state, "size": file.last["size"], "step": file.step}
        | {kind: content for kind, content in file.last.items() if kind in kinds}
        for path, file in files.items()
        if path in chosen
    ]
    return {"shown": shown, "more": len(files) - len(shown)}


def files_lines(record: RunRecord) -> list[str]:
    """A line that names the files written, and one for those removed."""
    removed = [path for path, file in record.files.by_path.items() if file.state == "removed"]
    return [
        f"{verb} {some_of([one_line(path, 200) for path in paths], _MAX_IN_LINE)}"
        for verb, paths in (("Wrote", record.files.paths()), ("Removed", removed))
        if paths
    ]


def changes_text(record: RunRecord) -> str:
    """Each file as the run left it: a diff, the text of a new one, or only what became of it."""
    parts = []
    for path, file in record.files.lasting().items():
        content = file.last.get("diff") or file.last.get("text", "")
        same = ", with the same text as before" * (file.last.get("diff") == "")
        lines = [f"{one_line(path, 1000)} was {'written' if same else file.state}{same}"]
        parts.append("\n".join(lines + [printable(line) for line in content.splitlines()]))
    return "\n\n".join(parts) or "The run's built-in tools wrote no file."
