"""Questions with the rules by which a run of them is right, and the sets that suit a small model."""

from __future__ import annotations

import json
import math
import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any

from goalgraph.plan.references import as_text
from goalgraph.tools.define.tool import Tool

Call = tuple[str, dict[str, Any]]  # a tool's name and arguments

_NUMBER = re.compile(r"-?\d[\d,]*\.?\d*")
_OUTPUT = re.compile(r"\$(var\d+)(?:\.(\w+))?[^$]*\$")
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
_DISTRACTORS = 2
_CITATION = re.compile(r"\[[^\[\]]*:\d[^\[\]]*\]")
_ARTICLES = re.compile(r" (?:a|an|the)(?= )")


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    tools: Sequence[Tool | str]
    is_right: Callable[[Any, list[Call]], bool]  # from the answer, and the distinct calls that succeeded
    keys: Mapping[str, Any] | None = None  # more keys of its goal
    group: str = ""  # questions that are alike, which no split parts
    expected: Any = None  # for people to read


def read_rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def with_answers(path: Path, tools: Sequence[str]) -> list[Question]:
    """JSON lines with `question` and `answer`."""

    def question(number: int, row: dict[str, Any]) -> Question:
        expected = as_text(row["answer"])
        return Question(
            str(row.get("id", number)), row["question"], tools, lambda answer, _: says(answer, expected)
        )

    return [question(number, row) for number, row in enumerate(read_rows(path), 1)]


def says(answer: Any, expected: str) -> bool:
    """A number must be the last one in the answer. Other text must stand in it as whole words."""
    text = "" if answer is None else as_text(answer)
    if not _NUMBER.fullmatch(expected):
        return words(expected) in words(text)
    numbers = [float(number.replace(",", "")) for number in _NUMBER.findall(f"{expected} {text}")]
    return len(numbers) > 1 and math.isclose(numbers[0], numbers[-1])


def with_final_line(
    id: str, text: str, tools: Sequence[Tool | str], expected: Any, keys: Mapping[str, Any] | None = None
) -> Question:
    """A question that is judged by its answer's last line, so that naming every candidate gains nothing."""
    asked = f"{text.strip()} End with a line `Answer: ...` that holds only the answer."
    return Question(id, asked, tools, lambda answer, _: _ends_in(answer, expected), keys, "", expected)


def _ends_in(answer: Any, expected: Any) -> bool:
    """A float may be off by its rounding to two places, and a list may come in any order."""
    text = re.split(r"(?i)\banswer\W{0,2}:", "" if answer is None else as_text(answer))[-1]
    line = _CITATION.sub("", text).strip(" *`\n").split("\n")[0]
    if isinstance(expected, int | float):
        numbers = [float(number.replace(",", "")) for number in _NUMBER.findall(line.replace("\u2212", "-"))]
        return bool(numbers) and abs(numbers[0] - expected) < 0.0101
    if isinstance(expected, list):
        items = [item for item in re.split(r"[,;]|\band\b", line) if item.strip()]
        return len(items) == len(expected) and all(words(each) in words(line) for each in expected)
    if expected in ("yes", "no"):
        return words(line).startswith(words(expected))
    wanted, said = (_ARTICLES.sub("", words(each)) for each in (expected, line))
    # One wording is all that a set gives, so "Sergei Tokarev" stands for "Sergei Aleksandrovich Tokarev".
    is_short_form = set(said.split()) <= set(wanted.split()) and 2 * len(said.split()) >= len(wanted.split())
    return wanted in said or is_short_form


def words(text: str) -> str:
    return " {} ".format(" ".join(re.findall(r"\w+", text.lower())))


def gsm8k(data: Path) -> list[Question]:
    return with_answers(data / "gsm8k.jsonl", ["calculator"])


def _stand_in(name: str, description: str, parameters: dict[str, Any], value: Any, **options: Any) -> Tool:
    """These sets describe tools but don't implement them, so only the calls can be judged."""

    async def call(args: dict[str, Any], context: Any) -> Any:
        return value

    return Tool.from_schema(name, description, parameters, call, idempotent=True, **options)


def _paired(expected: Sequence[Any], calls: list[Call], fits: Callable[[Any, Call], bool]) -> bool:
    """Whether the calls are the expected ones, in any order, with none to spare."""
    return len(calls) == len(expected) and any(all(map(fits, expected, each)) for each in permutations(calls))


