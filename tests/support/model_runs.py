"""A run's models and its record, without a scheduler."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

from goalgraph import events as ev
from goalgraph.models.pool import ModelPool
from goalgraph.plan.goal import Goal
from goalgraph.record import Recorder, Scope, decode_event, encode_event, fold

HELLO = [{"role": "user", "content": "Hello"}]
THROUGH_LITELLM = {"params": {"drop_params": False}}  # a setting that only litellm knows


def tool_spec(name):
    return SimpleNamespace(name=name, description="A tool.", parameters={"type": "object", "properties": {}})


class ModelRun:
    def __init__(self, models, record=None):
        self.models = models
        self.log = Recorder(record)
        self.record = self.log.record

    def scope(self, step=None):
        if step is None:
            return Scope(self.log)
        if step not in self.record.steps:
            self.log.emit(ev.PlanPatched(cause="stream", nodes=[ev.Node(step, [], {})]))
            self.log.emit(ev.StepStarted(step=step, attempt=1))
        return Scope(self.log, step, 1)

    async def ask(self, messages=HELLO, *, key="first", step=None, role=None, **options):
        role = role or ("executor" if step else "planner")
        return await self.models.call(self.scope(step), role, key, messages, **options)

    def events(self, kind):
        return [event for event in self.record.events if isinstance(event, kind)]

    def journal(self):
        return b"\n".join(map(encode_event, self.record.events)).decode()

    def stored(self):
        """The record as another process would read it from the journal."""
        return fold(decode_event(encode_event(event)) for event in self.record.events)


@asynccontextmanager
async def model_run(default=None, *, deps=None, earlier=None, pool=None, **goal):
    async with ModelPool(default, **(pool or {})) as opened:
        yield ModelRun(await opened.for_run(Goal.read({"goal": "a goal", **goal}), deps=deps), earlier)
