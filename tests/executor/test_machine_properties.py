"""Random graphs, failures, patches, people, timeouts and crashes, with no event loop."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph import events as ev
from goalgraph.record.codec import decode_event, encode_event
from goalgraph.record.fold import fold
from goalgraph.record.summary import history_json, result_json
from tests.support.simulation import Simulation, random_plan


def simulated(seed, **options):
    simulation = Simulation(random.Random(seed), **options)
    simulation.run_to_the_end()  # it checks the invariants at every event
    return simulation


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.booleans(), st.booleans())
def test_every_run_ends_and_its_stored_events_give_the_same_result(seed, rich, disturbed):
    record = simulated(seed, rich=rich, disturbed=disturbed).record
    assert record.status in ("succeeded", "partial", "failed")
    assert not record.open_questions()
    assert all(step.status in ("done", "failed", "skipped", "cancelled") for step in record.plan_steps())
    stored = fold(decode_event(encode_event(event)) for event in record.events)
    assert result_json(stored) == result_json(record)
    assert history_json(stored) == history_json(record)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.booleans())
def test_without_failures_a_run_succeeds_however_it_is_disturbed(seed, rich):
    record = simulated(seed, rich=rich, disturbed=True, failure_rate=0).record
    assert record.status == "succeeded"
    assert not record.replans


@pytest.mark.parametrize("seed", range(30))
def test_the_same_inputs_give_the_same_events(seed):
    first, second = (simulated(seed, rich=True, disturbed=True).record.events for _ in range(2))
    assert first == second


@pytest.mark.parametrize("seed", range(30))
def test_levels_start_one_at_a_time(seed):
    rng = random.Random(seed)
    plan = random_plan(rng, rich=False)
    simulation = Simulation(rng, plan=plan, schedule="levels", failure_rate=0, question_rate=0)
    simulation.run_to_the_end()
    level = {step_id: slot.level for step_id, slot in simulation.state.slots.items()}
    changes = [e for e in simulation.record.events if isinstance(e, ev.StepStarted | ev.StepDone)]
    assert [level[e.step] for e in changes] == sorted(level[e.step] for e in changes)


def test_a_decision_is_kept_at_every_moment():
    runs = [simulated(seed, disturbed=True, question_rate=0.6) for seed in range(60)]
    moments = {moment for run in runs for moment in run.decided}
    assert moments == {"running", "stopping", "closing", "stopped"}
