import json

import pytest

from tests.support.cli import goalgraph, write_goal


@pytest.fixture
def ids(tmp_path):
    """Three runs, the newest first: one waits, one failed, one succeeded."""
    steps = {
        "Add": {"tool": "calculator", "args": {"expression": "1 + 2"}},
        "Divide": {"tool": "calculator", "args": {"expression": "1 / 0"}},
        "Ask": {"ask": "Well?"},
    }
    paths = (write_goal(tmp_path, {"id": "a", **step}, goal=goal) for goal, step in steps.items())
    return [goalgraph("run", path, "--json").json["run_id"] for path in paths][::-1]


def listed(*options):
    return [run["run_id"] for run in goalgraph("runs", *options, "--json").json]


def test_runs_filters_and_pages(ids):
    assert (
        listed()
        == listed("--since", "1h")
        == listed("--since", "2020-01-01")
        == listed("-n", 1, "--all")
        == ids
    )
    assert listed("--status", "failed,waiting") == ids[:2]
    assert listed("--search", "divide") == listed("-n", 1, "--page", 2) == [ids[1]]
    assert listed("--until", "1h") == []
    table = goalgraph("runs", "-n", 2)
    assert [line.split()[:2] for line in table.stdout.splitlines()[1:]] == [
        [ids[0], "waiting"],
        [ids[1], "failed"],
    ]
    assert "--page 2" in table.stderr


@pytest.mark.parametrize("options", [("--status", "faild"), ("--since", "7"), ("--page", 0)])
def test_a_bad_filter_is_refused(options):
    assert goalgraph("runs", *options).code == 2


def test_export_gives_each_event_a_line(ids, tmp_path):
    goalgraph("export", ids[2], "-o", tmp_path / "run.jsonl")
    lines = goalgraph("export", ids[2]).stdout
    assert lines == (tmp_path / "run.jsonl").read_text()
    types = [json.loads(line)["type"] for line in lines.splitlines()]
    assert (types[0], types[-1]) == ("run_started", "run_finished") and "step_done" in types


def test_delete_takes_all_the_runs_named_or_none(ids):
    assert (goalgraph("delete", ids[2], "nosuchrun").code, listed()) == (2, ids)
    assert goalgraph("delete", "last", ids[0], ids[2], "--json").json == {"deleted": [ids[0], ids[2]]}
    assert listed() == [ids[1]]


def test_prune_needs_a_rule_and_spares_waiting_runs(ids):
    assert goalgraph("prune").code == 2
    assert goalgraph("prune", "--older-than", "1d", "--json").json == {"deleted": []}
    assert (goalgraph("prune", "--keep", 0, "--dry-run").stdout.split(), listed()) == (ids[1:], ids)
    goalgraph("prune", "--keep", 1)
    assert listed() == ids[:2]
