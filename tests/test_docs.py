"""The manual is true to the product.

A page's `python`, `json` and `sh` blocks run in order, in a scratch folder that has a copy of examples/. A
`json` block is a goal file, and is `goal.json` to the blocks after it. What can't run here is parsed.
The tutorial has a test of its own.
"""

import ast
import json
import re
import runpy
import shutil
import subprocess
import tomllib
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

import click
import jsonschema
import pytest

from goalgraph.cli.main import cli
from tests.support.any_model import plausible_reply
from tests.support.cli import goalgraph
from tests.support.manual import PAGES, ROOT, TUTORIAL, anchors, blocks, code_spans, commands, links
from tests.support.model_server import ModelServer

RUNNABLE = ("python", "json", "sh")
# Servers never return, the benchmark takes minutes, and these models and backends are not at hand.
ONLY_PARSED = re.compile(
    r"^(serve|mcp|worker|bench)\b|--backend|--model (?!none)|--ping|examples/(demo|source_down)(?!.*replies)"
)
OTHER_PROGRAMS = ("curl", "export", "temporal")


def pages(keep=lambda page: True):
    return pytest.mark.parametrize("page", list(filter(keep, PAGES)), ids=lambda p: str(p.relative_to(ROOT)))


@pytest.fixture(scope="module")
def schema():
    return jsonschema.Draft202012Validator(goalgraph("schema").json)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["commit", "--allow-empty", "-m", "Begin"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def scratch(tmp_path, monkeypatch, repository):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    with ModelServer(plausible_reply) as server:
        for name, value in {**server.env, "GOALGRAPH_EMBEDDINGS": "none", "REPOSITORY": repository}.items():
            monkeypatch.setenv(name, str(value))
        yield


@pages(lambda page: page != TUTORIAL and any(language in RUNNABLE for language, _ in blocks(page)))
@pytest.mark.slow
def test_the_examples_run(page, scratch, schema):
    for language, text in blocks(page):
        if language == "python":
            run_python(text)
        elif language == "json":
            schema.validate(json.loads(text))
            Path("goal.json").write_text(text, encoding="utf-8")
            run_script("goalgraph run goal.json")
        elif language == "sh":
            run_script(text)


def run_python(source):
    ast.parse(source)
    if '"temporal"' not in source:
        Path("example.py").write_text(source, encoding="utf-8")
        names = runpy.run_path("example.py", run_name="__main__")
        if "assert " not in source:
            assert names["result"].ok, names["result"].stop_reason


def run_script(script):
    for command in commands(script):
        program, *arguments = command.words
        if program != "goalgraph":
            check_other_program(program, arguments)
        elif ONLY_PARSED.search(" ".join(arguments)):
            parse(arguments)
        else:
            given = Path(command.files["<"]).read_bytes() if "<" in command.files else ""
            outcome = goalgraph(*arguments, stdin=given, env=command.env)
            assert outcome.code == command.status, f"{command.words}\n{outcome.stdout}\n{outcome.stderr}"
            if ">" in command.files:
                Path(command.files[">"]).write_text(outcome.stdout, encoding="utf-8")


def check_other_program(program, arguments):
    if program == "make":
        assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
    elif program == "python" and arguments[0] == "-m":
        assert all(map(find_spec, arguments[1:2])), arguments
    elif program in ("python", "pytest"):
        assert all((ROOT / word).exists() for word in arguments if "/" in word), arguments
    elif program == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        for named in re.findall(r"\[(.*?)\]", " ".join(arguments)):
            assert set(named.split(",")) <= set(extras)
    else:
        assert program in OTHER_PROGRAMS


def find_command(arguments):
    command, rest = cli, list(arguments)
    while isinstance(command, click.Group) and rest and re.fullmatch("[a-z]+", rest[0]):
        command = command.get_command(click.Context(command), rest.pop(0))
        assert command, arguments
    return command, rest


def parse(arguments):
    command, rest = find_command(arguments)
    command.make_context(command.name, rest).close()


@pages(lambda page: page != TUTORIAL)
def test_what_is_only_shown_is_valid(page, schema, tmp_path, monkeypatch):
    """Command lines and fragments of goal files in `text` blocks, and commands within sentences."""
    monkeypatch.chdir(tmp_path)
    Path("reports").mkdir()
    for name in ("goal.json", "edited.json", "traffic.jsonl"):
        Path(name).touch()
    for language, text in blocks(page):
        assert language in (*RUNNABLE, "text"), f"a block in {language!r} would go unchecked"
        if language != "text":
            continue
        if (key := re.match(r'"(\w+)":', text)) and key[1] in schema.schema["properties"]:
            schema.validate(json.loads(f'{{"goal": "A fragment", {text}}}'))
        for line in re.findall(r"^(?:\$ )?(?:[A-Z_]+=\S+ )*goalgraph (?!is ).*", text, re.MULTILINE):
            for command in commands(line):
                parse(command.words[1:])
    for span in code_spans(page):
        program, *arguments = span.split()
        if program == "goalgraph":
            command, rest = find_command(arguments)
            flags = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
            assert {word for word in rest if re.match("--?[a-z]", word)} <= flags, span
        elif program in ("make", "pip", "python", "pytest") and arguments:
            check_other_program(program, arguments)
        elif re.fullmatch(r"(goalgraph|tests|scripts|benchmarks|examples)/[\w./]+", span):
            assert (ROOT / span).exists(), span


@pages()
def test_links_resolve(page):
    broken = []
    for link in links(page):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_every_page_and_every_example_is_listed():
    def listed(index):
        return {(index.parent / link.partition("#")[0]).resolve() for link in links(index)}

    examples = {path for path in (ROOT / "examples").iterdir() if path.is_dir()}
    assert set((ROOT / "docs").glob("*.md")) - listed(ROOT / "README.md") == set()
    how_to = ROOT / "docs" / "how-to"
    assert set(how_to.glob("*.md")) - listed(how_to / "README.md") == {how_to / "README.md"}
    assert examples - listed(ROOT / "examples" / "README.md") == set()


def test_the_schema_accepts_every_example_goal(schema):
    goals = list((ROOT / "examples").glob("*/*.json"))
    assert goals
    for path in goals:
        schema.validate(json.loads(path.read_text(encoding="utf-8")))
