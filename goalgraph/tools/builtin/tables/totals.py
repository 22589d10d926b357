"""Finds the rows of totals and subtotals in a table, which would make a sum count everything twice.

A row is left out if it is labelled as a total and adds up. If only one of the two holds, it is kept and the
user is warned.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from goalgraph.tools.builtin.tables.cells import AVERAGE_LABEL, CLEAR_TOTAL_LABEL, SUMMARY_LABEL, kind_of
from goalgraph.tools.builtin.tables.column_types import as_double
from goalgraph.tools.builtin.tables.connection import Scratch
from goalgraph.tools.builtin.tables.sql_quoting import quoted
from goalgraph.tools.builtin.tables.table import Remark
from goalgraph.tools.builtin.tables.texts import Texts
from goalgraph.wording import clipped, some_of

_SMALL_TABLE = 2000  # rows; in a larger one, only the first and the last are checked without a label
_MOST_LABELLED = 50_000
_MOST_STARTS = 64
_EDGE_ROWS = 20
_MOST_NUMBER_COLUMNS = 30


@dataclass
class _Candidate:
    index: int
    cells: list[str]
    label: str = ""  # the cell that calls it a total


@dataclass
class _Findings:
    totals: list[_Candidate] = field(default_factory=list)
    unlabelled: list[_Candidate] = field(default_factory=list)
    series: list[_Candidate] = field(default_factory=list)
    unproven: list[_Candidate] = field(default_factory=list)


def find_totals(scratch: Scratch, texts: Texts) -> dict[int, str]:
    """The rows to leave out, as the label for each index. Adds its remarks to the layout's."""
    layout = texts.layout
    numeric = [n for n, position in enumerate(layout.used) if layout.kinds.get(position) == "number"]
    if not numeric or texts.count < 2:
        return {}
    edges = _rows(scratch, texts, f"file_row_number < {_EDGE_ROWS}")
    edges += _rows(scratch, texts, f"file_row_number >= {max(texts.count - _EDGE_ROWS, _EDGE_ROWS)}")
    candidates = _candidates(scratch, texts, numeric, edges)
    if not candidates:
        return {}
    found = _Sums(scratch, texts, numeric, edges, candidates).check(candidates)

    def named(rows: list[_Candidate]) -> str:
        labels = (clipped(row.label or next(filter(None, row.cells)), 40) for row in rows)
        return some_of(
            [f"{texts.place(r.index)} ({text!r})" for r, text in zip(rows, labels, strict=True)], 5
        )

    advice = "if it is a total, leave it out with WHERE, or a sum counts it twice"
    for rows, text in (
        (found.totals, "left out the totals in {}, which repeat what other rows hold"),
        (found.unlabelled, "kept {}, which equals the sum of other rows; " + advice),
        (found.series, "kept {}, which equals the sum of other rows; " + advice),
        (found.unproven, "kept {}, which is labelled as a total but does not add up; " + advice),
    ):
        if rows:
            layout.remarks.append(Remark(text.format(named(rows)), warn=rows is not found.series))
    return {row.index: row.label for row in found.totals}


def _rows(scratch: Scratch, texts: Texts, where: str) -> list[_Candidate]:
    rows = scratch.rows(f"SELECT file_row_number, * FROM {texts.source} WHERE {where} LIMIT {_MOST_LABELLED}")
    return [_Candidate(index, [cell or "" for cell in cells]) for index, *cells in rows]


def _candidates(
    scratch: Scratch, texts: Texts, numeric: list[int], edges: list[_Candidate]
) -> list[_Candidate]:
    width = len(texts.layout.columns)
    worded = [n for n in range(width) if n == 0 or n not in numeric]
    labelled = " OR ".join(f"regexp_matches(c{n}, {quoted(SUMMARY_LABEL)})" for n in worded)
    if texts.count > _SMALL_TABLE and len(worded) > 3:
        # A total leaves some of so many columns empty, and to test that is far quicker than to read them.
        chunks = f"parquet_metadata({quoted(str(texts.file))})"
        sql = f"SELECT column_id FROM {chunks} WHERE stats_null_count IS DISTINCT FROM 0"
        gaps = [f"c{n} IS NULL" for (n,) in set(scratch.rows(sql)) if n in worded]
        labelled = f"CASE WHEN {' OR '.join(gaps)} THEN {labelled} END" if gaps else "false"
    if texts.count <= _SMALL_TABLE:
        rows = _rows(scratch, texts, "true")
    else:
        rows = _rows(scratch, texts, labelled)
        rows += (
            row
            for row, near in ((edges[0], edges[1:]), (edges[-1], edges[:-1]))
            if _stands_out(row, near, numeric)
        )
    pattern = re.compile(SUMMARY_LABEL)
    for row in rows:
        row.label = next(
            (row.cells[n] for n in worded if len(row.cells[n]) < 80 and pattern.search(row.cells[n])), ""
        )
    return sorted({row.index: row for row in rows}.values(), key=lambda row: row.index)


def _stands_out(row: _Candidate, others: list[_Candidate], numeric: list[int]) -> bool:
    """Whether one of its numbers has more digits than those near it, as the total of a long table has."""

    def digits(cell: str) -> int:
        return sum(map(str.isdigit, re.sub(r"[.,]\d{1,2}\D*$|\.\d{4,}", "", cell)))

    return any(digits(row.cells[n]) > max(digits(other.cells[n]) for other in others) for n in numeric)


