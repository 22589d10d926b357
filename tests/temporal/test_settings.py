import pytest

from goalgraph import Goal, InputError
from goalgraph.temporal.shared.connection import TemporalSettings
from goalgraph.temporal.worker.policy import WorkerPolicy


def confine(asked, **operator):
    policy = WorkerPolicy(Goal.read({"goal": "-", "tools": ["/srv/tools.py"], **operator}), ["pay"])
    return policy.confine(Goal.read({"goal": "x", **asked}))


def test_a_goals_file_stands_for_the_workers_own():
    goal = confine({"tools": ["C:\\mine\\tools.py", "calculator"], "allow": ["pay"]})
    assert (goal.tools, goal.deny, goal.allow) == (["/srv/tools.py", "calculator"], [], ["pay"])


def test_a_goal_has_its_own_limits_and_model_unless_the_operator_sets_them():
    asked = {"limits": {"total_timeout": None}, "model": "openai/other"}
    goal = confine(asked, limits={"max_cost": 1})
    assert (goal.limits.total_timeout, goal.limits.step_timeout, goal.limits.max_cost) == (None, 120, 1)
    assert goal.model.name == "openai/other"
    with pytest.raises(InputError, match=r"(?s)does not offer 'openai/other'.*total_timeout: .* at most 60"):
        confine(asked, limits={"total_timeout": 60}, model="openai/own")


@pytest.mark.parametrize(
    "asked",
    [
        {"model": {"name": "openai/x", "api_base": "http://127.0.0.1:1"}},
        {"model": "local/./weights"},
        {"model": " LOCAL/./weights"},
        {"model": {"name": "openai/x", "fallbacks": ["local/./weights"]}},
        {"tools": ["read_file"]},
        {"documents": ["."]},
    ],
)
def test_a_goal_cannot_send_a_workers_keys_away_or_read_its_files(asked):
    with pytest.raises(InputError, match="operator"):
        confine(asked)


def test_the_url_overrides_temporals_usual_settings_and_holds_no_key(monkeypatch, tmp_path):
    settings = {"ADDRESS": "127.0.0.1:1", "NAMESPACE": "team", "TASK_QUEUE": "q", "API_KEY": "key-123456789"}
    for name, value in settings.items():
        monkeypatch.setenv(f"TEMPORAL_{name}", value)
    assert TemporalSettings.read("temporal", tmp_path) == TemporalSettings(
        "127.0.0.1:1", "team", "q", str(tmp_path / "shared")
    )
    backend = TemporalSettings.read("temporal://127.0.0.1?task_queue=a%26b&storage=memory://runs/")
    assert (
        backend
        == TemporalSettings.read(str(backend))
        == TemporalSettings("127.0.0.1:7233", "team", "a&b", "memory://runs")
    )


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("temporal://127.0.0.1:port", "not of the form"),
        ("temporal://me:key@127.0.0.1", "TEMPORAL_API_KEY"),
        ("temporal://127.0.0.1?taskqueue=a", "did you mean 'task_queue'"),
        ("temporal://127.0.0.1?storage=s3://me:hunter22@bucket", "can't hold a password"),
        ("local", "unknown backend"),
    ],
)
def test_a_faulty_url_is_explained(url, cause):
    with pytest.raises(InputError, match=cause):
        TemporalSettings.read(url)
