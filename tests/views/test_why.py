from goalgraph import events as ev
from goalgraph.views.terminal import plain
from goalgraph.views.why import why_json, why_text
from tests.support.stories import Story, diamond, fanned_out, node, replanned


def waits(why):
    return {step["id"]: step["waits"] for step in why["steps"] if step["waits"]}


def savings(why):
    return {tuple(saving.get("edge", ())) or saving["kind"]: saving["seconds"] for saving in why["savings"]}


def test_the_critical_path_and_its_costliest_edges():
    why = why_json(diamond())
    assert (why["seconds"], why["critical_path"]["seconds"], why["total_work"]) == (5, 5, 6)
    assert why["critical_path"]["steps"] == ["a", "slow", "z"]
    assert why["steps"][-1] == {"id": "z", "seconds": 1, "waits": {"input": 4}, "last_input": "slow"}
    assert savings(why) == {("a", "slow"): 1, ("slow", "z"): 1}


def test_planning_a_failed_attempt_and_its_replan_are_on_the_path():
    why = why_json(replanned())
    parts = [(part["step"] or part["kind"], part["seconds"]) for part in why["critical_path"]["parts"]]
    assert parts == [("planning", 1), ("a", 1), ("b", 1), ("replanning", 2), ("b2", 1), ("c", 1)]
    assert (savings(why)["replanning"], savings(why)["planning"], why["failures"]) == (3, 1, [])


def test_the_planning_before_a_streamed_step_is_on_the_path():
    story = Story().add(ev.PlanningStarted(), ev.PlanPatched(at=2, cause="stream", nodes=[node("a")]))
    path = why_json(story.plan(at=3).work("a", 2, 5).finish())["critical_path"]
    parts = [(part["step"] or part["kind"], part["seconds"]) for part in path["parts"]]
    assert (path["seconds"], parts) == (5, [("planning", 2), ("a", 3)])


def test_the_path_runs_through_the_slowest_item_of_a_fan_out():
    why = why_json(fanned_out(3))
    assert why["critical_path"]["steps"] == ["source", "each[2]", "each", "total"]
    assert why["total_work"] == 8


def one_after_another(spec=None, **keys):
    story = Story(**keys).plan(*(node(name, **(spec or {})) for name in "abc"))
    return why_json(story.work("a", 0, 2).work("b", 2, 4).work("c", 4, 6).finish())


def test_a_slot_a_schedule_or_a_lock_is_named_with_what_lifting_it_saves():
    why = one_after_another(limits={"max_parallel": 1})
    assert (waits(why), savings(why)) == ({"b": {"slot": 2}, "c": {"slot": 4}}, {"max_parallel": 4})
    assert savings(one_after_another(schedule="sequential")) == {"schedule": 4}
    why = one_after_another({"locks": ["db"]})
    assert (why["waits"], savings(why)) == ({"lock": 6}, {"lock": 4})


def test_a_level_barrier():
    story = Story(schedule="levels").plan(node("long"), node("short"), node("next", "short"))
    why = why_json(story.work("long", 0, 5).work("short", 0, 1).work("next", 5, 9).finish())
    assert (waits(why), savings(why)["schedule"]) == ({"next": {"input": 1, "level": 4}}, 4)


def test_a_rate_limit_and_a_person_who_answers_after_a_stop():
    who = {"step": "a", "attempt": 1}
    story = Story().plan(node("a"))
    story.add(
        ev.StepStarted(at=0, **who),
        ev.Waited(at=1, reason="rate_limit", since=1, seconds=20, **who),
        ev.Asked(at=22, question="q", kind="approval", text="?", **who),
        ev.StepSuspended(at=22, questions=["q"], **who),
        ev.RunFinished(at=22, status="waiting", reason=""),
        ev.RunResumed(at=100, goal={"goal": "A goal"}),
        ev.Answered(at=100, question="q", decision="approve"),
        ev.StepStarted(at=100, **who),
        ev.StepDone(at=101, **who),
    )
    why = why_json(story.finish())
    assert waits(why) == {"a": {"person": 78, "rate_limit": 20}}
    assert savings(why) == {"person": 78, "rate_limit": 20}
    assert (why["total_work"], why["stopped"]) == (3, 78)


def test_a_wait_for_another_agent_is_not_a_wait_for_a_person():
    who = {"step": "a", "attempt": 1}
    story = (
        Story()
        .plan(node("a"))
        .add(ev.StepStarted(**who), ev.Asked(question="q", kind="message", text="", **who))
    )
    story.add(ev.StepSuspended(questions=["q"], **who), ev.Answered(at=3, question="q", decision="answer"))
    assert why_json(story.work("a", 3, 4).finish())["waits"] == {"message": 3}


def test_the_time_after_a_crash_is_not_work():
    who = {"step": "a", "attempt": 1}
    story = (
        Story()
        .plan(node("a"))
        .add(ev.StepStarted(at=0, **who), ev.ToolCalled(at=1, call="0", tool="t", **who))
    )
    story.add(ev.RunResumed(at=50, goal={"goal": "A goal"})).work("a", 50, 52)
    why = why_json(story.finish())
    assert (why["total_work"], waits(why)) == (3, {"a": {"stopped": 49}})


def test_only_the_winner_of_a_race_is_on_the_path():
    story = Story().plan(node("fast"), node("slow"), node("first", "fast", "slow", join="any"))
    story.work("fast", 0, 1).work("slow", 0, 2)
    story.add(
        ev.StepStarted(at=1, step="first", attempt=1, winner="fast"),
        ev.StepDone(at=4, step="first", attempt=1),
    )
    assert why_json(story.finish())["critical_path"]["steps"] == ["fast", "first"]


def test_the_chain_from_a_failure_to_the_steps_it_took_down():
    story = (
        Story().plan(node("a"), node("b", "a"), node("c", "b"), node("d", "a")).work("a", 0, 1, error="boom")
    )
    story.add(
        ev.ReplanStarted(at=1, number=1, failures=["a"]), ev.ReplanAbandoned(at=2, reason="no way round")
    )
    story.add(*(ev.StepSkipped(at=2, step=step, reason="", cause="a") for step in "bcd"))
    assert plain(why_text(story.finish("failed"))).split("\n\n")[1].splitlines() == [
        "What went wrong",
        "  ✗ a failed: boom",
        "    The replan came to nothing: no way round",
        "    └─ b was skipped",
        "       └─ c was skipped",
        "    └─ d was skipped",
    ]


def test_a_model_s_queue_is_no_work_and_one_behind_other_runs_is_told_apart():
    def why(*waits):
        story = Story(model={"name": "m", "max_concurrency": 1})
        story.plan(*(node(f"s{wait}") for wait in waits))
        for wait in waits:
            who = {"step": f"s{wait}", "attempt": 1}
            story.add(ev.StepStarted(**who), ev.ModelCalled(key="k", role="executor", model="m", **who))
            if wait:
                story.add(ev.Waited(at=wait, reason="concurrency", since=0, seconds=wait, detail="m", **who))
            story.add(ev.ModelReplied(at=wait + 2, key="k", **who), ev.StepDone(at=wait + 2, **who))
        found = why_json(story.finish())
        return found["parallelism"], found["model_seconds"], [tuple(s.values())[1:] for s in found["savings"]]

    assert why(0, 2) == (1, 4, [("lifting the max_concurrency of m, which is 1", 2)])
    assert why(5) == (1, 2, [("no waits for the budget, or behind other runs' calls", 5)])
