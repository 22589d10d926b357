"""Python in a plan: a `code` step, an `expect` or a `when`. This module reads it, and never runs it.

It finds the names that the code takes from outside, which become edges, and the faults that can be seen
beforehand. It also makes the text that the interpreter gets. All edits keep each line's number, so that an
error names the line as it was written.
"""

from __future__ import annotations

import ast
import json
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from textwrap import dedent
from typing import Any

from goalgraph.plan.bounds import MAX_CODE_CHARS
from goalgraph.plan.fstrings import fstrings_as_tuples
from goalgraph.plan.references import OptionalReference, Reference, Variable

# What a name means when no step has it, with the statement that provides it.
PROVIDED = {
    **{name: f"import {name}" for name in ("json", "re", "math", "datetime", "collections", "statistics")},
    **{name: f"import {name}" for name in ("asyncio", "itertools", "random")},
    **{name: f"from collections import {name}" for name in ("Counter", "defaultdict")},
    "timedelta": "from datetime import timedelta",
    "gather": "from asyncio import gather",
    "ToolError": "ToolError = RuntimeError",
}
_MODULES = frozenset(
    "asyncio base64 binascii bisect collections copy csv dataclasses datetime decimal functools hashlib "  # noqa: SIM905
    "itertools json math random re statistics time typing unicodedata".split()
)
_BUILTINS = frozenset(
    "abs all any bin bool bytes chr complex dict divmod enumerate filter float format frozenset getattr "  # noqa: SIM905
    "hasattr hash hex id int isinstance issubclass iter len list map max min next oct ord pow print range "
    "repr reversed round set slice sorted str sum tuple type zip object call "
    "BaseException Exception ArithmeticError AssertionError AttributeError IndexError KeyError LookupError "
    "NameError NotImplementedError OSError OverflowError RecursionError RuntimeError StopIteration "
    "TimeoutError TypeError UnicodeDecodeError ValueError ZeroDivisionError".split()
)
_DATA_METHODS = frozenset({*dir(dict), *dir(list), *dir(str)})
_TAKES_FUNCTION = {"map": 0, "filter": 0, "defaultdict": 0, "reduce": 0, "isinstance": 1}
_CORRECTED = ("sub", "subn", "strptime")  # the interpreter's own give other results than Python's
_UNSUPPORTED = {ast.Delete: "`del`: use pop()", ast.Yield: "`yield`", ast.YieldFrom: "`yield`"}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_TEMPLATE = re.compile(r"\{\{\s*([\w-]+)(?:[.\[][^{}]*)?\s*\}\}")

_Span = tuple[int, int]  # in bytes, which is how `ast` counts columns
_Edit = tuple[int, int, str]


@dataclass
class Code:
    """What was found in one piece of code."""

    source: str
    faults: list[str] = field(default_factory=list)
    reads: list[Reference] = field(default_factory=list)  # the steps, `context`, `item` and `index`
    provided: set[str] = field(default_factory=set)  # the names of PROVIDED that it may use
    calls: list[tuple[str, dict[str, Any] | None]] = field(default_factory=list)  # tool, known arguments
    calls_tools: bool = False
    has_value: bool = False
    lists_tests: bool = False  # its value is a list of comparisons, which is true whatever they come to
    needs_corrections: bool = False  # it calls one of _CORRECTED
    _assigned: set[str] = field(default_factory=set)
    _variables: list[tuple[str, _Span]] = field(default_factory=list)
    _ids: list[tuple[str, _Span]] = field(default_factory=list)  # the strings in `steps["id"]`
    _edits: list[_Edit] = field(default_factory=list)

    def templates(self) -> Iterator[tuple[str, str]]:
        """Each piece that looks like a `{{reference}}`, with the name in it."""
        return ((match[0], match[1]) for match in _TEMPLATE.finditer(self.source))

    def renamed(self, names: Mapping[str, str]) -> str:
        """The source, reading other steps."""
        edits = [(*span, json.dumps(names[name])) for name, span in self._ids if name in names]
        rebound: dict[str, str] = {}
        for name, span in self._variables:
            if name in names and name in self._assigned:
                rebound[name] = f"{name} = {_by_id(names[name])}\n"
            elif name in names:
                edits.append((*span, _by_id(names[name])))
        return "".join(rebound.values()) + _edited(self.source, edits)

    def runnable(self, names: Iterable[str]) -> tuple[str, list[str]]:
        """The text to run where `steps` has these names, and those of them to bind as variables.

        A name that a built-in has too can't be a variable, so it is read from `steps`.
        """
        shared = {name for name in names if name in _BUILTINS or name in PROVIDED}
        edits = [(*span, _by_id(name)) for name, span in self._variables if name in shared]
        variables = {name for name, _ in self._variables} - shared
        return _edited(self.source, self._edits + edits), [name for name in names if name in variables]


