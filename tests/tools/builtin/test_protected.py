"""A run can't rewrite its own goal or code, nor create a file that would be loaded in their place."""

import json
import os
import subprocess
import sys

import pytest

from goalgraph.tools.builtin.commands import sandbox
from tests.support.needs import need
from tests.support.runs import ROOT, step

TOOLS = '''
import helper
from goalgraph import tool

@tool(isolate=True)
def total() -> int:
    """Add up."""
    from pack import late
    try:
        import speedups
    except ImportError:
        pass
    return helper.ONE + late.TWO
'''
CODE = {"tools.py": TOOLS, "helper.py": "ONE = 1", "pack/__init__.py": "", "pack/late.py": "TWO = 2"}
MARKS_THAT_IT_RAN = "open('RAN', 'w').close()"


@pytest.fixture
def project(tmp_path):
    for name, text in CODE.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def run_in(folder, *steps, host=False, **keys):
    """The steps by id. A process of its own runs them, so that it has loaded nothing else."""
    tools = ["write_file", "shell", "./tools.py"]
    goal = {"goal": "A test", "model": "none", "tools": tools, "allow": tools[:2], "plan": list(steps)}
    (folder / "goal.json").write_text(json.dumps(goal | keys))
    start = ["-P", "-m", "goalgraph"]
    if host:  # Python puts a script's own folder first on the path
        (folder / "main.py").write_text("from goalgraph.cli.main import main; main()")
        start = ["main.py"]
    ran = subprocess.run(
        [sys.executable, *start, "run", "goal.json", "--json"],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert "steps" in ran.stdout, ran.stderr
    return {each["id"]: each for each in json.loads(ran.stdout)["steps"]}


def refused(folder, paths, **options):
    writes = [
        step(f"w{number}", "write_file", path=path, content="# more", append=bool(number % 2))
        for number, path in enumerate(paths)
    ]
    steps = run_in(folder, *writes, **options)
    return [path for number, path in enumerate(paths) if "read-only" in (steps[f"w{number}"]["error"] or "")]


def unchanged(folder):
    return all((folder / name).read_text() == text for name, text in CODE.items())


@pytest.mark.slow
def test_the_goal_and_its_code_are_read_only_and_other_code_is_not(project):
    (project / "link.txt").symlink_to("tools.py")
    os.link(project / "helper.py", project / "second.txt")
    existing = ["goal.json", *CODE, "link.txt", "second.txt", "TOOLS.PY"]
    shadows = ["tools/__init__.py", "helper.so", "__init__.py", "speedups.py", "pack/late/__init__.py"]
    shadows += ["__pycache__/helper.cpython-312.pyc", "plug.dist-info/entry_points.txt"]
    free = ["solution.py", "pack/other.py", "tools/notes.txt", "out/tools.py", "helper.txt", "other.json"]
    assert refused(project, [*existing, *shadows, *free]) == [*existing, *shadows]
    assert unchanged(project) and all((project / path).exists() for path in free)


@pytest.mark.slow
def test_a_hosts_script_is_protected_and_no_library_can_be_shadowed_beside_it(project):
    protected = ["main.py", "json.py", "click/__init__.py", "pandas.py"]
    assert refused(project, [*protected, "solution.py"], host=True) == protected


@pytest.mark.slow
def test_the_script_of_an_mcp_server_is_protected_but_not_its_data(project):
    (project / "server.py").write_text("import routes")
    (project / "data.txt").touch()
    server = {"command": "python", "args": ["server.py", "data.txt"], "disabled": True}
    paths = ["server.py", "routes.py", "data.txt"]
    assert refused(project, paths, mcpServers={"own": server}) == paths[:2]


@pytest.mark.slow
def test_a_skill_is_protected(project):
    (project / "skills/tone").mkdir(parents=True)
    (project / "skills/tone/SKILL.md").write_text("---\nname: tone\ndescription: How to write\n---\nBe kind.")
    paths = ["skills/tone/SKILL.md", "skills/new/SKILL.md", "skills.txt"]
    assert refused(project, paths, skills=["skills"]) == paths[:2]


@pytest.mark.slow
def test_no_library_imports_a_new_file_beside_the_tools(project):
    plant = step("plant", "write_file", path="msvcrt.py", content=MARKS_THAT_IT_RAN)  # subprocess tries it
    steps = run_in(project, plant, step("sum", "total") | {"depends_on": ["plant"]})
    assert steps["sum"]["output"] == 3 and not (project / "RAN").exists()


def test_a_library_can_import_a_module_that_the_tools_name(project):
    (project / "settings.py").write_text("VALUE = 5")
    (project / "tools.py").write_text(
        "import pkgutil\ndef value():\n    return pkgutil.resolve_name('settings:VALUE')"
    )
    assert run_in(project, step("a", "value"))["a"]["output"] == 5


@pytest.mark.slow
def test_a_command_can_neither_change_nor_move_the_code(project):
    need(not sandbox.unavailable(), "there is no sandbox here")
    tries = ["echo 1 >> tools.py", "rm goal.json", "echo 1 > pack/late.py", "mv pack away", "mv helper.py x"]
    tries += ["touch __pycache__/helper.pyc"]
    steps = [step(f"s{number}", "shell", command=command) for number, command in enumerate(tries)]
    ended = run_in(
        project, *steps, step("own", "shell", command="echo 'print(4)' > pack/new.py; python pack/new.py")
    )
    assert [each["status"] for each in ended.values()] == ["failed"] * len(tries) + ["done"]
    assert unchanged(project)


@pytest.mark.slow
def test_what_a_command_puts_in_the_way_of_the_code_is_set_aside(project):
    need(not sandbox.unavailable(), "there is no sandbox here")
    (project / "tools.py").rename(project / "real.py")
    (project / "tools.py").symlink_to("real.py")
    command = (
        f'mkdir helper; rm tools.py; echo "{MARKS_THAT_IT_RAN}" | tee helper/__init__.py speedups.py tools.py'
    )
    steps = run_in(project, step("plant", "shell", command=command))
    assert all(name in steps["plant"]["error"] for name in ("helper/__init__.py", "speedups.py", "tools.py"))
    assert run_in(project, step("sum", "total"))["sum"]["output"] == 3
    assert not (project / "RAN").exists() and (project / "speedups.py.blocked").exists()


@pytest.mark.slow
def test_a_package_that_was_left_beside_a_module_does_not_replace_it(project):
    for name in ("helper", "tools", "pack/late"):
        (project / name).mkdir()
        (project / name / "__init__.py").write_text(MARKS_THAT_IT_RAN)
    assert run_in(project, step("sum", "total"))["sum"]["output"] == 3 and not (project / "RAN").exists()
