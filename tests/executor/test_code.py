"""Code steps in whole runs: the language, its limits, and its calls."""

import asyncio
import subprocess
import sys

import pytest

from goalgraph import Engine, InputError, arun, tool
from goalgraph.testing import ScriptedModel
from tests.support.runs import Desk, ended, goal_of, python, statuses, step

pytestmark = pytest.mark.anyio


def code(step_id, source, **fields):
    return {"id": step_id, "code": source, **fields}


async def ran(*steps, tools=(), model="none", **keys):
    return await arun(goal_of(*steps, **keys), tools=tools, model=model, store=None)


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("json.loads('[1]') + [math.floor(2.5), statistics.mean([1, 5])]", [1, 2, 3]),
        ("re.findall('\\d+', 'a1 b22'), collections.Counter('aab')", [["1", "22"], {"a": 2, "b": 1}]),
        ("datetime.date(2024, 2, 28) + timedelta(days=2)", "2024-03-01"),
        ("from datetime import datetime\ndatetime(2024, 1, 2).year", 2024),
        ("12345678901234567890 + 1", 12345678901234567891),
        ("next(n for n in [1, 2, 3] if n > 1), next((n for n in [] if n), 'none')", [2, "none"]),
        ("d = {'a': 1, 'b': 5}\nmax(d, key=d.get), sorted(['b', 'A'], key=str.lower)", ["b", ["A", "b"]]),
        ("{'k': {'a': 1}.keys(), 'r': range(2), 'm': map(str, [1])}", {"k": ["a"], "r": [0, 1], "m": ["1"]}),
        ("n = 3\nif n > 5:\n    'big'\nelif n > 2:\n    'middling'  # so\nelse:\n    'small'", "middling"),
        ("try:\n    int('x')\nexcept ValueError:\n    'no number'", "no number"),
        ("for n in [1, 2]:\n    if n > 1:\n        return n\n0", 2),
        ("d = {'é': 1234.5}\nf'é {d['é']:,.2f} {'\\n'.join(['a', 'b'])} {{x}}' '!'", "é 1,234.50 a\nb {x}!"),
        ("def twice(n):\n    return n * factor\nfactor = 2\ntwice(4)", 8),
    ],
)
async def test_the_last_expression_is_the_output_as_json(source, value):
    result = await ran(code("a", source))
    assert (result.status, result.answer) == ("succeeded", value)


@pytest.mark.parametrize(
    ("source", "value"),
    [
        (r"re.sub(r'(\w+) (\w+)', r'\2_\1x', 'é b')", "b_éx"),
        (r"re.compile('(?P<n>a)(z)?').sub(r'$\g<n>\2\g<1>0\n\\\.', 'éaa', count=1)", "é$aa0\n\\\\.a"),
        (
            "re.sub('a', lambda m: m.group(0) * 2, 'Aba', flags=re.I), re.subn('a', '$1', 'aa')",
            ["AAbaa", ["$1$1", 2]],
        ),
        ("import re as r\nf'{r.sub(r.compile('a'), '$1', 'aa', 1)}!'", "$1a!"),
        (
            "def year(form):\n  try:\n    return datetime.datetime.strptime('3/4/24', form).year\n"
            "  except ValueError:\n    return None\nyear('%d/%m/%Y'), year('%d/%m/%y')",
            [None, 2024],
        ),
        ("from datetime import datetime\ndatetime.strptime('0001-01-02', '%Y-%m-%d').year", 1),
    ],
)
async def test_replacements_and_years_are_read_as_in_python(source, value):
    result = await ran(code("a", source))
    assert (result.stop_reason, result.answer) == ("all steps are done", value)


async def test_steps_named_like_built_ins_and_modules_break_no_code():
    steps = [code("sum", "sum([1, 2])"), code("list", "list(range(sum))"), code("json", "{'a': 1}")]
    source = "[sum(list), isinstance(list, list), json.dumps(json), json.get('a'), steps['odd-id']]"
    result = await ran(*steps, code("odd-id", "len(list)"), code("end", source))
    assert result.answer == [3, True, '{"a": 1}', 1, 3]


async def test_only_names_that_are_read_from_outside_are_edges():
    source = "rows = [n for n in rows if n]\nfor later in rows:\n    total = later\nsum(rows)"
    result = await ran(code("rows", "[0, 2]"), code("a", source), code("later", "a"), code("sum", "later"))
    assert (result.answer, result.record.steps["a"].node.needs) == (2, ["rows"])


async def test_code_in_a_group_reads_its_siblings_its_item_and_the_outer_steps():
    inner = [
        code("rows", "[item, index, base]", expect="len(rows) == 3"),
        code("sum", "rows = rows + [1]\nsum(rows)"),
        code("text", "f'{sum} of {steps['rows'][0]}'", when={"code": "sum > 112"}),
    ]
    result = await ran(code("base", "100"), {"id": "each", "for_each": [10, 20], "steps": inner})
    assert result.answer == [None, "122 of 20"]


