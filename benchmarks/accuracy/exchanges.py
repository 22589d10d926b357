"""Keeps single runs of a recording as tests.

A recording quotes the outside data in its prompts. An exchange has only the model's replies and the name of
its question, and is refused if a reply quotes that data too.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from benchmarks.accuracy.questions import read_rows, words

FOLDER = Path(__file__).resolve().parents[2] / "tests/benchmarks/exchanges"
_OUTSIDE_QUESTIONS = ("workbench", "documents", "gsm8k", "bfcl", "nestful")
_DATA = re.compile(r'<(data[-\w]*) source="(?!context")[^\n]*\n(.*?)</\1>', re.DOTALL)
_IDENTIFIER = re.compile(r"[\w.]+@[\w.]+\w|\b\d{8}\b")
_PHRASE = 5  # words
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def exchange(set_name: str, case: dict[str, Any], recording: list[dict[str, Any]]) -> dict[str, Any]:
    """A question's part of the recording, without its text and the prompts. Raises ValueError."""
    runs = [line["run"] for line in recording if line.get("goal") == case["question"]]
    if len(runs) != 1:
        raise ValueError(f"the recording has {len(runs)} runs of its question")
    if not case["passed"]:
        raise ValueError("its run was wrong")
    lines = [line for line in recording if line["run"] == runs[0]]
    outside = [
        match[2] for text in _texts([line.get("asked") for line in lines]) for match in _DATA.finditer(text)
    ]
    outside += [case["question"]] if set_name in _OUTSIDE_QUESTIONS else []
    replies = "\n".join(_texts([line.get("reply") for line in lines]))
    if quoted := sorted(_pieces(replies) & _pieces("\n".join(outside))):
        raise ValueError(f"a reply quotes outside data: {quoted[0]!r}")
    kept = [{key: value for key, value in line.items() if key not in ("goal", "asked")} for line in lines]
    return {"set": set_name, "name": case["name"], "model_calls": case["usage"]["model_calls"], "lines": kept}


def as_recording(kept: dict[str, Any], question: str) -> str:
    """The text of a recording that replays an exchange."""
    header, *calls = kept["lines"]
    return "".join(json.dumps(line) + "\n" for line in [{**header, "goal": question}, *calls])


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _pieces(text: str) -> set[str]:
    split = words(text).split()
    phrases = (" ".join(split[start : start + _PHRASE]) for start in range(len(split) - _PHRASE + 1))
    return {*phrases, *_IDENTIFIER.findall(text)}


@click.command()
@click.argument("result", type=_FILE)
@click.argument("recording", type=_FILE)
@click.argument("names", nargs=-1)
@click.option("--to", "folder", type=click.Path(file_okay=False, path_type=Path), default=FOLDER)
def main(result: Path, recording: Path, names: tuple[str, ...], folder: Path) -> None:
    """Keep these questions' exchanges from the files of `--out` and `--record`. With no NAMES, list them.

    The check finds phrases, addresses and ids, but not single words: read a file before you commit it.
    """
    lines = read_rows(recording)
    cases = {
        case["name"]: (measured["set"], case)
        for measured in json.loads(result.read_bytes())["measured"]
        for case in measured["cases"]
    }
    if unknown := set(names) - cases.keys():
        raise click.UsageError(f"{result} has no question {min(unknown)}")
    for name in names or cases:
        try:
            kept = exchange(*cases[name], lines)
        except ValueError as error:
            click.echo(f"{name} can't be kept: {error}")
            continue
        if names:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.json").write_text(json.dumps(kept, indent=1) + "\n", "utf-8")
        click.echo(f"{name} {'is' if names else 'can be'} kept: {cases[name][1]['calls_by_role']}")


if __name__ == "__main__":
    main()
