"""`--context`, `--inputs`, `--resume` and `goalgraph plans`."""

import json

import pytest

from tests.support.cli import goalgraph, goalgraph_process, write_goal
from tests.support.model_server import ModelServer, error
from tests.tools.builtin.tables.test_workbooks import xlsx

ECHO = {"id": "echo", "code": "context"}
PLAN = {"steps": [{"id": "total", "code": "context['price'] * context['count']"}], "answer": "{{total}}"}


def results(outcome):
    return [json.loads(line) for line in outcome.stdout.splitlines()]


def batch(folder, text, *flags, name="rows.csv", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return goalgraph("run", "goal.json", "--inputs", name, *flags, cwd=folder, **options)


def test_context_fields_are_json_or_text(tmp_path):
    goal = write_goal(tmp_path, ECHO, context={"kept": 1, "n": 0})
    given = ["n=5", "id=007", "list=[1]", 'quoted="5"', "url=a=b", "odd=NaN", "empty="]
    outcome = goalgraph("run", goal, "--json", *(f"--context={field}" for field in given))
    texts = {"id": "007", "quoted": "5", "url": "a=b", "odd": "NaN", "empty": ""}
    assert outcome.json["answer"] == {"kept": 1, "n": 5, "list": [1], **texts}
    assert "write KEY=VALUE" in goalgraph("run", goal, "--context", "n").stderr


def test_two_hundred_rows_cost_one_call_and_none_the_next_day(tmp_path):
    write_goal(tmp_path, tools=["list_files", "calculator"])
    rows = "price,count\n" + "".join(f"{n}.5,2\n" for n in range(200))
    with ModelServer(planner=PLAN) as server:
        first = batch(tmp_path, rows, "--jobs", 8, env=server.env)
        second = batch(tmp_path, "count,price\n3,4\n", env=server.env)
        (request,) = server.requests
        assert [(row["line"], row["answer"]) for row in results(first)] == [
            (n + 2, 2 * n + 1) for n in range(200)
        ]
        assert "200 succeeded; 1 model call" in first.stderr and "199 reused a plan" in first.stderr
        assert "rows.csv" not in json.dumps(request.messages)
        (kept,) = goalgraph("plans", "--json").json
        assert (results(second)[0]["answer"], results(second)[0]["reused_plan"]) == (12, kept["id"])
        assert kept["successes"] == 201 and kept["id"] in goalgraph("plans").stdout
        assert goalgraph("plans", "show", kept["id"][:4]).json == PLAN
        assert goalgraph("plans", "forget", kept["id"]).code == 0
        batch(tmp_path, "count,price\n3,4\n", env=server.env)
        assert len(server.requests) == 2


def test_a_bad_row_is_named_and_the_others_run(tmp_path):
    write_goal(tmp_path)
    rows = '{"price": 1}\n\n{"price": 2, "count": 2}\n{"price": \n[1]\n{"price": 3, "count": 2}\n'
    with ModelServer(planner=PLAN) as server:
        outcome = batch(tmp_path, rows, name="rows.jsonl", env=server.env)
    assert (outcome.code, len(server.requests)) == (1, 1)
    assert [row.get("error") or row["answer"] for row in results(outcome)] == [
        "rows.jsonl, line 1: the input does not fit the plan: it has no value for 'count'",
        4,
        "rows.jsonl, line 4: it can't be read as JSON",
        "rows.jsonl, line 5: a row is an object, not [1]",
        6,
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_codes_stay_as_written_and_quantities_are_numbers(tmp_path, encoding):
    write_goal(tmp_path, ECHO, context={"note": "none", "room": ""})
    rows = (
        "id;phone;mobile;price;paid;note;room\r\n"
        "007;+15555550100;5550100;9.50;TRUE;Zoë;12\r\n12;+15555550101;5550101;3;false;;14\r\n"
    )
    first, second = (row["answer"] for row in results(batch(tmp_path, rows.encode(encoding))))
    codes = {"id": "007", "phone": "+15555550100", "mobile": "5550100", "room": "12"}
    assert first == {**codes, "price": 9.5, "paid": True, "note": "Zoë"}
    assert (second["id"], second["price"], second["paid"], second["note"]) == ("12", 3, False, "none")


def test_one_odd_cell_spoils_only_its_row(tmp_path):
    write_goal(tmp_path, {"id": "next", "code": "context['count'] + 1"})
    outcome = batch(tmp_path, "name,count\na,1\nb,n/a\nc,3\n")
    assert [row["answer"] for row in results(outcome)] == [2, None, 4]
    assert "rows.csv, line 3: count is 'n/a', among numbers" in outcome.stderr


def test_rows_come_from_a_pipe_and_from_a_json_list(tmp_path):
    goal = write_goal(tmp_path, ECHO)
    piped = goalgraph("run", goal, "--inputs", "-", stdin='{"a": 1}\n{"a": 2}\n')
    listed = batch(tmp_path, '[{"a": 1}, {"a": 2}]', name="rows.json")
    for outcome in (piped, listed):
        assert [row["answer"] for row in results(outcome)] == [{"a": 1}, {"a": 2}]


def test_a_fault_of_the_goal_or_the_model_ends_the_batch(tmp_path):
    rows = "name,count\n" + "a,1\n" * 20
    write_goal(tmp_path, {"id": "a", "tool": "nothing"})
    outcome = batch(tmp_path, rows)
    assert (outcome.code, outcome.stdout, outcome.stderr.count("unknown tool")) == (2, "", 1)
    write_goal(tmp_path)
    with ModelServer(planner=[*[error(401)] * 5, {"steps": [ECHO], "answer": "{{echo}}"}]) as server:
        stopped = batch(tmp_path, rows, env=server.env)
        resumed = batch(tmp_path, rows, "--resume", env=server.env)
    assert (stopped.code, len(results(stopped))) == (1, 5) and "--resume" in stopped.stderr
    assert (resumed.code, len(results(resumed)), len(server.requests)) == (0, 20, 6)


KILLING = """
import os, signal
from pathlib import Path
from goalgraph import tool

@tool(idempotent=True)
def check(name: str) -> str:
    if name == "c" and not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return name

@tool
def send(name: str) -> str:
    with open("sent", "a") as file:
        file.write(name)
    return name
"""


def test_after_a_kill_only_the_unfinished_rows_run(tmp_path):
    steps = [
        {"id": "send", "tool": "send", "args": {"name": "{{context.name}}"}},
        {"id": "check", "tool": "check", "args": {"name": "{{send}}"}},
    ]
    write_goal(tmp_path, *steps, source=KILLING)
    assert "no batch" in batch(tmp_path, "name,n\na,1\na,1\nc,1\nd,1\n", "--resume").stderr
    assert goalgraph_process("run", "goal.json", "--inputs", "rows.csv", cwd=tmp_path).code == -9
    resumed = batch(tmp_path, "name,n\ne,1\na,1\na,1\nc,1\nd,1\n", "--resume")
    assert [row["answer"] for row in results(resumed)] == list("eaacd")
    assert (tmp_path / "sent").read_text() == "aaced" and "2 had ended before" in resumed.stderr


def test_a_given_plan_refuses_a_row_before_its_code_misses_a_field(tmp_path):
    write_goal(
        tmp_path, {"id": "a", "code": "[context['count'], context['note'] if 'note' in context else 0]"}
    )
    outcome = batch(tmp_path, "count,note\n1,\n,x\n3,y\n")
    assert [row.get("error") or row["answer"] for row in results(outcome)] == [
        [1, 0],
        "rows.csv, line 3: the input does not fit the plan: it has no value for 'count'",
        [3, "y"],
    ]


def test_a_workbooks_cells_keep_their_types(tmp_path):
    write_goal(tmp_path, ECHO)
    xlsx(tmp_path / "rows.xlsx", Orders=[["id", "count", "paid"], ["007", 3, True], ["12", 2.5, False]])
    outcome = goalgraph("run", "goal.json", "--inputs", "rows.xlsx", cwd=tmp_path)
    assert [(row["line"], row["answer"]) for row in results(outcome)] == [
        (2, {"id": "007", "count": 3, "paid": True}),
        (3, {"id": "12", "count": 2.5, "paid": False}),
    ]
