"""Evaluates a tool's annotations, also those whose names are imported only under `TYPE_CHECKING`."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, get_type_hints


def evaluated(annotation: Any, names: dict[str, Any], local_names: dict[str, Any]) -> Any:
    """The annotation as a type. `names` are its module's. Raises whatever evaluating it raises.

    A name that only type checkers see is defined now. If that fails, as it does for stubs, the type is Any.
    """
    local_names = dict(local_names)
    while True:
        try:
            holder = SimpleNamespace(__annotations__={"it": annotation})
            return get_type_hints(holder, names, local_names, include_extras=True)["it"]
        except NameError as error:
            if error.name in local_names or not (statements := list(_checked_only(names))):
                raise
            if not any(error.name in _bound(statement) for statement in statements):
                raise
            if not _define(str(error.name), statements, names, local_names):
                return Any


def _define(name: str, statements: list[ast.stmt], names: dict[str, Any], defined: dict[str, Any]) -> bool:
    """Run only the statements that the name needs, since the others may import something slow or missing."""
    own = [statement for statement in statements if name in _bound(statement)]
    others = [statement for statement in statements if statement not in own]
    for statement in own:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id not in defined:
                _define(node.id, others, names, defined)
        scope = names | defined
        try:
            exec(compile(ast.Module([statement], []), names["__file__"], "exec"), scope)
        except Exception:
            continue
        defined[name] = scope[name]
    return name in defined


def _checked_only(names: dict[str, Any]) -> Iterator[ast.stmt]:
    """The statements of the module's `if TYPE_CHECKING:` blocks."""
    file = str(names.get("__file__"))
    linecache.checkcache(file)
    for node in ast.walk(ast.parse("".join(linecache.getlines(file, names)))):
        if isinstance(node, ast.If) and ast.unparse(node.test).rpartition(".")[2] == "TYPE_CHECKING":
            yield from node.body


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    imported = {(n.asname or n.name).partition(".")[0] for n in nodes if isinstance(n, ast.alias)}
    return imported | {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
