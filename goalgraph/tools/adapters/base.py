"""What the adapters share: the function of an adapted tool, and toolsets that are listed for each run."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from goalgraph.tools.define.arguments import FunctionArguments
from goalgraph.tools.define.tool import Options, Tool

Opener = Callable[[Any], AbstractAsyncContextManager[list[Tool]]]


class AdaptedCall:
    """The function of a tool that calls another library's object, `source`.

    `written` is the user's own function, if any. A resume compares its code, and errors name its lines.
    """

    def __init__(self, source: Any, written: Callable[..., Any] | None) -> None:
        self.source, self.written = source, written
        if written is not None:
            self.__wrapped__ = written

    @property
    def returns(self) -> dict[str, Any]:
        return FunctionArguments(self.written).returns if self.written else {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AdaptedCall) and other.source is self.source

    def __hash__(self) -> int:
        return id(self.source)


class Toolset(Tool):
    """Stands for tools that are known only once a run has begun, since they depend on its `deps`.

    Its options apply to each of them.
    """

    _later: tuple[Options, ...] = ()

    def __init__(self, source: Any, opener: Opener) -> None:
        super().__init__(_Placeholder(source, None), name=f"toolset-{id(source):x}")
        self._opener = opener

    def _configure(self, options: Options) -> None:
        if hasattr(self, "_opener"):
            self._later += (options,)
        else:
            super()._configure(options)

    @asynccontextmanager
    async def open(self, deps: Any) -> AsyncIterator[list[Tool]]:
        async with self._opener(deps) as tools:
            for options in self._later:
                tools = [tool.with_options(**options) for tool in tools]
            yield tools


class _Placeholder(AdaptedCall):
    def __call__(self) -> None:
        raise TypeError("a toolset can't be called: call one of its tools")
