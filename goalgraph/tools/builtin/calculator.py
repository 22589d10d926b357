"""The calculator: arithmetic as people and models write it, read by a parser of its own and never by eval."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from goalgraph.errors import did_you_mean
from goalgraph.plan.bounds import MAX_NESTING
from goalgraph.plan.references import Inserted, as_text
from goalgraph.threads import in_thread
from goalgraph.tools.builtin import arithmetic
from goalgraph.tools.builtin.arithmetic import CONSTANTS, FOLDS, FUNCTIONS, SUMMARIES, Number
from goalgraph.tools.definition import ToolError, tool
from goalgraph.wording import clipped

_MAX_LENGTH = 1_000_000
_INLINE_LENGTH = 100  # too short to hold up the event loop
_HUGE_BITS = 1000
_MAX_HUGE_RESULTS = 1000

_GROUPED = r"[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9]|,[0-9])(?:\.[0-9]*)?"
_PLAIN = r"(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_REST = r"(?:math\.)?(?P<name>x(?=[0-9])|[^\W\d²³]+[0-9]*)|(?P<sign>\*\*|//|[<>=!]=|\S)"
_TOKEN = re.compile(rf"[$€£¥]?(?P<number>{_GROUPED}|{_PLAIN})|{_REST}")
_TOKEN_IN_LIST = re.compile(rf"[$€£¥]?(?P<number>{_PLAIN})|{_REST}")
_GROUPED_AMOUNT = re.compile(rf"\s*[-+]?[$€£¥]?{_GROUPED}\s*")
_SPELLINGS = {"×": "*", "·": "*", "x": "*", "of": "*", "÷": "/", "−": "-", "–": "-", "^": "**", "mod": "%"}

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_OPERATORS: dict[str, tuple[int, Callable[[Any, Any], Number | int]]] = {
    "+": (1, operator.add),
    "-": (1, operator.sub),
    "*": (2, operator.mul),
    "/": (2, operator.truediv),
    "//": (2, operator.floordiv),
    "%": (2, operator.mod),
    "**": (4, arithmetic.power),
}
_SIGN_RANK = 3
_POSTFIX_POWERS = {"²": 2, "³": 3}
_NAMES = (*CONSTANTS, *FUNCTIONS, *FOLDS, *SUMMARIES, "mean")


class _Reader:
    """Evaluates while it reads, by precedence climbing."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.kind, self.token, self.start, self.end = "", "", 0, 0
        self.depth = 0
        self.lists = 0  # open argument lists, in which a comma separates and does not group digits
        self.huge_results = 0
        self.advance()

    def advance(self) -> None:
        match = (_TOKEN_IN_LIST if self.lists else _TOKEN).search(self.text, self.end)
        if match is None:
            self.kind, self.token, self.start = "end", "", len(self.text)
        else:
            self.kind = match.lastgroup or ""
            word = match[self.kind].lower()
            self.token, (self.start, self.end) = _SPELLINGS.get(word, word), match.span()

    def unexpected(self, wanted: str) -> ToolError:
        found = repr(self.text[self.start : self.end][:30]) if self.token else "the end"
        hint = "; the decimal mark is a point" if self.token == "," else ""
        return ToolError(f"expected {wanted} at character {self.start + 1} but found {found}{hint}")

    def checked(self, result: Number | int) -> Number:
        number = arithmetic.bounded(result)
        self.huge_results += arithmetic.bits(number) > _HUGE_BITS
        if self.huge_results > _MAX_HUGE_RESULTS:
            raise OverflowError(f"it takes more than {_MAX_HUGE_RESULTS:,} operations on huge numbers")
        return number

    def whole_text(self) -> int | float | bool:
        result = arithmetic.as_json_number(self.expression())
        if compare := _COMPARISONS.get(self.token):
            self.advance()
            result = compare(result, arithmetic.as_json_number(self.expression()))
        if self.kind != "end":
            raise self.unexpected("an operator")
        return result

    def expression(self, least_rank: int = 1) -> Number:
        self.deeper()
        if (sign := self.token) in ("-", "+"):
            self.advance()
            value = self.expression(max(least_rank, _SIGN_RANK))
            value = -value if sign == "-" else value
        else:
            value = self.suffixed(self.operand())
        while (entry := _OPERATORS.get(self.token)) and entry[0] >= least_rank:
            rank, apply = entry
            from_the_right = self.token == "**"
            self.advance()
            value = self.checked(apply(value, self.expression(rank if from_the_right else rank + 1)))
        self.depth -= 1
        return value

    def deeper(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ToolError(f"it is nested more than {MAX_NESTING} deep")

    def suffixed(self, value: Number) -> Number:
        if self.token == "!":
            value = self.checked(FUNCTIONS["factorial"](value))
        elif self.token in _POSTFIX_POWERS:
            value = self.checked(arithmetic.power(value, Fraction(_POSTFIX_POWERS[self.token])))
        elif self.text[self.start : self.end] == "%" and self.means_percent():
            value = self.checked(value / 100)
        else:
            return value
        self.advance()
        return value

    def means_percent(self) -> bool:
        """`%` is the remainder if an operand follows: 10 % 3 and 10 % -3, but not 10% * 3 or 10% - 3."""
        following = _TOKEN.search(self.text, self.end)
        word = _SPELLINGS.get(following[0].lower(), following[0]) if following else ")"
        if word in ("-", "+"):
            return not self.text[self.start - 1].isspace()
        return word in _OPERATORS or word in _COMPARISONS or word in (")", "]", ",")

    def operand(self) -> Number:
        kind, token = self.kind, self.token
        if kind == "number":
            self.advance()
            return self.checked(_number(token))
        if token == "(":
            lists, self.lists = self.lists, 0
            self.advance()
            value = self.expression()
            self.lists = lists
            self.expect(")")
            return value
        if kind != "name" or token in _OPERATORS:
            raise self.unexpected("a number")
        if token not in _NAMES:
            raise ToolError(f"{token[:30]!r} is not a number or a function{did_you_mean(token, _NAMES)}")
        self.advance()
        if token in CONSTANTS:
            return CONSTANTS[token]
        if self.token != "(":
            raise self.unexpected(f"'(' after {token}")
        return self.call(token, self.listed(")"))

    def expect(self, token: str) -> None:
        if self.token != token:
            raise self.unexpected(repr(token))
        self.advance()

    def listed(self, closer: str) -> list[Number]:
        numbers: list[Number] = []
        self.lists += 1
        self.advance()
        while self.token != closer:
            if self.token == "[":
                self.deeper()
                numbers += self.listed("]")
                self.depth -= 1
            else:
                numbers.append(self.expression())
            if self.token != ",":
                break
            self.advance()
        self.lists -= 1
        self.expect(closer)
        return numbers

    def call(self, name: str, numbers: list[Number]) -> Number:
        try:
            if name in FOLDS:
                combine, start = FOLDS[name]
                total: Number = Fraction(start)
                for number in numbers:
                    total = self.checked(combine(total, number))
                return total
            if name == "mean":
                return self.checked(self.call("sum", numbers) / len(numbers))
            return self.checked(SUMMARIES[name](numbers) if name in SUMMARIES else FUNCTIONS[name](*numbers))
        except TypeError:
            raise ToolError(f"{name} does not take {len(numbers)} arguments") from None
        except ValueError:
            shown = ", ".join(str(arithmetic.as_json_number(number))[:30] for number in numbers[:3])
            raise ToolError(f"{name}({shown}) is not defined") from None


def _number(token: str) -> Fraction:
    digits, _, exponent = token.replace(",", "").partition("e")
    if (
        max(len(digits), len(exponent)) > arithmetic.MAX_DIGITS
        or abs(int(exponent or 0)) > arithmetic.MAX_DIGITS
    ):
        raise arithmetic.too_large()
    return Fraction(f"{digits}e{exponent or 0}")


def evaluate(expression: str) -> int | float | bool:
    """Raises ToolError, and nothing else, whatever the text."""
    try:
        if len(expression) > _MAX_LENGTH:
            raise ToolError(f"it is longer than {_MAX_LENGTH:,} characters")
        return _Reader(expression.strip().strip("=").rstrip()).whole_text()
    except ZeroDivisionError:
        reason = "division by zero"
    except OverflowError as error:
        reason = str(error) if "more than" in str(error) else "the result is too large"
    except (ToolError, ValueError) as error:
        reason = str(error)
    raise ToolError(f"can't calculate {clipped(expression, 120)!r}: {reason}")


def _operand(value: Any) -> str:
    """A referenced value as one operand, so that -3 in `{{a}} ** 2` keeps its sign."""
    if isinstance(value, list):
        return f"[{', '.join(map(_operand, value))}]"
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, int | float) and value >= 0:
        return repr(value)
    text = as_text(value).strip()
    return f"({text.replace(',', '') if _GROUPED_AMOUNT.fullmatch(text) else text})"


def _join(parts: Sequence[str | Inserted]) -> str:
    text = ""
    for part in parts:
        if isinstance(part, str):
            text += part
        else:
            # `${{price}}` is an amount. Without the space, `{{a}},{{b}}` could read as one grouped number.
            text = text.rstrip("$€£¥") + " " * text.endswith(",") + _operand(part.value)
    return text


@tool(idempotent=True, joiners={"expression": _join})
async def calculator(expression: str) -> int | float | bool:
    """Work out an arithmetic expression exactly, such as (17.5 - 3) * 12 or round(sqrt(2), 3).

    Args:
        expression: Numbers, + - * / // % **, parentheses, and functions such as sum, mean, min, max, abs,
            round, sqrt and log. No variables, units or words.
    """
    if len(expression) <= _INLINE_LENGTH:
        return evaluate(expression)
    return await in_thread(evaluate, expression)
