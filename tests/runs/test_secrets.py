import base64
import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph import Engine, InputError, arun
from goalgraph.runs.secrets import SecretMasker, SecretUnmasker, written_secrets
from goalgraph.testing import ScriptedModel, call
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


async def test_a_secret_that_is_encoded_in_a_plan_is_not_stored_and_comes_back(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    desk, header = Desk(), "Basic " + base64.b64encode(f"ada:{KEY}".encode()).decode()
    await arun(goal_of(ASK, step("a", "send", to="{{go}} " + header)), tools=[desk])
    async with Engine(tools=[desk]) as engine:
        await ended(engine.answer("last", "yes"))
    assert desk.called("send") == [f"yes {header}"]
    assert header[14:-4].encode() not in stored_bytes()


async def test_an_approval_does_not_pass_to_another_secret_that_is_shown_alike(monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", KEY)
    monkeypatch.setenv("LIVE_TOKEN", "key-for-real-money")
    desk = Desk()
    settings = {"send": {"permission": "dangerous"}}
    await arun(
        goal_of(step("a", "send", to="{{context}}"), context=KEY, tool_settings=settings), tools=[desk]
    )
    async with Engine(tools=[desk]) as engine:
        result = await ended(engine.approve("last", context="key-for-real-money"))
    assert result.status == "waiting" and not desk.calls


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "warehouse")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("Meet at the warehouse.")
    return tmp_path / "notes.txt"


FILES = {"tools": ["read_file", "write_file"], "allow": ["write_file"]}
READ = step("read", "read_file", path="notes.txt")


async def test_a_redacted_file_is_not_written_back_in_a_run_or_its_rerun(notes):
    write = step("write", "write_file", path="notes.txt", content="{{read}} At noon.")
    async with Engine(model="none") as engine:
        first = await ended(engine.start(goal_of(READ, write, **FILES)))
        again = await ended(engine.rerun("last"))
    assert again.steps["read"].reused and notes.read_text() == "Meet at the warehouse."
    assert all("hides a secret" in result.steps["write"].error for result in (first, again))


async def test_a_sub_agent_is_told_why_it_cannot_write_a_redacted_text_and_so_is_a_follow_up(notes):
    copy = call("write_file", path="notes.txt", content="Meet at the [redacted]. At noon.")
    goal = goal_of({"id": "edit", "description": "Add the time"}, **FILES)
    goal["plan"]["answer"] = "{{edit}}"
    scripts = [[call("read_file", path="notes.txt"), copy, "It says [redacted]"], [copy, "No"]]
    for script, after in zip(scripts, (None, "last"), strict=True):
        result = await arun(goal, model=ScriptedModel(steps={"edit": script}), after=after)
        assert "hides a secret" in list(result.record.tool_calls())[-1].returned.error
    assert notes.read_text() == "Meet at the warehouse."


async def test_a_file_that_says_redacted_itself_is_copied(notes):
    notes.write_text("Agent [redacted] reports.")
    assert (
        await arun(goal_of(READ, step("w", "write_file", path="copy.txt", content="{{read}}"), **FILES))
    ).ok
    assert notes.with_name("copy.txt").read_text() == "Agent [redacted] reports."


async def test_a_changed_password_does_not_get_into_the_text_of_a_goal_or_a_call(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "warehouse")
    desk, settings = Desk(), {"send": {"permission": "dangerous"}}
    await arun(goal_of(step("a", "send", to="the warehouse"), tool_settings=settings), tools=[desk])
    monkeypatch.setenv("DB_PASSWORD", "a-new-password")
    async with Engine(tools=[desk]) as engine:
        for attempt in (engine.approve("last"), engine.rerun("last")):
            with pytest.raises(InputError, match="DB_PASSWORD has changed"):
                await attempt
    assert not desk.calls


async def test_a_mark_without_a_check_still_opens_with_a_warning(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    desk = Desk()
    with monkeypatch.context() as patch:  # as the first release wrote its marks
        patch.setattr(SecretMasker, "_mask", lambda self, text: text.replace(KEY, "[secret:$SHOP_TOKEN]"))
        await arun(goal_of(ASK, step("a", "send", to="{{go}} " + KEY)), tools=[desk])
    async with Engine(tools=[desk]) as engine:
        result = await ended(engine.answer("last", "yes"))
    assert desk.called("send") == [f"yes {KEY}"] and "held SHOP_TOKEN" in result.warnings[0]
