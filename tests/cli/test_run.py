import json

import pytest

from goalgraph.testing import call
from tests.support.cli import goalgraph, write_goal
from tests.support.model_server import KEY, ModelServer, error

TOOLS = '''
def primary(city: str) -> int:
    """People in a city."""
    raise ConnectionRefusedError("the primary source is down")

def mirror(city: str) -> int:
    """People in a city, from the mirror."""
    return {"Tokyo": 14, "Paris": 2}[city]

def here(name: str) -> str:
    """A file by its relative path."""
    with open(name, encoding="utf-8") as file:
        return file.read()
'''
SUM = {"id": "sum", "tool": "calculator", "args": {"expression": "1 + 2"}}
SUM_PLAN = {"steps": [SUM], "answer": "{{sum}}"}


def lookup(step, tool, city):
    return {"id": step, "tool": tool, "args": {"city": city}, "on_error": "fail"}


def test_the_whole_loop_with_a_replan(tmp_path):
    plan = [
        lookup("tokyo", "mirror", "Tokyo"),
        lookup("paris", "primary", "Paris"),
        {"id": "gap", "description": "Subtract", "depends_on": ["tokyo", "paris"]},
    ]
    with ModelServer(
        planner={"steps": plan},
        replanner={"reason": "use the mirror", "steps": [lookup("paris", "mirror", "Paris")]},
        steps={"gap": [call("calculator", expression="14 - 2"), "12"]},
        synthesizer="Twelve million more.",
    ) as server:
        ran = goalgraph("run", write_goal(tmp_path, source=TOOLS), env=server.env)
    assert (ran.code, ran.stdout) == (0, "Twelve million more.\n")
    for said in ("Model: openai/loopback", "paris failed", "Revision 2 (changed paris)", "goalgraph history"):
        assert said in ran.stderr
    assert "\x1b" not in ran.stderr and KEY not in ran.stderr

    shown = goalgraph("show", "last", "--json")
    assert (shown.json["revision"], shown.json["usage"]["model_calls"]) == (2, 5)
    assert {name: step["output"] for name, step in shown.steps.items()} == {
        "tokyo": 14,
        "paris": 2,
        "gap": "12",
    }
    assert goalgraph("history", "last", "--json").json[1]["trigger"]["step"] == "paris"


def test_a_goal_may_be_words_standard_input_or_json(tmp_path):
    with ModelServer(planner=SUM_PLAN) as server:
        assert goalgraph("run", "Add one and two", "--json", env=server.env, cwd=tmp_path).json["answer"] == 3
        assert "Add one and two" in server.asked("planner")[0].text
    goal = json.dumps({"goal": "g", "plan": SUM_PLAN})
    assert goalgraph("run", "-", stdin=goal.encode("utf-16")).stdout == "3\n"
    assert goalgraph("run", goal).stdout == "3\n"
    assert goalgraph("run", "-", stdin=json.dumps([SUM])).stdout == "3\n"


def test_a_flag_overrides_the_file_which_overrides_the_environment(tmp_path):
    with ModelServer(planner=SUM_PLAN) as server:
        goalgraph("run", write_goal(tmp_path), env=server.env)
        named = write_goal(tmp_path, model="openai/from-file")
        goalgraph("run", named, env=server.env)
        goalgraph("run", named, "--model", "openai/from-flag", env=server.env)
    assert [request.body["model"] for request in server.requests] == ["loopback", "from-file", "from-flag"]


def test_limit_flags_change_only_their_own_limit(tmp_path):
    path = write_goal(tmp_path, SUM, limits={"max_turns": 4, "retries": 7})
    goalgraph(
        "run",
        path,
        "--retries",
        "1",
        "--total-timeout",
        "none",
        "--step-timeout",
        "2m",
        "--schedule",
        "levels",
    )
    goal = json.loads(goalgraph("export", "last").stdout.splitlines()[0])["goal"]
    assert goal["limits"] == {"max_turns": 4, "retries": 1, "total_timeout": None, "step_timeout": 120}
    assert goal["schedule"] == "levels"


def test_tools_work_in_the_goal_files_folder_and_flags_start_at_the_current_one(tmp_path):
    folder = tmp_path / "mes données"
    folder.mkdir()
    (folder / "note.txt").write_text("beside the goal")
    (tmp_path / "mine.py").write_text(TOOLS)
    write_goal(folder, {"id": "a", "tool": "here", "args": {"name": "note.txt"}})
    ran = goalgraph("run", "mes données/goal.json", "--tools", "mine.py", cwd=tmp_path)
    assert ran.stdout == "beside the goal\n"
    assert goalgraph("rerun", "last", "--from", "a", "--repeat", cwd="/").stdout == "beside the goal\n"


def test_a_partial_run_exits_1_and_says_where_to_look(tmp_path):
    ran = goalgraph("run", write_goal(tmp_path, SUM, lookup("my step", "primary", "Paris"), source=TOOLS))
    assert ran.code == 1
    assert "the primary source is down" in ran.stderr and "--from 'my step'" in ran.stderr
    assert goalgraph("show", "last").code == 0


def test_a_rejected_key_ends_the_run_at_once():
    with ModelServer(planner=error(401, "Incorrect API key")) as server:
        ran = goalgraph("run", "Any goal", "--json", env=server.env)
    assert (ran.code, ran.json["status"], len(server.requests)) == (1, "failed", 1)
    assert "OPENAI_API_KEY" in ran.json["stop_reason"]


