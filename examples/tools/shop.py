"""A small shop's tools: a cached look-up, a source with a fallback, and a refund that needs approval."""

from typing import Literal

from goalgraph import Context, ToolError, tool

ORDERS = {
    "A-17": {"customer": "ada@example.com", "total": 40.0},
    "A-18": {"customer": "bo@example.com", "total": 12.5},
}
Currency = Literal["EUR", "USD"]


@tool(idempotent=True, cache="5 min")
def order(number: str) -> dict:
    """Look up an order's customer and its total in euros.

    Args:
        number: Such as A-17.
    """
    if number not in ORDERS:
        raise ToolError(f"there is no order {number}; the orders are {', '.join(ORDERS)}")
    return ORDERS[number]


@tool(idempotent=True)
def stored_rate(currency: Currency) -> float:
    """What a euro was worth at the last close."""
    return {"EUR": 1.0, "USD": 1.25}[currency]


@tool(idempotent=True, timeout=2, rate_limit="5/s", fallback=stored_rate)
async def live_rate(currency: Currency) -> float:
    """What a euro is worth now."""
    raise ToolError("this example has no rate service")


@tool(permission="dangerous", allow_args={"to": ["*@example.com"]})
def refund(to: str, amount: float, currency: Currency, context: Context) -> str:
    """Pay money back to a customer."""
    context.state.change("refunds", lambda count: count + 1, 0)
    return f"refunded {amount:.2f} {currency} to {to}"
