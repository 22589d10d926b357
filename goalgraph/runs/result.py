"""The result of a run that has stopped."""

from __future__ import annotations

import reprlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, SupportsIndex, cast, overload

from typing_extensions import TypeVar

from goalgraph.errors import GoalgraphError, InputError, did_you_mean
from goalgraph.events import RunStatus, StepStatus
from goalgraph.plan.output_type import TypedSchema
from goalgraph.record import RunRecord, history_json, result_json
from goalgraph.record.shared_plan import reused_plan_id

Output = TypeVar("Output", default=Any, covariant=True)

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 120


class StepResult(dict[str, Any]):
    """A step as the JSON result has it. Its keys can also be read as attributes."""

    id: str
    status: StepStatus
    output: Any
    error: str | None
    started: float | None
    finished: float | None
    skip_reason: str | None = None
    stop_reason: str | None = None
    parent: str | None = None
    reused: bool = False
    untrusted_from: Sequence[str] = ()

    def __init__(self, data: dict[str, Any]) -> None:
        super().__init__(data)
        vars(self).update(data)


class StepResults(list[StepResult]):
    """The steps in the plan's order. `steps["id"]` finds one by its id."""

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> StepResult: ...
    @overload
    def __getitem__(self, key: slice) -> list[StepResult]: ...
    def __getitem__(self, key: SupportsIndex | str | slice) -> StepResult | list[StepResult]:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self._by_id:
            raise KeyError(f"the run has no step {key!r}{did_you_mean(key, self._by_id)}")
        return self._by_id[key]

    def __contains__(self, key: object) -> bool:
        return key in self._by_id if isinstance(key, str) else super().__contains__(key)

    @cached_property
    def _by_id(self) -> dict[str, StepResult]:
        return {step.id: step for step in self}


class Result(Generic[Output]):
    """A run that has stopped. A run that failed is a result too, not an exception: see `ok`.

    Attributes:
        run_id: The run's id.
        status: How the run stopped, such as `succeeded`, `partial`, `failed` or `waiting`.
        stop_reason: Why it stopped, in words.
        answer: Text or JSON data.
        seconds: How long the run took.
        revision: The number of the plan's last version. The first plan is 1.
        record: The run so far, with its `run_id`, `status`, `goal` and `events`.
    """

    def __init__(self, record: RunRecord, output_schema: dict[str, Any] | None = None) -> None:
        self.record = record
        self._output_schema = output_schema
        self.run_id: str = record.run_id
        self.status: RunStatus = record.status
        self.stop_reason: str = record.stop_reason
        self.answer: Any = record.answer
        self.seconds: float = record.seconds
        self.revision: int = len(record.revisions)

    @property
    def ok(self) -> bool:
        """Whether the status is `succeeded`."""
        return self.status == "succeeded"

    @cached_property
    def output(self) -> Output:
        """The answer as an instance of `output_type`, or as it is without one.

        With a type, this raises GoalgraphError if the run has no answer of that type. Check `ok` first.
        """
        schema = self._output_schema
        if not isinstance(schema, TypedSchema):
            return cast(Output, self.answer)
        if self.answer is None and not self.ok:
            raise GoalgraphError(f"run {self.run_id} is {self.status}, and has no output: {self.stop_reason}")
        try:
            return cast(Output, schema.read(self.answer))
        except InputError as error:
            raise GoalgraphError(f"run {self.run_id}: {error}") from None

    @property
    def reused_plan(self) -> str | None:
        """The id of the plan that the run took from another run, under `reuse_plan`."""
        return reused_plan_id(self.record)

    @cached_property
    def steps(self) -> StepResults:
        """Every step of the last plan and every step that ever started, as a list that is also indexed by id.

        Each has `id`, `status`, `output`, `error`, `started`, `finished` and `skip_reason`, as attributes or
        keys.
        """
        return StepResults(map(StepResult, self._data["steps"]))

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """The first plan and each change to it."""
        return history_json(self.record)

    @property
    def waiting(self) -> list[dict[str, Any]]:
        """The open questions."""
        return list(self._data["waiting"])

    @property
    def effects(self) -> list[dict[str, Any]]:
        """The calls that changed something, in the order of their completion, each with its `state`."""
        return list(self._data["effects"])

    @property
    def usage(self) -> dict[str, Any]:
        """The run's model calls, tokens and cost, as in the JSON result."""
        return self.record.usage.to_dict()

    @property
    def warnings(self) -> list[str]:
        """What the user should know before trusting the answer."""
        return list(self._data["warnings"])

    @property
    def files(self) -> list[str]:
        """The files that built-in tools wrote, as paths in the workspace."""
        return self.record.files.paths()

    def to_dict(self) -> dict[str, Any]:
        """What `goalgraph run --json` prints."""
        return result_json(self.record)

    @cached_property
    def _data(self) -> dict[str, Any]:
        return self.to_dict()

    def __repr__(self) -> str:
        counts = Counter(step.status for step in self.steps)
        steps = ", ".join(f"{count} {status}" for status, count in counts.items()) or "none"
        parts = [f"Result {self.run_id} {self.status} in {self.seconds:.2f} s", f"steps: {steps}"]
        if self.answer is not None or self.ok:
            parts.append(f"answer: {_brief.repr(self.answer)}")
        if not self.ok:
            parts.append(self.stop_reason[:300])
        return f"<{'; '.join(parts)}>"

    def _repr_html_(self) -> str:
        from goalgraph.views.notebook import notebook_html

        return notebook_html(self.record)
