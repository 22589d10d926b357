"""The file tools. Paths are relative to the workspace, and never lead out of it."""

from __future__ import annotations

import difflib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import Field

from goalgraph.plan.bounds import MAX_OUTPUT_BYTES
from goalgraph.plan.images import image_format, image_uri, open_image
from goalgraph.plan.references import as_text
from goalgraph.plan.text import decode_text, guessed_encoding, is_binary
from goalgraph.tools.builtin.backups import keep_backup, missing_folders, restore_file
from goalgraph.tools.builtin.changes import writing
from goalgraph.tools.builtin.documents.document import Document, Unreadable
from goalgraph.tools.builtin.documents.reading import MAX_DOCUMENT_BYTES, is_document, read_document
from goalgraph.tools.builtin.workspace import Workspace, as_tool_error, matches, open_regular, replace_file
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import ToolError, tool
from goalgraph.wording import clipped, some_of

_MAX_IMAGE_BYTES = MAX_OUTPUT_BYTES // 2  # base64 makes it a third longer
_MAX_LISTED = 100_000
_EXCERPT = 300
_REGEX_SECONDS = 2
_TABLE_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".db", ".db3", ".sqlite", ".sqlite3")
_LINE_END = re.compile(r"\r\n|\r|\n")
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")

Positive = Annotated[int, Field(ge=1)]


class _NotText(ToolError):
    pass


def _read_bytes(workspace: Workspace, path: str) -> bytes:
    """The bytes of a text file or a document."""
    with workspace.open(path) as file, as_tool_error(path):
        head, limit = file.read(4096), MAX_OUTPUT_BYTES
        if PurePath(path).name.startswith("~$") and is_document(path, head):
            raise _NotText(f"{path!r} is only Office's lock on an open file")
        if is_document(path, head):
            limit = MAX_DOCUMENT_BYTES
        elif is_binary(head):
            if PurePath(path).suffix.lower() in _TABLE_SUFFIXES:
                raise ToolError(f"{path!r} is not a text file; the tool query_table reads it")
            raise _NotText(f"{path!r} is not a text file")
        if os.fstat(file.fileno()).st_size > limit:
            raise ToolError(f"{path!r} is larger than the limit of {limit >> 20} MiB")
        return head + file.read(limit)


def _read(workspace: Workspace, path: str) -> tuple[Document, bool]:
    """A file's text, and whether it was converted from a PDF or an office file."""
    data = _read_bytes(workspace, path)
    if is_document(path, data):
        try:
            return read_document(path, data), True
        except Unreadable as error:
            raise ToolError(f"{path!r} can't be read: {error}") from None
    guess = guessed_encoding(data)
    warnings = (f"it is not valid Unicode, and was read as {guess}",) if guess else ()
    return Document([decode_text(data).replace("\r\n", "\n").replace("\r", "\n")], warnings=warnings), False


def _read_image(workspace: Workspace, path: str) -> str | None:
    with workspace.open(path) as file, as_tool_error(path):
        if not image_format(head := file.read(16)):
            return None
        if os.fstat(file.fileno()).st_size > _MAX_IMAGE_BYTES:
            raise ToolError(f"{path!r} is larger than the limit of {_MAX_IMAGE_BYTES >> 20} MiB for an image")
        data = head + file.read(_MAX_IMAGE_BYTES)
    if open_image(data) is None:
        raise ToolError(f"{path!r} is not a text file, and as an image it is damaged or of an unusual format")
    return image_uri(data)


def _tell(context: Context, path: str, document: Document) -> None:
    for text in (*document.warnings, *document.remarks):
        context.remark(f"{path}: {text}", warn=text in document.warnings)


def _lines(text: str) -> list[str]:
    """Split text into lines as an editor does. `splitlines` would also break at form feeds and the like."""
    return text.removesuffix("\n").split("\n")


