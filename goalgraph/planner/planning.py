"""From a goal to a valid plan: write, repair, and if asked for, criticise and review."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.agent.checks import verdict
from goalgraph.agent.conversation import REPAIRS, Conversation, json_in, retry_mark
from goalgraph.agent.prompting import assistant, bullets, prompt, section, system, to_json, user
from goalgraph.agent.tool_choice import planning_tools
from goalgraph.errors import InputError, WorkError
from goalgraph.plan.analysis import edges_of, topological
from goalgraph.plan.lint import lint
from goalgraph.plan.steps import Plan
from goalgraph.plan.validation import Change, compile_plan
from goalgraph.planner.compact import has_made_up_answer, in_usual_form
from goalgraph.planner.loose_references import refuse_loose_references
from goalgraph.planner.replies import holds_steps, is_plan, without_blanks
from goalgraph.planner.request import Objective, capabilities, plan_request, run_objective, step_rules
from goalgraph.planner.reuse import Inputs, shared_proposal, without_input
from goalgraph.planner.review import Proposal, reviewed
from goalgraph.planner.streaming import EarlyStarter
from goalgraph.planner.survey import survey

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.models.protocol import Reply
    from goalgraph.record.scope import Scope

_REVISED = "written by the planner, and revised after review"
_MAY_MATTER = frozenset(("tool", "code", "steps", "subgoal", "ask", "expect"))


async def make_plan(scope: Scope, kit: Kit) -> ev.PlanPatched:
    """The run's first plan, whole and accepted. Raises WorkError, or Suspended while it is under review."""
    goal, key = kit.goal, f"plan{retry_mark(scope)}"
    revise = None
    if goal.plan is not None:
        proposal = _persons_proposal(goal.plan, kit, "given in the goal")
    elif goal.reuse_plan and not _follows_up(scope):
        proposal = await shared_proposal(scope, kit, partial(_plan_for_all, scope, kit, key))
        revise = _SharedPlanReviser(scope, kit, key, proposal).revise
    else:
        planner = _Planner(scope, kit, key, await run_objective(scope, kit))
        revise = planner.revise
        unchecked = not (goal.review or goal.reflect.plan)
        proposal = await planner.plan(EarlyStarter(scope, kit) if unchecked else None)
    if goal.review:
        proposal = await reviewed(scope, key, "plan", proposal, lambda data: _edited(data, kit), revise)
    patch = ev.PlanPatched(cause="plan", reason=proposal.reason, **proposal.change._asdict())
    if goal.plan is None and not goal.review:  # a person who wrote or approved a step may want its output
        patch.unread = _unread_steps(proposal.change, kit)
    return patch


def _follows_up(scope: Scope) -> bool:
    """Whether the run follows up another, whose results its planner has to see."""
    after = scope.record.started and scope.record.started.after
    if after:
        scope.note("a follow-up is planned for itself, so no plan is reused or kept", topic="plan")
    return bool(after)


async def _plan_for_all(scope: Scope, kit: Kit, key: str, inputs: Inputs) -> Proposal:
    # Later rounds need this run's values, so they must not take this conversation for their own.
    kit = without_input(kit)
    return await _Planner(scope, kit, f"shared-{key}", await run_objective(scope, kit, inputs)).plan(None)


class _SharedPlanReviser:
    """Makes a reviewer's changes to a shared plan. The result is this run's alone."""

    def __init__(self, scope: Scope, kit: Kit, key: str, shared: Proposal) -> None:
        self._scope, self._kit, self._key, self._shared = scope, kit, key, shared
        self._planner: _Planner | None = None

    async def revise(self, wishes: str) -> Proposal:
        if self._planner is None:
            objective = await run_objective(self._scope, self._kit)
            self._planner = _Planner(self._scope, self._kit, self._key, objective)
            return await self._planner.revise_given(self._shared, wishes)
        return await self._planner.revise(wishes)


def _unread_steps(change: Change, kit: Kit) -> list[str]:
    """The sub-agents that can call no tool and check nothing, and whose output nothing reads."""
    if change.answer is None or change.more:
        return []
    nodes, wanted = {node.id: node for node in change.nodes}, set(change.answer_needs)
    unread = []
    for step_id in reversed(topological(edges_of(nodes))):
        spec = nodes[step_id].spec
        tools = spec.get("tools", kit.goal.agents[spec["agent"]].tools if "agent" in spec else None)
        if step_id not in wanted and _MAY_MATTER.isdisjoint(spec) and not kit.toolbox.matching(tools):
            unread.append(step_id)
        else:
            wanted.update(nodes[step_id].needs)
    return unread


async def plan_subgoal(scope: Scope, kit: Kit, text: str, inputs: dict[str, Any]) -> dict[str, Any]:
    """A valid plan for a step's subgoal, as data. Raises WorkError."""
    return (await _Planner(scope, kit, "subgoal", Objective(text, inputs=inputs)).plan(None)).data


