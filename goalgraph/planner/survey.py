"""The survey of the workspace: the file names and table columns that a planner sees at no model call.

It shows only what the run's own tools could have found out unasked. It is made once and kept as a note, so
every later request has the same text.
"""

from __future__ import annotations

import os
import threading
from collections import Counter, deque
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import anyio

from goalgraph.agent.prompting import as_data, section, to_json
from goalgraph.agent.signatures import is_builtin
from goalgraph.threads import in_thread
from goalgraph.tools.builtin import load_builtin
from goalgraph.tools.builtin.workspace import BULK_FOLDERS, Workspace
from goalgraph.tools.call.hooks import ProposedCall, refusal
from goalgraph.tools.define.arguments import InvalidArguments
from goalgraph.tools.define.tool import Tool, ToolError, forbidden_argument
from goalgraph.tools.define.values import clean_text
from goalgraph.wording import clipped, count, some_of

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.plan.goal import Goal
    from goalgraph.record.scope import Scope
    from goalgraph.record.types import RunRecord
    from goalgraph.tools.builtin.tables.survey import ColumnShape

TOPIC = "survey"

_READERS = ("read_file", "search_files", "query_table")
_MOST_WALKED = 5000  # files and folders
_MOST_CHECKED = 400  # files
_MOST_IN_A_FOLDER = 40
_MOST_CHARACTERS = 6000
_MOST_FOLDERS_COUNTED = 12
_MOST_TABLE_FILES = 30
_MOST_TABLE_CHARACTERS = 10_000
_MOST_COLUMNS = 80
_VALUES = 4  # of each column
_LONGEST_VALUE = 40
_TABLE_SECONDS = 15.0  # for all tables together
_DESCRIBED_LOCK = threading.Lock()


async def survey(scope: Scope, kit: Kit) -> str:
    """The survey as a section of a request, or nothing for a run without file or table tools."""
    if kit.goal.survey and _noted(scope.record) is None and (surveyor := _Surveyor(scope, kit)).applies:
        text = kit.toolbox.redact(clean_text(await surveyor.text()))
        if _noted(scope.record) is None:  # a parallel step may have been quicker
            scope.note("the planner was shown a survey of the workspace", topic=TOPIC, data=text)
    found = _noted(scope.record)
    return section("The workspace, when planning began", as_data("survey", found) if found else "")


def _noted(record: RunRecord) -> str | None:
    return next((note.data for note in record.notes if note.topic == TOPIC), None)


def _is_fit_source(kit: Kit, tool: Tool) -> bool:
    """Whether the planner may see what this tool would read. Every source of the survey passes here."""
    if kit.toolbox.untrusted and kit.toolbox.untrusted.is_source(tool):
        return False
    return tool.permission == "safe" or tool.is_among(kit.goal.allow)


def _left_out(kit: Kit) -> set[str]:
    """The real paths of the files that describe the job, as opposed to those that it works on."""
    goal = kit.goal
    return {os.path.realpath(goal.workspace / path) for path in (goal.source, *goal.survey_omits) if path}


@dataclass
class _Listing:
    sizes: dict[str, int]  # by path, with the shallowest first
    complete: bool


def _walk(workspace: Workspace, left_out: set[str]) -> _Listing:
    """The visible files, level by level, so that one deep folder can't crowd out the others."""
    sizes: dict[str, int] = {}
    folders, seen = deque([workspace.root]), 0
    while folders:
        for entry in workspace.entries(folders.popleft(), recursive=False):
            if (seen := seen + 1) > _MOST_WALKED:
                return _Listing(sizes, False)
            path = workspace.root / entry
            if path.name.startswith("."):
                continue
            if entry.endswith("/"):
                if not (path.is_symlink() or path.name in BULK_FOLDERS):
                    folders.append(path)
            elif os.path.realpath(path) not in left_out:
                try:
                    sizes[entry] = path.stat().st_size
                except OSError:  # it has just been deleted
                    continue
    return _Listing(sizes, True)