@tool(idempotent=True)
def read_file(
    context: Context, path: str, start_line: Positive = 1, max_lines: Positive | None = None
) -> str:
    """Read a text, PDF, Word or PowerPoint file in the workspace, as text.

    An image comes as one that a model can look at.

    Args:
        path: The file, relative to the workspace.
        start_line: The first line to read.
        max_lines: How many lines to read. Default: all.
    """
    workspace = Workspace.of(context)
    if uri := _read_image(workspace, path):
        return uri
    document, is_converted = _read(workspace, path)
    _tell(context, path, document)
    text = document.text if is_converted else document.pages[0]
    if start_line == 1 and max_lines is None:
        return text
    lines = _lines(text)
    if start_line > len(lines):
        raise ToolError(f"{path!r} has only {len(lines):,} lines")
    return "\n".join(lines[start_line - 1 :][:max_lines])


def _find_files(workspace: Workspace, path: str, pattern: str, recursive: bool = True) -> Iterator[str]:
    if any(mark in path for mark in "*?") and not os.path.exists(workspace.locate(path)):
        path, pattern = ".", path
    start = workspace.existing(path)
    if not start.is_dir():
        return iter([workspace.relative(start)])
    prefix = "" if start == workspace.root else workspace.relative(start) + "/"
    return (
        entry
        for entry in workspace.entries(start, recursive=recursive)
        if any(matches(form.rstrip("/"), pattern or "*") for form in (entry, entry.removeprefix(prefix)))
    )


@tool(idempotent=True)
def list_files(context: Context, path: str = ".", pattern: str = "*", recursive: bool = True) -> list[str]:
    """List the paths of the files in the workspace.

    Args:
        path: The folder to list.
        pattern: Only names like this, such as *.csv.
        recursive: False lists one level, with its folders.
    """
    found = list(islice(_find_files(Workspace.of(context), path, pattern, recursive), _MAX_LISTED + 1))
    if len(found) > _MAX_LISTED:
        raise ToolError(f"there are more than {_MAX_LISTED:,} files; narrow `path` or `pattern`")
    return found


def _matcher(pattern: str) -> Callable[[str], list[int]]:
    """Return a function that gives the positions of a regular expression's matches in a text."""
    # Unlike `re`, this library can be timed out and lets other threads run, so no pattern hangs the process.
    import regex

    try:
        compiled = regex.compile(pattern, regex.IGNORECASE | regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"{pattern!r} is not a regular expression: {error}") from None

    def find(text: str) -> list[int]:
        try:
            return [
                match.start() for match in compiled.finditer(text, timeout=_REGEX_SECONDS, concurrent=True)
            ]
        except TimeoutError:
            raise ToolError(f"the pattern {pattern!r} takes too long; make it simpler") from None

    return find


class _Search:
    """One call of `search_files`."""

    def __init__(self, context: Context, pattern: str, is_regex: bool) -> None:
        self._context, self._workspace, self._is_regex = context, Workspace.of(context), is_regex
        self._find = self._find_typeset = _matcher(pattern if is_regex else re.escape(pattern))
        self._any = re.compile("" if is_regex else re.escape(pattern), re.IGNORECASE)
        if not is_regex:
            # Typesetting changes spaces and quotes, and a hyphen at a line's end may have been taken out.
            forms = {" ": r"\s+", "'": "['‘’]", '"': '["“”„]', "-": r"(?:[-‐‑–]\s?|(?<=\pL)(?=\pL))"}
            self._find_typeset = _matcher(
                "".join(forms.get(c) or re.escape(c) for c in re.sub(" +", " ", pattern))
            )
        self.unread: list[str] = []
        self.binary: list[str] = []

    def hits(self, path: str, glob: str) -> Iterator[tuple[dict[str, Any], int]]:
        """Each line that matches, with the number of matches in it."""
        for file in _find_files(self._workspace, path, glob):
            try:
                document, is_converted = _read(self._workspace, file)
            except _NotText as error:
                self.binary.append(file)
                if self._workspace.locate(path).is_file():
                    self.unread.append(str(error))
            except ToolError as error:
                self.unread.append(str(error))
            else:
                _tell(self._context, file, document._replace(remarks=()))
                yield from (
                    self._in_document(file, document) if is_converted else self._in_text(file, document)
                )

    def _in_text(self, file: str, document: Document) -> Iterator[tuple[dict[str, Any], int]]:
        if self._any.search(document.pages[0]):
            for number, line in enumerate(_lines(document.pages[0]), 1):
                if places := self._find(line):
                    yield {"path": file, "line": number, "text": _excerpt(line, places[0])}, len(places)

    def _in_document(self, file: str, document: Document) -> Iterator[tuple[dict[str, Any], int]]:
        lines = [(number, page, line) for number, (page, line) in enumerate(document.lines(), 1) if page]
        for index, (number, page, line) in enumerate(lines):
            places = self._find_typeset(line)
            if document.unit == "page" and not self._is_regex:  # a phrase may run on into the next lines
                longer = " ".join(text for _, _, text in lines[index : index + 3])
                starts = [place for place in self._find_typeset(longer) if place < len(line)]
                places, line = (starts, longer) if len(starts) > len(places) else (places, line)
            if places:
                hit = {"path": file, "line": number, "text": _excerpt(line, places[0])}
                yield hit | ({"page": page} if document.unit else {}), len(places)


