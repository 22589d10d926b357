"""Tools by which a test sees and steers the order of things, without leaning on the clock."""

import asyncio
from collections import Counter, defaultdict
from typing import Any

from goalgraph import tool


def step(step_id, value=None, *, after=None, fail=False, tool="act", **fields):
    """A step that gives `value` (by default its id), once the cue `after` has been given."""
    args = {"name": step_id, "value": step_id if value is None else value, "after": after, "fail": fail}
    return {"id": step_id, "tool": tool, "args": args, "on_error": "fail", **fields}


class Stage:
    """Each call gives the cues "NAME began" and "NAME ended", and "N running" for all that are in it then."""

    def __init__(self):
        self.calls = Counter()
        self.order = []
        self.running = 0
        self.most_running = 0
        self._cues = defaultdict(asyncio.Event)

    def cue(self, name):
        self.order.append(name)
        self._cues[name].set()

    async def wait(self, name):
        await self._cues[name].wait()

    def tools(self):
        async def act(name: Any, value: Any = None, after: str | None = None, fail: Any = False) -> Any:
            """Give the value back."""
            self.calls[name] += 1
            self.running += 1
            self._cues[f"{self.running} running"].set()
            self.most_running = max(self.most_running, self.running)
            self.cue(f"{name} began")
            try:
                await (self.wait(after) if after else asyncio.sleep(0.005))
            finally:
                self.running -= 1
                self.cue(f"{name} ended")
            if fail:
                raise ValueError(f"{name} broke")
            return value

        return [
            tool(act, idempotent=True),
            tool(act, name="effect"),
            tool(act, name="risky", permission="dangerous"),
        ]
