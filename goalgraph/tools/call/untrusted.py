"""The guard against untrusted text: which results are untrusted, and which calls need approval for it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from goalgraph.plan.mcp_settings import tool_prefix
from goalgraph.plan.references import references
from goalgraph.plan.untrusted import entries_of, tool_entries
from goalgraph.record.labels import Label, Labels, joined, origin, path_text, through
from goalgraph.tools.builtin import BUILTINS
from goalgraph.tools.define.context import State
from goalgraph.tools.execute.context import CallContext
from goalgraph.wording import some_of

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal
    from goalgraph.record.scope import Scope
    from goalgraph.record.types import RunRecord
    from goalgraph.tools.define.tool import Tool
    from goalgraph.tools.find.registry import Catalog

_COMMANDS = ("shell", "python")  # they can read and write any file of the workspace
_WEB = ("http_fetch", "web_search")
_LONGEST_PATH = 1000


def is_guarded(tool: Tool) -> bool:
    """Whether a call of the tool can change something or send data out."""
    return tool.permission != "safe" or not tool.idempotent or tool.sends_data


def exempt_arguments(tool: Tool) -> set[str]:
    return {*tool.untrusted_args, *(name for name, _ in tool.allow_lists)}


def reads_files(tool: Tool) -> bool:
    is_reader = tool.idempotent and tool.name not in ("calculator", *_WEB)
    return tool.name in BUILTINS and (is_reader or tool.name in (*_COMMANDS, "edit_file"))


class Concern(NamedTuple):
    """Why a call needs approval."""

    label: Label
    arguments: list[str]  # the untrusted ones; none if the call itself was chosen after reading such text

    def paths(self, tool: str) -> list[list[str]]:
        return [[*path, tool] for _, path in sorted(self.label.items())]

    def text(self, tool: str) -> str:
        if self.arguments:
            plural = len(self.arguments) > 1
            named = some_of(self.arguments, 10)
            why = f"The argument{'s' * plural} {named} of {tool} {'come' if plural else 'comes'} from"
        else:
            why = f"This call of {tool} was chosen after reading"
        return f"{why} untrusted text: {'; '.join(map(path_text, self.paths(tool)))}."


class UntrustedGuard:
    """Applies the goal's `untrusted` to one run's calls. A goal without that key has no guard."""

    def __init__(self, goal: Goal, tools: Catalog) -> None:
        self._goal, self._tools = goal, tools
        self._entries = tool_entries(goal.untrusted)
        self._has_usual = True in entries_of(goal.untrusted)
        self._servers = tuple(map(tool_prefix, goal.mcp_servers))
        self._labels: Labels | None = None
        self._written: dict[str, set[str]] = {}  # a memo of `_places`

    def is_source(self, tool: Tool) -> bool:
        is_usual = reads_files(tool) or tool.name in (*_WEB, "search_documents")
        return tool.is_among(self._entries) or (
            self._has_usual and (is_usual or tool.name.startswith(self._servers))
        )

    def names_source(self, name: str) -> bool:
        tool = self._tools.find(name)
        return self.is_source(tool) if tool else name in self._entries

    def labels(self, record: RunRecord) -> Labels:
        """The labels of the run itself, up to its latest event."""
        if self._labels is None or self._labels.record is not record:
            self._labels = Labels(record, self._goal.untrusted, self.names_source)
        return self._labels.update()

    def earlier_labels(self, earlier: RunRecord) -> Labels:
        """The labels of a run that this one repeats or follows up, by this one's sources too."""
        return Labels(earlier, self._goal.untrusted, self.names_source, has_ended=True)

    def concern(self, scope: Scope, tool: Tool, args: dict[str, Any]) -> Concern | None:
        """Why the call needs approval, if it does."""
        if scope.step is None or not is_guarded(tool):
            return None
        labels, spec = self.labels(scope.record), scope.record.steps[scope.step].node.spec
        if chooser := labels.chooser(scope.step):
            return Concern(chooser, [])
        exempt = exempt_arguments(tool)
        if "code" in spec:
            seen, open_to_it = labels.seen(scope.step), [name for name in args if name not in exempt]
            is_planned = any(f"{mark}{tool.name}{mark}" in spec["code"] for mark in "'\"")
            return Concern(seen, open_to_it) if seen and (open_to_it or not args or not is_planned) else None
        written = {name: value for name, value in spec.get("args", {}).items() if name not in exempt}
        found = {name: labels.of(scope.step, references(value)) for name, value in written.items()}
        untrusted = [name for name, label in found.items() if label]
        return Concern(joined(*found.values()), untrusted) if untrusted else None

    def brought(self, labels: Labels, tool: Tool, args: Any) -> Label:
        """The label of what the tool itself reads: a source, or a file that holds untrusted text by now."""
        found = [origin(tool.name)] if self.is_source(tool) else []
        if labels.writes and isinstance(args, dict):
            named = self._places(args.values())
            reads_any = reads_files(tool) and tool.name not in ("read_file", "edit_file")
            for (writer, path), label in labels.writes.items():
                if path is None:
                    is_read = writer in BUILTINS and reads_files(tool)
                else:
                    if path not in self._written:
                        self._written[path] = self._places([path])
                    is_read = reads_any or not named.isdisjoint(self._written[path])
                if is_read:
                    found.append(through(label, tool.name))
        return joined(*found)

    def _places(self, values: Iterable[Any]) -> set[str]:
        """The files that these values would name. Case is ignored, as some file systems do."""
        texts = (value for value in values if isinstance(value, str) and len(value) < _LONGEST_PATH)
        paths = (self._goal.workspace / os.path.expanduser(text) for text in texts if "\0" not in text)
        return {os.path.realpath(path).casefold() for path in paths}


class CallTracker:
    """Follows what one call reads from its run, to label its result and its writes to the shared state."""

    def __init__(self, guard: UntrustedGuard, scope: Scope, tool: Tool, args: Any) -> None:
        self._guard, self._scope, self._tool, self._args = guard, scope, tool, args
        self.keys: list[str] = []  # of the shared state; any thread may add to these
        self.steps: list[str] = []
        self.carried: Label = {}

    def label(self, *, cached: bool = False) -> Label:
        """A result from the cache may have come from any of the state."""
        labels, step = self._guard.labels(self._scope.record), self._scope.step
        keys = labels.state if cached and self._tool.arguments.takes_context else self.keys
        read = joined(
            self.carried,
            *(labels.state.get(key) for key in dict.fromkeys(keys)),
            *(joined(labels.output(each), labels.error(each)) for each in self.steps),
        )
        given = labels.seen(step) if step is not None else {}
        return joined(
            self._guard.brought(labels, self._tool, self._args), through(read, self._tool.name), given
        )


class TrackedContext(CallContext):
    """The context of a call in a run that has untrusted sources."""

    tracker: CallTracker

    @property
    def state(self) -> State:
        return _TrackedState(self)

    @property
    def untrusted(self) -> Label:
        return self.tracker.label()

    def reads(
        self, *, steps: Iterable[str] = (), keys: Iterable[str] = (), label: Label | None = None
    ) -> None:
        self.tracker.steps += steps
        self.tracker.keys += keys
        self.tracker.carried = joined(self.tracker.carried, label)

    def _read_state(self, key: str) -> Any:
        self.tracker.keys.append(key)
        return super()._read_state(key)


class _TrackedState(State):
    _context: TrackedContext

    def __iter__(self) -> Iterator[str]:
        keys = list(super().__iter__())  # a key may be a stranger's text too
        self._context.tracker.keys += keys
        return iter(keys)