@tool(idempotent=True)
def search_files(
    context: Context,
    pattern: Annotated[str, Field(min_length=1)],
    path: str = ".",
    glob: str = "*",
    regex: bool = False,
    max_matches: Positive = 100,
    count: bool = False,
) -> dict[str, Any]:
    """Find the lines that contain some text, in any case, also in PDF, Word and PowerPoint files.

    Gives `matches`, each with path, line and text.

    Args:
        pattern: The text to look for.
        path: The folder or file to search.
        glob: Only files with names like this, such as *.md.
        regex: Whether `pattern` is a regular expression.
        max_matches: Stop after this many, and set `more`.
        count: Count all instead. Gives `count` (of lines), `occurrences` and `by_file` {path: lines}.
    """
    search = _Search(context, pattern, regex)
    result: dict[str, Any]
    if count:
        by_file, occurrences = Counter[str](), 0
        for hit, times in search.hits(path, glob):
            by_file[hit["path"]] += 1
            occurrences += times
        result = {"count": by_file.total(), "occurrences": occurrences, "by_file": dict(by_file)}
    else:
        most = min(max_matches, _MAX_LISTED)
        found = [hit for hit, _ in islice(search.hits(path, glob), most + 1)]
        result = {"matches": found[:most], "more": len(found) > most}
        if result["more"]:
            context.remark(f"search_files stopped after {most:,} matches; `count` counts them all")
    if search.unread:
        context.remark(f"search_files left out: {some_of(search.unread, 10)}", warn=True)
    if search.binary:
        context.remark(f"search_files left out what is not text: {some_of(search.binary, 10)}")
    return result | ({"unread": search.unread} if search.unread else {})


search_files.later_arguments = ("count",)


