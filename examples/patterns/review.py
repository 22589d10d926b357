"""A writer revises until a score is reached. Here the critic is a function. It needs a model."""

from goalgraph.patterns import Agent, review


def brevity(draft: str) -> dict:
    words = len(draft.split())
    return {"score": min(1, 8 / words), "changes": [f"It has {words} words. Use 8 at most."]}


result = review(Agent("writer"), brevity, threshold=1).run("A headline on the new night train to Vienna.")
print(result.answer)
print(result.stop_reason)
