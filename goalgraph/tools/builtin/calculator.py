"""The `calculator` tool: arithmetic as people and models write it, read by its own parser and never by eval.

A number stays a Fraction for as long as it is rational and small, so 0.1 + 0.2 is 0.3. After a root or a
logarithm it is a float. An operation whose result would be too large is refused before it is computed.
"""

from __future__ import annotations

import math
import operator
import re
import statistics
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any

from goalgraph.errors import did_you_mean
from goalgraph.plan.bounds import MAX_NESTING
from goalgraph.plan.references import BadReference, Inserted, as_text
from goalgraph.threads import in_thread
from goalgraph.tools.define.tool import ToolError, tool
from goalgraph.wording import clipped

Number = Fraction | float

_MAX_DIGITS = 4000  # Python writes integers of up to 4,300 digits
_MAX_BITS = int(_MAX_DIGITS * math.log2(10))


def _too_large() -> OverflowError:
    return OverflowError(f"a number would have more than {_MAX_DIGITS:,} digits")


def _bits(number: Number) -> int:
    if isinstance(number, float):
        return 64
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _bounded(number: Number | int) -> Number:
    if isinstance(number, float):
        if not math.isfinite(number):
            raise OverflowError("the result is too large")
        return number
    number = Fraction(number)
    if _bits(number) <= _MAX_BITS:
        return number
    if number.denominator == 1:
        raise _too_large()
    return float(number)


def _power(base: Number, exponent: Number) -> Number:
    if base == 0 and exponent < 0:
        raise ZeroDivisionError
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        if abs(base) == 1:
            return base ** (exponent.numerator % 2)
        if base == 0:
            return Fraction(exponent == 0)
        if (_bits(base) - 1) * abs(exponent) <= _MAX_BITS:
            return base**exponent.numerator
        if base.denominator == 1 and exponent > 0:
            raise _too_large()
    if base < 0 and exponent != int(exponent):
        raise ValueError("a negative number has no real power with a fractional exponent")
    return math.pow(base, exponent)


def _integer(number: Number) -> int:
    if number != int(number):
        raise ValueError("it needs whole numbers")
    return int(number)


def _round(number: Number, places: Number = Fraction(0)) -> Fraction:
    """Round halves away from zero, as at school and in spreadsheets."""
    if abs(_integer(places)) > _MAX_DIGITS:
        raise _too_large()
    scale = Fraction(10) ** _integer(places)
    exact = Fraction(repr(number)) if isinstance(number, float) else number
    rounded = math.floor(abs(exact) * scale + Fraction(1, 2)) / scale
    return rounded if number >= 0 else -rounded


def _factorial(number: Number) -> int:
    if number > 1500:
        raise _too_large()
    return math.factorial(_integer(number))


def _choices(count: Callable[[int, int], int]) -> Callable[[Number, Number], int]:
    def counted(among: Number, chosen: Number) -> int:
        n, k = _integer(among), _integer(chosen)
        factors = min(k, n - k) if count is math.comb else k
        if 0 < factors <= n and factors * max(1, n.bit_length() - factors.bit_length()) > _MAX_BITS:
            raise _too_large()
        return count(n, k)

    return counted


_CONSTANTS: dict[str, Number] = {"pi": math.pi, "π": math.pi, "e": math.e, "tau": math.tau}

_FUNCTIONS: dict[str, Callable[..., Number | int]] = {
    "abs": abs,
    "round": _round,
    "floor": math.floor,
    "ceil": math.ceil,
    "int": math.trunc,
    "float": _bounded,
    "pow": _power,
    "factorial": _factorial,
    "comb": _choices(math.comb),
    "perm": _choices(math.perm),
    "ln": math.log,
    **{
        name: getattr(math, name)
        for name in (
            *("sqrt", "cbrt", "exp", "log", "log2", "log10", "hypot", "degrees", "radians"),
            *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
        )
    },
}

# These take a list, or several numbers. A fold is applied pair by pair, so that each result is bounded.
_FOLDS: dict[str, tuple[Callable[[Number, Number], Number | int], int]] = {
    "sum": (lambda a, b: a + b, 0),
    "prod": (lambda a, b: a * b, 1),
    "gcd": (lambda a, b: math.gcd(_integer(a), _integer(b)), 0),
    "lcm": (lambda a, b: math.lcm(_integer(a), _integer(b)), 1),
}
_SUMMARIES: dict[str, Callable[[list[Number]], Number | int]] = {
    "min": min,
    "max": max,
    "len": len,
    "median": lambda numbers: statistics.median([Fraction(number) for number in numbers]),
    "stdev": lambda numbers: statistics.stdev(map(float, numbers)),
}


def _as_json_number(number: Number) -> int | float:
    if number == int(number) and (isinstance(number, Fraction) or abs(number) < 2**53):
        return int(number)
    value = float(number)
    # Drop the noise of floats, as in sqrt(2) ** 2, or in a third from an earlier step times three.
    short = float(f"{value:.12g}")
    if abs(value) < 1e12 and abs(short - value) <= 2 * math.ulp(value):
        return int(short) if short.is_integer() else short
    return value


_MAX_LENGTH = 1_000_000
_INLINE_LENGTH = 100  # an expression this short is evaluated on the event loop
_HUGE_BITS = 1000
_MAX_HUGE_RESULTS = 1000

