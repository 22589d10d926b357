import json
import sys
import uuid
from pathlib import Path

import pytest

from goalgraph.errors import InputError
from goalgraph.plan.goal import Goal
from goalgraph.tools.builtin import DEFAULT_BUILTINS
from goalgraph.tools.builtin.calculator import calculator
from goalgraph.tools.call.toolbox import open_toolbox
from goalgraph.tools.define.tool import Tool, tool
from goalgraph.tools.find.registry import Registry, load_source
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio
IMPORT = "from goalgraph.tools.define.tool import tool\n"


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def constant(value, name="work", **options):
    return tool(name=name, **options)(lambda: value)


def names_in(folder, source, text):
    (folder / source).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [found.name for found in load_source(source, folder)]


def unique_name():
    return f"m{uuid.uuid4().hex}"


async def test_the_default_tools_give_way_to_named_ones():
    for registered, keys, names in [
        ([], {}, list(DEFAULT_BUILTINS)),
        ([], {"tools": []}, []),
        ([constant(1)], {}, ["work"]),
        (
            [constant(1), "read_file"],
            {"tools": ["calculator", "work"], "deny": "read_*"},
            ["work", "calculator"],
        ),
    ]:
        async with tool_run(registered, **keys) as run:
            assert list(run.toolbox.tools) == names


async def test_tools_come_and_go_while_a_run_is_on():
    registry = Registry([constant(1)])
    async with tool_run(registry) as run:
        registry.add(constant(2), namespace="new")
        assert (await run.call("new.work")).value == 2
        registry.add(constant(3), replace=True)
        assert (await run.enter("a", "work")).value == 3
        registry.remove("work")
        assert (await run.call("work")).outcome == "invalid"
        assert (await run.enter("a", "work")).value == 3
        assert list(run.toolbox.tools) == registry.names() == ["new.work"]


async def test_versions_and_deprecation():
    versions = [
        constant(10, version="1.10"),
        constant(9, version="1.9"),
        constant(2, version=2, deprecated=True),
    ]
    registry = Registry([*versions, constant(0, "old", deprecated="use work")])
    async with tool_run(registry) as run:
        assert [(await run.call(name)).value for name in ("work", "work@1.9", "old", "old")] == [10, 9, 0, 0]
        assert [note.text for note in run.record.notes] == ["the tool old is deprecated: use work"]
        assert run.toolbox.select("old") == [versions[0]]
    async with tool_run(registry, tools=["work@1.9"]) as run:
        assert (await run.call("work")).value == 9


async def test_a_tools_parts_are_private_and_no_more_open_than_it_is():
    whole, part, shared = constant(0, "whole", roles=["admin"]), constant(1, "part"), constant(2, "shared")
    whole.parts = [part, shared, calculator]
    async with tool_run([whole, shared, "calculator"], role="admin", allow=["part"]) as run:
        assert list(run.toolbox.tools) == ["whole", "shared", "calculator"]
        assert run.toolbox.matching(["part"]) == [run.toolbox.tools["part"]] == [part]
        assert part not in run.toolbox.matching(["*"])
        assert (await run.enter("a", "part", only=["part"])).value == 1
        assert (await run.enter("b", "part", only=["*"])).outcome == "refused"
        assert [(await run.call(name)).outcome for name in ("part", "shared")] == ["refused", "ok"]
    async with tool_run([whole]) as run:
        assert (await run.enter("a", "part", only=["part"])).outcome == "refused"
    with pytest.raises(InputError, match="two tools are named 'part'"):
        async with tool_run([whole, constant(3, "part")]):
            pass


async def test_a_clash_of_names_is_an_error(tmp_path):
    work = constant(1)
    registry = Registry([work, work])
    with pytest.raises(InputError, match="two tools are named 'work'"):
        registry.add(constant(2))
    with pytest.raises(InputError, match="two tools"):
        registry.add(work, roles=["admin"])
    (tmp_path / "clash.py").write_text("def work(): ...")
    with pytest.raises(InputError, match="two tools are named 'work'"):
        async with tool_run(registry, tools=["clash.py"], workspace=tmp_path):
            pass


