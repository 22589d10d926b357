import json
import logging

import structlog

from goalgraph import run
from tests.support.cli import goalgraph, write_goal

STEPS = [
    {"id": "sum", "tool": "calculator", "args": {"expression": "4000 + 321"}},
    {"id": "bad", "tool": "calculator", "args": {"expression": "1 / 0"}},
]


def test_json_logs_bind_the_run_and_the_step_and_leave_out_data(tmp_path):
    ran = goalgraph("run", write_goal(tmp_path, *STEPS), "--log-format", "json", "--json")
    lines = [json.loads(line) for line in ran.stderr.splitlines()]
    assert {line["run_id"] for line in lines} == {ran.json["run_id"]}
    assert [(line["event"], line["level"]) for line in lines if line.get("step") == "bad"] == [
        ("step_started", "info"),
        ("tool_called", "info"),
        ("tool_returned", "warning"),
        ("step_failed", "error"),
    ]
    assert not any(line.keys() & {"args", "value", "output", "answer"} for line in lines)


def test_verbose_logs_are_text_and_configure_nothing(tmp_path):
    handlers = list(logging.getLogger().handlers)
    ran = goalgraph("run", write_goal(tmp_path, *STEPS), "-vv")
    done = next(line for line in ran.stderr.splitlines() if "step_done" in line)
    assert "step=sum" in done and "output=4321" in done
    assert not structlog.is_configured() and logging.getLogger().handlers == handlers


def test_the_library_prints_nothing(capfd):
    assert run({"goal": "g", "model": "none", "plan": STEPS}).status == "partial"
    assert capfd.readouterr() == ("", "")


def test_no_log_or_progress_line_shows_a_secret(tmp_path, monkeypatch):
    key = "key-7f3a9c1e5b2d"
    monkeypatch.setenv("SHOP_TOKEN", key)
    steps = [
        {"id": "a", "description": f"Use {key}", "tool": "calculator", "args": {"expression": key}},
        {"id": "b", "code": "context['token']"},
    ]
    path = write_goal(tmp_path, *steps, context={"token": key})
    for flags in (["-vv"], ["-vv", "--log-format", "json"], []):
        ran = goalgraph("run", path, *flags)
        assert key not in ran.stderr and "[redacted]" in ran.stderr
