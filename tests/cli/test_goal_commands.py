import json
import re
import shlex

import jsonschema

from tests.support.cli import goalgraph, write_goal
from tests.support.model_server import ModelServer

SUM = {"id": "sum", "tool": "calculator", "args": {"expression": "1 + 2"}}


def test_plan_writes_a_goal_file_that_runs_and_shows_the_lint(tmp_path):
    with ModelServer(planner={"steps": [SUM, {**SUM, "id": "twin"}], "answer": "{{sum}}"}) as server:
        planned = goalgraph("plan", "Add them, señor", "-o", "planned.json", env=server.env, cwd=tmp_path)
    assert (planned.code, planned.stdout) == (0, "")
    assert "Model: openai/loopback" in planned.stderr
    assert "Lint: step 'twin' does the same as step 'sum'" in planned.stderr
    assert json.loads((tmp_path / "planned.json").read_bytes())["goal"] == "Add them, señor"
    assert goalgraph("runs", "--json").json == []
    assert goalgraph("run", tmp_path / "planned.json").stdout == "3\n"


def test_plan_pays_for_nothing_that_it_cannot_write(tmp_path):
    with ModelServer(planner={"steps": [SUM]}) as server:
        assert goalgraph("plan", "Add them", "-o", tmp_path / "no" / "p.json", env=server.env).code == 2
    assert server.requests == []


def test_plan_exits_1_if_the_model_writes_no_valid_plan():
    with ModelServer(planner={"steps": []}) as server:
        planned = goalgraph("plan", "Add them", "--json", env=server.env)
    assert (planned.code, set(planned.json)) == (1, {"error", "faults"})


def test_validate_reports_all_faults_at_once(tmp_path):
    path = write_goal(tmp_path, {"id": "a", "tool": "nope"}, {**SUM, "depends_on": ["ghost"]})
    checked = goalgraph("validate", path, "--json")
    assert checked.code == 2
    assert [("nope" in fault, "ghost" in fault) for fault in checked.json["faults"]] == [
        (True, False),
        (False, True),
    ]


def test_validate_needs_no_model_and_takes_a_bare_plan(tmp_path):
    assert goalgraph("validate", write_goal(tmp_path), "--json").json["steps"] is None
    assert goalgraph("validate", "-", "--json", stdin=json.dumps({"tasks": [SUM]})).json["steps"] == 1


def test_tools_lists_the_defaults_a_goals_and_a_files(tmp_path):
    def names(*arguments):
        return [tool["name"] for tool in goalgraph("tools", *arguments, "--json").json]

    path = write_goal(tmp_path, source='print("noise")\ndef greet(name: str):\n    """Say hello."""')
    assert names() == ["calculator", "read_file", "list_files", "search_files"]
    assert (names(path), names(tmp_path / "tools.py")) == (["calculator", "greet"], ["greet"])
    assert "greet(name: string)  safe\n    Say hello." in goalgraph("tools", path).stdout


def test_init_writes_files_that_run_and_overwrites_nothing(tmp_path):
    folder = tmp_path / "new"
    assert goalgraph("init", folder).code == 0
    assert "11900000 more people" in goalgraph("run", folder / "goal.json").stdout
    goal = json.loads((folder / "goal.json").read_text())
    jsonschema.validate(goal, json.loads((folder / goal["$schema"]).read_bytes()))

    (folder / "goal.json").unlink()
    (folder / "my_tools.py").write_text("mine")
    assert goalgraph("init", folder).code == 2
    assert (folder / "my_tools.py").read_text() == "mine" and not (folder / "goal.json").exists()


def test_the_commands_that_init_suggests_work(tmp_path):
    hints = goalgraph("init", tmp_path / "a job").stderr
    _, batch, cases = (goalgraph(*shlex.split(line)) for line in re.findall("goalgraph (.*)", hints))
    answers = [json.loads(line)["answer"] for line in batch.stdout.splitlines()]
    assert [answer.split()[1] for answer in answers] == ["5100000", "5200000", "1600000"]
    assert cases.code == 0 and "3 of 3 cases passed" in cases.stdout


def test_init_leaves_a_users_own_inputs_alone(tmp_path):
    (tmp_path / "inputs.csv").write_text("mine")
    outcome = goalgraph("init", tmp_path)
    assert outcome.code == 0 and (tmp_path / "inputs.csv").read_text() == "mine"
    assert "inputs.csv exists" in outcome.stderr and "--inputs" not in outcome.stderr


def test_doctor_tries_the_model_and_prints_no_key():
    with ModelServer(executor="ready") as server:
        report = goalgraph("doctor", "--ping", "--json", env=server.env)
    statuses = {check["name"]: check["status"] for check in report.json}
    assert report.code == 0 and server.env["OPENAI_API_KEY"] not in report.stdout
    assert [statuses[name] for name in ("ping", "openai", "anthropic", "otel")] == [
        "ok",
        "ok",
        "absent",
        "ok",
    ]
    assert goalgraph("runs", "--json").json == []


def test_doctor_exits_1_for_a_model_without_its_key_or_a_damaged_store(tmp_path):
    (tmp_path / "journal.db").write_text("not a database" * 100)
    report = goalgraph("doctor", "--model", "anthropic/any", env={"GOALGRAPH_HOME": str(tmp_path)})
    assert report.code == 1
    assert "✗ store" in report.stdout and "anthropic/any needs ANTHROPIC_API_KEY" in report.stdout
