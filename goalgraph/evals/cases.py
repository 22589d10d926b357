"""The cases of an evaluation, and the files that hold them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.code import read_code
from goalgraph.plan.json_syntax import SyntaxFault, parse_json
from goalgraph.plan.loading import BATCH_SUFFIXES, parse_data, read_file, text_of
from goalgraph.plan.references import Variable
from goalgraph.runs.goals import json_data

if TYPE_CHECKING:
    from goalgraph.runs.result import Result

NO_ANSWER: Any = type("NoAnswer", (), {"__repr__": lambda _: "NO_ANSWER"})()  # None is a possible answer
_FILE_KEYS = ("name", "context", "goal", "answer", "expect", "judge", "status")
_STATUSES = ("succeeded", "partial", "failed", "waiting", "timed_out", "any")
_VARIABLES = ("output", "calls", "context")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|//[^\n]*|#[^\n]*|/\*.*?\*/|[\[\]{},]|[^\s\[\]{},"]+', re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Case:
    """One input for a goal, and the checks that its run must pass.

    Args:
        name: A name that no other case has. A baseline follows cases by their names.
        context: Fields to lay over the goal's `context`.
        goal: A goal's text, or goal keys to lay over the goal.
        answer: The JSON value that the answer must equal.
        expect: A Python expression that must be true, or a list of them.
        judge: A rubric, by which a model passes or fails the run.
        status: How the run must end: `succeeded`, `partial`, `failed`, `waiting`, `timed_out` or `any`.
        tools: Python tools for this case alone.
        check: A function of the run's `Result`. It fails the case by returning False or by an `assert`.
    """

    name: str = ""
    context: Any = None
    goal: str | Mapping[str, Any] | None = None
    answer: Any = NO_ANSWER
    expect: str | Sequence[str] = ()
    judge: str | None = None
    status: str = "succeeded"
    tools: Sequence[Any] = ()
    check: Callable[[Result], bool | None] | None = None
    place: str = ""  # the file and line, for messages
    fault: str = ""  # why the case can't be run

    @property
    def expressions(self) -> Sequence[str]:
        return [self.expect] if isinstance(self.expect, str) else self.expect


Cases = str | os.PathLike[str] | Iterable[Case | Mapping[str, Any]]


def read_cases(given: Cases) -> list[Case]:
    """The cases, each with a name of its own. A broken one has a `fault`, so that the others still run."""
    if isinstance(given, str | os.PathLike):
        source = os.fspath(given)
        entries = [(f"{source}, line {line}", f"line {line}", data) for line, data in _entries(Path(source))]
    else:
        source = "the list of cases"
        entries = [(f"case {number}", f"case {number}", data) for number, data in enumerate(given, 1)]
    if not entries:
        raise InputError(f"{source} holds no cases")
    cases: dict[str, Case] = {}
    for place, default_name, data in entries:
        case = _checked(data)
        name, fault = case.name or default_name, case.fault
        if name in cases:
            name, fault = f"{name} ({default_name})", f"its name is also that of {cases[name].place}"
        cases[name] = replace(case, name=name, place=place, fault=fault and f"{place}: {fault}")
    return list(cases.values())


def _checked(data: Any) -> Case:
    if isinstance(data, SyntaxFault):
        return Case(fault=f"it can't be read as JSON: {data.cause}")
    if isinstance(data, Mapping):
        case = Case(**{key: data[key] for key in _FILE_KEYS if data.get(key) is not None})
        case = replace(case, answer=data.get("answer", NO_ANSWER))
        unknown = [str(key) for key in data if key not in _FILE_KEYS]
    elif isinstance(data, Case):
        case, unknown = data, []
    else:
        return Case(fault=f"a case is an object with keys such as name, context and answer, not {data!r:.60}")
    faults = [f"unknown key {key!r}{did_you_mean(key, _FILE_KEYS)}" for key in unknown] or [*_faults(case)]
    if not faults and case.answer is not NO_ANSWER:
        try:
            case = replace(case, answer=json_data(case.answer, "`answer`"))
        except InputError as error:
            faults = [str(error)]
    return replace(case, name=str(case.name), fault="; ".join(faults))


def _faults(case: Case) -> Iterator[str]:
    if not isinstance(case.goal, str | Mapping | None):
        yield "`goal` is a goal's text, or an object with goal keys"
    if case.judge is not None and not (isinstance(case.judge, str) and case.judge.strip()):
        yield "`judge` is a rubric, as text"
    if case.status not in _STATUSES:
        yield f"`status` is one of {', '.join(_STATUSES)}, not {case.status!r:.60}"
    if not isinstance(case.expect, str | list | tuple) or not all(type(e) is str for e in case.expressions):
        yield "`expect` is an expression as text, or a list of them"
        return
    for expression in case.expressions:
        code = read_code(expression)
        faults = code.faults or [
            f"unknown name {read.name!r}; there are {', '.join(_VARIABLES)}"
            for read in code.reads
            if isinstance(read, Variable) and read.name not in _VARIABLES
        ]
        if not faults and (code.calls_tools or not code.has_value):
            faults = ["it can't call tools" if code.calls_tools else "it must end in an expression"]
        yield from (f"expect: {fault}" for fault in faults)


def _entries(path: Path) -> list[tuple[int, Any]]:
    """Each case of a file as data, with its line."""
    text = text_of(read_file(path), str(path))
    if path.suffix.lower() in BATCH_SUFFIXES and not re.match(r"\s*\[", text):
        lines = (
            (number, line.strip().strip("\ufeff\x1a")) for number, line in enumerate(text.split("\n"), 1)
        )
        return [(number, _parsed(line)) for number, line in lines if line and line[0] not in "#/"]
    data = parse_data(text, name=str(path))
    is_wrapped = isinstance(data, dict) and list(data) == ["cases"]
    listed = data["cases"] if is_wrapped else data
    if not isinstance(listed, list):
        raise InputError(f"{path} should hold a list of cases. For a case on each line, name it .jsonl")
    starts = _json_item_lines(text, 1 + is_wrapped)
    if len(starts) != len(listed) or path.suffix.lower() in (".yaml", ".yml"):
        starts = _yaml_item_lines(text, 1 + is_wrapped)
    return list(zip(starts, listed, strict=True))


def _parsed(line: str) -> Any:
    try:
        return parse_json(line.removesuffix(","))
    except SyntaxFault as fault:
        return fault


def _json_item_lines(text: str, depth: int) -> list[int]:
    """The line on which each item of the list at this depth starts. The parser gives no positions."""
    starts, level, previous, line, counted = [], 0, "", 1, 0
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token[0] in "#/":
            continue
        if level == depth and previous in ("[", ",") and token != "]":
            line, counted = line + text.count("\n", counted, match.start()), match.start()
            starts.append(line)
        level += (token in ("[", "{")) - (token in ("]", "}"))
        previous = token
    return starts


def _yaml_item_lines(text: str, depth: int) -> list[int]:
    import yaml

    starts, level = [], 0
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if level == depth and isinstance(event, yaml.NodeEvent) and event.start_mark:
            starts.append(event.start_mark.line + 1)
        level += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
    return starts
