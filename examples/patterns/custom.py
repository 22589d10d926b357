"""A function decides what comes next: here, the Collatz sequence."""

from goalgraph.patterns import custom


def halve(n: int) -> int:
    return n // 2


def triple_plus_one(n: int) -> int:
    return 3 * n + 1


def decide(task: int, history: list[dict]) -> str | None:
    n = history[-1]["output"] if history else task
    return None if n == 1 else "triple_plus_one" if n % 2 else "halve"


result = custom(decide, [halve, triple_plus_one]).run(6)
print(result.answer)
print(result.stop_reason)
