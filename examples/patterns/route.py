"""A function, or an agent, picks the branch."""

from goalgraph.patterns import route


def kind(ticket: str) -> str:
    return "billing" if "charged" in ticket else "unclear"


def refund(ticket: str) -> str:
    return f"Refund started for: {ticket}"


def forward(ticket: str) -> str:
    return f"Forwarded to support: {ticket}"


result = route(kind, {"billing": refund}, default=forward).run("I was charged twice")
print(result.answer)
print(result.stop_reason)
