"""A hotel's tools. Its books are the file ledger.txt, and its mail server is down."""

from goalgraph import Context, ToolError, tool


def _enter(context: Context, line: str) -> None:
    with open(context.workspace / "ledger.txt", "a") as ledger:
        print(line, file=ledger)


def cancel_booking(context: Context, result: dict[str, str]) -> None:
    """Free a room again."""
    _enter(context, f"cancelled {result['booking']}")


@tool(undo=cancel_booking)
def book(context: Context, guest: str, nights: int) -> dict[str, str]:
    """Reserve a room."""
    _enter(context, f"booked B-101 for {guest}, {nights} nights")
    return {"booking": "B-101"}


def refund(context: Context, guest: str, amount: float) -> None:
    """Pay an amount back."""
    _enter(context, f"refunded {amount:g} to {guest}")


@tool(undo=refund)
def charge(context: Context, guest: str, amount: float) -> str:
    """Charge a guest's card."""
    _enter(context, f"charged {amount:g} to {guest}")
    return "paid"


@tool
def notify(guest: str, text: str) -> None:
    """Send the guest a mail."""
    raise ToolError("the mail server is down")