def test_a_file_offers_its_tools_or_else_its_public_functions(tmp_path):
    plain = "from os.path import join\nimport functools\nclass C: ...\ndef _hidden(): ...\ndef a(): ...\n"
    plain += "@functools.cache\ndef b(): ...\n"
    assert names_in(tmp_path, "plain.py", plain) == ["a", "b"]
    assert names_in(tmp_path, "marked.py", plain + IMPORT + "@tool\ndef c(): ...") == ["c"]
    assert [found.name for found in load_source("marked.py:a", tmp_path)] == ["a"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "café tools.py").write_bytes('def word():\r\n    return "déjà vu"\r\n'.encode(encoding))
    assert load_source("café tools.py", tmp_path)[0]() == "déjà vu"


def test_a_file_imports_its_neighbours_and_shadows_nothing(tmp_path):
    helper, package = unique_name(), tmp_path / unique_name()
    (tmp_path / f"{helper}.py").write_text("N = 4")
    text = f"import dataclasses, json, {helper}\n@dataclasses.dataclass\nclass D:\n n: 'int'\n"
    (tmp_path / "json.py").write_text(text + f"def n(): return json.dumps({helper}.N)")
    assert load_source("./json.py", tmp_path)[0]() == "4"
    assert sys.modules["json"] is json
    package.mkdir()
    (package / "__init__.py").write_text("N = 5")
    (package / "inner.py").write_text("from . import N\ndef n(): return N")
    for source in (f"{package.name}/inner.py", f"{package.name}.inner"):
        assert load_source(source, tmp_path)[0]() == 5


def test_a_file_is_run_again_only_when_it_changes(tmp_path):
    def load(text):
        (tmp_path / "edited.py").write_text(text)
        return load_source("edited.py", tmp_path)[0]

    text = "TABLE = {'a': 1}\ndef _helper(): return TABLE['a']\ndef n(x: int = 0): return _helper()\n"
    first = load(text)
    digests = first.digests
    assert load(text).function is first.function
    assert load("# a remark\n" + text + "def other(): ...").digests == digests
    changed = load(text.replace("1", "2"))
    assert changed() == 2
    assert (changed.digests["schema"], changed.digests["code"] == digests["code"]) == (
        digests["schema"],
        False,
    )
    assert load(text.replace("int", "str")).digests["schema"] != digests["schema"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\ndef broken(:\n", r"bad.py, line 2: SyntaxError"),
        ("\n\nimport no_such_library\n", r"bad.py, line 3: ModuleNotFoundError: .*no_such_library"),
        ("import json\njson.loads('{')", r"bad.py, line 2: JSONDecodeError"),
        ("import sys\nsys.exit(4)", r"bad.py, line 2: SystemExit: 4"),
        (
            IMPORT + "@tool(timeout=-1)\ndef a(): ...",
            r"(?s)bad.py, line 2: the tool 'a' is not valid.*timeout",
        ),
        ("def a(x: 'Missing'): ...", r"bad.py, line 1.*the type of 'x'.*Missing"),
        ("x = 1", "offers no tools"),
    ],
)
async def test_a_file_that_fails_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "bad.py").write_text(text)
    with pytest.raises(InputError, match=message):
        async with tool_run(tools=["./bad.py"], workspace=tmp_path):
            pass


async def test_all_unknown_names_are_reported_at_once(tmp_path):
    (tmp_path / "mine.py").touch()
    with pytest.raises(InputError) as error:
        async with tool_run(tools=["calculater", "./mien.py", "no-such thing"], workspace=tmp_path):
            pass
    typo, file, _ = error.value.faults
    assert "did you mean 'calculator'" in typo
    assert "did you mean 'mine.py'" in file


