"""Tools that were written for LangChain or pydantic-ai.

They are recognised by the names of their classes. So neither library is imported unless the user has done so.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack
from types import ModuleType
from typing import Any

from goalgraph.tools.adapters.base import Toolset
from goalgraph.tools.define.tool import Tool

_CLASSES = {
    "langchain_core": {"BaseTool", "BaseToolkit"},
    "pydantic_ai": {"Tool", "AbstractToolset", "AbstractAgent"},
}


def adapted(item: Any) -> list[Tool] | None:
    """The item as our tools, or None if it is from neither library."""
    adapter = _adapter(item)
    if adapter is None and inspect.isroutine(item) and "pydantic_ai" in sys.modules:
        from goalgraph.tools.adapters import pydantic_ai

        return pydantic_ai.tools_of(item) if pydantic_ai.takes_run_context(item) else None
    return None if adapter is None else list(adapter.tools_of(item))


def outermost(values: Iterable[Any]) -> tuple[list[Any], set[int]]:
    """The libraries' objects among a module's values, and the ids of all that they wrap.

    What is wrapped must not be offered by itself, since its wrapper may demand an approval.
    """
    listed = (item for value in values for item in (value if type(value) in (list, tuple) else [value]))
    found = {id(item): item for item in listed if _adapter(item)}
    wrapped = {id(part) for item in found.values() for part in _parts(item)}
    return [item for key, item in found.items() if key not in wrapped], wrapped


async def open_toolsets(tools: Iterable[Tool], deps: Any, stack: AsyncExitStack) -> list[Tool]:
    """The tools, with each `Toolset` replaced by what it offers to this run. Raises InputError."""
    opened = []
    for tool in tools:
        opened += await stack.enter_async_context(tool.open(deps)) if isinstance(tool, Toolset) else [tool]
    return opened


def _parts(item: Any) -> Iterator[Any]:
    adapter = _adapter(item)
    for part in adapter.parts_of(item) if adapter else ():
        yield part
        yield from _parts(part)


def _adapter(item: Any) -> ModuleType | None:
    for kind in type(item).__mro__:
        library = kind.__module__.partition(".")[0]
        if kind.__name__ in _CLASSES.get(library, ()):
            from goalgraph.tools.adapters import langchain, pydantic_ai

            return langchain if library == "langchain_core" else pydantic_ai
    return None