def _size_text(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    return f"{size / 1000:.0f} kB" if size < 1_000_000 else f"{size / 1_000_000:,.0f} MB"


def _folder_of(path: str) -> str:
    return PurePosixPath(path).parent.as_posix()


@dataclass
class _Described:
    """The description of one version of a file. Runs that start together wait for a single reading."""

    lock: threading.Lock
    text: str | None = None


@lru_cache(maxsize=1024)
def _described(*version: object) -> _Described:
    return _Described(threading.Lock())


def _shared_tables_text(workspace: Workspace, path: str, goal: Goal) -> str:
    files = (workspace.root / path, workspace.root / f"{path}-wal")  # SQLite keeps its newest tables there
    try:
        versions = [(stat.st_size, stat.st_ctime_ns) for stat in (f.stat() for f in files if f.exists())]
    except OSError:
        return ""
    with _DESCRIBED_LOCK:
        described = _described(files[0], *versions, workspace.root, goal.survey, repr(goal.builtins))
    with described.lock:
        if described.text is None:
            described.text = _tables_text(workspace, path, goal)
        return described.text


def _tables_text(workspace: Workspace, path: str, goal: Goal) -> str:
    """A file's columns or, for a workbook or database, a line for each table. Nothing if it can't be read."""
    from goalgraph.tools.builtin.tables.survey import describe_tables

    values = _VALUES + 1 if goal.survey == "values" else 0
    try:
        tables = describe_tables(workspace, path, goal.builtins.query_table, values=values)
    except ToolError:
        return ""
    columns = {table.name: some_of([*map(_column_text, table.columns)], _MOST_COLUMNS) for table in tables}
    if list(columns) == [_quoted(path)]:
        return f": {columns[_quoted(path)]}"
    return "".join(f"\n  {name}: {text}" for name, text in columns.items())


def _column_text(column: ColumnShape) -> str:
    """Such as `"unit price" DOUBLE (2.5, 4.0)`. The name is written as SQL needs it."""
    name = column.name if column.name.isidentifier() else _quoted(column.name, '"')
    shown = [clipped(to_json(value), _LONGEST_VALUE) for value in column.values[:_VALUES]]
    shown += ["…"] * (len(column.values) > _VALUES)
    return f"{name} {clipped(column.type, 200)}" + (f" ({', '.join(shown)})" if shown else "")


def _quoted(text: str, mark: str = "'") -> str:
    return mark + text.replace(mark, mark * 2) + mark


class _Surveyor:
    def __init__(self, scope: Scope, kit: Kit) -> None:
        self._scope, self._kit = scope, kit
        toolbox = kit.toolbox
        self._tools = {
            name: tool
            for name in ("list_files", *_READERS)
            if (tool := toolbox.tools.get(name)) is not None
            and name not in toolbox.tools.private
            and is_builtin(tool)
        }
        self._listable: dict[str, bool] = {}  # by folder

    @property
    def applies(self) -> bool:
        """Whether the run has such tools. To withhold `list_files` is to withhold the files' names."""
        catalog = self._kit.toolbox.tools
        if not any(_is_fit_source(self._kit, tool) for tool in self._tools.values()):
            return False
        return not catalog.withheld(catalog.find("list_files") or load_builtin("list_files", self._kit.goal))

    async def text(self) -> str:
        toolbox = self._kit.toolbox
        workspace = Workspace(toolbox.workspace, toolbox.hidden, toolbox.goal.builtins.files.hide)
        listing = await in_thread(_walk, workspace, _left_out(self._kit))
        paths = list(listing.sizes)
        in_folder: Counter[str] = Counter()
        later = set()
        for path in paths:
            in_folder[_folder_of(path)] += 1
            if in_folder[_folder_of(path)] > _MOST_IN_A_FOLDER:
                later.add(path)
        paths.sort(key=later.__contains__)
        lines: dict[str, str] = {}
        unnamed: Counter[str] = Counter()
        room = _MOST_CHARACTERS
        for path in paths[:_MOST_CHECKED]:
            if not await self._may_name(path):
                continue
            line = f"{path} ({_size_text(listing.sizes[path])})"
            if len(line) < room:
                lines[path], room = line, room - len(line) - 1
            else:
                unnamed[_folder_of(path)] += 1
        for path, text in (await self._tables(workspace, list(lines))).items():
            lines[path] += text
        rest = [
            f"… and {count(number, 'more file')} in {folder}/"
            for folder, number in unnamed.most_common(_MOST_FOLDERS_COUNTED)
        ]
        if not listing.complete or len(paths) > _MOST_CHECKED or len(unnamed) > _MOST_FOLDERS_COUNTED:
            rest.append("… and there are more files, which this survey did not reach")
        return "\n".join([*(lines[path] for path in sorted(lines)), *rest])

    async def _tables(self, workspace: Workspace, files: list[str]) -> dict[str, str]:
        """What to add to the line of each file that holds tables."""
        if "query_table" in self._tools:
            from goalgraph.tools.builtin.tables.survey import is_table_file

            reader, paths = "query_table", list(filter(is_table_file, files))
        else:  # `read_file` can read only the tables that are text
            reader, paths = "read_file", [path for path in files if path.lower().endswith((".csv", ".tsv"))]
        if not (paths and reader in self._tools and find_spec("duckdb")):
            return {}
        paths.sort(key=lambda path: path.lower().endswith(".json"))  # these are often settings
        texts: dict[str, str] = {}
        first_with: dict[str, str] = {}
        room = _MOST_TABLE_CHARACTERS
        paths = [path for path in paths[:_MOST_TABLE_FILES] if await self._may_read(reader, path)]
        with anyio.move_on_after(_TABLE_SECONDS):
            for path in paths:
                text = await in_thread(_shared_tables_text, workspace, path, self._kit.goal)
                if text and first_with.setdefault(text, path) != path:
                    text = f": the same columns as {first_with[text]}"
                if len(text) > room:  # such as a database with many tables
                    text = text[: room // 2].rpartition("\n")[0]
                    text += "\n  … and more tables" if text else ""
                texts[path], room = text, max(room - len(text), 0)
        return dict.fromkeys(paths, ": its columns were not read in time") | texts

    async def _may_name(self, path: str) -> bool:
        """Whether `list_files`, if the run has it, would list the file, and another tool could read it."""
        if "list_files" in self._tools and not await self._may_list(path):
            return False
        readers = [name for name in _READERS if name in self._tools]
        if "read_file" in readers:  # a rule for it is meant for the file, whatever else could read that
            return await self._may_read("read_file", path)
        for name in readers:
            if await self._may_read(name, path):
                return True
        return not readers

    async def _may_list(self, path: str) -> bool:
        """Whether the file's folder may be listed."""
        tool = self._tools["list_files"]
        for folder in map(PurePosixPath.as_posix, PurePosixPath(path).parents):
            # An allow-list that names a folder opens all that is in it.
            if not forbidden_argument(tool, tool.arguments.normalize({"path": folder})):
                if folder not in self._listable:
                    self._listable[folder] = await self._may_call("list_files", {"path": folder})
                return self._listable[folder]
        return False

    async def _may_read(self, name: str, path: str) -> bool:
        if name == "query_table":
            return await self._may_call(name, {"sql": f"SELECT * FROM {_quoted(path)}"})
        return await self._may_call(name, {"path": path} | ({"pattern": "."} if name != "read_file" else {}))

    async def _may_call(self, name: str, args: dict[str, Any]) -> bool:
        """Whether `allow_args` and the `on_call` hook would let this call pass. It is not made."""
        tool, toolbox, scope = self._tools[name], self._kit.toolbox, self._scope
        if not _is_fit_source(self._kit, tool):
            return False
        if (guard := toolbox.untrusted) and guard.brought(guard.labels(scope.record), tool, args):
            return False  # the run, or the one before it, has written untrusted text there
        if not (tool.allow_lists or toolbox.hooks.on_call):
            return True
        try:
            args = tool.arguments.normalize(args)
        except InvalidArguments:
            return False
        call = ProposedCall(tool.name, args, scope.record.run_id, scope.step, toolbox.role, toolbox.deps)
        return not (forbidden_argument(tool, args) or await refusal(toolbox.hooks.on_call, call))
