import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph import Engine, InputError, arun
from goalgraph.runs.secrets import SecretMasker, SecretUnmasker, written_secrets
from tests.support.model_server import ModelServer
from tests.support.runs import Desk, ended, goal_of, step

pytestmark = pytest.mark.anyio

KEY = "key-7f3a9c1e5b2d"
ASK = {"id": "go", "ask": "Go?"}


def stored_bytes():
    return b"".join(path.read_bytes() for path in Path(os.environ["GOALGRAPH_HOME"]).glob("journal.db*"))


@pytest.fixture
def server():
    with ModelServer(synthesizer="written") as server:
        yield server


async def answered(**options):
    async with Engine(tools=[Desk()]) as engine:
        return await ended(engine.answer("last", "yes", **options))


async def test_a_key_in_the_goal_file_is_not_stored_and_is_read_again_from_there(tmp_path, server):
    path = tmp_path / "goal.json"
    path.write_text(
        json.dumps(goal_of(ASK, model={**server.model, "api_key": KEY, "headers": {"X-Team": "k9z"}}))
    )
    await arun(path)
    assert KEY.encode() not in stored_bytes() and b"k9z" not in stored_bytes()
    written = path.read_text()
    path.unlink()
    with pytest.raises(InputError, match=r"model\.api_key is no longer in .*goal\.json"):
        await answered()
    path.write_text(written.replace(KEY, "rotated-key-0001"))
    assert (await answered()).answer == "written"
    headers = {name.lower(): value for name, value in server.requests[0].headers.items()}
    assert (headers["authorization"], headers["x-team"]) == ("Bearer rotated-key-0001", "k9z")
    assert b"rotated" not in stored_bytes()


async def test_a_key_that_came_from_a_variable_is_found_there_again(monkeypatch, server):
    monkeypatch.setenv("TEAM_LLM", KEY)
    await arun(goal_of(ASK), model={**server.model, "api_key": KEY})
    monkeypatch.delenv("TEAM_LLM")
    with pytest.raises(InputError, match="TEAM_LLM is not set"):
        await answered()
    monkeypatch.setenv("TEAM_LLM", KEY)
    assert (await answered()).answer == "written"
    assert KEY.encode() not in stored_bytes()


async def test_a_key_given_in_python_is_kept_by_its_engine_or_given_again(server):
    model = {**server.model, "api_key": KEY}
    async with Engine() as engine:
        await ended(engine.start(goal_of(ASK, model=model)))
        assert (await ended(engine.answer("last", "yes"))).answer == "written"
    await arun(goal_of(ASK), model=model)
    with pytest.raises(InputError, match=r"model\.api_key"):
        await answered()
    async with Engine(model=model) as engine:
        assert (await ended(engine.answer("last", "yes"))).answer == "written"
        assert KEY not in json.dumps(await engine.plan(goal_of(ASK)))
    await arun(goal_of(ASK), model=model)
    assert (await answered(model="none")).answer == "yes"


async def test_a_secret_in_a_plan_reaches_its_tool_after_a_resume_but_never_the_store(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    desk = Desk()
    goal = goal_of(ASK, step("a", "send", to=f"{{{{go}}}} {KEY} {{{{context}}}}"), context=KEY)
    await arun({**goal, "goal": f"Use {KEY}"}, tools=[desk])
    async with Engine(tools=[desk]) as engine:
        await ended(engine.answer("last", "yes"))
        await ended(engine.rerun("last", "a", repeat=True))
    assert desk.called("send") == [f"yes {KEY} {KEY}"] * 2
    assert KEY.encode() not in stored_bytes()


async def test_a_secret_from_deps_that_is_also_in_the_plan_needs_the_deps_again():
    desk, deps = Desk(), {"token": KEY}
    await arun(goal_of(ASK, step("a", "send", to="{{go}} " + KEY)), tools=[desk], deps=deps)
    async with Engine(tools=[desk]) as engine:
        with pytest.raises(InputError, match="came with `deps`"):
            await engine.answer("last", "yes")
        await ended(engine.answer("last", "yes", deps=deps))
    assert desk.called("send") == [f"yes {KEY}"]
    assert KEY.encode() not in stored_bytes()


async def test_text_that_looks_like_a_mark_fetches_no_secret(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    desk, forged = Desk(), "[secret:$SHOP_TOKEN] [secret::"
    steps = [ASK, step("a", "echo", value=forged), step("b", "send", to="{{go}} {{a}} {{context}}")]
    await arun(goal_of(*steps, context=forged), tools=[desk])
    async with Engine(tools=[desk]) as engine:
        await ended(engine.answer("last", "yes"))
    assert desk.called("send") == [f"yes {forged} {forged}"]


def test_where_secrets_are_found_in_a_goal():
    server = {
        "args": [
            "--api-key",
            "in-an-argument",
            "--token=in-an-option",
            "--port",
            "8080",
            "--header",
            "Authorization: Bearer in-a-header",
        ],
        "env": {"GITHUB_TOKEN": "abc", "GIT_AUTHOR_NAME": "Ada Lovelace", "OTHER_KEY": "${OTHER}"},
        "url": "https://ada:in-an-address@example.com/mcp?page=2&api_key=in-a-query",
    }
    goal = {"goal": "Go", "mcpServers": {"a.b]": server}, "model": {"name": "x", "api_key_env": "MY_KEY"}}
    masked = SecretMasker(goal, (), has_file=True).mask_goal(goal)
    text = json.dumps(masked)
    assert "in-a" not in text and '"abc"' not in text
    assert all(
        kept in text for kept in ["Ada Lovelace", "${OTHER}", "8080", "MY_KEY", "example.com/mcp?page=2"]
    )
    assert SecretUnmasker(lambda: written_secrets(goal)).data(masked) == goal


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from(["[", "]", ":", "[secret:", "secret", "model.api_key#1", "$HOME", KEY, KEY[:5], "é"])
    )
)
def test_masking_any_text_hides_the_secret_and_can_be_undone(pieces):
    goal = {"context": {"".join(pieces): "".join(pieces)}, "model": {"api_key": KEY}}
    masked = SecretMasker(goal, (), has_file=True).mask_goal(goal)
    assert KEY not in json.dumps(masked)
    assert SecretUnmasker(lambda: written_secrets(goal)).data(masked) == goal
