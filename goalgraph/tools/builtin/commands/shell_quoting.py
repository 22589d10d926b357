"""Insert referenced values into a shell command, so that each is one word and never code.

In a simple command the value is quoted in place, which is easiest to read for a person who approves it. After
anything that nests (substitutions, here-documents), it is assigned to a variable ahead of the command. The
shell does not parse a variable's value, so even a misjudged context can't turn it into code. Where the
command itself would evaluate the value, `shell_hazards` refuses it.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from goalgraph.plan.references import BadReference, Inserted, as_text
from goalgraph.tools.builtin.commands.shell_hazards import INTEGER, PLACEHOLDER, check_values

_HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\])+)""")
_SIMPLE = re.compile(r"(?:[^$`#(<\[]|\$\{\w+\}|\$[\w ]|<(?!<))*+")
_NUMERIC_TEST = re.compile(r"\s-(?:eq|ne|lt|le|gt|ge|v)\s")
_SUBSCRIPT = re.compile(r"\w\[[^\]\s]*\Z")
_PARAMETER_HEAD = re.compile(r"\$\{[#!]?\w+(?:\[[^\]]*\])?(?::?[-=+?]|[#%/^,])")

# What opens a context, and what closes it. Bash evaluates the text in the first three as arithmetic.
_CLOSERS = {
    "$((": "))", "((": "))", "$[": "]",
    "$(": ")", "${": "}", "`": "`", "$'": "'", "'": "'", '"': '"', "(": ")", "[[": "]]", "#": "\n",
}  # fmt: skip
_OPENERS_IN_TEXT = ("$((", "$[", "$(", "${", "`")
_ARITHMETIC = ("$((", "((", "$[")


@dataclass
class _Context:
    opener: str
    start: int


