"""A person approves, edits or rejects a draft. Here a callback stands in for the person."""

from goalgraph.patterns import human_review


def notice(task: str, changes: list[str] | None = None) -> str:
    return " ".join([f"Notice: {task}.", *(changes or [])])


def person(asked):
    print("To review:", asked.proposal)
    return True if "Sorry" in asked.proposal else "Sorry for the trouble."


result = human_review(notice).run("The lift is out of order", on_question=person)
print(result.answer)
print(result.stop_reason)
