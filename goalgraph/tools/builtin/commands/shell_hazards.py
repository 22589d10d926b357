"""Refuses a referenced value that quoting can't protect, because the command evaluates it a second time.

Bash evaluates a variable's value in arithmetic, and `eval`, `sh -c` or `python -c` parse their argument.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from goalgraph.plan.references import BadReference, as_text

PLACEHOLDER = "\0"
INTEGER = re.compile(r"-?[0-9]+")

_COMMAND = r"(?<![\w.$-])"
_ARITHMETIC = re.compile(
    r"\(\(.*?\)\)|\$\[.*?\]|\[\[[^\n]*?\s-(?:eq|ne|lt|le|gt|ge)\s[^\n]*?\]\]"
    rf"|{_COMMAND}(?:let\s|(?:declare|typeset|local)\s+-\w*i)[^;&|\n]*"
    r"|(?<=\w)\[[^\]\s]*\](?=\+?=|[}:])|(?<=\w):(?![-=+?])[^}\s]*\}",
    re.DOTALL,
)
# These take a variable's name, and bash evaluates a subscript in it.
_TAKES_NAME = re.compile(
    rf"{_COMMAND}(?:read|unset|declare|typeset|local|export|readonly|mapfile|readarray|wait)\s|\s-v\s|\$\{{!"
)
_EXPANSION = re.compile(r"\$[({]|`")
_WORD = r"""(?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.|[^\s'"\\;|&()<>])++"""
_ASSIGNMENT = re.compile(rf"(?<![\w-])(\w+)\+?=({_WORD})|{_COMMAND}for\s+(\w+)\s+in\s([^;\n]*)", re.DOTALL)
_INTERPRETER = r"(?:(?:ba|da|z|k)?sh|python[\d.]*|perl|ruby|node|php)"
_PROGRAM = re.compile(
    rf"{_COMMAND}(?:{_INTERPRETER}(?:\s+-[\w-]+)*?\s+-[a-z]*[cer]\s+(?P<inline>{_WORD})"
    rf"|[gm]?awk(?:\s+-[Fv]\s*{_WORD})*\s+(?!-)(?P<awk>{_WORD})"
    rf"|(?:trap|sed(?:\s+-[\w.]+)*)\s+(?!-)(?P<script>{_WORD})"
    rf"|(?:eval|ssh\s+{_WORD})(?P<words>(?:[ \t]+{_WORD})+)"
    rf"""|{_INTERPRETER}(?:\s+-\w*)*\s*<<-?\s*['"]?(?P<end>\w+)[^\n]*\n(?P<body>.*?)(?:\n\t*(?P=end)\b|\Z))""",
    re.DOTALL,
)
_SYNTAX = re.compile(r"""['"`\\\n\r();$|&<>{}]""")


def check_values(command: str, values: Sequence[Any]) -> None:
    """`command` has a placeholder for each of the values. Raises BadReference."""

    def within(start: int, end: int) -> Sequence[Any]:
        return values[command.count(PLACEHOLDER, 0, start) : command.count(PLACEHOLDER, 0, end)]

    arithmetic = " ".join(_ARITHMETIC.findall(command))
    joined = "".join(map(as_text, values))  # two values may each hold a half
    subscript = re.search(r"\w\[", joined)
    if (
        subscript
        and _EXPANSION.search(joined, subscript.end())
        and (arithmetic or _TAKES_NAME.search(command))
    ):
        shown = joined[subscript.start() :][:60]
        raise BadReference(f"this command could make the shell run the subscript in {shown!r}")
    for span in _evaluated_spans(command, arithmetic):
        for value in within(*span):
            if not INTEGER.fullmatch(text := as_text(value).strip()):
                raise BadReference(f"the shell would evaluate {text[:60]!r}, and it is not a whole number")
    for match in _PROGRAM.finditer(command):
        group = next(name for name in ("inline", "awk", "script", "words", "body") if match[name] is not None)
        if match[group].strip("\"' \t\n") == PLACEHOLDER:  # the whole program comes from another step
            continue
        check_inert(within(*match.span(group)), match[0].split()[0])


def check_inert(values: Sequence[Any], reader: str) -> None:
    """Refuse values that have syntax in them, for a place that `reader` parses as code."""
    for text in _texts(list(values)):
        if _SYNTAX.search(text):
            raise BadReference(
                f"{text[:60]!r} would be read as code by {reader}; pass the value as an argument of its own"
            )


def _evaluated_spans(command: str, arithmetic: str) -> Iterator[tuple[int, int]]:
    """The parts of the command whose text reaches arithmetic, by `let` or through variables."""
    for match in re.finditer(rf"{_COMMAND}let\s[^;&|\n]*", command):
        yield match.span()
    names = set(re.findall(r"(?<![#\w{])\{?([A-Za-z_]\w*)", arithmetic))
    # What a substitution prints is not the value that went into it.
    pending = [
        match
        for match in _ASSIGNMENT.finditer(command)
        if not re.search(r"\$\(|`", match[2] or match[4]) and not command.startswith("(", match.end())
    ]
    while reached := [match for match in pending if (match[1] or match[3]) in names]:
        for match in reached:
            pending.remove(match)
            names.update(re.findall(r"\$\{?(\w+)", match[0]))
            yield match.span()


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)