async def test_a_fan_out_checks_and_tests_each_item():
    each = code("a", "item", for_each=[1, 2, 3], when={"code": "item > 1"}, expect="output < 3")
    result = await ran({**each, "max_failures": 1})
    assert (result.answer, statuses(result)["a[0]"], statuses(result)["a[2]"]) == (
        [None, 2, None],
        "skipped",
        "failed",
    )


@pytest.mark.parametrize(
    ("written", "fault"),
    [
        (code("b", "1 +"), "syntax error in line 1"),
        (
            code("b", "ordrs[0]"),
            "'ordrs' in its code is no step's id, and is not defined (did you mean 'orders'",
        ),
        (code("b", "len({{orders}})"), "use the variable orders"),
        (code("b", "'{{orders[0]}}'"), "use the variable orders"),
        (code("b", "item"), "outside for_each"),
        (code("b", "steps['nope']"), "'nope'"),
        (code("b", "steps['a' + 'b']"), "written out"),
        (code("b", "x = 1"), "last line must be an expression"),
        (code("b", "print(1)"), "last line must be an expression"),
        (code("b", "open('x')"), "'open'"),
        (code("b", "import os\nos.environ"), "there is no module 'os'"),
        (code("b", "b + 1"), "cycle"),
        (code("b", "await call('send', to='x')"), 'must list them in "tools"'),
        (code("b", "await call('pay', amount=1)", tools=["send"]), "not in the step's"),
        (code("b", "await call('send', who=orders)", tools=["send"]), "unknown argument 'who'"),
        (code("b", "call('send', to='x')\nawait call('send', to='y')", tools=["send"]), "not awaited"),
        (code("b", "[call('send', to='x')]", tools=["send"]), "not awaited"),
        (code("b", "1", expect="await call('send', to='x')", tools=["send"]), "expect: it can't call tools"),
        (code("b", "[1]", expect="[n > 5 for n in output]"), "put it in all() or any()"),
        (code("b", "1", when={"code": "output"}), "'output'"),
        (code("b", "1", tool="send"), "can't be in one step"),
        (code("b", "(" * 5000), "syntax error"),
    ],
)
async def test_a_fault_in_code_is_found_before_anything_runs(written, fault):
    desk = Desk()
    with pytest.raises(InputError) as raised:
        await ran(code("orders", "[]"), written, tools=[desk.send, desk.pay])
    assert fault in str(raised.value)


async def test_a_planners_faulty_code_goes_back_to_it():
    plans = [{"steps": [code("a", source)], "answer": "{{a}}"} for source in ("nope + 1", "1 + 1")]
    model = ScriptedModel(planner=plans)
    assert (await arun("Add", model=model, store=None)).answer == 2
    assert "'nope'" in model.requests[1].messages[-1]["content"]


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("rows = [{}]\nrows[0]['total']", "KeyError: total, in line 2: rows[0]['total']"),
        ("try:\n    while True: pass\nexcept BaseException:\n    1", "tool_timeout of 0.3 s"),
        ("'a' * 10**10", "over the limit of 512 MiB"),
        ("re.match('a', 'a')", "Match is not data"),
        ("later = call('send', to='x')\nawait call('send', to='y')", "without awaiting its call of send"),
        ("f = call\nawait f('pay', amount=1)", "may not be called here"),
        ("while True:\n    await call('echo', value=1)", "limit of 1,000 calls"),
    ],
)
async def test_code_that_goes_wrong_fails_its_step_with_the_cause(source, error):
    desk = Desk()
    written = code("a", source, tools=["send", "echo"])
    limits = {"tool_timeout": 0.3 if "pass" in source else 30}
    result = await ran(written, tools=[desk.send, desk.pay, desk.echo], limits=limits)
    assert (result.status, desk.called("pay")) == ("failed", []) and error in result.steps["a"].error
    assert "x" not in desk.called("send")


async def test_without_tools_code_can_call_nothing_by_any_name():
    desk = Desk()
    result = await ran(code("a", "f = call\nawait f('send', to='x')"), tools=[desk.send])
    assert (result.status, desk.calls) == ("failed", [])


async def test_code_may_catch_a_failed_call_and_the_user_is_told():
    def broken() -> str:
        """Fail."""
        raise ValueError("it is down")

    source = "try:\n    await call('broken')\nexcept Exception as error:\n    str(error)"
    result = await ran(code("a", source, tools=["broken"]), tools=[broken])
    assert (result.status, result.answer) == ("succeeded", "broken: ValueError: it is down")
    assert "went on after a failed call" in result.warnings[0]


