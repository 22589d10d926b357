from goalgraph import events as ev
from goalgraph.record import result_json
from goalgraph.record.fold import fold


def test_a_step_that_was_rewritten_and_then_dropped_is_reported_at_its_last_attempt():
    node = ev.Node("a", [], {"id": "a", "description": "try"})
    events = [
        ev.RunStarted(run_id="r", created=0.0, goal={"goal": "x"}, workspace="."),
        ev.PlanPatched(cause="plan", nodes=[node]),
        ev.StepStarted(at=1.0, step="a", attempt=1),
        ev.StepFailed(at=2.0, step="a", attempt=1, error="down"),
        ev.ReplanStarted(number=1, failures=["a"]),
        ev.PlanPatched(cause="replan", nodes=[node]),
        ev.ReplanStarted(number=2, failures=[]),
        ev.PlanPatched(cause="replan", nodes=[], drop=["a"]),
    ]
    (step,) = result_json(fold(events))["steps"]
    assert (step["status"], step["error"], step["started"], step["finished"]) == ("failed", "down", 1.0, 2.0)
