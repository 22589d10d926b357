"""`output_type` and `workspace`."""

import copy
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel, field_validator

from goalgraph import Engine, Goal, GoalgraphError, InputError, Step, run, tool
from goalgraph.testing import ScriptedModel
from tests.support.cli import write_goal
from tests.support.model_server import ModelServer


class Invoice(BaseModel):
    due: date
    total: float

    @field_validator("total")
    @classmethod
    def _positive(cls, total):
        if total <= 0:
            raise ValueError("a total is above zero")
        return total


@dataclass
class Point:
    x: int


GOOD, BAD = {"due": "2026-03-01", "total": 5}, {"due": "2026-03-01", "total": -5}
INVOICE = Invoice(due=date(2026, 3, 1), total=5)


def giving(value):
    return {"steps": [{"id": "a", "code": repr(value)}], "answer": "{{a}}"}


@pytest.mark.parametrize(
    ("kind", "answer", "output"),
    [(Invoice, GOOD, INVOICE), (list[Point], [{"x": 1}], [Point(1)]), (int | None, None, None)],
)
def test_the_output_is_an_instance_and_the_answer_stays_json(kind, answer, output):
    for key in ("output_type", "output_schema"):
        result = run("Give it", plan=giving(answer), model="none", **{key: kind})
        assert (result.status, result.answer, result.output) == ("succeeded", answer, output)


def test_a_goal_and_a_step_take_a_class():
    goal = Goal(goal="Give it", output_schema=Invoice, plan=giving(GOOD), model="none")
    assert run(copy.deepcopy(goal)).output == INVOICE
    for step in (
        Step(id="a", description="Find it", output_schema=Point),
        {"id": "a", "description": "Find it", "output_schema": Point},
    ):
        model = ScriptedModel(executor=[{"y": 1}, {"x": 2}])
        assert run("Find it", plan={"steps": [step], "answer": "{{a}}"}, model=model).answer == {"x": 2}


def test_an_answer_that_the_types_validator_refuses_is_no_success():
    result = run("Give it", plan=giving(BAD), model="none", output_type=Invoice)
    assert not result.ok and "a total is above zero" in result.stop_reason
    with pytest.raises(GoalgraphError, match="has no output"):
        _ = result.output


def test_the_writer_is_told_what_the_validator_said():
    with ModelServer(planner={"steps": giving(1)["steps"]}, synthesizer=[BAD, GOOD]) as server:
        result = run("Give it", model={**server.model, "api_key": "key"}, output_type=Invoice)
    assert result.output == INVOICE
    assert "a total is above zero" in server.requests[-1].messages[-1]["content"]


@pytest.mark.anyio
async def test_the_type_outlasts_a_wait():
    issue = tool(lambda: GOOD, name="issue", permission="dangerous")
    async with Engine(tools=[issue], model="none") as engine:
        handle = await engine.start("Issue it", plan=[{"id": "a", "tool": "issue"}], output_type=Invoice)
        assert (await handle.result()).status == "waiting"
        assert (await (await engine.approve("last")).result()).output == INVOICE
        assert (await (await engine.resume("last", output_type=Invoice)).result()).output == INVOICE


def test_a_type_without_a_schema_is_refused():
    with pytest.raises(InputError, match="can't be an output's type"):
        run("Give it", output_type=Engine, model="none")


def test_workspace_is_the_tools_folder(tmp_path):
    (tmp_path / "note.txt").write_text("here")
    plan = [{"id": "a", "tool": "read_file", "args": {"path": "note.txt"}}]
    assert run("Read it", plan=plan, model="none", workspace=tmp_path).answer == "here"
    with pytest.raises(InputError, match="does not exist"):
        run("Read it", plan=plan, model="none", workspace=tmp_path / "gone")
    with pytest.raises(InputError, match="for a goal without a file"):
        run(write_goal(tmp_path, *plan), workspace=tmp_path.parent)
