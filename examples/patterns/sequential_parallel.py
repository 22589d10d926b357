"""A pipeline with a fan-out and a merge. Plain functions need no model."""

from goalgraph.patterns import parallel, sequential


def words(text: str) -> list[str]:
    return text.split()


def longest(words: list[str]) -> str:
    return max(words, key=len)


def report(count: int, word: str) -> str:
    return f"{count} words, the longest being {word!r}"


flow = sequential(words, parallel(len, longest, merge=report))
print(flow.draw())
result = flow.run("independent steps run at the same time")
print(result.answer)
print(result.stop_reason)
