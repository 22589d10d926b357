"""Operations on numbers that stay exact where they can, and refuse at once what would be too large.

A number is a Fraction for as long as it is rational and small, so 0.1 + 0.2 is 0.3. After a root or a
logarithm it is a float.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from fractions import Fraction

Number = Fraction | float

MAX_DIGITS = 4000  # Python writes integers of up to 4,300 digits
_MAX_BITS = int(MAX_DIGITS * math.log2(10))


def too_large() -> OverflowError:
    return OverflowError(f"a number would have more than {MAX_DIGITS:,} digits")


def bits(number: Number) -> int:
    if isinstance(number, float):
        return 64
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def bounded(number: Number | int) -> Number:
    if isinstance(number, float):
        if not math.isfinite(number):
            raise OverflowError("the result is too large")
        return number
    number = Fraction(number)
    if bits(number) <= _MAX_BITS:
        return number
    if number.denominator == 1:
        raise too_large()
    return float(number)


def power(base: Number, exponent: Number) -> Number:
    if base == 0 and exponent < 0:
        raise ZeroDivisionError
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        if abs(base) == 1:
            return base ** (exponent.numerator % 2)
        if base == 0:
            return Fraction(exponent == 0)
        if (bits(base) - 1) * abs(exponent) <= _MAX_BITS:
            return base**exponent.numerator
        if base.denominator == 1 and exponent > 0:
            raise too_large()
    if base < 0 and exponent != int(exponent):
        raise ValueError("a negative number has no real power with a fractional exponent")
    return math.pow(base, exponent)


def _whole(number: Number) -> int:
    if number != int(number):
        raise ValueError("it needs whole numbers")
    return int(number)


def _round(number: Number, places: Number = Fraction(0)) -> Fraction:
    """Halves go away from zero, as at school and in spreadsheets."""
    if abs(_whole(places)) > MAX_DIGITS:
        raise too_large()
    scale = Fraction(10) ** _whole(places)
    exact = Fraction(repr(number)) if isinstance(number, float) else number
    rounded = math.floor(abs(exact) * scale + Fraction(1, 2)) / scale
    return rounded if number >= 0 else -rounded


def _factorial(number: Number) -> int:
    if number > 1500:
        raise too_large()
    return math.factorial(_whole(number))


def _choices(count: Callable[[int, int], int]) -> Callable[[Number, Number], int]:
    def counted(among: Number, chosen: Number) -> int:
        n, k = _whole(among), _whole(chosen)
        factors = min(k, n - k) if count is math.comb else k
        if 0 < factors <= n and factors * max(1, n.bit_length() - factors.bit_length()) > _MAX_BITS:
            raise too_large()
        return count(n, k)

    return counted


CONSTANTS: dict[str, Number] = {"pi": math.pi, "π": math.pi, "e": math.e, "tau": math.tau}

FUNCTIONS: dict[str, Callable[..., Number | int]] = {
    "abs": abs,
    "round": _round,
    "floor": math.floor,
    "ceil": math.ceil,
    "int": math.trunc,
    "float": bounded,
    "pow": power,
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
FOLDS: dict[str, tuple[Callable[[Number, Number], Number | int], int]] = {
    "sum": (lambda a, b: a + b, 0),
    "prod": (lambda a, b: a * b, 1),
    "gcd": (lambda a, b: math.gcd(_whole(a), _whole(b)), 0),
    "lcm": (lambda a, b: math.lcm(_whole(a), _whole(b)), 1),
}
SUMMARIES: dict[str, Callable[[list[Number]], Number | int]] = {
    "min": min,
    "max": max,
    "len": len,
    "median": lambda numbers: statistics.median([Fraction(number) for number in numbers]),
    "stdev": lambda numbers: statistics.stdev(map(float, numbers)),
}


def as_json_number(number: Number) -> int | float:
    if number == int(number) and (isinstance(number, Fraction) or abs(number) < 2**53):
        return int(number)
    value = float(number)
    # Drop the noise of floats, as in sqrt(2) ** 2, or in a third from an earlier step times three.
    short = float(f"{value:.12g}")
    if abs(value) < 1e12 and abs(short - value) <= 2 * math.ulp(value):
        return int(short) if short.is_integer() else short
    return value
