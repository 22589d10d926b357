import json
import os
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks import DATA
from benchmarks.accuracy import compare, exchanges
from benchmarks.accuracy.__main__ import SETS, main
from benchmarks.accuracy.measuring import measure, sampled
from benchmarks.accuracy.questions import Question, bfcl, nestful, says, with_final_line
from benchmarks.accuracy.workbench import parse_action, workbench
from goalgraph.testing import ModelError, ScriptedModel, call
from tests.support.agents import engine_for
from tests.support.model_server import ModelServer


@pytest.mark.parametrize(
    ("answer", "expected", "right"),
    [
        ("He earns $1,200.00.", "1200", True),
        (42.0, "42", True),
        ("42, or perhaps 43", "42", False),
        ("-42", "42", False),
        (None, "42", False),
        ("It is New  York.", "new york", True),
        ("I know", "no", False),
    ],
)
def test_judging_an_answer(answer, expected, right):
    assert says(answer, expected) is right


def first_accepted(wanted):
    if isinstance(wanted, dict):
        return {key: first_accepted(values[0]) for key, values in wanted.items() if values[0] != ""}
    return [first_accepted(each) for each in wanted] if isinstance(wanted, list) else wanted


def test_the_expected_bfcl_calls_are_right_and_fewer_are_not(shared_data):
    rows = map(json.loads, (shared_data / "bfcl.jsonl").read_text("utf-8").splitlines())
    for question, row in zip(bfcl(shared_data), rows, strict=True):
        calls = [(name, first_accepted(args)) for each in row["answers"] for name, args in each.items()]
        assert question.is_right(None, calls[::-1]), row["id"]
        assert not question.is_right(None, calls[1:])


@pytest.mark.anyio
@pytest.mark.parametrize(("reference", "right"), [(r"{{\1\2}}", True), (r"{{\1}}", False), ("guess", False)])
async def test_nestful_needs_each_field_to_be_passed_on(shared_data, reference, right):
    rows = map(json.loads, (shared_data / "plans/nestful.jsonl").read_text("utf-8").splitlines())
    calls = {row["id"]: json.dumps(row["calls"]) for row in rows}
    questions = nestful(shared_data)
    assert len(questions) == 37
    for question in questions[::4]:
        made = json.loads(re.sub(r"\$(var\d+)(\.\w+)[^$]*\$", reference, calls[question.id]))
        steps = [{"id": each["label"], "tool": each["name"], "args": each["arguments"]} for each in made]
        async with engine_for(ScriptedModel("done", planner={"steps": steps})) as engine:
            [measured] = await measure(engine, [question], "goalgraph", workspace=shared_data)
        assert (measured["status"], measured["passed"]) == ("succeeded", right), question.id


def test_a_question_file_is_measured_both_ways(tmp_path):
    (tmp_path / "mine.jsonl").write_text('{"question": "6 times 7?", "answer": 42}\n')
    plan = {"steps": [{"id": "a", "tool": "calculator", "args": {"expression": "6*7"}}], "answer": "{{a}}"}
    with ModelServer(
        planner=["no plan", plan], executor=[call("calculator", expression="6+7"), "13"]
    ) as server:
        result = CliRunner().invoke(
            main, [str(tmp_path / "mine.jsonl"), "--model", "openai/x"], env=server.env
        )
    assert "| goalgraph | 1 | 1 | 0 | 1 | 2.0 | 1.0 |" in result.stdout
    assert "| plain | 1 | 0 |  |  | 2.0 | 1.0 |" in result.stdout


@pytest.mark.parametrize(
    ("answer", "expected", "right"),
    [
        ("12 in 2014.\n**Answer:** 1,151 days", 1151, True),
        ("It is 151.\nAnswer: 150", 151, False),
        ("Answer: 26.09 °C", 26.0871, True),
        ("Answer: 26.1", 26.0871, False),
        (26.0871, 26.0871, True),
        (None, 0, False),
        ("Rain, or snow?\nAnswer: rain", "snow", False),
        ("Answer: Yes [a/no.md:1]", "no", False),
        ("Answer: No. [a/b.md:1]", "no", True),
        ("Answer: Not in the documents", "no", False),
        ("Answer: Ada Lovelace", "the Ada King Lovelace", True),
        ("Answer: Ada Byron", "Ada Lovelace", False),
        ("Answer:", "Ada", False),
        ("Answer: `b.py` and `a.py`", ["a.py", "b.py"], True),
        ("Answer: a.py, b.py, c.py", ["a.py", "b.py"], False),
    ],
)
def test_judging_a_final_line(answer, expected, right):
    assert with_final_line("q", "Why?", [], expected).is_right(answer, []) is right


def test_the_halves_share_no_group_whatever_the_seeds_and_a_sample_is_spread():
    questions = [Question(f"{g}-{n}", "", [], None, group=str(g)) for g in range(8) for n in range(5)]
    tuning, final = sampled(questions, "tuning", 1), sampled(questions, "final", 2)
    assert len(tuning) == len(final) == 20
    assert len({question.group for question in tuning[:4] + final[:4]}) == 8
    assert not {question.group for question in tuning} & {question.group for question in final}
    assert tuning == sampled(questions, "tuning", 1) != sampled(questions, "tuning", 2)


