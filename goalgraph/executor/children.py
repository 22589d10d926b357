"""Steps within a step: a fan-out's items, a group, a subgoal, a pattern's rounds.

The parent adds them as a patch and is suspended. When they have ended it is entered again and collects.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from goalgraph.agent.kit import Kit
from goalgraph.errors import InputError, Suspended, WorkError
from goalgraph.events import Node, PlanPatched
from goalgraph.executor.inputs import lineage, lookup_for
from goalgraph.executor.rows import server_rows
from goalgraph.plan.analysis import dependents_of, downstream, edges_of
from goalgraph.plan.bounds import MAX_NESTING, MAX_RUN_STEPS
from goalgraph.plan.references import (
    ABSENT,
    BadReference,
    Lookup,
    Reference,
    as_text,
    data_in,
    fill,
    references,
    rename,
)
from goalgraph.plan.scoping import is_per_item, mentions, renamed
from goalgraph.plan.steps import Plan
from goalgraph.plan.validation import compile_plan
from goalgraph.record.scope import Scope
from goalgraph.record.types import RunRecord, StepRecord
from goalgraph.tools.define.values import BadValue, json_form
from goalgraph.wording import capped, some_of

_PARENT_ONLY = ("for_each", "max_failures", "max_parallel", "optional", "join")
_OPEN = ("pending", "running", "waiting")
_ERRORS_SHOWN = 3
_COUNTS_IN_A_RUN = 100  # counting the steps to come takes long, so it is done only as the run grows


def has_batch(scope: Scope, key: str) -> bool:
    return key in (scope.past.batches or ())


def fan_out(scope: Scope, node: Node, lookup: Lookup) -> list[Any]:
    """The outputs of a `for_each` step's items, in order."""
    record, items = scope.record, server_rows(scope, node.spec["for_each"], lookup)
    if items is None:
        items = _items(node.spec["for_each"], lookup)
    ids = [f"{node.id}[{index}]" for index in range(len(items))]
    if not has_batch(scope, "items"):
        _check_room(record, ids)
        spec = {key: value for key, value in node.spec.items() if key not in _PARENT_ONLY}
        if not is_per_item(spec.get("when")):
            spec.pop("when", None)
        nodes = [
            Node(item_id, [], {**spec, "id": item_id}, node.id, {"item": item, "index": index}, node.estimate)
            for index, (item_id, item) in enumerate(zip(ids, items, strict=True))
        ]
        _check_room_within(record, nodes, lookup)
        _check_room_beside(scope, node, len(items), lookup("context"))
        _add(scope, "items", nodes, None, written=True)
    steps = _ended(record, ids)
    failed = [step for step in steps if step.falls_short]
    if len(failed) > node.spec.get("max_failures", 0):
        raise WorkError(f"{len(failed)} of {len(ids)} items failed: {_errors(record, failed)}")
    if failed:
        scope.note(
            f"{node.id}: {len(failed)} of {len(ids)} items are null: {_errors(record, failed)}", "warning"
        )
    return [step.output if step.status == "done" else None for step in map(record.steps.__getitem__, ids)]


def _items(for_each: Any, lookup: Lookup) -> list[Any]:
    items = fill(for_each, lookup)
    if items is None and any(lookup(reference.name) is ABSENT for reference in references(for_each)):
        return []
    if isinstance(items, str) and "[" in items:  # a sub-agent's output is text
        listed = data_in(items[items.index("[") : items.rfind("]") + 1])
        items = listed if isinstance(listed, list) else items
    if not isinstance(items, list):
        fields = f", with the fields {some_of(items, 30)}" if isinstance(items, dict) else ""
        raise WorkError(f"for_each needs a list, and {for_each} is {as_text(items)[:80]!r}{fields}")
    return items


def run_group(scope: Scope, kit: Kit, node: Node) -> Any:
    """The output of a step's own `steps`, which were validated with it."""
    if not has_batch(scope, "steps"):
        _add_specs(scope, kit, "steps", node.spec["steps"], node.spec.get("answer"), {}, written=True)
    return collect(scope, kit, "steps")


def run_plan(scope: Scope, kit: Kit, key: str, data: dict[str, Any], inputs: Collection[str] = ()) -> Any:
    """The answer of a plan made at run time. It may refer to `inputs` and to the step's earlier children."""
    if not has_batch(scope, key):
        prefix = f"{scope.step}/"
        batches = (scope.past.batches or {}).values()
        earlier = {node.id.removeprefix(prefix): node.id for batch in batches for node in batch.nodes}
        try:
            plan = Plan.read(data)
            specs = [node.spec for node in compile_plan(plan, kit.rules(), [*inputs, *earlier]).nodes]
        except InputError as error:
            raise WorkError(str(error)) from None
        if plan.unmet:
            raise WorkError(f"it can't be done: {plan.unmet}")
        if taken := [spec["id"] for spec in specs if spec["id"] in earlier]:
            raise WorkError(f"the id {taken[0]!r} was used by an earlier step within {scope.step!r}")
        _add_specs(scope, kit, key, specs, plan.answer, earlier, written=False)
    return collect(scope, kit, key)


