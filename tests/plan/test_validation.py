import pytest

from goalgraph import InputError, Plan, tool
from goalgraph.plan.patching import compile_patch
from goalgraph.plan.steps import Patch
from goalgraph.plan.validation import Rules, compile_plan


@tool(tags=["web"])
def search(q: str = ""):
    """Search."""


RULES = Rules(tools={"search": search}, agents={"writer": []}, context={"city": "Oslo"})


def task(step_id, *needs, **fields):
    return {"id": step_id, "description": f"do {step_id}", "depends_on": list(needs), **fields}


def faults(steps, answer=None):
    with pytest.raises(InputError) as caught:
        compile_plan(Plan.read({"steps": steps, "answer": answer}), RULES)
    return caught.value.faults


def test_the_other_spellings_of_a_plan_mean_the_same():
    tasks = [
        {"id": 1, "tool": "search", "args": '{"q": "{{context.city}}"}', "depends_on": None},
        {"ID": 2, "Description": "use {{1}}", "inputFrom": [1], "tool": ""},
    ]
    for written in (tasks, {"tasks": tasks, "goal": "remark"}):
        first, second = compile_plan(Plan.read(written), RULES).nodes
        assert (first.needs, first.spec) == (
            [],
            {"id": "1", "tool": "search", "args": {"q": "{{context.city}}"}},
        )
        assert (second.needs, "tool" in second.spec) == (["1"], False)


def test_a_models_other_word_for_depends_on_is_not_lost():
    plan = Plan.read(
        [task("a"), {"id": "b", "description": "x", "dependencies": ["a"], "mood": 1}], lenient=True
    )
    assert compile_plan(plan, RULES).nodes[1].needs == ["a"]


def test_all_faults_come_at_once_each_with_its_step():
    steps = [
        task("a", "c"),
        task("b", "a", "aa"),
        task("c", "b", tool="serch"),
        task("d", tool="search", args={"x": "{{e}} {{context.town}}"}),
        task("f"),
        task("f"),
    ]
    assert faults(steps, "{{z}}") == [
        "step 'b': depends on unknown step 'aa' (did you mean 'a'?)",
        "step 'c': unknown tool 'serch' (did you mean 'search'?); the tools are search",
        "step 'd': unknown argument 'x'",
        "step 'd': the reference {{e}} names no step",
        "step 'd': the reference {{context.town}} does not exist: {{context}} has the fields city",
        "step 'f': duplicate id, used by 2 steps",
        "step 'a': cycle a -> c -> b -> a (each needs the next)",
        "answer: the reference {{z}} names no step",
    ]


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        ({"id": "a"}, "needs a description or a tool"),
        (task("a", "a"), "cycle a -> a"),
        (task("a", tool="search", ask=True), "tool and ask can't be in one step"),
        (task("a", args={"q": 1}), "args has no effect without tool"),
        (task("a", for_each="files"), "for_each must be a list"),
        (task("a", when="{{context.city}} == 1"), "when must be exactly one reference"),
        (task("a", when={"ref": "{{context}}", "above": 1}), "at most one of"),
        (task("a", description="{{item}}"), "only works in a step with for_each"),
        (task("a", description="{{a..b}}"), "can't read the reference"),
        (task("a", agent="writr"), "did you mean 'writer'"),
        (task("a", agent="writer", tool="search"), "may not use the tool"),
        (task("a", tool_hint="make_chart"), "unknown tool 'make_chart'"),
        (task("a", output_schema={"type": "text"}), "not a JSON Schema"),
        (task("a", steps=[]), "has no steps"),
        (task("a", steps=[task("b", "nowhere")]), "step 'b': depends on unknown step 'nowhere'"),
    ],
)
def test_a_fault_of_one_step(step, fault):
    (found,) = faults([step])
    assert found.startswith("step 'a': ")
    assert fault in found


def test_a_steps_tools_may_be_patterns_and_tags():
    steps = [task("a", tool="search", tools=["sea*"]), task("b", tool="search", tools=["tag:web"])]
    assert len(compile_plan(Plan.read(steps), RULES).nodes) == 2
    assert "not among its own tools" in faults([task("a", tool="search", tools=["tag:files"])])[0]


def test_an_id_with_dots_is_told_how_to_be_written():
    assert 'write {{"a.b"}}' in faults([task("a.b"), task("c", description="{{a.b}}")])[0]