def _excerpt(line: str, place: int) -> str:
    start = max(0, min(place - _EXCERPT // 3, len(line) - _EXCERPT))
    return "…" * (start > 0) + line[start : start + _EXCERPT].strip() + "…" * (start + _EXCERPT < len(line))


@tool(permission="sensitive", undo=restore_file)
def write_file(context: Context, path: str, content: Any, append: bool = False) -> dict[str, Any]:
    """Write a text file in the workspace, replacing what was there. Folders are created as needed.

    Args:
        path: The file, relative to the workspace.
        content: The text. Any other value is written as JSON.
        append: Add to the end of the file instead.
    """
    workspace = Workspace.of(context)
    real = workspace.locate(path)
    if real.is_dir() or path.endswith("/"):
        raise ToolError(f"{path!r} is a folder, not a file")
    data, folders = as_text(content).encode(errors="replace"), missing_folders(real)
    with (
        as_tool_error(path),
        workspace.parent_of(real, create=True) as (folder, name),
        writing(context, workspace, real),
    ):
        keep_backup(context, workspace, real, data, append=append, folders=folders)
        (_append if append else replace_file)(folder, name, data)
    return {"path": workspace.relative(real), "bytes": len(data)}


@tool(permission="sensitive", undo=restore_file)
def edit_file(
    context: Context, path: str, old: Annotated[str, Field(min_length=1)], new: str
) -> dict[str, Any]:
    """Replace one exact piece of text in a file in the workspace. Gives `path` and `line`.

    Args:
        path: The file, relative to the workspace.
        old: The text as it stands, with its indentation. It must occur exactly once.
        new: The text to put in its place.
    """
    workspace = Workspace.of(context)
    real = workspace.existing(path)
    with as_tool_error(path), workspace.parent_of(real) as (folder, name), writing(context, workspace, real):
        data = _read_bytes(workspace, path)
        if is_document(path, data):
            raise ToolError(f"{path!r} is not plain text, so it can't be edited")
        text, encoding = _decoded_exactly(path, data)
        start, end = _only_place(path, text, old)
        # `read_file` shows every line end as \n, so new lines get the ending that the file has there.
        ending = _LINE_END.search(text, start) or _LINE_END.search(text)
        new = _LINE_END.sub(ending[0] if ending else "\n", new)
        if text[start:end] == new:
            raise ToolError("`old` and `new` are the same, so nothing would change")
        try:
            data = (text[:start] + new + text[end:]).encode(encoding)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise ToolError(f"{path!r} is in the encoding {encoding}, which has no {character!r}") from None
        keep_backup(context, workspace, real, data)
        replace_file(folder, name, data)
    return {"path": workspace.relative(real), "line": _line_at(text, start)}


def _decoded_exactly(path: str, data: bytes) -> tuple[str, str]:
    """The text with its byte order mark, and the encoding that gives the very same bytes back."""
    read = decode_text(data)
    for encoding in (guessed_encoding(data) or "utf-8", *_WIDE_ENCODINGS):
        with suppress(UnicodeError):
            text = data.decode(encoding)
            if text.lstrip("\ufeff") == read and text.encode(encoding) == data:
                return text, encoding
    raise ToolError(f"{path!r} has bytes that fit no encoding, which an edit would damage")


def _only_place(path: str, text: str, old: str) -> tuple[int, int]:
    """The span of `old` in the text, whatever the line ends. Raises ToolError unless there is just one."""
    pattern = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)".join(map(re.escape, _LINE_END.split(old)))
    places = [found.span(1) for found in islice(re.finditer(f"(?=({pattern}))", text), 100)]
    if len(places) == 1:
        return places[0]
    if places:
        lines = some_of(dict.fromkeys(str(_line_at(text, start)) for start, _ in places), 10)
        raise ToolError(f"`old` occurs more than once in {path!r}, in line {lines}. Add the text around it")
    raise ToolError(f"`old` is not in {path!r}, so nothing was changed{_nearest(text, old)}")


def _nearest(text: str, old: str) -> str:
    """A hint that quotes the lines which are most like `old`."""
    lines, wanted = _LINE_END.split(text)[:20_000], _LINE_END.split(old.strip("\r\n"))
    longest = max(wanted, key=lambda line: len(line.strip()))
    stripped = [line.strip()[:_EXCERPT] for line in lines]
    close = difflib.get_close_matches(longest.strip()[:_EXCERPT], stripped, 1)
    if not close:
        return ""
    first = max(stripped.index(close[0]) - wanted.index(longest), 0)
    quoted = clipped("\n".join(lines[first : first + len(wanted)]), 2000)
    return f". The nearest text starts in line {first + 1}:\n{quoted}"


def _line_at(text: str, position: int) -> int:
    return len(_LINE_END.findall(text, 0, position)) + 1


def _append(folder: int | None, name: str, data: bytes) -> None:
    with open(open_regular(name, os.O_RDWR | os.O_APPEND | os.O_CREAT, folder), "r+b") as file:
        head = file.read(2**16)
        if b"\0" in head or head.decode(errors="replace").rstrip("\ufffd").count("\ufffd"):
            raise OSError("the file is in another encoding, which added text would damage; rewrite it whole")
        file.write(data)
