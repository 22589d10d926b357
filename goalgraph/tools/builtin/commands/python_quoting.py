"""Insert referenced values into Python code. They go into the syntax tree, so they can never become code."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

from goalgraph.plan.references import BadReference, Inserted, as_text
from goalgraph.tools.builtin.commands.shell_hazards import check_inert

_PLACEHOLDER = re.compile(r"__reference_(\d+)__")
_EVALUATORS = ("eval", "exec", "os.system", "os.popen", "subprocess.getoutput", "subprocess.getstatusoutput")


class _Filler(ast.NodeTransformer):
    def __init__(self, values: list[Any]) -> None:
        self.values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        match = _PLACEHOLDER.fullmatch(node.id)
        if match is None or not isinstance(node.ctx, ast.Load):
            return node
        return ast.parse(repr(self.values[int(match[1])]), mode="eval").body

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, str):
            return ast.Constant(self.filled(node.value, "utf-8"))
        if isinstance(node.value, bytes):
            return ast.Constant(self.filled(node.value.decode("latin-1"), "latin-1").encode("latin-1"))
        return node

    def filled(self, text: str, read_as: str) -> str:
        return _PLACEHOLDER.sub(
            lambda match: as_text(self.values[int(match[1])]).encode(errors="replace").decode(read_as), text
        )


def join_code(parts: Sequence[str | Inserted]) -> str:
    values = [part.value for part in parts if isinstance(part, Inserted)]
    if not values:
        return "".join(map(str, parts))
    if len(parts) == 1:
        return as_text(values[0])  # the whole program comes from another step
    if any(isinstance(part, str) and _PLACEHOLDER.search(part) for part in parts):
        raise BadReference("names such as __reference_0__ are reserved in code that holds references")
    numbers = iter(range(len(values)))
    marked = "".join(part if isinstance(part, str) else f"__reference_{next(numbers)}__" for part in parts)
    try:
        tree = ast.parse(marked)
    except (SyntaxError, ValueError):
        return marked  # running the code reports the syntax error, which the step's agent can then fix
    for node in ast.walk(tree):
        if _uses_placeholder_as_name(node):
            raise BadReference("in Python code a reference can stand only where a value can, or in a string")
        if isinstance(node, ast.Call) and node.args and _runs_its_argument(node):
            program = ast.unparse(node.args[0])
            if not _PLACEHOLDER.fullmatch(program.strip("'")):  # unless all of it comes from another step
                inserted = [values[int(number)] for number in _PLACEHOLDER.findall(program)]
                check_inert(inserted, ast.unparse(node.func))
    try:
        return ast.unparse(_Filler(values).visit(tree))
    except ValueError:
        raise BadReference("this value can't stand inside an f-string's braces; assign it first") from None


def _runs_its_argument(call: ast.Call) -> bool:
    in_shell = any(word.arg == "shell" and ast.unparse(word.value) != "False" for word in call.keywords)
    is_quoted = bool(call.args) and "quote(" in ast.unparse(call.args[0])
    return (in_shell or ast.unparse(call.func) in _EVALUATORS) and not is_quoted


def _uses_placeholder_as_name(node: ast.AST) -> bool:
    """Whether a reference is used as a name, or as part of one."""
    if isinstance(node, ast.Constant):
        return False
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and _PLACEHOLDER.fullmatch(node.id):
        return False
    return any(isinstance(value, str) and _PLACEHOLDER.search(value) for _, value in ast.iter_fields(node))