@lru_cache(maxsize=1024)  # every item of a fan-out has the same code
def read_code(source: str) -> Code:
    code = Code(dedent(source.replace("\r\n", "\n").replace("\r", "\n")))
    if len(source) > MAX_CODE_CHARS:
        code.faults.append(f"it is over the limit of {MAX_CODE_CHARS:,} characters")
        return code
    try:
        _Reader(code).read()
    except SyntaxError as error:
        lines = code.source.split("\n")
        number = min(error.lineno or 1, len(lines))
        code.faults.append(f"syntax error in line {number}: {error.msg}: {lines[number - 1].strip()[:200]}")
    except (ValueError, RecursionError, MemoryError) as error:  # a NUL, a lone surrogate, or deep nesting
        code.faults.append(f"it can't be read: {str(error)[:200] or 'it is nested too deeply'}")
    return code


def _by_id(step_id: str) -> str:
    return f"steps[{json.dumps(step_id, ensure_ascii=False)}]"


def _edited(source: str, edits: list[_Edit]) -> str:
    data, position = source.encode(), 0
    pieces: list[bytes] = []
    for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
        pieces += (data[position:start], text.encode())
        position = end
    return b"".join([*pieces, data[position:]]).decode()


def _parse(data: bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as for "\d" in a pattern
        if sys.version_info < (3, 12):
            try:
                return ast.parse(fstrings_as_tuples(data))
            except SyntaxError:
                pass  # the error is reported for the text as it was written
        return ast.parse(data)


def _called(node: ast.AST) -> str:
    """The last name of the function that the node calls, if it is a call."""
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "id", None) or getattr(function, "attr", ""))


