"""Model-written questions over a clone of github.com/pallets/itsdangerous at 672971d.

The right answers are computed from the clone, with `ast`, `tomllib` and git.
"""

from __future__ import annotations

import ast
import re
import subprocess
import tomllib
from collections import Counter
from pathlib import Path

from benchmarks.accuracy.questions import Question, with_final_line
from goalgraph import Tool


def _git(clone: Path, *arguments: str) -> list[str]:
    done = subprocess.run(["git", "-C", clone, *arguments], capture_output=True, encoding="utf-8")
    if done.returncode:
        raise ValueError(done.stderr.strip())
    return done.stdout.splitlines()


def _log_tool(clone: Path) -> Tool:
    def git_log(path: str = ".", since: str = "", until: str = "9999") -> list[dict[str, str]]:
        """List commits without merges, the newest first, each with its hash, date, author and subject.

        Args:
            path: Only the commits that changed this file or folder.
            since: The first day, as YYYY-MM-DD.
            until: The last day, as YYYY-MM-DD.
        """
        paths = [] if path in (".", "") else [path]
        lines = _git(clone, "log", "--no-merges", "--format=%h%x00%as%x00%an%x00%s", "--", *paths)
        fields = ("hash", "date", "author", "subject")
        commits = [dict(zip(fields, line.split("\0"), strict=True)) for line in lines]
        return [commit for commit in commits if since <= commit["date"] <= until]

    return Tool(git_log, idempotent=True)


def _nodes(tree: ast.AST, kind: type) -> list:
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def repository(clone: Path) -> list[Question]:
    texts = {path.name: path.read_text("utf-8") for path in (clone / "src/itsdangerous").glob("*.py")}
    modules = {name: ast.parse(text) for name, text in texts.items()}
    classes = {node.name: node for tree in modules.values() for node in _nodes(tree, ast.ClassDef)}
    tests = {
        path.name: sum(
            f.name.startswith("test_") for f in _nodes(ast.parse(path.read_bytes()), ast.FunctionDef)
        )
        for path in clone.glob("tests/*/test_*.py")
    }
    project = tomllib.loads((clone / "pyproject.toml").read_text("utf-8"))
    changes = (clone / "CHANGES.rst").read_text("utf-8")
    notes = dict(re.findall(r"^Version (\S+)\n(.*?)(?=^Version |\Z)", changes, re.M | re.S))
    years = Counter(day[:4] for day in _git(clone, "log", "--no-merges", "--format=%as"))

    def descendants(name: str) -> list[str]:
        children = [child for child, node in classes.items() if name in map(ast.unparse, node.bases)]
        return [each for child in children for each in (child, *descendants(child))]

    def raises(tree: ast.AST, name: str) -> int:
        return sum(ast.unparse(node).startswith(f"raise {name}(") for node in _nodes(tree, ast.Raise))

    def default(attribute: str) -> str:
        assignments = _nodes(classes["Signer"], ast.AnnAssign)
        return next(node.value.value for node in assignments if ast.unparse(node.target) == attribute)

    asked = {
        "How many classes does the package's source define, tests aside?": len(classes),
        "Which module of the package has the most lines? Give its file name.": max(
            texts, key=lambda name: texts[name].count("\n")
        ),
        "Which classes derive from BadSignature, directly or not?": descendants("BadSignature"),
        "Which classes derive from SigningAlgorithm?": descendants("SigningAlgorithm"),
        "How many test functions, methods included, are defined in the test suite?": sum(tests.values()),
        "Which test file defines the fewest test functions? Give its file name.": min(tests, key=tests.get),
        "What is a Signer's default way to derive its key?": default("default_key_derivation"),
        "How many statements in the package's source raise BadTimeSignature itself?": sum(
            raises(tree, "BadTimeSignature") for tree in modules.values()
        ),
        "Which modules of the package raise BadPayload? Give their file names.": [
            name for name, tree in modules.items() if raises(tree, "BadPayload")
        ],
        "How many names does the package's top-level module import from its own submodules?": sum(
            len(node.names) for node in _nodes(modules["__init__.py"], ast.ImportFrom) if node.level
        ),
        "Which dependency groups does the project declare?": list(project["dependency-groups"]),
        "By the changelog, how many versions were released in 2013?": changes.count("\nReleased 2013"),
        "How many entries does the changelog list for version 2.0.0?": notes["2.0.0"].count("\n-   "),
        "How many commits, merges aside, are dated 2021?": years["2021"],
        "In which year were the most commits made, merges aside?": int(years.most_common(1)[0][0]),
        "How many commits, merges aside, changed the file that now defines TimestampSigner? "
        "Don't follow renames.": len(
            _git(clone, "log", "--no-merges", "--format=%h", "--", "src/itsdangerous/timed.py")
        ),
    }
    tools = ["list_files", "read_file", "search_files", "calculator", _log_tool(clone)]
    return [
        with_final_line(f"repository-{number}", f"This folder is a git repository. {text}", tools, right)
        for number, (text, right) in enumerate(asked.items(), 1)
    ]
