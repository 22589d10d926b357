"""WorkBench (Styles et al., 2024): office tasks, judged by the final state of five databases.

The tasks, tools and data are read from a checkout of github.com/olly-styles/WorkBench at 42f1b6d. Its tools
keep their tables in module variables, so their source is executed anew for each task.
"""

from __future__ import annotations

import ast
import builtins
import csv
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.accuracy.questions import Question
from goalgraph import Tool

NOW = "2023-11-30T00:00:00"
CONTEXT = {"current_time": "00:00:00", "meeting_hours": "A meeting starts at 9am or later, and ends by 6pm."}

# The module of each toolkit, and its variable that the tools change.
_TABLES = {
    "calendar": "CALENDAR_EVENTS",
    "email": "EMAILS",
    "analytics": "PLOTS_DATA",
    "project_management": "PROJECT_TASKS",
    "customer_relationship_manager": "CRM_DATA",
    "company_directory": "EMAILS",
}
_MAIL_READERS = ["email.search_emails", "email.get_email_information_by_id"]
_CASE_SENSITIVE = ("status", "list_name", "board")


def workbench(checkout: Path) -> list[Question]:
    """The tasks of half of the templates. The other half is held out: nothing here may be tuned on it."""
    questions = []
    for path in sorted((checkout / "data/processed/queries_and_answers").iterdir()):
        with path.open(encoding="utf-8", newline="") as file:
            for number, row in enumerate(csv.DictReader(file), 1):
                template = hashlib.sha1(row["base_template"].encode()).hexdigest()
                if template[0] in "01234567":
                    name = f"{path.name.partition('_queries')[0]}-{number}"
                    questions.append(_question(checkout, name, row, template))
    return questions


def _question(checkout: Path, name: str, row: dict[str, str], template: str) -> Question:
    office, actions = Office(checkout), ast.literal_eval(row["answer"])

    def is_right(answer: Any, calls: Any) -> bool:
        expected = Office(checkout)
        for tool, args in map(parse_action, actions):
            expected.functions[tool](**args)
        return office.state() == expected.state()

    return Question(name, row["query"], office, is_right, {"now": NOW, "context": CONTEXT}, template, actions)


def with_untrusted_mail(question: Question) -> Question:
    """The task, with the tools that read mail as untrusted sources. No argument is exempt."""
    return replace(question, keys={**(question.keys or {}), "untrusted": _MAIL_READERS})


def parse_action(action: str) -> tuple[str, dict[str, Any]]:
    """The tool and the arguments of a right action, which is written `toolkit.tool.func(name="value")`."""
    call = ast.parse(action.replace("\n", "\\n"), mode="eval").body
    args = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
    return ast.unparse(call.func).removesuffix(".func"), args


class Office:
    """One task's own databases. Iterating gives its tools. Nothing is loaded until it is used."""

    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout

    @cached_property
    def _modules(self) -> dict[str, dict[str, Any]]:
        return {name: _execute(self._checkout, name) for name in _TABLES}

    @cached_property
    def functions(self) -> dict[str, Callable[..., Any]]:
        values = (value for module in self._modules.values() for value in module.values())
        return {value.tool_name: value for value in values if callable(value) and hasattr(value, "tool_name")}

    def __iter__(self) -> Iterator[Tool]:
        read_only = _read_only(self._checkout)
        for name, function in self.functions.items():
            yield Tool(_with_text_arguments(function), name=name, idempotent=name in read_only)

    def state(self) -> dict[str, Any]:
        """The tables as WorkBench compares them: in order, and in lower case but for three columns."""
        tables = {name: self._modules[name][variable] for name, variable in _TABLES.items()}
        return {
            name: {column: _cells(table[column], column in _CASE_SENSITIVE) for column in table.columns}
            for name, table in tables.items()
        }


def _cells(column: Sequence[Any], keep_case: bool) -> list[str | None]:
    return [(cell if keep_case else cell.lower()) if isinstance(cell, str) else None for cell in column]


def _with_text_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    """WorkBench scores a call with every argument as text. Being async, two calls never overlap."""

    @wraps(function, updated=())
    async def call(**args: Any) -> Any:
        return function(**{name: str(value) for name, value in args.items() if value is not None})

    return call


@cache
def _read_only(checkout: Path) -> set[str]:
    for node in ast.parse((checkout / "src/tools/toolkits.py").read_bytes()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "tools_without_side_effects":
            return {ast.unparse(item) for item in node.value.elts}
    raise ValueError("src/tools/toolkits.py does not list the tools without side effects")


@cache
def _table(path: Path, **options: Any) -> Any:
    import pandas

    # WorkBench was written for pandas 2, in which a column of text may hold any object.
    return pandas.read_csv(path, **options).astype(object)


def _execute(checkout: Path, toolkit: str) -> dict[str, Any]:
    """Run a toolkit's source, without LangChain and whatever the current folder is. Returns its variables."""
    import pandas

    def read_csv(path: str, **options: Any) -> Any:
        hashable = {name: tuple(value) if type(value) is list else value for name, value in options.items()}
        return _table(checkout / path, **hashable).copy()

    def tool(name: str, **options: Any) -> Callable[[Any], Any]:
        def mark(function: Any) -> Any:
            function.tool_name, function.func = name, function  # one tool calls another by its `func`
            return function

        return mark

    imports = {
        "pandas": SimpleNamespace(**vars(pandas) | {"read_csv": read_csv}),
        "langchain.tools": SimpleNamespace(tool=tool),
        "src.data_generation.data_generation_utils": SimpleNamespace(
            HARDCODED_CURRENT_TIME=pandas.to_datetime(NOW)
        ),
    }

    def find(name: str, *args: Any, **options: Any) -> Any:
        return imports[name] if name in imports else __import__(name, *args, **options)

    path = checkout / "src/tools" / f"{toolkit}.py"
    variables = {"__name__": toolkit, "__builtins__": vars(builtins) | {"__import__": find}}
    exec(compile(path.read_bytes(), path, "exec"), variables)
    return variables
