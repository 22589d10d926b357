"""Goals from files, as people save them. Every function here raises InputError, with the place and cause."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.bounds import MAX_GOAL_BYTES
from goalgraph.plan.goal import Goal
from goalgraph.plan.json_syntax import SyntaxFault, parse_json
from goalgraph.plan.text import decode_text, is_binary

BATCH_SUFFIXES = (".jsonl", ".ndjson")
_JSON_SUFFIXES = (".json", ".jsonc", ".json5", *BATCH_SUFFIXES)
_YAML_SUFFIXES = (".yaml", ".yml")
GOAL_SUFFIXES = (*_JSON_SUFFIXES, *_YAML_SUFFIXES)

_JSON_START = re.compile(r"(?:\s++|#[^\n]*+)*+(?:[{\[]|/[/*])")
_FENCED = re.compile(r"\s*```[a-z5]*[ \t]*\n")
_ONE_LIST = re.compile(r"\s*\[[ \t]*\n")
_EXCERPT_WIDTH = 30
_STEP_KEYS = {"steps", "tasks"}


def load_goal(path: str | os.PathLike[str], *, bare_plan: bool = False) -> Goal:
    """The goal in a JSON or YAML file, whose folder becomes the workspace.

    With `bare_plan`, the file may hold a plan and nothing else.
    """
    path = Path(path)
    return _located(parse_goal(read_file(path), name=str(path), bare_plan=bare_plan), path)


def parse_goal(source: bytes | str, *, name: str = "the goal", bare_plan: bool = False) -> Goal:
    """The goal in a text. `name` stands for it in messages, and a suffix there tells its syntax."""
    return _goal_from(parse_data(source, name=name), name, bare_plan)


def load_batch(path: str | os.PathLike[str]) -> Iterator[tuple[int, Goal | InputError]]:
    """Each goal of a JSON lines file, or what is wrong with it, by line number."""
    path = Path(path)
    text = text_of(read_file(path), str(path))
    if _ONE_LIST.match(text):
        raise InputError(
            f"{path} holds a JSON list. A batch has one goal on each line, and no brackets round them"
        )
    numbered = [
        (number, written)
        for number, line in enumerate(text.split("\n"), 1)
        if (written := line.strip().strip("\ufeff\x1a")) and not written.startswith(("#", "//"))
    ]
    if not numbered:
        raise InputError(f"{path} holds no goals")
    whole_path = Path(os.path.abspath(path))  # now: the lines are read later, perhaps from another folder
    return ((number, _batch_goal(line, str(path), whole_path, number)) for number, line in numbered)


def parse_data(source: bytes | str, *, name: str) -> Any:
    """JSON or YAML as plain data, within the limits on size and nesting."""
    text = text_of(source, name)
    if not text.strip():
        raise InputError(f"{name} is empty")
    suffix = Path(name).suffix.lower()
    is_json = suffix in _JSON_SUFFIXES or (suffix not in _YAML_SUFFIXES and _JSON_START.match(text))
    try:
        if is_json:
            return parse_json(text)
        from goalgraph.plan.yaml_syntax import parse_yaml

        return parse_yaml(text)
    except SyntaxFault as fault:
        message = f"{name} can't be read as {'JSON' if is_json else 'YAML'}"
        raise InputError(message, [_described(fault, text)]) from None


def is_bare_plan(data: Any) -> bool:
    if not isinstance(data, dict):
        return isinstance(data, list)
    keys = {key.lower() for key in data}
    return bool(keys & _STEP_KEYS) and keys <= {*_STEP_KEYS, "answer", "goal"}


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return read_stream(file)
    except FileNotFoundError:
        siblings = os.listdir(path.parent) if os.access(path.parent, os.R_OK) else []
        raise InputError(f"{path}: no such file{did_you_mean(path.name, siblings[:5000])}") from None
    except (OSError, ValueError) as error:
        cause = "it is a folder" if os.path.isdir(path) else getattr(error, "strerror", None) or error
        raise InputError(f"{path} can't be read: {cause}") from None


def read_stream(stream: IO[bytes]) -> bytes:
    """No more than it takes to tell that the size limit is passed."""
    return stream.read(MAX_GOAL_BYTES + 1)


def text_of(source: bytes | str, name: str) -> str:
    """A file's text, whatever its encoding and line ends."""
    if len(source) > MAX_GOAL_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_GOAL_BYTES >> 20} MiB")
    if isinstance(source, bytes):
        if is_binary(source):
            raise InputError(f"{name} is not a text file: save it as plain JSON or YAML")
        source = decode_text(source)
    text = source.lstrip("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if fence := _FENCED.match(text):  # pasted from a chat or a page; its lines keep their numbers
        text = "\n" * fence[0].count("\n") + text[fence.end() :].rstrip().removesuffix("```")
    return text


def _goal_from(data: Any, name: str, bare_plan: bool = False) -> Goal:
    keys = {key.lower(): key for key in data} if isinstance(data, dict) else {}
    if bare_plan and is_bare_plan(data):
        remark = data[keys["goal"]] if "goal" in keys else None
        data = {"goal": remark or f"The plan in {Path(name).name}", "plan": data}
    elif isinstance(data, list) or (_STEP_KEYS & keys.keys() and "plan" not in keys):
        shape = '{"goal": "...", "plan": {"steps": [...]}}'
        raise InputError(f'{name} is not a goal file: its steps belong under the key "plan", as in {shape}')
    elif not isinstance(data, dict):
        raise InputError(f'{name} should hold an object with the key "goal", not {data!r:.60}')
    return Goal.read(data, what=name)


def _batch_goal(line: str, file_name: str, path: Path, number: int) -> Goal | InputError:
    name = f"{file_name}, line {number}"
    try:
        return _located(_goal_from(parse_json(line.removesuffix(",")), name), path)
    except SyntaxFault as fault:
        return InputError(f"{name} can't be read as JSON", [_described(fault, line, first_line=number)])
    except InputError as error:
        return error


def _located(goal: Goal, path: Path) -> Goal:
    """A pipe, such as /dev/stdin or a shell's <(...), has no folder of its own."""
    path = Path(os.path.abspath(path))
    return goal.located(path.parent, path) if path.is_file() and path.parts[1] != "dev" else goal


def _described(fault: SyntaxFault, text: str, first_line: int = 1) -> str:
    if fault.line is None:
        return fault.cause
    lines = text.split("\n", fault.line)
    line = lines[fault.line - 1] if fault.line <= len(lines) else ""
    near = line[max(fault.column - _EXCERPT_WIDTH, 0) : fault.column + _EXCERPT_WIDTH].strip()
    place = f"line {fault.line + first_line - 1}, column {fault.column}"
    return f"{place}: {fault.cause}" + (f", near: {near}" if near else "")
