"""Which model and which key a run gets."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from goalgraph.errors import InputError, WorkError
from goalgraph.models.pool import ModelPool, by_role, choose
from goalgraph.models.providers import PROVIDERS, listed_facts, split_name
from goalgraph.plan.goal import Goal
from goalgraph.plan.model_settings import ROLES, ModelSettings
from goalgraph.testing import ScriptedModel
from tests.support.model_runs import ModelRun, model_run
from tests.support.model_server import KEY, ModelServer, error

pytestmark = pytest.mark.anyio


def chosen(goal=None, default=None, *, needed=True, local=False):
    models = choose(by_role(goal), by_role(default), needed=needed, local=local)
    return [models[role].name if models[role] else "none" for role in ROLES]


def test_the_goal_comes_before_the_caller_and_the_caller_before_the_environment(monkeypatch):
    monkeypatch.setenv("GOALGRAPH_MODEL", "a/env")
    assert chosen({"planner": "a/goal"}, {"planner": "a/x", "executor": "a/caller"}) == [
        "a/goal",
        "a/caller",
        "a/env",
        "a/env",
    ]
    assert chosen({"default": "a/goal", "replanner": "none"}, "a/caller") == [
        "a/goal",
        "a/goal",
        "none",
        "a/goal",
    ]


def test_a_role_that_is_named_nowhere_borrows_from_its_kin():
    assert chosen({"planner": "a/big", "executor": "a/small"}) == ["a/big", "a/small", "a/big", "a/small"]
    assert chosen({"planner": "a/big", "executor": "none"}) == ["a/big", "none", "a/big", "a/big"]


def test_with_nothing_named(monkeypatch):
    assert chosen(local=True) == ["local"] * 4
    assert chosen(local=True, needed=False) == ["none"] * 4
    assert chosen({"replanner": "none"}, local=True) == ["local", "local", "none", "local"]
    with pytest.raises(InputError, match="no model is chosen"):
        chosen()
    monkeypatch.setenv("OPENAI_API_KEY", " ")
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert chosen(local=True)[0].startswith("anthropic/claude")


@pytest.mark.parametrize(
    "provider", [n for n, p in PROVIDERS.items() if p.default_model and n != "openrouter"]
)
def test_each_default_model_is_listed_and_calls_tools(provider):
    assert listed_facts(provider, PROVIDERS[provider].default_model)["supports_function_calling"]


@pytest.mark.parametrize(
    ("name", "provider"),
    [("gpt-4o", "openai"), ("claude-sonnet-4-6", "anthropic"), ("gemini-2.5-pro", "gemini")],
)
def test_a_well_known_name_needs_no_provider(name, provider):
    assert split_name(ModelSettings(name=name)) == (provider, name)


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        ({"name": "a/b", "temprature": 1}, "model: unknown key 'temprature' .did you mean 'temperature'"),
        ({"planer": "a/b"}, "model: unknown key 'planer' .did you mean 'planner'"),
        ({"planner": {"temperature": 1}}, "model.planner: the key 'name' is missing"),
        ({"planner": "a/b", "temperature": 1}, "unknown key 'temperature'"),
        (
            {"name": "a/b", "fallbacks": [{"name": "c/d", "strem": True}]},
            r"fallbacks\[0\]: unknown key 'strem'",
        ),
        ({"name": "a/b", "api_base": "localhost:8000"}, "starts with http"),
        ({"name": "a/b", "api_base": "http://me:hunter2@127.0.0.1"}, "holds a password"),
        ({"name": "a/b", "params": {"tools": []}}, "provider_tools"),
        ({"name": "a/b", "params": {"api_key": "k"}}, "write 'api_key' beside `name`"),
        (["a/b"], "should be a model's name or an object"),
        (" ", "name is empty"),
        ("lokal", "unknown model 'lokal' .did you mean 'local'"),
        ("openai/", "no model"),
        ("opnai/gpt-4o", "unknown provider 'opnai'.*did you mean 'openai'"),
        ("openai/gpt-4o", "needs a key: set OPENAI_API_KEY"),
        ({"name": "openai/gpt-4o", "api_key_env": "MY_UNSET_KEY"}, "MY_UNSET_KEY, which is not set"),
        ({"name": "openai/gpt-4o", "api_key": "hunter2\nX-Evil: 1"}, "characters that no key has"),
    ],
)
async def test_a_bad_choice_is_refused_before_anything_runs(model, complaint):
    with pytest.raises(InputError, match=complaint) as raised:
        async with model_run(model=model):
            pass
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("variable", ["OPENAI_API_BASE", "OPENAI_BASE_URL"])
async def test_the_usual_variables_work(monkeypatch, variable):
    with ModelServer("hi") as server:
        monkeypatch.setenv(variable, server.url)
        monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
        async with model_run() as run:
            await run.ask()
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert run.models.names["planner"].startswith("openai/")


async def test_each_run_may_bring_its_own_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    everyone = [{"model_key": "key-of-alice"}, SimpleNamespace(model_key={"openai": "key-of-bob"}), None]
    with ModelServer(lambda request: error(500, request.headers["authorization"])) as server:
        async with ModelPool(server.model) as pool:
            for deps in everyone:
                run = ModelRun(await pool.for_run(Goal(goal="g"), deps=deps))
                with pytest.raises(WorkError, match=r"Bearer \[redacted\]"):
                    await run.ask(retries=0)
                assert "key-of" not in run.journal()
    sent = [request.headers["authorization"] for request in server.requests]
    assert sent == ["Bearer key-of-alice", "Bearer key-of-bob", f"Bearer {KEY}"]


async def test_a_lone_key_goes_to_no_other_provider():
    with ModelServer("hi") as server:
        roles = {"default": server.model, "executor": {"name": "ollama/x", "api_base": server.url}}
        async with model_run(roles, deps={"model_key": KEY}) as run:
            await run.ask()
            await run.ask(step="a")
    assert [request.headers.get("authorization") for request in server.requests] == [f"Bearer {KEY}", None]


async def test_a_specialist_has_its_own_model():
    with ModelServer(lambda request: request.body["model"]) as server:
        own = {**server.model, "name": "openai/poet", "context_tokens": 999, "native_tools": False}
        goal = Goal.read({"goal": "g", "model": server.model, "agents": {"poet": {"model": own}}})
        async with ModelPool() as pool:
            run, choice = ModelRun(await pool.for_run(goal)), goal.agents["poet"].model
            assert (await run.ask(step="a", choice=choice)).text == "poet"
            assert (await run.ask(step="b")).text == "loopback"
    assert run.models.traits("executor", choice)[:2] == (False, 999)


async def test_a_scripted_model_stands_in_for_what_the_goal_names_but_not_for_none():
    async with model_run(ScriptedModel("hi"), model={"default": "local", "replanner": "none"}) as run:
        assert list(run.models.names.values()) == ["scripted", "scripted", "none", "scripted"]
        with pytest.raises(WorkError, match="replanner's is `none`"):
            await run.ask(role="replanner")


async def test_model_objects_by_role():
    async with model_run(
        {"planner": ScriptedModel(name="big"), "default": ScriptedModel(name="small")}
    ) as run:
        assert list(run.models.names.values()) == ["big", "small", "small", "small"]


@pytest.mark.slow
def test_a_compatible_server_is_reached_without_importing_litellm_and_nothing_is_printed():
    program = """
import asyncio, sys
from tests.support.model_runs import model_run
async def main():
    async with model_run("none") as run:
        assert not {"aiohttp", "tenacity", "litellm"} & set(sys.modules)
    async with model_run({"name": "openai/gpt-4o", "api_base": sys.argv[1]}) as run:
        assert (await run.ask()).cost > 0
    assert not {"tenacity", "litellm"} & set(sys.modules)
asyncio.run(main())
"""
    with ModelServer("hi") as server:
        done = subprocess.run([sys.executable, "-c", program, server.url], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