class _Planner:
    def __init__(self, scope: Scope, kit: Kit, key: str, objective: Objective) -> None:
        self._scope, self._kit, self._key, self._objective = scope, kit, key, objective
        self._conversation = Conversation(scope, kit, "planner", key)

    async def plan(self, starter: EarlyStarter | None) -> Proposal:
        opening, self._schema = await plan_request(self._conversation, self._kit, self._objective)
        self._conversation.open(*opening)
        try:
            proposal = await self._write(starter)
        except InputError as error:
            raise WorkError(
                f"the planner wrote no valid plan in {REPAIRS + 1} tries: {'; '.join(error.faults)}"
            ) from None
        return await self._criticised(proposal) if self._kit.goal.reflect.plan else proposal

    async def revise(self, wishes: str) -> Proposal:
        """Raises InputError if no valid plan comes of it."""
        self._conversation.ask_for_changes(wishes)
        return replace(await self._write(None), reason=_REVISED)

    async def revise_given(self, proposal: Proposal, wishes: str) -> Proposal:
        """`revise`, for a plan that was not written in this conversation."""
        opening, self._schema = await plan_request(self._conversation, self._kit, self._objective)
        request = f"A reviewer asks for changes:\n{wishes}\nSend the whole reply again."
        self._conversation.open(*opening, assistant(to_json(proposal.data)), user(request))
        return replace(await self._write(None), reason=_REVISED)

    async def _write(self, starter: EarlyStarter | None) -> Proposal:
        proposal: Proposal = await self._conversation.valid_reply(
            self._read,
            schema=self._schema,
            on_text=starter,
            on_refusal=lambda faults, text: self._scope.emit(ev.PlanRefused(faults=faults, reply=text)),
        )
        return proposal

    def _read(self, reply: Reply) -> Proposal:
        data = without_blanks(json_in(reply, is_plan, 'JSON object with "steps"'))
        data = in_usual_form(data, self._kit) if self._conversation.traits.compact else data
        data = {"steps": [], **data} if not holds_steps(data) else data
        plan, rules = Plan.read(data, lenient=True), self._kit.rules(model_written=True)
        if plan.more and self._objective.inputs is not None:
            raise InputError('a part of a larger plan can\'t use "more": use a sub-agent that looks and acts')
        refuse_loose_references(plan.steps, plan.answer, self._objective.inputs or (), self._kit.goal)
        reason = "written by the planner"
        if self._conversation.traits.compact and has_made_up_answer(plan):
            plan.answer, reason = None, f"{reason}, whose answer used no output and was left out"
        if self._objective.every_input:
            change = self._objective.every_input.compile(plan, self._kit)
        else:
            change = compile_plan(plan, rules, self._objective.inputs or ())
        return Proposal(plan.to_dict(), change, reason)

    async def _criticised(self, proposal: Proposal) -> Proposal:
        heard: set[str] = set()
        outcome = "the revised plan was not checked again (reflect.rounds)"
        for number in range(1, self._kit.goal.reflect.rounds + 1):
            problems = await self._criticism(proposal, number)
            if not problems:
                return proposal
            if heard.issuperset(problems):
                outcome = "the revised plan did not settle that"
                break
            heard.update(problems)
            try:
                revised = await self.revise(bullets(problems))
            except InputError:
                outcome = "the revised plan was not valid, so the one before it stands"
                break
            if revised.data == proposal.data:
                outcome = "the planner kept its plan"
                break
            proposal = revised
        self._scope.note(f"the critic objected, and {outcome}: {'; '.join(problems)}", "warning", "critic")
        return proposal

    async def _criticism(self, proposal: Proposal, number: int) -> list[str]:
        kit, change = self._kit, proposal.change
        critic = Conversation(self._scope, kit, "planner", f"{self._key}-critic{number}")
        small = critic.traits.small
        instructions = system(
            prompt("planner", "critic"),
            "" if small else step_rules(kit),
            capabilities(
                kit, self._scope.record, planning_tools(critic, kit, self._objective.text), small=small
            ),
        )
        request = user(
            "" if small else await survey(self._scope, kit),
            self._objective.known(critic, kit),
            f"Goal: {self._objective.text}",
            section("The plan", to_json(proposal.data)),
            section("A program that checks plans remarks", bullets(lint(change.nodes, change.answer_needs))),
        )
        return await verdict(critic, "critic", instructions, request)


def _persons_proposal(plan: Plan, kit: Kit, reason: str) -> Proposal:
    return Proposal(plan.to_dict(), compile_plan(plan, kit.rules()), reason)


def _edited(data: Any, kit: Kit) -> Proposal:
    if isinstance(data, dict) and "plan" in data:  # a whole goal file, as `goalgraph plan` prints it
        data = data["plan"]
    return _persons_proposal(Plan.read(data), kit, "edited in review")
