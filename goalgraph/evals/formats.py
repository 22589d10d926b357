"""A report as a table for the terminal, and as JUnit XML for CI."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from goalgraph.evals.report import total_usage
from goalgraph.views.formatting import duration, id_list, one_line, usage_phrase
from goalgraph.views.terminal import paint, table
from goalgraph.wording import count

if TYPE_CHECKING:
    from goalgraph.evals.report import CaseReport, Report

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_SIDES = ("Planned", "Plain agent")


def report_text(report: Report) -> str:
    """Styled text: a row for each case, the reason for each failure, and the totals."""
    sides = [report, *([report.plain] if report.plain else [])]
    titles = ["result", "model calls", "run", "plain agent", "model calls", "run"][: 3 * len(sides)]
    rows = [[paint(title, "dim") for title in ("case", *titles)]]
    for cases in zip(*(side.cases for side in sides), strict=True):
        rows.append([one_line(cases[0].name, 60), *(cell for case in cases for cell in _cells(case))])
    blocks = [table(rows, indent="", right=(2, 5))]
    for side, title in zip(sides, ("Failed", "Failed as a plain agent"), strict=False):
        failures = [
            f"  {one_line(c.name, 60)}: {one_line(c.shown.reason, 700)}" for c in side.cases if not c.passed
        ]
        blocks.append([paint(title, "bold"), *failures] if failures else [])
    blocks.append([f"Warning: {one_line(text, 400)}" for text in report.warnings[:5]])
    totals = [
        f"{name}: " * (len(sides) > 1) + _totals(side) for name, side in zip(_SIDES, sides, strict=False)
    ]
    blocks.append([*totals, *_remarks(report)])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _cells(case: CaseReport) -> list[str]:
    runs, result = len(case.trials), case.shown.result
    word = "passed" if case.passed else "broken" if case.case.fault else "failed"
    if runs > 1 and not case.case.fault:
        word = f"{case.passes} of {runs} ({_range(case.interval)})"
    calls = f"{round(case.usage.model_calls / runs, 1):g}" if result else ""
    return [paint(word, "done" if case.passed else "failed"), calls, result.run_id if result else ""]


def _range(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.0%} to {interval[1]:.0%}"


def _totals(report: Report) -> str:
    usage = total_usage(trial.result for case in report.cases for trial in case.trials)
    passed = f"{report.passed} of {count(report.total, 'case')} passed"
    if len(report.cases[0].trials) > 1:
        passed += f" every time, and {report.pass_rate:.0%} of runs (95% interval: {_range(report.interval)})"
    spent = [usage_phrase(usage) if usage.model_calls else "", duration(sum(c.seconds for c in report.cases))]
    return "; ".join([paint(passed, "bold"), *filter(None, spent)])


def _remarks(report: Report) -> list[str]:
    lines = []
    if judged := report.judge_usage["model_calls"]:
        lines.append(f"The judge made {count(judged, 'more model call')}")
    changes = {"Regressed": report.regressed, "Fixed": report.fixed, "In the baseline only": report.missing}
    lines += [f"{title}: {id_list(names, 20)}" for title, names in changes.items() if names]
    if report.baseline and not report.regressed:
        lines.append("No case has regressed")
    if report.min_pass is not None and report.pass_rate < report.min_pass:
        lines.append(f"The pass rate, {report.pass_rate:.1%}, is below {report.min_pass:.1%}")
    return lines


def junit_xml(report: Report, suite_name: str) -> str:
    """A test for each case. A case that could not run is an error. The plain agent's runs are left out."""
    failed = [case for case in report.cases if not case.passed]
    errors = sum(case.shown.result is None for case in failed)
    counts = {"tests": report.total, "failures": len(failed) - errors, "errors": errors, "skipped": 0}
    seconds = f"{sum(case.seconds for case in report.cases):.3f}"
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name=suite_name, time=seconds, **counts)
    regressed = set(report.regressed)
    for case in report.cases:
        test = _add(suite, "testcase", name=case.name, classname=suite_name, time=f"{case.seconds:.3f}")
        if not case.passed:
            message = "regressed: " * (case.name in regressed) + case.shown.reason
            reasons = "\n".join(trial.reason for trial in case.trials if trial.reason)
            _add(test, "failure" if case.shown.result else "error", reasons, message=message)
        results = [trial.result for trial in case.trials if trial.result]
        runs = [
            f"run {r.run_id} {r.status}: {json.dumps(r.answer, ensure_ascii=False)[:2000]}" for r in results
        ]
        _add(test, "system-out", "\n".join(runs))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _add(
    parent: ElementTree.Element, tag: str, text: str = "", /, **attributes: object
) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag, {key: _legal(str(v)) for key, v in attributes.items()})
    element.text = _legal(text) or None
    return element


def _legal(text: str) -> str:
    """XML can't hold most control characters, even escaped."""
    return _NOT_XML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