class _Sums:
    """Running sums of the columns of numbers, under each decimal mark that a column may have."""

    def __init__(
        self,
        scratch: Scratch,
        texts: Texts,
        numeric: list[int],
        edges: list[_Candidate],
        candidates: list[_Candidate],
    ) -> None:
        import numpy as np

        summed = [
            n for n in numeric if any(kind_of(row.cells[n]) == "number" for row in candidates)
        ] or numeric
        samples = {n: [row.cells[n] for row in edges if row.cells[n]] for n in summed[:_MOST_NUMBER_COLUMNS]}
        readings = [(n, mark) for n, sample in samples.items() for mark in _marks(sample)]
        selected = (
            f"coalesce({as_double(f'c{n}', mark, samples[n])}, 0) AS v{i}"
            for i, (n, mark) in enumerate(readings)
        )
        fetched = scratch.connection.execute(f"SELECT {', '.join(selected)} FROM {texts.source}").fetchnumpy()
        self._values = np.nan_to_num(np.column_stack(list(fetched.values())), copy=False, posinf=0, neginf=0)
        if summed[0] == 0 and self._values[:3, 0].tolist() == [1, 2, 3]:  # it numbers the rows
            self._values[:, 0] = 0
        self._columns = np.array([n for n, _ in readings])
        self._numeric = numeric
        self._usually_filled = [
            n for n in range(len(edges[0].cells)) if sum(bool(row.cells[n]) for row in edges) * 2 > len(edges)
        ]

    def check(self, candidates: list[_Candidate]) -> _Findings:
        found = _Findings()
        self._scan(candidates, self._values, found, backwards=False)
        # A total may also stand above its rows.
        rest = [row for row in candidates if (row.label or (row.index == 0 and len(self._values) > 3))]
        below = {row.index for row in found.totals}
        if rest := [row for row in reversed(rest) if row.index not in below]:
            values = self._values.copy()
            values[list(below)] = 0
            self._scan(rest, values[::-1], found, backwards=True)
        # A name such as the company Total comes in many rows, of which a few add up by chance.
        adding_up = Counter(row.label for row in found.totals)
        in_all = Counter(row.label for row in candidates)
        found.totals = [
            row for row in found.totals if not row.label or adding_up[row.label] * 2 >= in_all[row.label]
        ]
        left_out = {row.index for row in found.totals}
        found.totals.sort(key=lambda row: row.index)
        found.unproven = [row for row in candidates if row.index not in left_out and self._is_clear(row)]
        return found

    def _scan(self, candidates: list[_Candidate], values: Any, found: _Findings, *, backwards: bool) -> None:
        import numpy as np

        running, rows, position = np.zeros(values.shape[1]), 0, 0
        starts = [(running, 0)]  # the sums and the number of rows where a group may have begun
        for row in candidates:
            at = len(values) - 1 - row.index if backwards else row.index
            running, rows, position = running + values[position:at].sum(axis=0), rows + at - position, at + 1
            groups = [(running - sums, rows - before) for sums, before in starts if rows > before]
            adds_up = any(self._adds_up(row, values[at], sums, size) for sums, size in reversed(groups))
            if adds_up and (row.label or self._has_only_numbers(row)):
                found.totals.append(row)
            else:
                running, rows = running + values[at], rows + 1
                if not adds_up and not self._is_clear(row):
                    continue
                if adds_up:
                    (found.series if self._is_series(row) else found.unlabelled).append(row)
            starts = [starts[0], *starts[1:][-_MOST_STARTS:], (running, rows)]

    def _has_gaps(self, row: _Candidate) -> bool:
        return any(not row.cells[n] for n in self._usually_filled)

    def _has_only_numbers(self, row: _Candidate) -> bool:
        """Whether the row lacks the names and dates that the others have."""
        worded = [n for n in self._usually_filled if n not in self._numeric]
        return bool(worded) and not any(row.cells[n] for n in worded)

    def _is_clear(self, row: _Candidate) -> bool:
        """Whether the label alone is reason to doubt that the row is data."""
        if not row.label or not any(row.cells[n] for n in self._numeric):
            return False
        return bool(CLEAR_TOTAL_LABEL.search(row.label)) or self._has_gaps(row)

    def _adds_up(self, row: _Candidate, own: Any, sums: Any, size: int) -> bool:
        if row.label and AVERAGE_LABEL.search(row.label):
            sums = sums / size
        tolerance = 0.011 + abs(own) * 1e-4 if row.label else 0.001 + abs(own) * 1e-12
        equal = (own != 0) & (abs(own - sums) <= tolerance)
        if not equal.any():
            return False
        matched, given = len(set(self._columns[equal])), len(set(self._columns[own != 0]))
        if row.label:
            # With one row above it, any name that holds the word would pass for a total by chance.
            if size == 1:
                return self._is_clear(row) and (matched == given or self._has_gaps(row))
            return self._is_clear(row) or matched * 2 >= given
        # Single digits often add up by chance.
        has_gaps = self._has_gaps(row)
        is_telling = (
            has_gaps or abs(own[equal]).max() >= 10 or (size > 2 and row.index == len(self._values) - 1)
        )
        return size > 1 and matched * 2 > given - has_gaps and bool(is_telling)

    def _is_series(self, row: _Candidate) -> bool:
        """Whether the row is the third of a series such as 10, 20, 30, which seldom ends in a total."""
        if row.index != 2 or self._has_gaps(row):
            return False
        return bool((2 * self._values[1] == self._values[0] + self._values[2]).all())


def _marks(cells: list[str]) -> str:
    """The decimal marks that a column with these cells may have."""
    for mark in ".,":
        if any(re.search(rf"\{mark}(\d\d?|\d{{4,}})\D*$", cell) for cell in cells):
            return mark
    return ".," if any(re.search("[.,]", cell) for cell in cells) else "."
