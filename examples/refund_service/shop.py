"""A made-up shop. Its tools are LangChain's, as they would be in a LangChain agent."""

from langchain_core.tools import ToolException, tool
from pydantic import BaseModel


class Order(BaseModel):
    price: float
    days_since_delivery: int
    refunded: bool = False


ORDERS = {
    "A-1": Order(price=20, days_since_delivery=3),
    "A-2": Order(price=45.5, days_since_delivery=30),
    "A-3": Order(price=80, days_since_delivery=45),
    "A-4": Order(price=12, days_since_delivery=5, refunded=True),
}


@tool
def find_order(order: str) -> Order | None:
    """Look an order up by its number. Null if there is no such order."""
    return ORDERS.get(order)


@tool
def refund(order: str, amount: float) -> dict[str, float]:
    """Pay an amount back to the customer. Returns {"paid": amount}."""
    if amount > ORDERS[order].price:
        raise ToolException("that is more than the order's price")
    return {"paid": amount}
