"""The report of an evaluation: each run's verdict, the pass rates, and what has regressed."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from goalgraph.errors import InputError
from goalgraph.plan.text import decode_text
from goalgraph.record.types import Usage

if TYPE_CHECKING:
    from goalgraph.evals.cases import Case
    from goalgraph.runs.result import Result

_Z = 1.96  # for an interval of 95%


@dataclass(frozen=True)
class Trial:
    """One run of one case. It has no result if the run could not start."""

    reason: str  # why it failed; empty if it passed
    result: Result | None = None
    verdict: Result | None = None  # the judge's run

    @property
    def passed(self) -> bool:
        return not self.reason

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        return {
            "passed": self.passed,
            "reason": self.reason,
            "run_id": result.run_id if result else None,
            "status": result.status if result else None,
            "answer": result.answer if result else None,
            "seconds": round(result.seconds, 3) if result else 0.0,
            "usage": total_usage([result]).to_dict(),
            "judge_run_id": self.verdict.run_id if self.verdict else None,
        }


@dataclass(frozen=True)
class CaseReport:
    case: Case
    trials: list[Trial]

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def passes(self) -> int:
        return sum(trial.passed for trial in self.trials)

    @property
    def passed(self) -> bool:
        return self.passes == len(self.trials)

    @property
    def shown(self) -> Trial:
        """The trial that stands for the case: the first that failed, else the first."""
        return min(self.trials, key=lambda trial: trial.passed)

    @property
    def pass_rate(self) -> float:
        return self.passes / len(self.trials)

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.pass_rate, len(self.trials))

    @property
    def usage(self) -> Usage:
        return total_usage(trial.result for trial in self.trials)

    @property
    def seconds(self) -> float:
        return sum(trial.result.seconds for trial in self.trials if trial.result)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            **self.shown.to_dict(),
            "seconds": round(self.seconds, 3),
            "usage": self.usage.to_dict(),
            "pass_rate": self.pass_rate,
            "interval": list(self.interval),
            "runs": [trial.to_dict() for trial in self.trials],
        }


@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of an evaluation. As text, it is the table that `goalgraph eval` prints.

    Attributes:
        plain: With `plain=True`, the report of the same cases for one plain agent.
    """

    cases: list[CaseReport]
    plain: Report | None = None  # the same cases, run as one plain agent
    baseline: Mapping[str, bool] = field(default_factory=dict)  # whether each case passed then
    min_pass: float | None = None

    @property
    def total(self) -> int:
        """The number of cases."""
        return len(self.cases)

    @property
    def passed(self) -> int:
        """How many cases passed in all of their runs."""
        return sum(case.passed for case in self.cases)

    @property
    def pass_rate(self) -> float:
        """The share of runs that passed."""
        return sum(case.passes for case in self.cases) / sum(len(case.trials) for case in self.cases)

    @property
    def interval(self) -> tuple[float, float]:
        """It counts cases, not runs: the runs of one case tend to agree, so they say little about others."""
        return wilson_interval(self.pass_rate, self.total)

    @property
    def regressed(self) -> list[str]:
        """The names of the cases that passed in the baseline and fail now."""
        return [case.name for case in self.cases if self.baseline.get(case.name) and not case.passed]

    @property
    def fixed(self) -> list[str]:
        return [case.name for case in self.cases if self.baseline.get(case.name) is False and case.passed]

    @property
    def missing(self) -> list[str]:
        """The baseline's cases that were not run."""
        names = {case.name for case in self.cases}
        return [name for name in self.baseline if name not in names]

    @property
    def ok(self) -> bool:
        """Whether `goalgraph eval` would exit with 0."""
        if self.min_pass is None:
            return self.passed == self.total
        return self.pass_rate >= self.min_pass and not self.regressed

    @property
    def usage(self) -> dict[str, Any]:
        """The model calls, tokens and cost of the cases' runs."""
        return total_usage(trial.result for case in self.cases for trial in case.trials).to_dict()

    @property
    def judge_usage(self) -> dict[str, Any]:
        return total_usage(trial.verdict for case in self.cases for trial in case.trials).to_dict()

    @property
    def warnings(self) -> list[str]:
        """The warnings of all runs, each once."""
        results = (trial.result for case in self.cases for trial in case.trials if trial.result)
        return list(dict.fromkeys(text for result in results for text in result.record.warnings()))

    def to_dict(self) -> dict[str, Any]:
        """What `goalgraph eval --json` prints."""
        return {
            "ok": self.ok,
            "total": self.total,
            "passed": self.passed,
            "pass_rate": self.pass_rate,
            "interval": list(self.interval),
            "regressed": self.regressed,
            "fixed": self.fixed,
            "missing": self.missing,
            "usage": self.usage,
            "judge_usage": self.judge_usage,
            "warnings": self.warnings,
            "cases": [case.to_dict() for case in self.cases],
            **({"plain": self.plain.to_dict()} if self.plain else {}),
        }

    def __repr__(self) -> str:
        return f"<Report: {self.passed} of {self.total} cases passed>"

    def __str__(self) -> str:
        import click

        from goalgraph.evals.formats import report_text

        return click.unstyle(report_text(self))


def total_usage(results: Iterable[Result | None]) -> Usage:
    usages = [msgspec.structs.astuple(result.record.usage) for result in results if result]
    return Usage(*map(sum, zip(*usages, strict=True)))


def wilson_interval(rate: float, samples: int) -> tuple[float, float]:
    """Wilson's score interval, which stays sound for few samples and for rates of 0 and 1."""
    weight = _Z**2 / samples
    centre, reach = rate + weight / 2, math.sqrt(weight * rate * (1 - rate) + weight**2 / 4)
    return abs(round((centre - reach) / (1 + weight), 3)), round((centre + reach) / (1 + weight), 3)


def read_baseline(given: str | os.PathLike[str] | Mapping[str, Any] | Report | None) -> dict[str, bool]:
    """Whether each case passed in an earlier report. Raises InputError."""
    if given is None:
        return {}
    name, data = "the baseline", given.to_dict() if isinstance(given, Report) else given
    try:
        if isinstance(data, str | os.PathLike):
            name = f"the baseline {os.fspath(data)}"
            text = decode_text(Path(data).read_bytes())
            if not text.strip():
                raise InputError(f"{name} is empty. A shell's `>` empties its file before the command starts")
            data = json.loads(text)
        return {str(case["name"]): case["passed"] is True for case in data["cases"]}
    except OSError as error:
        raise InputError(f"{name} can't be read: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{name} is not what `goalgraph eval --json` prints") from None
