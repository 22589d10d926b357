"""Made-up accounts, two sources that often fail, and a mailer that only writes to outbox.txt."""

import asyncio
import random

from goalgraph import Context, Retry, ToolError, tool

_tried = set()


async def _look_up(source: str, account: str, most: int) -> int:
    dice = random.Random(source + account)
    await asyncio.sleep(dice.uniform(0.002, 0.02))
    if dice.random() < 0.2 and (source, account) not in _tried:
        _tried.add((source, account))
        raise Retry(f"{source} is busy", after=0.02)
    return dice.randint(0, most)


@tool(idempotent=True)
def list_accounts() -> list[str]:
    """The ids of all accounts."""
    return [f"A{number:03}" for number in range(300)]


@tool(idempotent=True)
async def days_late(account: str) -> int:
    """How late the account's last payment was."""
    return await _look_up("billing", account, 60)


@tool(idempotent=True)
async def open_tickets(account: str) -> int:
    """How many support tickets the account has open."""
    if account in ("A017", "A230"):
        raise ToolError(f"the helpdesk has no record of {account}")
    return await _look_up("the helpdesk", account, 9)


@tool(idempotent=True)
def risk(account: str, late: int, tickets: int) -> dict:
    """How likely the account is to leave."""
    return {"account": account, "risk": late + 5 * tickets}


@tool(idempotent=True)
def top(scores: list[dict | None], count: int) -> list[dict]:
    """The highest scores. An account that could not be scored is null, and is left out."""
    return sorted(filter(None, scores), key=lambda score: -score["risk"])[:count]


@tool(permission="dangerous")
def send_mail(account: str, context: Context) -> str:
    """Ask the account how things are going."""
    with (context.workspace / "outbox.txt").open("a") as outbox:
        outbox.write(f"To {account}: how can we help?\n")
    return f"mailed {account}"