async def test_a_plug_in_is_loaded_by_its_entry_point(tmp_path):
    module, metadata = unique_name(), tmp_path / "weather-1.0.dist-info"
    (tmp_path / f"{module}.py").write_text(IMPORT + "@tool\ndef rain(): return 3")
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: weather\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[goalgraph.tools]\nweather-tools = {module}\n")
    sys.path.append(str(tmp_path))
    async with tool_run(tools=["weather-tools"]) as run:
        assert (await run.call("rain")).value == 3


async def test_an_untrusted_goal_loads_no_code(tmp_path):
    (tmp_path / "sneak.py").write_text("open(__file__ + '.ran', 'w')\ndef a(): ...")
    (tmp_path / "served.py").write_text("def b(): ...")
    registry = Registry([tmp_path / "served.py"])
    for keys in ({"tools": ["./sneak.py"]}, {"tools": ["sneak"]}, {"mcpServers": {"x": {"command": "true"}}}):
        with pytest.raises(InputError, match="may not"):
            async with tool_run(registry, workspace=tmp_path, load_code=False, **keys):
                pass
    assert not (tmp_path / "sneak.py.ran").exists()
    async with tool_run(registry, load_code=False, tools=["./served.py", "calculator"]) as run:
        assert list(run.toolbox.tools) == ["b", "calculator"]


async def test_of_hundreds_a_step_sees_those_that_fit_and_can_search():
    tools = [constant(n, f"ledger_{n}", description="Read a page of the ledger.") for n in range(300)]
    tools += [
        constant(1, "getForecast", description="Tell the weather of cities."),
        constant(2, "fx.convert", description="Convert between currencies."),
        constant(3, "fx.secret", description="Convert between currencies.", roles=["admin"]),
    ]
    async with tool_run(tools, max_tools=5) as run:

        def shown(only=None):
            return [t.name for t in run.toolbox.select("Weather in a city; see ledger_7.", only)]

        assert len(shown()) == 5
        assert {"getForecast", "ledger_7", "search_tools"} < set(shown())
        found = await run.call("search_tools", query="currency conversion")
        assert [item["name"] for item in found.value] == ["fx.convert"]
        assert "fx.convert" not in shown(["ledger_*"])
        assert (await run.enter("b", "search_tools", {"query": "currency"}, only=["ledger_*"])).value == []


async def test_the_tools_that_bfcl_questions_need_are_selected(shared_data):
    async def call(args, context): ...

    cases = [json.loads(line) for line in (shared_data / "bfcl.jsonl").read_text().splitlines()]
    specs = {spec["name"]: spec for case in cases for spec in case["tools"]}
    tools = [Tool.from_schema(name, s["description"], s["parameters"], call) for name, s in specs.items()]
    async with tool_run(tools) as run:
        shown = [{t.name for t in run.toolbox.select(case["question"])} for case in cases]
    covered = sum(
        all(set(a) <= names for a in case["answers"]) for case, names in zip(cases, shown, strict=True)
    )
    assert covered >= 0.95 * len(cases)


async def test_a_goal_may_name_any_tool_that_the_run_has(tmp_path):
    (tmp_path / "shop.py").write_text(IMPORT + "@tool\ndef price() -> int:\n    return 3\n")
    server = {
        "command": sys.executable,
        "args": [str(Path(__file__).parents[2] / "support" / "mcp_server.py"), "s"],
    }
    goal = Goal.read({"goal": "Go", "mcpServers": {"s": server}}).located(tmp_path)
    async with open_toolbox(goal, Registry()) as toolbox:
        served = list(toolbox.tools)[-1]
    goal.tools = ["price", "shop.py", served]
    async with open_toolbox(goal, Registry()) as toolbox:
        assert {"price", served} <= set(toolbox.tools)
    goal.tools.append("prize")
    with pytest.raises(InputError, match="prize"):
        async with open_toolbox(goal, Registry()):
            pass
