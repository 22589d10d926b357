"""Shows how far a batch has come: a bar in a terminal, and elsewhere a count now and then."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Self

from goalgraph.cli.display.progress import BriefDisplay
from goalgraph.cli.process import streams
from goalgraph.record import RunRecord
from goalgraph.record.shared_plan import reused_plan_id
from goalgraph.record.types import Usage
from goalgraph.views.formatting import duration, usage_phrase
from goalgraph.wording import count

_SECONDS_BETWEEN_COUNTS = 5.0


@dataclass
class Tally:
    """The outcomes of a batch so far."""

    noun: str
    total: int | None
    statuses: Counter[str] = field(default_factory=Counter)
    usage: Usage = field(default_factory=Usage)
    earlier: int = 0  # those that had ended before this command began
    reused: int = 0  # those that took another run's plan
    began: float = field(default_factory=monotonic)

    @property
    def ended(self) -> int:
        return self.statuses.total()

    def add(self, record: RunRecord, status: str, *, is_earlier: bool) -> None:
        self.statuses[status] += 1
        self.earlier += is_earlier
        if not is_earlier:
            self.reused += reused_plan_id(record) is not None
            for name in Usage.__struct_fields__:
                setattr(self.usage, name, getattr(self.usage, name) + getattr(record.usage, name))

    def counts(self) -> str:
        return ", ".join(
            f"{number:,} {name.replace('_', ' ')}" for name, number in self.statuses.most_common()
        )

    def progress(self) -> str:
        if self.total in (None, self.ended):
            return count(self.ended, self.noun)
        return f"{self.ended:,} of {count(self.total or 0, self.noun)}"

    def summary(self) -> str:
        parts = [
            f"{self.progress()} in {duration(monotonic() - self.began)}: {self.counts() or 'none ended'}",
            f"{self.earlier:,} had ended before" if self.earlier else "",
            usage_phrase(self.usage) if self.usage.model_calls else "no model call",
            f"{self.reused:,} reused a plan" if self.reused else "",
        ]
        return "; ".join(filter(None, parts))


class CountDisplay(BriefDisplay):
    """For a log or a pipe."""

    def __init__(self, tally: Tally) -> None:
        super().__init__()
        self._tally, self._counted_at = tally, monotonic()

    def advance(self) -> None:
        if monotonic() - self._counted_at >= _SECONDS_BETWEEN_COUNTS:
            self._counted_at = monotonic()
            self.show(f"  … {self._tally.progress()}: {self._tally.counts()}")

    @contextmanager
    def cleared(self) -> Iterator[None]:
        """Make room for a line of results."""
        yield


class BarDisplay(CountDisplay):
    """For a terminal."""

    def __init__(self, tally: Tally) -> None:
        from rich import progress
        from rich.console import Console

        super().__init__(tally)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(file=streams.real_stderr(), highlight=False),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", total=tally.total)
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._exits.enter_context(streams.relay_lines_to(self.show))
        self._exits.enter_context(self._bar)
        return self

    def close(self) -> None:
        self._exits.close()

    def show(self, line: str) -> None:
        from rich.text import Text

        self._bar.console.print(Text.from_ansi(line), soft_wrap=True)

    def advance(self) -> None:
        self._bar.update(self._task, completed=self._tally.ended, description=self._tally.counts())

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_shown = self._bar.live.is_started
        self._bar.stop()
        try:
            yield
        finally:
            if was_shown:
                self._bar.start()

    @contextmanager
    def cleared(self) -> Iterator[None]:
        with ExitStack() as stack:
            if streams.real_stdout().isatty():
                stack.enter_context(self.paused())
            yield