class _Rewriter:
    def __init__(self, text: str, values: list[Any], variables: list[str]) -> None:
        self.text, self.values, self.variables = text, values, variables
        self.position = 0
        self.out: list[str] = []
        self.open: list[_Context] = []
        self.heredocs: list[tuple[str, bool, bool]] = []  # delimiter, quoted, tabs stripped

    def rewrite(self, outermost: str = "") -> str:
        self.open.append(_Context(outermost, 0))
        while self.position < len(self.text):
            self.step()
        return "".join(self.out)

    def copy(self, count: int) -> None:
        self.out.append(self.text[self.position : self.position + count])
        self.position += count

    def step(self) -> None:
        inside, char = self.open[-1].opener, self.text[self.position]
        closer = _CLOSERS.get(inside)
        is_code = inside in ("", "$(", "(", "`", "[[")
        if char == PLACEHOLDER:
            self.out.append(self.inserted(self.values.pop(0), inside))
            self.position += 1
        elif closer and self.text.startswith(closer, self.position):
            self.open.pop()
            self.copy(0 if inside == "#" else len(closer))
        elif inside in ("'", "#"):
            self.copy(1)
        elif self.text.startswith(PLACEHOLDER, self.position + 1) and (
            char == "\\" or (char == "$" and inside != "$'")
        ):
            self.out.append("\\")  # as in "${{price}}": it must not act on the quote that follows
            self.copy(1)
        elif char == "\\" or self.text.startswith("$$", self.position):
            self.copy(2)
        elif inside == "$'":
            self.copy(1)
        elif is_code and char == "\n" and self.heredocs:
            self.copy(1)
            self.heredoc_bodies()
        elif is_code and self.text.startswith("<<", self.position):
            self.heredoc_start()
        elif opener := self.opener(inside):
            self.open.append(_Context(opener, self.position))
            self.copy(len(opener))
        else:
            self.copy(1)

    def opener(self, inside: str) -> str | None:
        starts_word = self.position == 0 or self.text[self.position - 1] in " \t\n;&|("
        if inside in ('"', "<<"):
            candidates: Sequence[str] = _OPENERS_IN_TEXT
        elif inside == "${":
            candidates = (*_OPENERS_IN_TEXT, '"', *(() if self.is_quoted() else ("$'", "'")))
        else:
            candidates = [opener for opener in _CLOSERS if starts_word or opener not in ("#", "[[")]
        return next((opener for opener in candidates if self.text.startswith(opener, self.position)), None)

    def is_quoted(self) -> bool:
        return next(c.opener for c in reversed(self.open) if c.opener != "${") in ('"', "<<")

    def heredoc_start(self) -> None:
        match = _HEREDOC.match(self.text, self.position)
        if match is None:
            self.copy(3 if self.text.startswith("<<<", self.position) else 2)
            return
        if PLACEHOLDER in match[2]:
            raise BadReference("a reference can't be the delimiter of a here-document")
        delimiter = re.sub(r"""['"\\]""", "", match[2])
        self.heredocs.append((delimiter, delimiter != match[2], bool(match[1])))
        # A quoted here-document expands nothing, so it becomes an unquoted one with its text escaped.
        self.out.append(f"<<{match[1]}{_plain_delimiter(delimiter)}")
        self.position = match.end()

    def heredoc_bodies(self) -> None:
        while self.heredocs:
            delimiter, quoted, strips_tabs = self.heredocs.pop(0)
            tabs = r"\t*" if strips_tabs else ""
            end = re.compile(rf"^{tabs}{re.escape(delimiter)}$\n?", re.MULTILINE).search(
                self.text, self.position
            )
            body = self.text[self.position : end.start() if end else None]
            if quoted:
                body = re.sub(r"[\\$`]", r"\\\g<0>", body)
            self.out.append(_Rewriter(body, self.values, self.variables).rewrite("<<"))
            if end:
                self.out.append(_plain_delimiter(delimiter) + "\n")
            self.position = end.end() if end else len(self.text)

    def inserted(self, value: Any, inside: str) -> str:
        text = as_text(value)
        if PLACEHOLDER in text:
            raise BadReference("a value with a NUL character can't be part of a shell command")
        if inside == "#":
            return ""
        if self.is_arithmetic():
            if not INTEGER.fullmatch(text.strip()):
                raise BadReference(
                    f"the shell would evaluate {text[:60]!r} here, and it is not a whole number"
                )
            if inside in (*_ARITHMETIC, "("):
                return f"({int(text)})"
        if self.open[0].opener != "<<" and _SIMPLE.fullmatch(self.text, 0, self.position):
            return f"{inside}{_quoted(text)}{inside}"
        self.variables.append(f"_ref{len(self.variables) + 1}={_quoted(text)}\n")
        variable = f"${{_ref{len(self.variables)}}}"
        if inside in ('"', "<<"):
            return variable
        return f'\'"{variable}"{inside}' if inside in ("'", "$'") else f'"{variable}"'

    def is_arithmetic(self) -> bool:
        """Whether bash would evaluate a value here, and run the command in one such as `a[$(command)]`."""
        for context in self.open:
            if context.opener in _ARITHMETIC:
                return True
            if context.opener == "${" and not _PARAMETER_HEAD.match(self.text[context.start : self.position]):
                return True
            if context.opener == "[[" and _NUMERIC_TEST.search(self.text[context.start :].partition("]]")[0]):
                return True
        in_subscript = _SUBSCRIPT.search(self.text, max(self.position - 200, 0), self.position)
        return bool(in_subscript and re.compile(r"[^\]\s]*\]\+?=").match(self.text, self.position))


def _plain_delimiter(delimiter: str) -> str:
    return delimiter if re.fullmatch(r"\w+", delimiter) else f"END_{delimiter.encode().hex()}"


def _quoted(text: str) -> str:
    """Quote even a plain word: a bare `2` before `>`, or a bare `done`, means something to the shell."""
    return "'" + text.replace("'", "'\\''") + "'"


def join_command(parts: Sequence[str | Inserted]) -> str:
    if any(isinstance(part, str) and PLACEHOLDER in part for part in parts):
        raise BadReference("a shell command can't hold a NUL character")
    text = "".join(part if isinstance(part, str) else PLACEHOLDER for part in parts)
    values = [part.value for part in parts if isinstance(part, Inserted)]
    if text == PLACEHOLDER:
        return as_text(values[0])  # the whole command comes from another step
    variables: list[str] = []
    command = _Rewriter(text, list(values), variables).rewrite()
    if values:
        check_values(text, values)
    return "".join([*variables, command])
