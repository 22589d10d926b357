import pytest

from goalgraph import events as ev
from goalgraph.runs.resources import RunKit
from goalgraph.testing import ModelError, ScriptedModel, call
from goalgraph.tools.call.hooks import Hooks
from tests.support.agents import Tools, direct, engine_for, events_of, last_text, run_goal

pytestmark = pytest.mark.anyio

TOKYO = direct("t", "population", {"city": "Tokyo"})
PARIS = direct("p", "population", {"city": "Paris"})
DOWN = direct("down", "broken")
COUNT = {"type": "object", "properties": {"people": {"type": "integer"}}, "required": ["people"]}


async def answered(model, *steps, answer=None, **keys):
    return await run_goal(
        model, Tools(), plan={"steps": list(steps), "answer": answer}, replan="never", **keys
    )


async def streamed_text(model, steps, **options):
    """What a reader who obeys `restart` is left with."""
    text = ""
    async with engine_for(model, Tools(), hooks=options.pop("hooks", None)) as engine:
        handle = await engine.start("Count", plan={"steps": steps}, **options)
        async for event in handle.events():
            if isinstance(event, ev.TextStreamed):
                text = ("" if event.restart else text) + event.text
        return text, await handle.result()


async def test_a_template_needs_no_model_call():
    model = ScriptedModel()
    result = await answered(
        model, TOKYO, {**DOWN, "optional": True}, answer={"n": "{{t}}", "x": "{{down.y}}"}
    )
    assert result.answer == {"n": 37, "x": None} and result.status == "succeeded" and not model.requests


@pytest.mark.parametrize(
    ("steps", "answer"),
    [
        ([TOKYO, direct("e", "echo", {"value": "{{t}}!"})], "37!"),
        ([TOKYO, PARIS], {"t": 37, "p": 11}),
        ([TOKYO, DOWN], {"t": 37, "down": None}),
    ],
)
async def test_without_a_model_the_last_outputs_are_the_answer(steps, answer):
    assert (await answered("none", *steps)).answer == answer


@pytest.mark.parametrize("steps", [[TOKYO], [TOKYO, DOWN]])
async def test_without_a_model_a_template_that_cannot_be_filled_gives_no_answer(steps):
    result = await answered("none", *steps, answer=f"It is {{{{{steps[-1]['id']}.total}}}}")
    assert result.answer is None and result.status != "succeeded"


async def test_the_synthesizer_stands_in_for_such_a_template_and_hears_what_is_missing():
    model = ScriptedModel(synthesizer="37; the other source is down.")
    result = await answered(model, TOKYO, DOWN, answer="{{t}} and {{down}}")
    assert (result.status, result.answer) == ("partial", "37; the other source is down.")
    assert "37" in model.requests[0].text and "the source is down" in model.requests[0].text


async def test_a_small_model_is_not_asked_to_write_round_a_gap():
    model = ScriptedModel(synthesizer="It is 99.", small=True)
    result = await answered(model, TOKYO, DOWN, answer="{{t}} and {{down}}")
    assert (result.status, result.answer) == ("partial", None) and not model.requests


async def test_the_answer_is_streamed_and_a_repair_starts_it_again():
    model = ScriptedModel(synthesizer=[{"people": "a very great many indeed"}, {"people": 37}])
    text, result = await streamed_text(model, [TOKYO], output_schema=COUNT)
    assert text == '{"people": 37}' and result.answer == {"people": 37}
    assert model.requests[0].schema == COUNT and "not of type 'integer'" in last_text(model.requests[1])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (ScriptedModel(synthesizer={"count": 37}), "'people' is a required property"),
        (ScriptedModel(synthesizer=ModelError("bad_request", "no luck")), "no luck"),
        ("none", "does not fit output_schema"),
    ],
)
async def test_an_answer_that_does_not_fit_is_not_given(model, cause):
    result = await answered(model, TOKYO, output_schema=COUNT)
    assert result.answer is None and not result.ok and cause in result.stop_reason
    assert result.steps["t"].output == 37


async def test_the_synthesizer_can_read_the_rest_of_a_long_output():
    model = ScriptedModel(synthesizer=[call("read_output", id="e", find="needle"), "Found."])
    result = await answered(model, direct("e", "echo", {"value": "a" * 50_000 + "needle" + "z" * 50_000}))
    assert "needle" not in model.requests[0].text and "needle" in last_text(model.requests[1])
    assert result.answer == "Found."


