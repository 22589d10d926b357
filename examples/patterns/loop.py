"""Newton's method for the square root of 2."""

from goalgraph.patterns import loop


def improve(guess: float) -> float:
    return (guess + 2 / guess) / 2


def close_enough(guess: float) -> bool:
    return abs(guess * guess - 2) < 1e-9


result = loop(improve, until=close_enough, rounds=10).run(1)
print(result.answer)
print(result.stop_reason)
