import shlex
import subprocess
import sys
from importlib.metadata import version

import click
import pytest

from goalgraph.cli.main import cli
from tests.support.cli import goalgraph, goalgraph_process, write_goal

SUM = {"id": "sum", "tool": "calculator", "args": {"expression": "1 + 2"}}
HEAVY = {
    "litellm",
    "openai",
    "httpx",
    "httpx2",
    "mcp",
    "networkx",
    "jsonschema",
    "rich",
    "structlog",
    "fastapi",
    "yaml",
}


def commands(group=cli, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield (*path, name), command
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


def imported_by(*arguments):
    code = "import sys; from goalgraph.cli.main import dispatch; dispatch(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True
    )
    return set(done.stdout.splitlines()[-1].split())


def test_every_help_has_an_example_whose_flags_exist():
    known = dict(commands())
    for path, command in known.items():
        assert f"goalgraph {' '.join(path)}" in goalgraph(*path, "--help").stdout.partition("Example")[2]
        if not isinstance(command, click.Group):
            flags = {flag for param in command.params for flag in param.opts + param.secondary_opts}
            lines = [line for line in command.epilog.splitlines() if f"goalgraph {' '.join(path)} " in line]
            assert {
                word for line in lines for word in shlex.split(line) if word.startswith("--") and word != "--"
            } <= flags


def test_version():
    assert goalgraph("--version").stdout == f"goalgraph {version('goalgraph')}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["rnu"], "did you mean 'run'"),
        (["goal.json"], "put `run` before it"),
        (["run"], "GOAL"),
        (["run", "A goal", "--modle", "x"], "--modle"),
        (["run", "A goal", "--schedule", "fast"], "fast"),
        (["run", "A goal", "--total-timeout", "soon"], "total_timeout"),
        (["run", "A goal", "--backend", "moon"], "moon"),
        (["run", "A goal", "--replay", "no.jsonl"], "no.jsonl"),
        (["run", " "], "empty"),
        (["run", "-"], "empty"),
        (["resume", "last"], "no runs yet"),
        (["approve", "abc"], "no run 'abc'"),
    ],
)
def test_a_mistake_exits_2_and_is_json_on_request(arguments, cause):
    plain, as_json = goalgraph(*arguments), goalgraph(*arguments, "--json")
    assert (plain.code, plain.stdout, as_json.code) == (2, "", 2)
    assert cause in plain.stderr and cause in as_json.stdout
    assert set(as_json.json) == {"error", "faults"}


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    written = goalgraph("schema", "-o", tmp_path / "no" / "schema.json")
    assert written.code == 2 and "schema.json" in written.stderr


def test_help_imports_nothing_heavy():
    assert not imported_by("--help") & {*HEAVY, "pydantic", "asyncio", "msgspec"}


def test_a_run_without_a_model_imports_nothing_heavy(tmp_path):
    imported = imported_by("run", write_goal(tmp_path, SUM))
    assert "goalgraph.engine" in imported and not imported & HEAVY


def test_a_shell_completes_commands_and_runs(tmp_path):
    def completions(line):
        asked = {
            "_GOALGRAPH_COMPLETE": "bash_complete",
            "COMP_WORDS": line,
            "COMP_CWORD": str(line.count(" ")),
        }
        return [entry.partition(",")[2] for entry in goalgraph_process(env=asked).stdout.split()]

    run_id = goalgraph("run", write_goal(tmp_path, SUM), "--json").json["run_id"]
    assert "_GOALGRAPH_COMPLETE=zsh_complete" in goalgraph("completion", "zsh").stdout
    assert completions("goalgraph re") == ["resume", "rerun", "reject"]
    assert completions("goalgraph resume ") == ["last", run_id]
