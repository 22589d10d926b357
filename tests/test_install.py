"""goalgraph as a stranger gets it: from a wheel or a git URL, without extras, away from the checkout."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.cli import Outcome
from tests.support.model_server import ModelServer
from tests.support.needs import need

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[1]
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
QUERY = {"id": "sum", "tool": "query_table", "args": {"sql": "SELECT 6 * 7 AS n"}}


def call(*words, cwd, **env):
    env = {**os.environ, "PATH": PATH, "PYTHONPATH": "", **env}
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, encoding="utf-8", input="")
    return Outcome(done.returncode, done.stdout, done.stderr)


def uv(*arguments, cwd):
    need(found := shutil.which("uv", path=PATH), "uv is not installed")
    outcome = call(found, *arguments, cwd=cwd)
    assert outcome.code == 0, outcome.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, cwd=ROOT)  # by way of the source archive, which must hold it all too
    return next(folder.glob("*.whl"))


def install(source, folder):
    uv("venv", "--python", sys.executable, "env", cwd=folder)
    uv("pip", "install", "--python", "env", "--constraint", ROOT / "requirements.lock", source, cwd=folder)
    return folder / "env" / ("Scripts" if os.name == "nt" else "bin") / "goalgraph"


@pytest.fixture(scope="module")
def program(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("installed"))


@pytest.fixture(scope="module")
def program_from_git(tmp_path_factory):
    """From a repository of all that git would commit, so that an ignored file is missed here too."""
    need(shutil.which("git"), "git is not installed")
    repository = tmp_path_factory.mktemp("repository")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    assert call(*git, "init", cwd=repository).code == 0
    for arguments in (["add", "--all"], ["commit", "--message", "Begin"]):
        outcome = call(*git, "--git-dir", repository / ".git", "--work-tree", ROOT, *arguments, cwd=ROOT)
        assert outcome.code == 0, outcome.stderr
    url = repository.as_uri().replace("file://", "git+file://localhost")
    return install(f"goalgraph @ {url}", tmp_path_factory.mktemp("installed"))


@pytest.fixture
def goalgraph(request, tmp_path):
    program = request.getfixturevalue(getattr(request, "param", "program"))
    return lambda *arguments, **env: call(program, *arguments, cwd=tmp_path, **env)


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(wheel):
    files = (path for path in (ROOT / "goalgraph").rglob("*") if path.is_file())
    expected = {path.relative_to(ROOT).as_posix() for path in files if path.suffix != ".pyc"}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert "goalgraph/py.typed" in expected


def test_the_first_steps(goalgraph):
    assert goalgraph("--version").stdout.startswith("goalgraph ")
    assert goalgraph("init").code == 0
    assert "11900000" in goalgraph("run", "goal.json").stdout
    assert "_GOALGRAPH_COMPLETE" in goalgraph("completion", "bash").stdout
    completed = goalgraph(_GOALGRAPH_COMPLETE="bash_complete", COMP_WORDS="goalgraph hist", COMP_CWORD="1")
    assert "history" in completed.stdout
    extras = [check for check in goalgraph("doctor", "--json").json if check["topic"] == "extras"]
    assert extras and all(f"[{check['name']}]" in check["detail"] for check in extras)


@pytest.mark.parametrize("goalgraph", ["program", "program_from_git"], indirect=True)
def test_a_goal_is_planned_replanned_answered_and_drawn(goalgraph, tmp_path):
    steps = [
        {"id": "price", "tool": "read_file", "args": {"path": "gone.txt"}, "on_error": "fail"},
        {"id": "total", "code": "sum(price for _ in range(3))"},
        {"id": "say", "description": "Put {{total}} into words"},
    ]
    patch = {
        "reason": "Work it out",
        "steps": [{"id": "price", "tool": "calculator", "args": {"expression": "6*7"}}],
    }
    with ModelServer(
        planner=[{"steps": steps}], replanner=patch, executor="126", synthesizer="It is 126."
    ) as server:
        result = goalgraph("run", "What does it cost?", "--json", **server.env).json
    assert (result["status"], result["revision"], result["answer"]) == ("succeeded", 2, "It is 126.")
    assert {step["id"]: step["output"] for step in result["steps"]}["total"] == 126
    assert goalgraph("graph", "last", "-o", "report.html").code == 0
    assert "Work it out" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("local", ["run", "A goal with no key set."]),
        ("memory", ["memory", "remember", "shop", "A fact", "--embeddings", "local"]),
        ("otel", ["run", "goal.json", "--otel"]),
        ("tables", ["run", "goal.json", "--tools", "query_table"]),
        ("temporal", ["run", "goal.json", "--backend", "temporal"]),
        ("temporal", ["worker"]),
    ],
)
def test_a_missing_extra_is_named(goalgraph, wheel, extra, arguments):
    goalgraph("init")
    outcome = goalgraph(*arguments)
    assert outcome.code == 2
    assert f"goalgraph[{extra}] @ {wheel.as_uri()}" in outcome.stderr


def test_the_command_that_is_named_adds_the_extra(wheel, tmp_path):
    program = install(wheel, tmp_path)
    goal = json.dumps({"goal": "Multiply", "tools": ["query_table"], "plan": [QUERY]})
    refusal = call(program, "run", goal, "--json", cwd=tmp_path).json["error"]
    assert call(*shlex.split(refusal.partition("Add it with: ")[2]), cwd=tmp_path).code == 0
    assert call(program, "run", goal, "--json", cwd=tmp_path).json["answer"] == [{"n": 42}]
