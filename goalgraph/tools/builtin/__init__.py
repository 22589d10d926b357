"""The tools that come with goalgraph. Each is imported only when a goal names it."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from goalgraph.tools.define.tool import Tool

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal

# Each value locates a Tool, or a function that makes one if the tool depends on the goal's settings.
BUILTINS = {
    "calculator": "goalgraph.tools.builtin.calculator:calculator",
    "read_file": "goalgraph.tools.builtin.files:read_file",
    "list_files": "goalgraph.tools.builtin.files:list_files",
    "search_files": "goalgraph.tools.builtin.files:search_files",
    "write_file": "goalgraph.tools.builtin.files:write_file",
    "edit_file": "goalgraph.tools.builtin.files:edit_file",
    "show_changes": "goalgraph.tools.builtin.changes:show_changes",
    "query_table": "goalgraph.tools.builtin.tables.query:make_query_table",
    "http_fetch": "goalgraph.tools.builtin.web.fetch:make_http_fetch",
    "web_search": "goalgraph.tools.builtin.web.search:make_web_search",
    "shell": "goalgraph.tools.builtin.commands.tools:make_shell",
    "python": "goalgraph.tools.builtin.commands.tools:make_python",
}
DEFAULT_BUILTINS = ("calculator", "read_file", "list_files", "search_files")


def load_builtin(name: str, goal: Goal) -> Tool:
    """Import a built-in tool. Raises InputError if it needs an extra, a key or a sandbox that is missing."""
    module, _, attribute = BUILTINS[name].partition(":")
    found = getattr(import_module(module), attribute)
    made: Tool = found if isinstance(found, Tool) else found(goal)
    return made
