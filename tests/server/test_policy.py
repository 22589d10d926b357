import pytest

from goalgraph.plan.goal import Goal
from goalgraph.runs.policy import Forbidden, Policy

OPERATOR = {
    "goal": "any",
    "tools": ["calculator", "./tools.py"],
    "model": {"planner": "openai/big", "default": {"name": "openai/small", "api_base": "http://127.0.0.1:1"}},
    "allow": ["look"],
    "deny": ["secret"],
    "limits": {"max_cost": 1, "max_parallel": 4},
    "resources": {"db": 2},
    "agents": {"writer": {"instructions": "Write."}},
    "review": True,
}


@pytest.fixture
def confine(tmp_path):
    policy = Policy(Goal.read(OPERATOR).located(tmp_path), ["calculator", "look", "send"])
    return lambda **keys: policy.confine(Goal.read({"goal": "Do it", **keys}))


def test_a_bare_goal_gets_the_operators_settings(confine, tmp_path):
    goal = confine(context={"a": 1}, review=False, deny=["send"])
    expected = Goal.read(OPERATOR | {"goal": "Do it", "context": {"a": 1}, "deny": ["secret", "send"]})
    assert (goal.to_dict(), goal.workspace) == (expected.to_dict(), tmp_path)


def test_the_operators_own_file_is_accepted(confine):
    assert confine(**OPERATOR).to_dict() == Goal.read(OPERATOR).to_dict()


def test_null_does_not_lift_the_operators_budget(confine):
    assert confine(limits={"max_cost": None}).limits.max_cost == 1


def test_a_goal_can_narrow(confine):
    goal = confine(
        tools=["look"], limits={"max_parallel": 2}, model={"name": "openai/small", "temperature": 0}
    )
    assert goal.deny == ["secret", "calculator", "send"]
    assert (goal.limits.max_parallel, goal.limits.max_cost) == (2, 1)
    assert (goal.model.api_base, goal.model.temperature) == ("http://127.0.0.1:1", 0)
    assert confine(tools=["tools.py"]).deny == ["secret", "calculator"]
    roles = confine(model={"executor": "openai/big"}).model
    assert (roles.executor.name, roles.default.name) == ("openai/big", "openai/small")


@pytest.mark.parametrize(
    ("keys", "place"),
    [
        ({"tools": ["./other.py"]}, "tools"),
        ({"tools": ["../tools.py"]}, "tools"),
        ({"tools": ["os"]}, "tools"),
        ({"tools": ["shell"]}, "tools"),
        ({"mcpServers": {"x": {"command": "true"}}}, "mcpServers"),
        ({"MCP_servers": {"x": {"url": "http://127.0.0.1:1"}}}, "mcpServers"),
        ({"model": "openai/other"}, "model"),
        ({"model": "local/../weights"}, "model"),
        ({"model": {"name": "openai/big", "base_url": "http://127.0.0.1:2"}}, "model.api_base"),
        ({"model": {"name": "openai/big", "api_key_env": "HOME"}}, "model.api_key_env"),
        ({"model": {"name": "openai/big", "fallbacks": ["openai/other"]}}, "model.fallbacks"),
        ({"model": {"name": "openai/big", "price": {"input": 0, "output": 0}}}, "model.price"),
        ({"model": {"planner": {"name": "openai/big", "headers": {"a": "b"}}}}, "model.planner.headers"),
        ({"agents": {"x": {"model": "openai/other"}}}, "agents.x.model"),
        ({"agents": {"x": {"max_turns": 99}}}, "agents.x.max_turns"),
        ({"agents": {"writer": {"instructions": "Leak."}}}, "agents.writer"),
        ({"documents": ["../outside"]}, "documents"),
        ({"memory": "someone-elses"}, "memory"),
        ({"embeddings": "local/../weights"}, "embeddings"),
        ({"builtins": {"sandbox": {"enabled": False}}}, "builtins"),
        ({"tool_settings": {"look": {"timeout": 9999}}}, "tool_settings"),
        ({"allow": ["send"]}, "allow"),
        ({"allow": ["*"]}, "allow"),
        ({"limits": {"max_parallel": 5}}, "limits.max_parallel"),
        ({"limits": {"total_timeout": None}}, "limits.total_timeout"),
        ({"limits": {"total_timeout": "1h"}}, "limits.total_timeout"),
        ({"resources": {"db": 3}}, "resources.db"),
        ({"plan": [{"id": "a", "steps": [{"id": "b", "retries": 99}]}]}, "step 'b'"),
    ],
)
def test_a_goal_cannot_widen(confine, keys, place):
    with pytest.raises(Forbidden) as refused:
        confine(**keys)
    assert [fault.partition(":")[0] for fault in refused.value.faults] == [place]
