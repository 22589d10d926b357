"""Stand-ins: functions that run in place of real tools during an evaluation."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import update_wrapper
from pathlib import Path
from typing import Any

from goalgraph.errors import InputError, did_you_mean
from goalgraph.tools.define.arguments import SchemaArguments
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool
from goalgraph.tools.find.registry import load_source, tools_in


class StandIns:
    """Each stand-in replaces the tool of its name. `mail_send` also stands for `mail.send`."""

    def __init__(self, given: Iterable[Any], folder: Path) -> None:
        self._by_name: dict[str, Tool] = {}
        self._real: dict[str, str] = {}  # the names of the tools that runs have had
        items: Iterable[Any] = [given] if isinstance(given, str | os.PathLike) or callable(given) else given
        for item in items:
            is_source = isinstance(item, str | os.PathLike)
            for tool in load_source(os.fspath(item), folder) if is_source else tools_in(item):
                self._by_name[_identifier(tool.name)] = tool

    def __bool__(self) -> bool:
        return bool(self._by_name)

    def replace(self, real: Tool) -> Tool:
        """The tool with another function. Models see the real tool, and its guards stay."""
        self._real[_identifier(real.name)] = real.name
        stand_in = self._by_name.get(_identifier(real.name))
        if stand_in is None:
            return real

        def call(args: dict[str, Any], context: Context) -> Any:
            return stand_in.arguments.invoke(stand_in.function, stand_in.arguments.bind(args), context)

        tool = real.with_options(description=real.description, isolate=False)
        # With the stand-in's code digest, the shapes of its results are not learnt as the real tool's.
        vars(tool).pop("digests", None)
        tool.function, tool.is_async = update_wrapper(call, stand_in.function, updated=()), stand_in.is_async
        tool.arguments = SchemaArguments(real.parameters, real.arguments.returns)
        tool.arguments.defaults = real.arguments.defaults
        return tool

    def check_all_used(self) -> None:
        """Raise InputError for a stand-in that has met no tool. Were it misspelt, the real tool would run."""
        faults = [
            f"there is no tool {tool.name!r}{did_you_mean(tool.name, self._real.values())}"
            for name, tool in self._by_name.items()
            if name not in self._real
        ]
        if faults:
            raise InputError("a stand-in replaces nothing", faults)


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name)