NO_SECRETS = Hooks(on_answer=lambda answer: "it tells the count" if "37" in str(answer) else None)


async def test_a_refused_answer_is_never_streamed_and_may_be_repaired():
    text, result = await streamed_text(ScriptedModel(synthesizer=["37", "Many."]), [TOKYO], hooks=NO_SECRETS)
    assert text == "" and result.answer == "Many."


@pytest.mark.parametrize("template", ["{{t}}", None])
async def test_an_answer_that_stays_refused_is_withheld(template):
    result = await answered(ScriptedModel(synthesizer="37"), TOKYO, answer=template, hooks=NO_SECRETS)
    assert result.answer is None and "it tells the count" in result.stop_reason


class Librarian:
    answer_rules = "Cite with [1]."

    async def brief(self, scope, models):
        return "The library has a census."

    def answer_faults(self, record, answer):
        return [] if "[1]" in answer else ["no source is cited"]


@pytest.mark.parametrize(("script", "ok"), [(["37", "37 [1]"], True), (["37", "37", "37 or so"], False)])
async def test_advisers_brief_the_models_and_check_the_answer(monkeypatch, script, ok):
    plain_init = RunKit.__init__

    def with_librarian(kit, *args, **keys):
        plain_init(kit, *args, **keys)
        object.__setattr__(kit, "advisers", [Librarian()])

    monkeypatch.setattr(RunKit, "__init__", with_librarian)
    model = ScriptedModel(planner={"steps": [TOKYO]}, synthesizer=script)
    result = await run_goal(model, Tools())
    assert result.answer == script[-1] and result.ok == ok
    assert all("has a census" in request.text for request in model.requests)
    assert "Cite with [1]." in model.requests[1].text and "no source is cited" in last_text(model.requests[2])


CONTENT = {"reason": "complete", "steps": []}


async def test_the_last_check_may_add_steps_and_the_answer_is_written_again():
    model = ScriptedModel(
        replanner=[{"reason": "Paris is missing", "steps": [PARIS]}, CONTENT], synthesizer="37 and 11"
    )
    result = await answered(model, TOKYO, answer="Tokyo has {{t}}", reflect={"answer": True})
    assert "Tokyo has 37" in model.requests[0].text
    assert (result.status, result.answer) == ("succeeded", "37 and 11")
    assert result.history[1]["added"] == ["p"] and result.history[1]["reason"] == "Paris is missing"


async def test_the_last_check_stops_when_it_finds_nothing_new():
    model = ScriptedModel(replanner={"steps": [{**TOKYO, "id": "again"}]})
    result = await answered(model, TOKYO, answer="{{t}}", reflect={"answer": True})
    assert result.answer == 37 and result.revision == 1
    assert "objects, and asks only for steps that have run" in result.warnings[0]


async def test_the_last_check_may_correct_the_answer_without_a_step():
    model = ScriptedModel(
        replanner={"reason": "it is Paris that was asked for", "steps": [], "answer": "{{p}}"}
    )
    result = await answered(model, TOKYO, PARIS, answer="{{t}}", reflect={"answer": True})
    assert (result.status, result.answer, result.warnings, result.revision) == ("succeeded", 11, [], 2)


async def test_a_check_that_only_repeats_the_answer_changes_nothing():
    model = ScriptedModel(replanner={"reason": "right", "steps": [], "answer": "37"})
    result = await answered(model, TOKYO, answer="{{t}}", reflect={"answer": True})
    assert (result.answer, result.warnings, result.revision) == (37, [], 1)


async def test_an_answer_that_its_check_calls_unmet_does_not_succeed():
    model = ScriptedModel(replanner={"steps": [], "unmet": "Lima is in no source"})
    result = await answered(model, TOKYO, answer="{{t}}", reflect={"answer": True})
    assert (result.status, result.answer, result.stop_reason) == ("partial", 37, "Lima is in no source")


async def test_the_last_check_has_three_rounds():
    def more(request):
        number = len(model.asked("replanner"))
        return {"steps": [direct(f"e{number}", "echo", {"value": number})]}

    model = ScriptedModel(replanner=more, synthesizer="Enough.")
    result = await answered(model, TOKYO, reflect={"answer": True})
    assert result.ok and result.revision == 4 and len(events_of(result, ev.AnswerWritten)) == 1
    assert "the new answer was not checked" in result.warnings[0]
