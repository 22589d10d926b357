"""Which settings a follow-up keeps, and which model wins."""

import json

import pytest

from goalgraph import Engine, arun
from goalgraph.models.protocol import Reply
from goalgraph.testing import ScriptedModel
from tests.support.cli import goalgraph
from tests.support.model_server import KEY, ModelServer
from tests.support.runs import Desk, ended, goal_of, step

pytestmark = pytest.mark.anyio

TOOLS = "def stock():\n    return open('stock.txt').read()\n\ndef wipe():\n    return 'wiped'\n"
ASKS_FOR_STOCK = {"steps": [step("s", "stock")], "answer": "{{s}} at {{context.shop}}"}


@pytest.fixture
def shop(tmp_path):
    folder = tmp_path / "shop"
    folder.mkdir()
    (folder / "shop_tools.py").write_text(TOOLS)
    (folder / "stock.txt").write_text("7 pears")
    return folder


def first_goal(folder, **keys):
    settings = {"tools": ["./shop_tools.py", "write_file"], "allow": ["write_file"], "deny": ["wipe"]}
    goal = goal_of({"id": "n", "code": "1"}, context={"shop": "Oslo"}, expect="output == 1", **settings)
    (folder / "goal.json").write_text(json.dumps(goal | {"limits": {"retries": 0}} | keys))
    return folder / "goal.json"


def test_a_goal_in_words_keeps_the_tools_model_key_and_folder(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ModelServer(planner=ASKS_FOR_STOCK) as server:
        goalgraph("run", first_goal(shop, model={**server.model, "api_key": KEY}))
        for _ in range(2):
            result = goalgraph("run", "And the stock?", "--after", "last", "--json").json
            assert result["answer"] == "7 pears at Oslo", result["stop_reason"]
    headers = {name.lower(): value for name, value in server.requests[-1].headers.items()}
    assert headers["authorization"] == f"Bearer {KEY}"


async def test_what_the_follow_up_names_wins_and_guards_add_up(shop):
    await arun(first_goal(shop, model="none"), role="clerk")
    goal = goal_of({"id": "n", "code": "2"}, tools=["write_file"], deny=["shell"], limits={"max_turns": 2})
    result = await arun(goal, after="last")
    kept = result.record.goal
    assert result.ok and not result.warnings and result.record.started.role == "clerk"
    assert (kept["tools"], kept["deny"], kept.get("allow")) == (["write_file"], ["wipe", "shell"], None)
    assert kept["limits"] == {"retries": 0, "max_turns": 2}


async def test_a_goal_file_keeps_its_own_folder_and_finds_the_earlier_tools(shop, tmp_path):
    await arun(first_goal(shop, model="none"))
    (tmp_path / "next.json").write_text(json.dumps(goal_of(step("w", "write_file", path="x", content="y"))))
    result = await arun(tmp_path / "next.json", after="last")
    assert result.status == "waiting" and result.record.started.workspace == str(tmp_path.resolve())
    assert list(result.record.started.tools) == ["stock", "write_file"]


async def test_python_tools_that_are_not_given_again_are_named_in_a_warning():
    await arun(goal_of(step("a", "echo", value=1)), tools=[Desk()], deny=["pay"], allow=["send"])
    result = await arun(goal_of(step("a", "calculator", expression="1 + 1")), after="last")
    assert result.answer == 2 and "had tools that this one lacks: echo" in result.warnings[0]
    again = await arun(goal_of(step("a", "echo", value=1)), tools=[Desk()], after="last")
    assert "pay" not in again.record.started.tools


class Own:
    name = "own"

    async def complete(self, request):
        return Reply.of("from the object")


THINK = {"steps": [{"id": "a", "description": "Think"}], "answer": "{{a}}"}


@pytest.mark.parametrize("model", [Own(), {"default": Own()}, ScriptedModel("from the object")])
async def test_a_model_object_overrides_the_goals_model_as_a_name_does(model):
    with ModelServer("from the goal") as server:
        for named in (server.model, "none"):
            result = await arun({"goal": "Think", "plan": THINK, "model": named}, model=model)
            assert result.answer == "from the object"


async def test_an_engines_model_is_only_a_default():
    with ModelServer("from the goal") as server:
        async with Engine(model=Own()) as engine:
            result = await ended(engine.start({"goal": "Think", "plan": THINK, "model": server.model}))
    assert result.answer == "from the goal"