@pytest.mark.anyio
@pytest.mark.parametrize("side", ["goalgraph", "plain"])
async def test_doing_nothing_is_not_right_if_the_model_failed(tmp_path, side):
    question = Question("q", "Do nothing.", ["calculator"], lambda *_: True)
    declining = ScriptedModel(call("give_up", reason="no need"), planner={"steps": [], "unmet": "no need"})
    for model, right in ((declining, True), (ScriptedModel(ModelError("bad_request", "no")), False)):
        async with engine_for(model) as engine:
            [measured] = await measure(engine, [question], side, workspace=tmp_path)
        assert measured["passed"] is right


def test_results_are_compared_and_a_store_never_learns_from_what_is_measured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"id": f"q{n}", "question": f"6 times 7, for the {n}th time?", "answer": 42} for n in range(4)]
    Path("mine.jsonl").write_text("\n".join(map(json.dumps, rows)))
    plan = {"steps": [{"id": "a", "tool": "calculator", "args": {"expression": "6*7"}}], "answer": "{{a}}"}

    def agent(request):
        return "42" if request.messages[-1]["role"] == "tool" else call("calculator", expression="6*7")

    with ModelServer(planner=plan, executor=agent) as server:

        def command(flags):
            return CliRunner().invoke(
                main, ["mine.jsonl", "--model", "openai/x", *flags.split()], env=server.env
            )

        command("--side goalgraph --part tuning --keep store --record r.jsonl --out tuning.json")
        assert "has learnt from" in command("--side goalgraph --learnt store").output
        command("--side goalgraph --part final --learnt store --out learnt.json")
        command("--side plain --part final --out plain.json")
    compared = CliRunner().invoke(compare.main, ["plain.json", "learnt.json", "--each"]).output
    assert re.search(
        r"\| goalgraph, shapes learnt \| 2 \| 2 \|.* \| 0\.50 \| [\d.]+ \| [\d.]+ \|\n", compared
    )
    assert "different questions" in CliRunner().invoke(compare.main, ["plain.json", "tuning.json"]).output

    case = json.loads(Path("tuning.json").read_bytes())["measured"][0]["cases"][0]
    CliRunner().invoke(exchanges.main, ["tuning.json", "r.jsonl", case["name"], "--to", "kept"])
    text = Path("kept", f"{case['name']}.json").read_text()
    assert "6 times 7" not in text
    assert replayed(json.loads(text), case["question"], tmp_path)["passed"]


@pytest.mark.parametrize(
    "said", ["Book a room for the team", "to kim@example.com", "the lease ends in May 2020"]
)
def test_an_exchange_that_quotes_outside_data_is_refused(said):
    case = {"name": "q", "question": "Book a room for the team.", "passed": True}
    data = '<data source="mail">\nkim@example.com: The lease ends in May 2020.\n</data>'
    call = {"run": 1, "asked": [{"content": data}], "reply": {"message": {"content": said}}}
    with pytest.raises(ValueError, match="quotes outside data"):
        exchanges.exchange("workbench", case, [{"run": 1, "goal": case["question"]}, call])


def outside(option):
    """The folder of a set's data, as the benchmark's environment variable names it."""
    variable = next(each.envvar for each in main.params if each.name == option)
    folder = OUTSIDE.get(variable) if variable else DATA
    if not (folder and Path(folder).is_dir()):
        pytest.skip(f"the data is not part of the project: it needs {variable or DATA} (docs/accuracy.md)")
    return Path(folder)


OUTSIDE = dict(os.environ)  # as it was before the tests' own environment is set up
if installed := find_spec("vega_datasets"):
    OUTSIDE.setdefault("VEGA_DATA_DIR", str(Path(installed.origin).with_name("_data")))


def replayed(kept, question, folder):
    (folder / "replay.jsonl").write_text(exchanges.as_recording(kept, question))
    flags = ["--side", "goalgraph", "--only", kept["name"], "--replay", folder / "replay.jsonl"]
    arguments = [kept["set"], *flags, "--out", folder / "replayed.json"]
    result = CliRunner().invoke(main, list(map(str, arguments)), env=OUTSIDE)
    assert result.exit_code == 0, result.output
    [case] = json.loads((folder / "replayed.json").read_bytes())["measured"][0]["cases"]
    return case


@pytest.mark.parametrize("path", sorted(exchanges.FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_a_capable_model_s_replies_still_give_the_right_result(path, tmp_path):
    kept = json.loads(path.read_bytes())
    read, option = SETS[kept["set"]]
    questions = read(outside(option), *((tmp_path, "none") if kept["set"] == "documents" else ()))
    case = replayed(kept, next(each.text for each in questions if each.id == kept["name"]), tmp_path)
    assert (case["reason"], case["usage"]["model_calls"]) == ("", kept["model_calls"])


@pytest.mark.anyio
async def test_workbench_is_judged_by_each_run_s_own_databases(tmp_path):
    questions = [each for each in sampled(workbench(outside("workbench")), "tuning", 0) if each.expected][:6]
    assert all(question.group[0] in "01234567" for question in questions)

    def planner(request):
        number, question = next(each for each in enumerate(questions) if each[1].text in request.text)
        actions = enumerate(map(parse_action, question.expected[number % 2 :]))  # every other run omits one
        steps = [{"id": f"s{n}", "tool": tool, "args": args} for n, (tool, args) in actions]
        return {"steps": steps, "answer": "Done"}

    model = ScriptedModel(planner=planner)
    async with engine_for(model) as engine:
        measured = await measure(engine, questions, "goalgraph", workspace=tmp_path)
    assert [case["passed"] for case in measured] == [True, False] * 3
    assert re.findall(r"Today is (.*)\.", model.requests[0].text) == ["Thursday, 2023-11-30"]
