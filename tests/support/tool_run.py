"""A toolbox with a log and steps, but no scheduler: for tests of tools and of the call path."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count

import psutil

from goalgraph import events as ev
from goalgraph.plan.goal import Goal
from goalgraph.record.fold import fold
from goalgraph.record.scope import Recorder, Scope
from goalgraph.tools.call.toolbox import open_toolbox
from goalgraph.tools.find.registry import Registry

TOOLBOX_OPTIONS = ("deps", "role", "hooks", "hidden", "extra", "load_code")


class ToolRun:
    def __init__(self, toolbox, events):
        self.toolbox = toolbox
        self.log = Recorder(fold(events))
        self.record = self.log.record
        self._numbers = count(1)
        self.log.emit(
            ev.RunResumed(goal={}) if events else ev.RunStarted(run_id="run-1", created=0.0, goal={})
        )

    def scope(self, step="s"):
        if step not in self.record.steps:
            self.log.emit(ev.PlanPatched(cause="stream", nodes=[ev.Node(step, [], {"id": step})]))
            self.log.emit(ev.StepStarted(step=step, attempt=1))
        return Scope(self.log, step, 1)

    async def call(self, name, /, **args):
        """A new call each time."""
        return await self.toolbox.call(self.scope(), f"c{next(self._numbers)}", name, args)

    async def enter(self, step, name, args=None, **options):
        """The one call of a step, for the first time or again."""
        return await self.toolbox.call(
            self.scope(step), "call", name, {} if args is None else args, **options
        )

    def start(self, step, name, args=None, **options):
        return asyncio.ensure_future(self.enter(step, name, args, **options))

    def answer(self, decision, value=None, reason=""):
        """Decide the one open question."""
        (asked,) = self.record.open_questions()
        self.log.emit(ev.Answered(question=asked.question, decision=decision, value=value, reason=reason))
        return asked

    def events(self, kind):
        return [event for event in self.record.events if isinstance(event, kind)]


@asynccontextmanager
async def tool_run(registered=(), /, *, workspace=None, events=(), **keys):
    """`keys` are goal keys or options of `open_toolbox`. With `events`, it is a resume of that run."""
    options = {name: keys.pop(name) for name in TOOLBOX_OPTIONS if name in keys}
    goal = Goal.read({"goal": "test", **keys})
    goal = goal.located(workspace) if workspace else goal
    registry = registered if isinstance(registered, Registry) else Registry(registered)
    async with open_toolbox(goal, registry, **options) as toolbox:
        yield ToolRun(toolbox, list(events))


def has_ended(pid):
    """An orphan stays a zombie where nothing reaps it, as in some containers."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