async def test_code_cannot_catch_an_unknown_outcome():
    @tool(timeout=0.05)
    async def hang() -> None:
        """Never return."""
        await asyncio.Event().wait()

    result = await ran(
        code("a", "try:\n    await call('hang')\nexcept:\n    1", tools=["hang"]), tools=[hang]
    )
    assert result.status == "failed" and "outcome is unknown" in result.steps["a"].error


async def test_results_reach_the_code_in_the_order_of_its_calls_whichever_ends_first():
    async def after(seconds: float) -> float:
        """Wait."""
        await asyncio.sleep(seconds)
        return seconds

    source = """
        seen = []
        async def one(seconds):
            seen.append(await call("after", seconds=seconds))
        await gather(one(0.1), one(0))
        seen
    """
    assert (await ran(code("a", source, tools=["after"]), tools=[after])).answer == [0.1, 0]


async def test_the_clock_stands_at_the_runs_start_and_chance_is_seeded():
    source = """
        began = datetime.datetime.now()
        await asyncio.sleep(0.03)
        [began == datetime.datetime.now(), began.timestamp(), random.random()]
    """
    one, two = [await ran(code("a", source)) for _ in range(2)]
    assert one.answer == [True, pytest.approx(one.record.started.created, abs=1e-3), two.answer[2]]


async def test_code_that_awaits_tools_starves_no_other_code():
    desk = Desk()

    async def release() -> None:
        """Open the gate once all are at it."""
        while len(desk.called("hold")) < 50:
            await asyncio.sleep(0.01)
        desk.gate.set()

    waiting = code("many", "await call('hold', value=item)", tools=["hold"], for_each=list(range(50)))
    other = code("other", "await call('release')", tools=["release"])
    result = await ran(waiting, other, tools=[desk.hold, release], limits={"max_parallel": None})
    assert (result.status, result.steps["many"].output) == ("succeeded", list(range(50)))


KILLED = """
    import os, sys
    from goalgraph import run, tool

    @tool
    def send(n: int) -> int:
        "Send."
        return n

    @tool(idempotent=True)
    def die() -> None:
        "End the process."
        os._exit(9)

    plan = {"steps": [{"id": "a", "code": sys.argv[2], "tools": ["send", "die"]}]}
    run({"goal": "g", "plan": plan}, tools=[send, die], store=sys.argv[1], model="none")
"""


async def test_after_a_crash_code_goes_on_without_repeating_an_effect(tmp_path):
    source = """
        sent = await gather(*[call("send", n=n) for n in (1, 2)])
        await call("die")
        sent + [await call("send", n=1)]
    """
    with python(KILLED, tmp_path, source) as child:
        assert child.wait() == 9
    sent = []

    def send(n: int) -> int:
        """Send."""
        sent.append(n)
        return n

    @tool(idempotent=True)
    def die() -> None:
        """Stay alive."""

    async with Engine(store=tmp_path, tools=[send, die], model="none") as engine:
        result = await ended(engine.resume("last"))
    assert (result.answer, sent) == ([1, 2, 1], [1])


@pytest.mark.parametrize(
    ("expect", "status"), [("output == 2", "succeeded"), ("output > context", "partial")]
)
async def test_the_goals_expect_checks_the_answer(expect, status):
    result = await ran(code("a", "2"), expect=expect, context=5)
    assert (result.status, result.answer) == (status, 2)
    assert status == "succeeded" or "is false; the answer was: 2" in result.stop_reason


async def test_a_goals_expect_with_an_unknown_name_is_refused():
    with pytest.raises(InputError, match="'answer' is not defined"):
        await ran(code("a", "2"), expect="answer == 2")


async def test_a_rerun_runs_code_again_only_if_it_reads_what_changed(tmp_path):
    goal = goal_of(code("a", "context['a']"), code("b", "context['b']"), context={"a": 1, "b": 1})
    async with Engine(store=tmp_path, model="none") as engine:
        first = await ended(engine.start(goal))
        again = await ended(engine.rerun(first.run_id, context={"a": 1, "b": 2}))
    assert (again.answer, [each.reused for each in again.record.steps.values()]) == (
        {"a": 1, "b": 2},
        [True, False],
    )


async def test_a_template_claims_no_success_over_a_failure_that_came_back_as_text():
    def delete(id: int) -> str:
        """Delete an event."""
        return "Event not found."

    plan = {"steps": [step("a", "delete", id=1)], "answer": "I deleted it."}
    model = ScriptedModel(planner=plan, synthesizer="There is no such event.")
    result = await arun("Delete it", tools=[delete], model=model, store=None)
    assert result.answer == "There is no such event." and "no step checked it" in result.warnings[0]


