"""The work that the machine asks for, each piece ending in one event. Every driver runs it through here."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from goalgraph import events as ev
from goalgraph.agent.kit import Kit
from goalgraph.errors import GoalgraphError, RunStopped, StoreError, Suspended
from goalgraph.executor import children
from goalgraph.executor.machine.commands import OwnWork
from goalgraph.executor.steps import run_step
from goalgraph.plan.analysis import downstream
from goalgraph.record.scope import Recorder, Scope
from goalgraph.record.types import RunRecord


class Work:
    """Runs a step, or the planning, replanning, answering or undoing, and turns the outcome into an event."""

    def __init__(self, kit: Kit, recorder: Recorder) -> None:
        self._kit, self._recorder = kit, recorder
        if kit.models.has("replanner"):  # loaded now, so that the first failure doesn't wait for it
            import_module("goalgraph.replanner.replanning")

    async def step(self, step: str, attempt: int) -> ev.StepEvent:
        scope = Scope(self._recorder, step, attempt, self._expand)
        try:
            return await run_step(scope, self._kit, self._recorder.record.steps[step].node)
        except Suspended as suspended:
            return ev.StepSuspended(
                step=step, attempt=attempt, questions=suspended.questions, goes_last=suspended.goes_last
            )
        except (RunStopped, StoreError) as error:
            self._recorder.emit(self._stop(error))
            return ev.StepCancelled(step=step, attempt=attempt, reason=self._message(error))
        except Exception as error:
            return ev.StepFailed(step=step, attempt=attempt, error=self._message(error))

    async def own(self, kind: OwnWork) -> ev.Event:
        try:
            return await self._own(kind, Scope(self._recorder))
        except Suspended as suspended:
            return ev.PlanningSuspended(questions=suspended.questions)
        except (RunStopped, StoreError) as error:
            return self._stop(error)
        except Exception as error:
            if kind == "plan":
                return ev.StopRequested(status="failed", reason=f"planning failed: {self._message(error)}")
            if kind == "replan":
                return ev.ReplanAbandoned(reason=self._message(error))
            if kind == "undo":
                return ev.StopRequested(
                    status="interrupted", reason=f"undoing failed: {self._message(error)}"
                )
            return ev.AnswerWritten(error=f"no answer: {self._message(error)}")

    async def _own(self, kind: OwnWork, scope: Scope) -> ev.Event:
        if kind == "plan":
            from goalgraph.planner.planning import make_plan

            return _patch_to_streamed(await make_plan(scope, self._kit), self._recorder.record)
        if kind == "replan":
            from goalgraph.replanner.replanning import make_patch

            if not self._kit.models.has("replanner"):
                return ev.ReplanAbandoned(reason="there is no model to replan with")
            return await make_patch(scope, self._kit, self._recorder.record.replans[-1])
        if kind == "undo":
            from goalgraph.executor.undo import undo_effects

            return await undo_effects(scope, self._kit.toolbox)
        from goalgraph.executor.answer import write_answer

        return await write_answer(scope, self._kit)

    def _expand(self, scope: Scope, key: str, plan: dict[str, Any]) -> Any:
        return children.run_plan(scope, self._kit, key, plan)

    def _stop(self, error: RunStopped | StoreError) -> ev.StopRequested:
        if isinstance(error, StoreError):
            return ev.StopRequested(status="interrupted", reason=self._message(error))
        return ev.StopRequested(status="partial" if error.budget else "failed", reason=self._message(error))

    def _message(self, error: Exception) -> str:
        text = str(error) if isinstance(error, GoalgraphError) else f"{type(error).__name__}: {error}"
        return str(self._kit.toolbox.redact(text))


def _patch_to_streamed(plan: ev.PlanPatched, record: RunRecord) -> ev.PlanPatched:
    """The accepted plan as a patch to the steps that started while it was being written."""
    streamed = {step.id: step for step in record.plan_steps()}

    def is_reusable(node: ev.Node) -> bool:
        step = streamed.get(node.id)
        if step is None or (step.node.spec, step.node.needs) != (node.spec, node.needs):
            return False
        # An input that was streamed anew since then has made its result stale.
        ends = [record.steps[need].finished for need in node.needs]
        return step.started is None or all(end is not None and end <= step.started for end in ends)

    changed = set(downstream(plan.nodes, [node.id for node in plan.nodes if not is_reusable(node)]))
    accepted = {node.id for node in plan.nodes}
    plan.drop = [step_id for step_id in streamed if step_id not in accepted]
    plan.nodes = [node for node in plan.nodes if node.id in changed]
    return plan