_GROUPED = r"[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9]|,[0-9])(?:\.[0-9]*)?"
_PLAIN = r"(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_REST = r"(?:math\.)?(?P<name>x(?=[0-9])|[^\W\d²³]+[0-9]*)|(?P<sign>\*\*|//|[<>=!]=|\S)"
_TOKEN = re.compile(rf"[$€£¥]?(?P<number>{_GROUPED}|{_PLAIN})|{_REST}")
_TOKEN_IN_LIST = re.compile(rf"[$€£¥]?(?P<number>{_PLAIN})|{_REST}")
_GROUPED_AMOUNT = re.compile(rf"\s*[-+]?[$€£¥]?{_GROUPED}\s*")
_LEADING_GROUP = re.compile(r"[$€£¥]?(?<![0-9.])[1-9][0-9]{0,2}\Z")
_NEXT_GROUP = re.compile(r",[0-9]{3}(?![0-9])")
_OF_SEVERAL = ("pow", "comb", "perm", "log", "hypot", "atan2")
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
    "**": (4, _power),
}
_SIGN_PRECEDENCE = 3
_POSTFIX_POWERS = {"²": 2, "³": 3}
_NAMES = (*_CONSTANTS, *_FUNCTIONS, *_FOLDS, *_SUMMARIES, "mean")


class _Parser:
    """A precedence-climbing parser that evaluates the expression as it reads it."""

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
        number = _bounded(result)
        self.huge_results += _bits(number) > _HUGE_BITS
        if self.huge_results > _MAX_HUGE_RESULTS:
            raise OverflowError(f"it takes more than {_MAX_HUGE_RESULTS:,} operations on huge numbers")
        return number

    def evaluate(self) -> int | float | bool:
        result = _as_json_number(self.expression())
        if compare := _COMPARISONS.get(self.token):
            self.advance()
            result = compare(result, _as_json_number(self.expression()))
        if self.kind != "end":
            raise self.unexpected("an operator")
        return result

    def expression(self, min_precedence: int = 1) -> Number:
        self.descend()
        if (sign := self.token) in ("-", "+"):
            self.advance()
            value = self.expression(max(min_precedence, _SIGN_PRECEDENCE))
            value = -value if sign == "-" else value
        else:
            value = self.postfix(self.operand())
        while (entry := _OPERATORS.get(self.token)) and entry[0] >= min_precedence:
            precedence, apply = entry
            right_associative = self.token == "**"
            self.advance()
            value = self.checked(
                apply(value, self.expression(precedence if right_associative else precedence + 1))
            )
        self.depth -= 1
        return value

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ToolError(f"it is nested more than {MAX_NESTING} deep")

    def postfix(self, value: Number) -> Number:
        if self.token == "!":
            value = self.checked(_FUNCTIONS["factorial"](value))
        elif self.token in _POSTFIX_POWERS:
            value = self.checked(_power(value, Fraction(_POSTFIX_POWERS[self.token])))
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
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if self.token != "(":
            raise self.unexpected(f"'(' after {token}")
        return self.call(token, self.arguments(")", token))

    def expect(self, token: str) -> None:
        if self.token != token:
            raise self.unexpected(repr(token))
        self.advance()

    def arguments(self, closer: str, function: str = "") -> list[Number]:
        numbers: list[Number] = []
        # A function of one number has no use for a separator, and nobody rounds to hundreds of places.
        groups_digits = function in _FUNCTIONS and function not in _OF_SEVERAL
        lists, self.lists = self.lists, 0 if groups_digits else self.lists + 1
        tight, is_spaced = "", False  # a number such as 1,234 that is read as two; whether ", " separates
        self.advance()
        while self.token != closer:
            if self.token == "[":
                self.descend()
                numbers += self.arguments("]")
                self.depth -= 1
            else:
                numbers.append(self.expression())
            if self.token != ",":
                break
            is_spaced = is_spaced or self.text[self.end : self.end + 1].isspace()
            before = _LEADING_GROUP.search(self.text, max(self.start - 4, 0), self.start)
            if before and (after := _NEXT_GROUP.match(self.text, self.start)):
                tight = before[0] + after[0]
            self.advance()
            if tight and (is_spaced or function == "log" or ",0" in tight or not tight[0].isdigit()):
                raise ToolError(
                    f"{tight} could be one number or two; write it without the comma, or with ', '"
                )
        self.lists = lists
        self.expect(closer)
        return numbers

    def call(self, name: str, numbers: list[Number]) -> Number:
        try:
            if name in _FOLDS:
                combine, start = _FOLDS[name]
                total: Number = Fraction(start)
                for number in numbers:
                    total = self.checked(combine(total, number))
                return total
            if name == "mean":
                return self.checked(self.call("sum", numbers) / len(numbers))
            return self.checked(
                _SUMMARIES[name](numbers) if name in _SUMMARIES else _FUNCTIONS[name](*numbers)
            )
        except TypeError:
            raise ToolError(f"{name} does not take {len(numbers)} arguments") from None
        except ValueError:
            shown = ", ".join(str(_as_json_number(number))[:30] for number in numbers[:3])
            raise ToolError(f"{name}({shown}) is not defined") from None


def _number(token: str) -> Fraction:
    digits, _, exponent = token.replace(",", "").partition("e")
    if max(len(digits), len(exponent)) > _MAX_DIGITS or abs(int(exponent or 0)) > _MAX_DIGITS:
        raise _too_large()
    return Fraction(f"{digits}e{exponent or 0}")


def evaluate(expression: str) -> int | float | bool:
    """Evaluate an expression. Whatever the text, the only exception raised is ToolError."""
    try:
        if len(expression) > _MAX_LENGTH:
            raise ToolError(f"it is longer than {_MAX_LENGTH:,} characters")
        return _Parser(expression.strip().strip("=").rstrip()).evaluate()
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
    depths = list(accumulate(1 if mark in "([" else -1 for mark in re.findall(r"[][()]", text)))
    if depths and (min(depths) < 0 or depths[-1]):
        raise BadReference(f"{clipped(text, 60)!r} is not a number, and would change the expression round it")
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