def test_a_parent_needs_what_its_children_name_outside_it():
    inner = [task("x", description="{{item}} {{a}}"), task("b", "x"), task("y", description="{{b}}")]
    nodes = compile_plan(Plan.read([task("a"), task("b"), task("p", for_each=[1], steps=inner)]), RULES).nodes
    assert nodes[2].needs == ["a"]


def patched(patch, answer=None):
    """done <- failed <- next, and beside them running <- later."""
    steps = [
        task("done"),
        task("failed", "done"),
        task("next", "failed"),
        task("running"),
        task("later", "running"),
    ]
    nodes = {node.id: node for node in compile_plan(Plan.read(steps), RULES).nodes}
    statuses = {"done": "done", "failed": "failed", "running": "running"}
    change = compile_patch(Patch.read(patch), RULES, nodes, statuses, ["failed"], answer)
    return [node.id for node in change.nodes], change.drop


def test_a_failure_that_is_not_replaced_leaves_the_plan():
    assert patched({"steps": [task("other"), task("next", "other")]}) == (["other", "next"], ["failed"])


def test_restating_a_step_changes_nothing_but_a_failed_one_is_tried_again():
    steps = [task("done"), task("running"), task("later", "running"), task("failed", "done")]
    assert patched({"steps": steps}) == (["failed"], [])


def test_a_bare_array_stands_for_all_steps_not_yet_started():
    assert patched([task("new", "done")]) == (["new"], ["next", "later", "failed"])


@pytest.mark.parametrize(
    ("patch", "answer", "fault"),
    [
        (
            {"steps": [task("failed"), task("done", description="again")]},
            None,
            "is done and can't be rewritten",
        ),
        ({"steps": [task("failed")], "drop": ["running"]}, None, "is running and can't be dropped"),
        ({"steps": [task("failed")], "drop": ["latr"]}, None, "did you mean 'later'"),
        (
            {"steps": [task("other")]},
            None,
            "step 'next' needs 'failed', which has failed and is not replaced",
        ),
        ({"drop": ["next"]}, "{{next}}", "the answer needs 'next', which the patch drops"),
        ({"steps": [task("failed", "next")]}, None, "cycle failed -> next -> failed"),
    ],
)
def test_the_patched_plan_is_validated_whole(patch, answer, fault):
    with pytest.raises(InputError) as caught:
        patched(patch, answer)
    assert [fault in found for found in caught.value.faults] == [True]


@pytest.mark.parametrize(
    "hint", ["search", "Search", "functions.search", ["search"], [], "Use search, then think", "LLM", "n/a"]
)
def test_a_hint_may_be_worded_freely(hint):
    assert compile_plan(Plan.read([task("a", tool_hint=hint)]), RULES).nodes


@pytest.mark.parametrize("hint", ["make_chart", "search, make_chart", ["search", "make_chart"]])
def test_a_hint_at_a_tool_that_does_not_exist_is_a_fault(hint):
    (fault,) = faults([task("a", tool_hint=hint)])
    assert "unknown tool 'make_chart'" in fault


def test_arguments_in_a_string_keep_to_the_limit_on_nesting():
    (fault,) = faults([{"id": "a", "tool": "search", "args": '{"q": ' + "[" * 500 + "]" * 500 + "}"}])
    assert "limit of 100 levels" in fault


def test_too_many_steps_are_refused_unread():
    assert faults([None] * 100_001) == ["steps: 100,001 steps are over the limit of 100,000 in a run"]


def test_lists_that_are_written_out_count_towards_the_limit_on_steps():
    def grid(size):
        row = list(range(size))
        return Plan.read([task("rows", for_each=row, steps=[task("cells", for_each=row)])])

    assert compile_plan(grid(300), RULES).nodes
    with pytest.raises(InputError, match="160,801 steps are over the limit of 100,000"):
        compile_plan(grid(400), RULES)


def test_a_models_plan_with_idle_keys_is_also_valid_as_a_given_plan():
    inner = task("c", max_failures=1, max_parallel=2, answer="x")
    steps = [task("a"), task("b", tool_hint="search", args={"q": "{{a}}"}), {"id": "g", "steps": [inner]}]
    _, b, g = compile_plan(Plan.read(Plan.read(steps, lenient=True).to_dict()), RULES).nodes
    assert (b.needs, b.spec["description"]) == (["a"], "do b\nSuggested arguments: q: {{a}}")
    assert g.spec["steps"] == [{"id": "c", "description": "do c"}]
