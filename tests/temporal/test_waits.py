"""A step's wait for a worker is not part of its time. No server is needed."""

from goalgraph import events as ev
from goalgraph.executor.machine.commands import CancelStep, SetTimer, Tick, WaitedForWorker
from goalgraph.executor.machine.restore import restore
from goalgraph.executor.machine.state import Settings
from goalgraph.executor.machine.transitions import apply
from goalgraph.record import fold


def test_a_wait_for_a_worker_puts_off_the_steps_timeout():
    record = fold([ev.PlanPatched(cause="plan", nodes=[ev.Node("a", [], {})])])
    state = restore(record, Settings(step_timeout=10), 0.0)
    assert SetTimer(10) in apply(state, Tick(0))
    assert apply(state, WaitedForWorker(10, "a", 4)) == []
    assert apply(state, Tick(10)) == [SetTimer(14)]
    assert apply(state, Tick(14)) == [CancelStep("a", 1, False)]