def _add_specs(
    scope: Scope,
    kit: Kit,
    key: str,
    specs: Sequence[dict[str, Any]],
    answer: Any,
    earlier: dict[str, str],
    *,
    written: bool,
) -> None:
    record = scope.record
    names = {**earlier, **{spec["id"]: f"{scope.step}/{spec['id']}" for spec in specs}}
    _check_room(record, [names[spec["id"]] for spec in specs])
    if sum(1 for _ in lineage(record, scope.step)) >= MAX_NESTING:
        raise WorkError(f"steps are nested more than the limit of {MAX_NESTING} deep")
    nodes = []
    for spec in specs:
        stated, found = mentions(spec)
        needs = dict.fromkeys(
            names[name] for name in (*stated, *(each.name for each in found)) if name in names
        )
        estimate = spec.get("estimate", kit.estimates.get(spec.get("tool", "")))
        child_id = names[spec["id"]]
        nodes.append(
            Node(child_id, list(needs), {**renamed(spec, names), "id": child_id}, scope.step, None, estimate)
        )
    if answer is None:
        dependents = dependents_of(edges_of(nodes))
        last = {s["id"]: str(Reference(names[s["id"]])) for s in specs if not dependents[names[s["id"]]]}
        answer = next(iter(last.values())) if len(last) == 1 else last
    else:
        answer = rename(answer, names)
    _add(scope, key, nodes, answer, written=written)


def _check_room(record: RunRecord, ids: Sequence[str]) -> None:
    total = len(record.steps) + sum(step_id not in record.steps for step_id in ids)
    if total > MAX_RUN_STEPS:
        raise WorkError(f"it would bring the run to {total:,} steps, over the limit of {MAX_RUN_STEPS:,}")


def _check_room_within(record: RunRecord, items: Sequence[Node], lookup: Lookup) -> None:
    """Refuse a fan-out at once if what its items hold would pass the limit, before any of that has run."""
    if not items or "steps" not in items[0].spec:
        return
    room = MAX_RUN_STEPS - len(record.steps)
    for item in items:
        ids = chain(
            [item.id], _sure_descendants(item.id, item.spec, _with_bound(item.bindings or {}, lookup))
        )
        for step_id in ids:
            room -= step_id not in record.steps
            if room < 0:
                raise WorkError(
                    f"its {len(items):,} items and the steps within them would bring the run over the limit "
                    f"of {MAX_RUN_STEPS:,} steps"
                )