def bfcl(data: Path) -> list[Question]:
    """Right if exactly the expected calls are made, each argument with an accepted value."""

    def question(row: dict[str, Any]) -> Question:
        tools = [
            _stand_in(tool["name"], tool["description"], _json_schema(tool["parameters"]), "done")
            for tool in row["tools"]
        ]
        return Question(
            row["id"], row["question"], tools, lambda _, calls: _paired(row["answers"], calls, _accepted_call)
        )

    return [question(row) for row in read_rows(data / "bfcl.jsonl")]


def _json_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    converted = {key: _json_schema(value) for key, value in schema.items()}
    if isinstance(kind := converted.get("type"), str):
        converted["type"] = _JSON_TYPES.get(kind, kind)
    return {key: value for key, value in converted.items() if (key, value) != ("type", "any")}


def _accepted_call(expected: dict[str, Any], call: Call) -> bool:
    return call[0] in expected and _accepted(call[1], expected[call[0]])


def _accepted(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):  # each field has a list of accepted values, in which "" stands for absent
        return (
            isinstance(value, dict)
            and value.keys() <= wanted.keys()
            and all(any(_accepted(value.get(key, ""), each) for each in wanted[key]) for key in wanted)
        )
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(_accepted, value, wanted))
    if isinstance(wanted, str) and isinstance(value, str):
        return words(value) == words(wanted)
    return bool(value == wanted)


def nestful(data: Path) -> list[Question]:
    """Right if exactly the expected tools are called, and each output reaches the argument that needs it.

    Arguments that come from the question's text are not judged: the set gives only one wording of each.
    """
    specs = {spec["name"]: spec for spec in json.loads((data / "plans/nestful_tools.json").read_bytes())}

    def question(row: dict[str, Any]) -> Question:
        by_label = {call["label"]: call["name"] for call in row["calls"]}
        needed = sorted(set(by_label.values()))
        chance = random.Random(row["id"])
        names = [*needed, *chance.sample(sorted(specs.keys() - set(needed)), _DISTRACTORS)]
        chance.shuffle(names)

        def fits(expected: dict[str, Any], call: Call) -> bool:
            return call[0] == expected["name"] and all(
                _carries(call[1].get(argument), by_label[label], field)
                for argument, value in expected["arguments"].items()
                for label, field in _OUTPUT.findall(as_text(value))
            )

        tools = [_nestful_tool(specs[name]) for name in names]
        return Question(row["id"], row["input"], tools, lambda _, calls: _paired(row["calls"], calls, fits))

    return [question(row) for row in read_rows(data / "plans/nestful.jsonl") if _can_run(row["calls"], specs)]


def _can_run(calls: list[dict[str, Any]], specs: dict[str, Any]) -> bool:
    """Some of the set's plans don't fit its own tool descriptions, so that no model could match them."""
    outputs = {call["label"]: specs[call["name"]]["output_parameters"] for call in calls}
    for call in calls:
        parameters, given = specs[call["name"]]["parameters"], call["arguments"].keys()
        required = {name for name, about in parameters.items() if about.get("required")}
        read = _OUTPUT.findall(as_text(call["arguments"]))
        if not required <= given <= parameters.keys() or any(
            f and f not in outputs[step] for step, f in read
        ):
            return False
    return True


def _carries(value: Any, tool: str, field: str) -> bool:
    """A whole output holds its fields' markers too, but does not count as one of them."""
    text = as_text(value)
    return f"{tool}:{field}" in text and not (field and f'"{field}":' in text)


def _nestful_tool(spec: dict[str, Any]) -> Tool:
    # The markers that stand for outputs are text, so the arguments have no types.
    parameters = {
        "type": "object",
        "properties": {
            name: {"description": about.get("description", "")} for name, about in spec["parameters"].items()
        },
        "required": [name for name, about in spec["parameters"].items() if about.get("required")],
    }
    fields = list(spec["output_parameters"])
    returns = {"type": "object", "properties": {field: {"type": "string"} for field in fields}}
    value = {field: f"{spec['name']}:{field}" for field in fields}
    return _stand_in(spec["name"], spec["description"], parameters, value, returns=returns)