def test_a_spent_budget_says_how_to_go_on():
    with ModelServer(planner={"steps": [SUM]}, synthesizer="Three.") as server:
        ran = goalgraph("run", "Add them up", "--max-tokens", 10, env=server.env)
        assert ran.code == 1 and "--max-tokens N" in ran.stderr
        assert goalgraph("resume", "last", "--max-tokens", "none", env=server.env).stdout == "Three.\n"


def test_a_recording_replays_without_the_server(tmp_path):
    (tmp_path / "goals").mkdir()
    path = write_goal(tmp_path / "goals")
    with ModelServer(planner={"steps": [SUM]}, synthesizer="Three.") as server:
        goalgraph("run", path, "--record", "tape.jsonl", env=server.env, cwd=tmp_path)
    assert goalgraph("run", path, "--replay", tmp_path / "tape.jsonl").stdout == "Three.\n"


def test_a_follow_up_is_told_the_earlier_answer(tmp_path):
    goalgraph("run", write_goal(tmp_path, plan={"steps": [SUM], "answer": "the magic {{sum}}"}))
    with ModelServer(planner=SUM_PLAN) as server:
        assert goalgraph("run", "And again?", "--after", "last", env=server.env).code == 0
    assert "the magic 3" in server.asked("planner")[0].text


def test_escape_codes_are_spelled_out_but_json_keeps_the_value(tmp_path):
    text = "a\x1b[2J\x9b\u202eb"
    path = write_goal(tmp_path, goal=text, plan={"steps": [{**SUM, "id": text}], "answer": text})
    plain, as_json = goalgraph("run", path), goalgraph("run", path, "--json", "-vv")
    assert plain.stdout == "a\\x1b[2J\\x9b\\u202eb\n"
    assert as_json.json["answer"] == text
    printed = plain.stderr + as_json.stdout + as_json.stderr + goalgraph("runs").stdout
    assert not set(printed) & set("\x1b\x9b\u202e")


def test_quiet_prints_the_answer_alone(tmp_path):
    ran = goalgraph("run", write_goal(tmp_path, SUM), "-q")
    assert (ran.stdout, ran.stderr) == ("3\n", "")


def test_a_large_run_prints_a_bounded_number_of_lines_and_still_its_failure(tmp_path):
    steps = [{**SUM, "id": number} for number in range(400)]
    last = {**lookup("last", "primary", "Paris"), "depends_on": list(range(400))}
    ran = goalgraph("run", write_goal(tmp_path, *steps, last, source=TOOLS))
    assert "last failed" in ran.stderr and len(ran.stderr.splitlines()) < 500


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"plan": [{"id": "a", "tool": "calculater"}]}, "did you mean 'calculator'"),
        ({"plan": [{**SUM, "depends_on": ["b"]}, {**SUM, "id": "b", "depends_on": ["sum"]}]}, "cycle"),
        ({"plan": [SUM], "limts": {}}, "did you mean 'limits'"),
        ({"plan": [SUM], "source": "import no_such_module"}, "no_such_module"),
        ({"plan": [SUM], "source": "raise SystemExit(5)"}, "tools.py"),
        ({"model": "none"}, "model"),
    ],
)
def test_bad_input_exits_2_and_nothing_has_run(tmp_path, keys, cause):
    ran = goalgraph("run", write_goal(tmp_path, **keys), "--json")
    assert (ran.code, set(ran.json)) == (2, {"error", "faults"})
    assert cause in ran.stdout and cause in ran.stderr and "Traceback" not in ran.stderr
    assert goalgraph("runs", "--json").json == []


def test_a_batch_gives_a_result_a_line_in_order_and_survives_bad_lines(tmp_path):
    (tmp_path / "tools.py").write_text(
        "import asyncio\nfirst = asyncio.Event()\n"
        "async def wait():\n    await first.wait()\n    return 'waited'\n"
        "async def release():\n    first.set()\n    return 'released'\n"
    )
    lines = [
        json.dumps({"goal": "g", "tools": "./tools.py", "plan": [{"id": "a", "tool": tool}]})
        for tool in ("wait", "nothing", "release")
    ]
    path = tmp_path / "goals.jsonl"
    path.write_text("\n".join([lines[0], "", "{oops", *lines[1:]]))
    ran = goalgraph("run", path, "--jobs", 2)
    results = [json.loads(line) for line in ran.stdout.splitlines()]
    assert ran.code == 1
    assert [(r["line"], r.get("answer")) for r in results] == [
        (1, "waited"),
        (3, None),
        (4, None),
        (5, "released"),
    ]
    assert "line 3" in results[1]["error"] and "line 4" in results[2]["error"]

    checked = goalgraph("validate", path, "--json")
    assert (checked.code, [fault[:6] for fault in checked.json["faults"]]) == (2, ["line 3", "line 4"])


@pytest.mark.parametrize(("line", "code"), [(json.dumps({"goal": "g", "plan": [SUM]}), 0), ("{oops", 2)])
def test_a_batch_whose_lines_all_end_alike_has_their_status(tmp_path, line, code):
    (tmp_path / "goals.jsonl").write_text(f"{line}\n{line}\n")
    assert goalgraph("run", tmp_path / "goals.jsonl").code == code
