"""A virtual clock: real runs in which a sleep takes no real time, and computing takes no time of the run."""

import asyncio
import selectors
from contextlib import ExitStack
from unittest.mock import patch

from goalgraph import Engine

_READERS = (
    "goalgraph.record.scope.monotonic",
    "goalgraph.tools.define.limiters.monotonic",
    "goalgraph.models.route.monotonic",
    "goalgraph.bench.measuring.perf_counter",
)


class _Clock(selectors.DefaultSelector):
    """Skips to the next timer, so a run on it must have no timeout that is due while a thread works."""

    now = 0.0

    def read(self):
        self.now += 1e-9  # a wait for less than the loop's resolution would otherwise never end
        return self.now

    def select(self, timeout=None):
        ready = super().select(None if timeout is None else 0)
        if timeout and not ready:
            self.now += timeout
        return ready


def on_virtual_clock(use, **options):
    """The result of `await use(engine)`, with an engine that stores nothing."""
    clock = _Clock()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = clock.read

    async def main():
        async with Engine(store=None, **{"model": "none", **options}) as engine:
            return await use(engine)

    with ExitStack() as stack, asyncio.Runner(loop_factory=lambda: loop) as runner:
        for name in _READERS:
            stack.enter_context(patch(name, clock.read))
        return runner.run(main())