def _check_room_beside(scope: Scope, node: Node, count: int, context: Any) -> None:
    """Refuse a fan-out within an item if, with its copies in the other items, it would pass the limit.

    This is for lists that each item makes for itself. If lists like this one would be too many, every copy
    first lets the other items make theirs. Then they are counted, and one refusal holds for all.
    """
    record = scope.record
    item = next((step.node for step in lineage(record, node.parent) if step.node.bindings), None)
    if item is None or item.parent is None or item.bindings is None:
        return
    outer, suffix = record.steps[item.parent], node.id.removeprefix(item.id)
    siblings = batch.nodes if (batch := _items_batch(outer)) else []
    mark = [outer.id, outer.attempt, suffix, scope.attempt]
    known = {note.topic for note in record.notes if note.data == mark}
    what = f"the fan-outs within the items of {outer.id!r}"
    fault = f"{what} would bring the run over the limit of {MAX_RUN_STEPS:,} steps"
    if "too_many_steps" in known:
        raise WorkError(fault)
    total = len(record.steps)
    if "many_steps" not in known:
        if total + count * (len(siblings) - item.bindings["index"]) <= MAX_RUN_STEPS:
            return
        scope.note(f"{what} are large, so they are counted before they run", topic="many_steps", data=mark)
    if len(scope.past.spans) == 1:
        raise Suspended(goes_last=True)
    stride = max(MAX_RUN_STEPS // _COUNTS_IN_A_RUN, 1)
    if item.bindings["index"] and total // stride == (total + count) // stride:
        return
    total += count
    for copy in filter(None, (record.steps.get(sibling.id + suffix) for sibling in siblings)):
        spec, is_due = copy.node.spec, copy.status in _OPEN and f"{copy.id}[0]" not in record.steps
        if is_due and copy.id != node.id and "for_each" in spec and "when" not in spec:
            with suppress(BadReference, WorkError):
                total += len(_items(spec["for_each"], lookup_for(record, context, copy.node)))
    if total > MAX_RUN_STEPS:
        scope.note(fault, topic="too_many_steps", data=mark)
        raise WorkError(fault)


def _items_batch(step: StepRecord) -> PlanPatched | None:
    return (step.attempts[step.attempt].batches or {}).get("items") if step.attempt else None


def _sure_descendants(step_id: str, spec: dict[str, Any], lookup: Lookup) -> Iterator[str]:
    """The ids of the steps that this one will add, as far as the lists that are known by now tell."""
    if "when" in spec:
        return
    if "for_each" in spec:
        try:
            items = _items(spec["for_each"], lookup)
        except (BadReference, WorkError):  # the step reports that itself, if it is still so then
            return
        body = {"steps": spec.get("steps", ())}
        for index, item in enumerate(items):
            yield (item_id := f"{step_id}[{index}]")
            if body["steps"]:
                yield from _sure_descendants(
                    item_id, body, _with_bound({"item": item, "index": index}, lookup)
                )
    elif children := spec.get("steps"):
        not_yet = _with_bound({child["id"]: ABSENT for child in children}, lookup)
        for child in children:
            yield (child_id := f"{step_id}/{child['id']}")
            yield from _sure_descendants(child_id, child, not_yet)


def _with_bound(values: dict[str, Any], lookup: Lookup) -> Lookup:
    return lambda name: values[name] if name in values else lookup(name)


def _add(scope: Scope, key: str, nodes: list[Node], answer: Any, *, written: bool) -> None:
    """`written` says that the steps stand in the parent's own text, and were not made at run time."""
    ids = {node.id for node in nodes}
    needs = list(dict.fromkeys(reference.name for reference in references(answer) if reference.name in ids))
    patch = PlanPatched(cause="children", key=key, nodes=nodes, answer=answer, answer_needs=needs)
    _keep_finished(patch, scope, written)
    scope.emit(patch)
    if len(patch.nodes) > len(patch.reused) or not has_batch(scope, key):
        raise Suspended


def _keep_finished(patch: PlanPatched, scope: Scope, written: bool) -> None:
    """A parent that a replan has rewritten doesn't redo what its earlier version finished."""
    record = scope.record
    old = {node.id: step for node in patch.nodes if (step := record.steps.get(node.id)) and step.in_plan}
    if not old:
        return
    if stranger := next((step.id for step in old.values() if step.node.parent != scope.step), None):
        raise WorkError(f"the id {stranger!r}, which one of its steps gets, is taken by another step")

    def still_holds(node: Node) -> bool:
        step = old.get(node.id)
        if step is None or step.status != "done" or step.node.bindings != node.bindings:
            return False
        earlier = (record.steps[need] for need in node.needs if need not in old and need in record.steps)
        return written or (step.node.spec == node.spec and all(need.reused for need in earlier))

    redone = set(downstream(patch.nodes, [node.id for node in patch.nodes if not still_holds(node)]))
    # What was done within a step that now has other inputs is of no use.
    changed = {
        node.id
        for node in patch.nodes
        if node.id in redone
        and node.id in old
        and (old[node.id].status == "done" or old[node.id].node.bindings != node.bindings)
    }
    for step in record.plan_steps() if changed else ():
        if any(each.id in changed for each in lineage(record, step.node.parent)):
            patch.drop.append(step.id)
    if written:
        patch.nodes = [node for node in patch.nodes if node.id in redone]
    else:  # they stay in the batch, where later batches find them
        patch.reused = {step_id: step.output for step_id, step in old.items() if step_id not in redone}


def collect(scope: Scope, kit: Kit, key: str) -> Any:
    record, batch = scope.record, (scope.past.batches or {})[key]
    steps = _ended(record, list(dict.fromkeys([*(node.id for node in batch.nodes), *batch.answer_needs])))
    # A failure further up shows in these as a skip, unless it only lost a race.
    dependents = dependents_of(edges_of(step.node for step in steps))
    last = [step for step in steps if not dependents[step.id] or step.id in batch.answer_needs]
    if failed := [step for step in last if step.falls_short]:
        raise WorkError(_errors(record, failed))
    assert scope.step is not None
    output = fill(batch.answer, lookup_for(record, kit.goal.context, record.steps[scope.step].node))
    try:
        return json_form(output)  # groups that build on each other can grow without a tool in between
    except BadValue as error:
        raise WorkError(str(error)) from None


def _ended(record: RunRecord, ids: Sequence[str]) -> list[StepRecord]:
    steps = [step for step_id in ids if (step := record.steps[step_id]).in_plan]
    if any(step.status in _OPEN for step in steps):
        raise Suspended
    return steps


def _errors(record: RunRecord, failed: Sequence[StepRecord]) -> str:
    causes = list({(cause := step.skip_cause or step.id): record.steps[cause] for step in failed}.values())
    return "; ".join(
        capped([f"{step.id}: {step.error or step.skip_reason}" for step in causes], _ERRORS_SHOWN)
    )
