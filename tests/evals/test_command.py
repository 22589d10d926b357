import json
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.cli import COMMAND, goalgraph

TOOLS = '''
import pathlib, time

def send(text: str) -> str:
    """Send a text."""
    pathlib.Path("sent").write_text(text)
    if text == "slow":
        print("sending", flush=True)
        time.sleep(30)
    return text
'''
PLAN = [{"id": "a", "tool": "send", "args": {"text": "{{context.text}}"}}]
CASES = [
    {"name": "good", "context": {"text": "a"}, "answer": "a"},
    {"name": "<bad> \x1b[2J", "context": {"text": "\x07&"}, "answer": "b"},
    {"name": "broken", "expect": "output =="},
]


@pytest.fixture
def folder(tmp_path):
    (job := tmp_path / "job").mkdir()
    (job / "eval_tools.py").write_text(TOOLS)
    (job / "goal.json").write_text(json.dumps({"goal": "Send", "tools": ["./eval_tools.py"], "plan": PLAN}))
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, CASES)))
    return tmp_path


def evaluate(folder, *flags):
    return goalgraph("eval", "job/goal.json", "cases.jsonl", *flags, cwd=folder)


def test_the_table_names_each_run_and_the_files_agree(folder):
    outcome = evaluate(folder, "-o", "out/report.json", "--junit", "out/report.xml")
    report = json.loads((folder / "out/report.json").read_bytes())
    assert (outcome.code, report["total"], report["passed"], report["regressed"]) == (1, 3, 1, [])
    good, bad, broken = report["cases"]
    assert good["run_id"] in outcome.stdout
    assert goalgraph("show", bad["run_id"], "--json").json["answer"] == "\x07&"
    assert "cases.jsonl, line 3: expect: syntax error" in outcome.stdout
    assert "\x1b" not in outcome.stdout + outcome.stderr
    assert broken["run_id"] is None
    [suite] = ElementTree.parse(folder / "out/report.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [test[0].tag for test in suite] == ["system-out", "failure", "error"]


def test_the_exit_status_follows_min_pass_and_the_baseline(folder):
    assert evaluate(folder, "--case", "g*").code == 0
    assert evaluate(folder, "--min-pass", 0.5).code == 1
    assert evaluate(folder, "--min-pass", 0.3).code == 0
    (folder / "before.json").write_text(json.dumps({"cases": [{"name": "broken", "passed": True}]}), "utf-16")
    outcome = evaluate(folder, "--min-pass", 0.3, "--baseline", "before.json", "--json")
    assert (outcome.code, outcome.json["regressed"]) == (1, ["broken"])


def test_stand_ins_keep_the_real_tool_from_running(folder):
    (folder / "eval_fakes.py").write_text("def send(text):\n    return 'b'\n")
    outcome = evaluate(folder, "--stand-ins", "eval_fakes.py", "--json")
    assert [case["passed"] for case in outcome.json["cases"]] == [False, True, False]
    assert not (folder / "job/sent").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--baseline", "cases.jsonl"], "is not what `goalgraph eval --json` prints"),
        (["--baseline", "nowhere.json"], "can't be read"),
        (["--case", "god"], "did you mean 'good'"),
        (["-o", "cases.jsonl"], "is an input of this evaluation"),
        (["--min-pass", "90"], "not in the range"),
        (["--tools", "nowhere.py"], "nowhere.py"),
        (["--stand-ins", "job/eval_tools.py", "--backend", "temporal://localhost:1"], "can't reach them"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(folder, flags, message):
    outcome = evaluate(folder, *flags)
    assert (outcome.code, (folder / "job/sent").exists()) == (2, False)
    assert message in outcome.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.slow
def test_an_interrupt_starts_no_more_cases_and_writes_no_report(folder):
    (folder / "cases.jsonl").write_text('{"context": {"text": "slow"}}\n{"context": {"text": "next"}}\n')
    command = [*COMMAND, "eval", "job/goal.json", "cases.jsonl", "-o", "report.json"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        assert any("sending" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    assert ((folder / "job/sent").read_text(), (folder / "report.json").exists()) == ("slow", False)


def test_a_rerun_for_another_day_reuses_nothing(tmp_path):
    goal = {"goal": "Day", "plan": [{"id": "a", "code": "datetime.date.today().day"}]}
    (path := tmp_path / "goal.json").write_text(json.dumps(goal | {"now": "2024-03-01"}))
    assert goalgraph("run", path, "--json").json["answer"] == 1
    path.write_text(json.dumps(goal | {"now": "2024-03-02T23:30-11:00"}))
    assert goalgraph("rerun", "last", "--goal", path, "--json").json["answer"] == 2
