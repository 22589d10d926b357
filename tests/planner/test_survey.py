"""What the planner is shown of the workspace."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from goalgraph import Engine, Hooks, run
from goalgraph.plan.goal import Goal
from goalgraph.runs.policy import Forbidden, Policy
from goalgraph.testing import ScriptedModel
from goalgraph.tools.builtin.files import list_files, read_file
from tests.support.runs import ended

NO_STEPS = {"steps": [], "answer": "ok"}
TABLE_TOOLS = ["list_files", "read_file", "query_table"]


@pytest.fixture
def folder(tmp_path):
    files = {
        "sales.csv": "region,unit price\nNorth,2.5\nSouth,4\n",
        "notes.md": "words",
        "private/pay.csv": "person,salary\nAda,9\n",
        ".env": "KEY=1",
        "server.pem": "key",
        "node_modules/x/index.js": "",
    }
    for name, text in files.items():
        (path := tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return tmp_path / "work"


def goal_file(folder, **keys):
    (path := folder / "goal.json").write_text(json.dumps({"goal": "Look", "tools": TABLE_TOOLS, **keys}))
    return path


def survey_in(request):
    found = re.search(r'<data source="survey">\n(.*?)\n</data>', request.messages[1]["content"], re.DOTALL)
    return found[1] if found else ""


def surveyed(folder, *, hooks=None, small=False, **keys):
    model = ScriptedModel(planner=NO_STEPS, synthesizer="ok", small=small)
    run(goal_file(folder, **keys), model=model, store=None, hooks=hooks)
    return survey_in(model.asked("planner")[0])


def test_it_names_the_visible_files_and_the_columns_of_tables_but_no_value(folder):
    lines = surveyed(folder).split("\n")
    assert [line.partition(" ")[0] for line in lines] == ["notes.md", "private/pay.csv", "sales.csv"]
    assert re.fullmatch(r'sales.csv \(36 B\): region VARCHAR, "unit price" (DOUBLE|DECIMAL\S*)', lines[2])


def test_a_database_has_a_line_for_each_table_if_a_tool_can_query_it(folder):
    with closing(sqlite3.connect(folder / "shop.db")) as database:
        database.executescript("CREATE TABLE orders (id INTEGER); INSERT INTO orders VALUES (1)")
    (folder / "sales2.csv").write_text("region,unit price\nEast,1.5\n")
    text = surveyed(folder)
    assert "\n  shop.orders: id BIGINT" in text
    assert "the same columns as sales.csv" in text
    text = surveyed(folder, tools=["read_file"])
    assert "region VARCHAR" in text
    assert "orders" not in text


def test_values_are_shown_on_request(folder):
    assert 'region VARCHAR ("North", "South")' in surveyed(folder, survey="values")


@pytest.mark.parametrize(
    "keys",
    [
        {"survey": False},
        {"tools": ["calculator"]},
        {"deny": ["list_files"]},
        {"tools": ["query_table"], "deny": ["list_*"]},
        {"tool_settings": {"*": {"permission": "sensitive"}}},
        {"hooks": Hooks(on_call=lambda call: "no")},
        {"small": True},
    ],
)
def test_there_is_none_where_the_tools_could_not_look(folder, keys):
    assert surveyed(folder, **keys) == ""


@pytest.mark.parametrize(
    "keys",
    [
        {"builtins": {"files": {"hide": ["private"]}}},
        {"tool_settings": {"read_file": {"allow_args": {"path": ["*.csv", "*.md"]}}}},
        {"hooks": Hooks(on_call=lambda call: "no" if "private" in str(call.args) else None)},
    ],
)
def test_a_file_that_the_tools_may_not_read_is_left_out(folder, keys):
    text = surveyed(folder, **keys)
    assert "region" in text
    assert not re.search("private|salary", text)


@pytest.mark.parametrize(("role", "is_shown"), [("admin", True), ("guest", False)])
def test_it_follows_the_callers_role(folder, role, is_shown):
    model = ScriptedModel(planner=NO_STEPS)
    tools = [list_files.with_options(roles=["admin"]), read_file]
    run(goal_file(folder, tools=[]), tools=tools, model=model, store=None, role=role)
    assert ("notes.md" in survey_in(model.asked("planner")[0])) is is_shown


def test_only_the_folders_that_may_be_listed_are_shown(folder):
    text = surveyed(folder, tool_settings={"list_files": {"allow_args": {"path": ["private"]}}})
    assert [line.partition(" ")[0] for line in text.split("\n")] == ["private/pay.csv"]


def test_a_refused_query_leaves_the_name_without_columns(folder):
    hooks = Hooks(on_call=lambda call: "no" if call.tool == "query_table" else None)
    assert "sales.csv (36 B)" in surveyed(folder, hooks=hooks).split("\n")


def test_a_large_workspace_is_cut_and_says_so(folder):
    (folder / "bulk").mkdir()
    for number in range(600):
        (folder / "bulk" / f"a rather long name, number {number}.txt").touch()
    (folder / "broken.parquet").write_text("not parquet")
    text = surveyed(folder)
    assert len(text) < 7000
    assert all(part in text for part in ("salary", "broken.parquet", "more files in bulk/", "did not reach"))


@pytest.mark.anyio
async def test_it_is_made_once_and_the_replanner_sees_it_too(folder, tmp_path):
    read = {"id": "a", "tool": "read_file", "args": {"path": "gone.txt"}, "on_error": "fail"}
    plan = {"steps": [read, {"id": "b", "code": "a"}], "answer": "{{b}}"}
    model = ScriptedModel(planner=["?", "?", "?", plan], replanner={"reason": "none", "steps": []})
    async with Engine(store=tmp_path / "store", model=model) as engine:
        assert (await ended(engine.start(goal_file(folder)))).status == "failed"
        (folder / "later.csv").write_text("a\n1\n")
        await ended(engine.resume("last"))
    first, *_, again = model.asked("planner")
    assert "sales.csv" in survey_in(first)
    assert again.messages[:2] == first.messages[:2]
    assert survey_in(model.asked("replanner")[0]) == survey_in(first)


def test_a_submitted_goal_may_see_less_than_the_operator_allows_but_not_more():
    def confined(operator, asked):
        policy = Policy(Goal.read({"goal": "any", **operator}), [])
        return policy.confine(Goal.read({"goal": "mine", **asked})).survey

    assert confined({"survey": False}, {}) is False
    assert confined({"survey": "values"}, {"survey": False}) is False
    assert confined({}, {"survey": "values"}) == "values"
    with pytest.raises(Forbidden, match="survey"):
        confined({"survey": True}, {"survey": "values"})
