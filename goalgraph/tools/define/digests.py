"""Fingerprints of a tool's code. Comments, layout and the file's other tools don't count."""

from __future__ import annotations

import ast
import linecache
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

from goalgraph.hashing import digest


def code_digest(function: Callable[..., Any]) -> str:
    """A digest of the function and of the helpers, classes and constants that it uses from its own file."""
    code = getattr(function, "__code__", None)
    if code is None:
        return digest(f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}")
    linecache.checkcache(code.co_filename)
    functions, definitions = _outline("".join(linecache.getlines(code.co_filename)))
    start = functions.get((code.co_name, code.co_firstlineno))
    if start is None:
        return digest(_bytecode(code))
    reached: list[ast.AST] = [start]
    seen = {code.co_name}
    for statement in reached:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id not in seen:
                seen.add(node.id)
                reached += definitions.get(node.id, ())
    return digest("\n".join(map(ast.dump, reached)))


@lru_cache(maxsize=32)
def _outline(source: str) -> tuple[dict[tuple[str, int], ast.AST], dict[str, list[ast.stmt]]]:
    """A file's functions by name and first line, and its top-level statements by the names they set."""
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError):
        body = []
    functions: dict[tuple[str, int], ast.AST] = {}
    definitions: dict[str, list[ast.stmt]] = defaultdict(list)
    for top in body:
        for statement in _statements(top):
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                line = min(node.lineno for node in (statement, *statement.decorator_list))
                functions[statement.name, line] = statement
        if isinstance(top, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            definitions[top.name].append(top)
        else:
            stored = (n.id for n in ast.walk(top) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store)
            for name in set(stored):
                definitions[name].append(top)
    return functions, definitions


def _statements(statement: ast.AST) -> Iterator[ast.AST]:
    yield statement
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(statement, field, ()):
            yield from _statements(child)


def _bytecode(code: CodeType) -> str:
    constants = [_bytecode(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return f"{code.co_code.hex()}{code.co_names}{constants}"
