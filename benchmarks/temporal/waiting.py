"""The workers' tools file."""

import asyncio

from goalgraph import tool


@tool(idempotent=True)
async def wait(seconds: float) -> float:
    """Take this long, and no CPU."""
    await asyncio.sleep(seconds)
    return seconds