def _text_of(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _bound_by(node: ast.AST) -> Iterator[str]:
    """The names that this node, apart from its children, binds."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.arg):
        yield node.arg
    elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
        yield name  # of a function, a class, a caught exception or a pattern


class _Reader:
    """Walks the code in the order in which it runs, keeping the names that are sure to be bound by then."""

    def __init__(self, code: Code) -> None:
        self._code, data = code, code.source.encode()
        self._tree = _parse(data)
        self._lines = [0, *(match.end() for match in re.finditer(b"\n", data))]
        self._parents = {child: node for node in ast.walk(self._tree) for child in ast.iter_child_nodes(node)}
        self._coroutines = {"call", *(n.name for n in self._parents if isinstance(n, ast.AsyncFunctionDef))}

    def read(self) -> None:
        code = self._code
        code._assigned = set(self._assigned_in(self._tree))
        self._return_last_value(self._tree.body)
        self._visit(self._tree, set())
        for node in self._parents:
            self._check(node)
            self._bridge_gaps(node)
        code._edits += ((end, end, "))") for end in self._value_ends)
        awaits = any(isinstance(node, ast.Await) or _called(node) == "run" for node in self._parents)
        if code.calls_tools and not awaits:
            code.faults.append("a call is not awaited: write `await call(...)`")
        code.reads = list(dict.fromkeys(code.reads))

    def _span(self, node: Any) -> _Span:
        lines = self._lines
        return lines[node.lineno - 1] + node.col_offset, lines[node.end_lineno - 1] + node.end_col_offset

    def _fault(self, node: Any, text: str) -> None:
        self._code.faults.append(f"line {node.lineno}: {text}")

    def _assigned_in(self, scope: ast.AST) -> Iterator[str]:
        for node in ast.iter_child_nodes(scope):
            yield from _bound_by(node)
            if not isinstance(node, (*_SCOPES, ast.comprehension)):
                yield from self._assigned_in(node)

    # The names that it reads

    def _visit(self, node: ast.AST, bound: set[str]) -> None:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            if node.id not in bound:
                self._read_name(node)
        elif isinstance(node, _SCOPES):
            bound.update(_bound_by(node))
            inner = bound | self._code._assigned | set(self._assigned_in(node))
            self._visit_all(ast.iter_child_nodes(node), inner)
        elif isinstance(node, _COMPREHENSIONS):
            inner = set(bound)
            for loop in node.generators:
                self._visit_all([loop.iter, loop.target, *loop.ifs], inner)
            self._visit_all((n for n in ast.iter_child_nodes(node) if n not in node.generators), inner)
        elif isinstance(node, ast.If):
            self._visit(node.test, bound)
            bound |= self._visit_all(node.body, set(bound)) & self._visit_all(node.orelse, set(bound))
        elif isinstance(node, ast.IfExp):
            self._visit_all([node.test, node.body, node.orelse], bound)
        elif isinstance(node, ast.For | ast.AsyncFor):
            self._visit(node.iter, bound)
            self._visit_all([node.target, *node.body, *node.orelse], set(bound))
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            if node.target.id not in bound:
                self._read_name(node.target)
            self._visit_all([node.value, node.target], bound)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr):
            children = ast.iter_child_nodes(node)
            self._visit_all(sorted(children, key=lambda child: child is not node.value), bound)
        else:
            bound.update(_bound_by(node))
            self._visit_all(ast.iter_child_nodes(node), bound)

    def _visit_all(self, nodes: Iterable[ast.AST], bound: set[str]) -> set[str]:
        for node in nodes:
            self._visit(node, bound)
        return bound

    def _read_name(self, node: ast.Name) -> None:
        code, name, parent = self._code, node.id, self._parents[node]
        if name == "steps":
            self._read_by_id(node)
            return
        if name in PROVIDED:
            code.provided.add(name)
        is_given = name in _BUILTINS or name in PROVIDED
        if is_given and self._is_no_data(node):
            if name == "call":
                self._read_call(parent)
            return
        code._variables.append((name, self._span(node)))
        if name == "context":
            key = _text_of(parent.slice) if isinstance(parent, ast.Subscript) else None
            code.reads.append(OptionalReference(name, () if key is None else (key,)))
        else:
            code.reads.append((OptionalReference if is_given or name in code._assigned else Variable)(name))

    def _is_no_data(self, node: ast.AST) -> bool:
        """Whether the name stands where only a function, a type or a module can."""
        parent = self._parents[node]
        if isinstance(parent, ast.Tuple):  # as in `isinstance(x, (list, dict))`
            return self._is_no_data(parent)
        if isinstance(parent, ast.Attribute):
            is_module = getattr(node, "id", "") in _MODULES and parent.attr not in _DATA_METHODS
            return (
                is_module or _called(self._parents[parent]) == "split" == parent.attr or self._is_key(parent)
            )
        if isinstance(parent, ast.Compare):
            return _called(parent.left) == "type"
        if isinstance(parent, ast.Call) and parent.func is node:
            return True
        return isinstance(parent, ast.ExceptHandler | ast.arg | ast.Raise) or self._is_function_argument(node)

    def _is_key(self, method: ast.Attribute) -> bool:
        """As in `key=str.lower`."""
        return getattr(method.value, "id", "") in ("str", "dict") and self._is_function_argument(method)

    def _is_function_argument(self, node: ast.AST) -> bool:
        parent = self._parents[node]
        if isinstance(parent, ast.keyword):
            return parent.arg == "key" and _called(self._parents[parent]) in ("sorted", "sort", "min", "max")
        place = _TAKES_FUNCTION.get(_called(parent))
        return place is not None and node in getattr(parent, "args", ())[place : place + 1]

    def _read_by_id(self, node: ast.Name) -> None:
        parent, key = self._parents[node], None
        if isinstance(parent, ast.Subscript) and parent.value is node:
            key = parent.slice
        elif _called(call := self._parents.get(parent, parent)) == "get" and isinstance(call, ast.Call):
            key = next(iter(call.args), None)
        if (step_id := _text_of(key)) is None:
            self._fault(node, '`steps` takes an id that is written out, as in steps["my-step"]')
        else:
            self._code._ids.append((step_id, self._span(key)))
            self._code.reads.append(Variable(step_id))

    def _read_call(self, node: ast.AST) -> None:
        self._code.calls_tools = True
        if isinstance(node, ast.Call) and node.args and (tool := _text_of(node.args[0])) is not None:
            # An argument that is computed is checked like one that holds a reference.
            args = {
                each.arg or "": each.value.value if isinstance(each.value, ast.Constant) else "{{computed}}"
                for each in node.keywords
            }
            self._code.calls.append((tool, None if "" in args or len(node.args) > 1 else args))

    # What the interpreter can't do

    def _check(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module or ""] if isinstance(node, ast.ImportFrom) else [n.name for n in node.names]
            for name in names:
                if name.partition(".")[0] not in _MODULES:
                    self._fault(node, f"there is no module {name!r}; there are {', '.join(sorted(_MODULES))}")
            if names == ["re"] and any(each.name in _CORRECTED for each in node.names):
                self._fault(node, "`sub` can't be imported: write re.sub(...)")
        elif unsupported := _UNSUPPORTED.get(type(node)):
            self._fault(node, f"code can't use {unsupported}")
        elif isinstance(node, ast.Expr) and getattr(getattr(node.value, "func", None), "id", "") in (
            self._coroutines
        ):
            self._fault(node, f"a call is not awaited: write `await {_called(node.value)}(...)`")

    def _bridge_gaps(self, node: ast.AST) -> None:
        """Rewrite the common idioms that the interpreter lacks or gets wrong."""
        edits = self._code._edits
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "next":
            if node.args and isinstance(node.args[0], ast.GeneratorExp):  # which it makes a list
                edits.append((*self._span(node.func), "_first"))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if node.func.attr in _CORRECTED:
                start, end = self._span(node.func.value)
                edits += ((start, start, "_corrected("), (end, end, ")"))
                self._code.needs_corrections = True
        elif isinstance(node, ast.Attribute) and self._is_function_argument(node):  # it has no bound methods
            start, end = self._span(node)
            if self._is_key(node):
                edits.append((start, end, f"(lambda _x: _x.{node.attr}())"))
            elif node.attr in _DATA_METHODS:
                edits += ((start, start, "(lambda _x: "), (end, end, "(_x))"))

    # Its value

    _value_ends: tuple[int, ...] = ()

    def _return_last_value(self, body: list[ast.stmt]) -> None:
        """Pass the last expression, in each branch of a last `if` or `try`, through `_output`."""
        for node in self._top_level_returns(self._tree) if body is self._tree.body else ():
            self._pass_on(node.value, "")
        last = body[-1] if body else None
        if isinstance(last, ast.Expr) and _called(last.value) != "print":
            self._pass_on(last, "return ")
        elif isinstance(last, ast.If):
            self._return_last_value(last.body)
            self._return_last_value(last.orelse)
        elif isinstance(last, ast.Try):
            for branch in (last.orelse or last.body, *(handler.body for handler in last.handlers)):
                self._return_last_value(branch)

    def _top_level_returns(self, node: ast.AST) -> Iterator[ast.Return]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.Return) and child.value:
                yield child
            elif not isinstance(child, _SCOPES):
                yield from self._top_level_returns(child)

    def _pass_on(self, node: ast.AST | None, prefix: str) -> None:
        start, end = self._span(node)
        self._code._edits.append((start, start, f"{prefix}_output(("))
        self._value_ends += (end,)
        self._code.has_value = True
        value = getattr(node, "value", None) if isinstance(node, ast.Expr) else node
        if isinstance(value, ast.ListComp | ast.GeneratorExp) and isinstance(value.elt, ast.Compare):
            self._code.lists_tests = True
