"""Names that Temporal's histories and the shared storage hold. Runs that are live at an upgrade need them."""

from typing import get_args

import msgspec
import pytest
from temporalio import activity, workflow

from goalgraph.executor.machine.state import ReplanRequest, Rule, Settings, Slot, State
from goalgraph.temporal.shared import control
from goalgraph.temporal.shared import messages as msg
from goalgraph.temporal.shared.manifests import Manifest
from goalgraph.temporal.worker.worker import Worker
from goalgraph.temporal.worker.workflow import RunWorkflow

FIELDS = {
    State: """settings now slots planned has_races open ready executing executing_at_level taken parked clocks
        timer spent running_since questions waiters work work_suspended replan replans_started replans_used
        failures information no_repair stopping finished commands more unread""",
    Slot: """id needs parent rule estimate arrival attempt begun in_plan phase status cause error winner
        wanted lost judged fate recorded begun_in_replan dependents children open_needs undone_needs
        open_children failed_items beaten asked level priority holds woken_by busy spent""",
    Settings: "schedule replan max_parallel max_replans step_timeout total_timeout resources",
    Rule: "optional races locks timeout max_failures max_parallel has_code",
    ReplanRequest: "number failures information held",
    msg.Snapshot: "state own_work created takeover",
    msg.WorkflowInput: "launch attended declined opened entries batches heard awaits_people queued",
    msg.Job: "entry batch step attempt own_work queue moves ordered excused",
    msg.PendingInputs: "first inputs",
    msg.Report: "news outcome queue worked",
    msg.Batch: "number heard decisions finish",
    msg.Receipt: "news unclaimed ended",
    Manifest: """format run_id created backend goal workspace source role needs_model estimates records events
        force from_steps repeat""",
}


def stored_fields(kind):
    return [field.encode_name for field in msgspec.structs.fields(kind)]


def by_tag(kinds, tag_field):
    assert {kind.__struct_config__.tag_field for kind in kinds} == {tag_field}
    return {kind.__struct_config__.tag: " ".join(stored_fields(kind)) for kind in kinds}


@pytest.mark.parametrize("kind", FIELDS)
def test_stored_fields_keep_their_names(kind):
    assert set(stored_fields(kind)) >= set(FIELDS[kind].split()) and not kind.__struct_config__.array_like


def test_the_shared_logs_lines_keep_their_tags_and_fields():
    assert by_tag(control.ControlLine.__subclasses__(), "note") == {
        "began": "opened",
        "refused": "message faults",
        "claimed": "entry turn at step attempt",
        "left": "entry at",
        "proposed": "entry",
        "cancelled": "entry gently",
        "closed": "entry",
        "decided": "batch heard",
        "held": "name entry tokens cost",
        "released": "name",
    }


def test_the_workflows_decisions_keep_their_tags_and_fields():
    assert by_tag(get_args(msg.Decision), "do") == {
        "record": "event",
        "accept": "at entry index",
        "cancel": "entry gently",
        "close": "entry",
    }


def test_the_workflow_its_signals_activities_and_queues_keep_their_names():
    defined = workflow._Definition.must_from_class(RunWorkflow)
    activities = (activity._Definition.from_callable(member) for member in vars(Worker).values())
    assert (defined.name, set(defined.signals)) == ("goalgraph", {"hear", "decline"})
    assert {each.name for each in activities if each} == {"open", "record", "clock", "enter"}
    assert (msg.workflow_id("0/1"), msg.bookkeeping_queue("q")) == ("goalgraph/0/1", "q.ledger")