async def test_the_replanner_can_say_no():
    model = ScriptedModel(replanner=[{"steps": [], "unmet": "there are no orders"}], synthesizer="None.")
    result = await ran(code("ok", "1"), code("a", "[]", expect="output"), model=model)
    assert result.status == "partial" and result.stop_reason.startswith(
        "there are no orders; step 'a' failed"
    )


async def test_a_planners_empty_list_of_tools_gives_the_sub_agent_none():
    plan = {"steps": [{"id": "a", "description": "Write.", "tools": []}], "answer": "{{a}}"}
    model = ScriptedModel(planner=plan, executor="text")
    await arun("Write", tools=[Desk().send], model=model, store=None)
    assert "send" not in [offered.name for offered in model.asked("executor")[0].tools]


@pytest.mark.parametrize("fields", [{"tools": ["echo"]}, {"tools": [], "expect": "output"}])
async def test_an_unread_sub_agent_that_may_act_or_checks_something_is_finished(fields):
    async def slowly(_):
        await asyncio.sleep(0.1)
        return "text"

    plan = {"steps": [{"id": "side", "description": "Do.", **fields}], "answer": "Done."}
    model = ScriptedModel(planner=plan, executor=slowly)
    result = await arun("Do", tools=[Desk().echo], model=model, store=None)
    assert statuses(result) == {"side": "done"}


async def test_rounds_go_on_after_a_wait_and_after_a_given_plan(tmp_path):
    desk = Desk()
    rounds = [{"steps": [step("p", "pay", amount="{{a}}")], "more": True}, {"steps": [], "answer": "Paid."}]
    goal = {"goal": "Pay", "plan": {"steps": [code("a", "7")], "more": True}}
    model = ScriptedModel(planner=rounds)
    for go in (lambda engine: engine.start(goal), lambda engine: engine.approve("last")):
        async with Engine(store=tmp_path, tools=[desk.pay], model=model) as engine:
            result = await ended(go(engine))
    assert (result.status, result.answer, desk.called("pay")) == ("succeeded", "Paid.", [7])
    assert model.requests[1].messages[:4] == model.requests[0].messages


@pytest.mark.parametrize(
    ("answer", "patch"),
    [("I saved {{ok}}.", {"steps": []}), ("{{ok}}", {"steps": [], "unmet": "the disk is read-only"})],
)
async def test_a_template_that_was_written_before_a_failure_claims_no_success(answer, patch):
    plan = {"steps": [code("ok", "1"), code("save", "1 / 0")], "answer": answer}
    model = ScriptedModel(planner=plan, replanner=patch, synthesizer="It was not saved.")
    async with Engine(model=model) as engine:
        results = [await ended(engine.start("Save it"))]
        results += [await ended(engine.rerun("last")) for _ in range(2)]
    assert {(each.status, each.answer) for each in results} == {("partial", "It was not saved.")}


async def test_a_replanner_that_gave_up_does_not_decide_a_rerun():
    outcomes = [OSError("read-only"), "saved"]

    def save() -> str:
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    steps = [code("ok", "1"), {"id": "save", "tool": "save", "on_error": "fail", "retries": 0}]
    giving_up = {"steps": [], "unmet": "the disk is read-only"}
    model = ScriptedModel(
        planner={"steps": steps, "answer": "{{save}}"}, replanner=giving_up, synthesizer="No."
    )
    async with Engine(model=model, tools=[save]) as engine:
        assert (await ended(engine.start("Save it"))).status == "partial"
        result = await ended(engine.rerun("last"))
    assert (result.status, result.answer) == ("succeeded", "saved")


LINGERING_THREAD = """
import asyncio, sys, time
import goalgraph

class Loop(asyncio.SelectorEventLoop):
    def call_soon_threadsafe(self, *args, **options):
        handle = super().call_soon_threadsafe(*args, **options)
        if sys._getframe().f_back is None:  # one of the interpreter's threads, as slow as on a busy machine
            for _ in range(100):
                time.sleep(0.002)
        return handle

with asyncio.Runner(loop_factory=Loop) as runner:
    plan = [{"id": "a", "code": "1"}]
    print(runner.run(goalgraph.arun("g", plan=plan, model="none", store=None)).answer)
"""


@pytest.mark.slow
def test_a_program_exits_cleanly_while_the_interpreter_still_hands_over_a_result():
    done = subprocess.run([sys.executable, "-c", LINGERING_THREAD], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")


async def test_a_planner_may_answer_with_an_empty_list():
    model = ScriptedModel(planner=[{"steps": [], "answer": []}])
    result = await arun("List the even primes above 2", model=model, store=None)
    assert (result.status, result.answer) == ("succeeded", [])
