"""A layered layout from left to right, for the SVG and the page alike.

A step's column is its level. An edge that skips columns passes through a thin placeholder in each, which it
shares with the other edges of its source or target. Sweeps first order each column to avoid crossings, and
then align its members with their neighbours.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from math import ceil, sqrt
from typing import NamedTuple

from goalgraph.plan import analysis
from goalgraph.views.graph import Box

BOX_WIDTH, BOX_HEIGHT = 208, 68
COLUMN_GAP, ROW_GAP = 56, 18
_LANE = 12
_MAX_PLACEHOLDERS = 20_000
_MAX_IN_ONE_COLUMN = 6


class Layout(NamedTuple):
    places: dict[str, tuple[int, int]]  # step -> its column and the height of its middle
    routes: dict[tuple[str, str], list[int]]  # edge -> its height in each column that it skips
    columns: int
    height: int


def levels(boxes: Iterable[Box]) -> dict[str, int]:
    return analysis.levels(dict(_shape(boxes)))


def lay_out(boxes: Iterable[Box]) -> Layout:
    """Place the boxes and route their edges. Edges from outside these boxes are ignored."""
    return _lay_out(_shape(boxes))


def _shape(boxes: Iterable[Box]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    inputs = {box.id: box.needs + box.lost_needs for box in boxes}
    return tuple((step, tuple(need for need in needs if need in inputs)) for step, needs in inputs.items())


@lru_cache(maxsize=64)  # a live page asks again at each event, and the shape seldom changes
def _lay_out(shape: tuple[tuple[str, tuple[str, ...]], ...]) -> Layout:
    needs = dict(shape)
    if not any(needs.values()):
        return _grid(list(needs))
    layers = _Layers(needs)
    sweeps = max(1, min(6, 60_000 // layers.size))
    layers.order(sweeps)
    heights = layers.align(sweeps)
    return Layout(
        {step: (layers.level[step], heights[index]) for index, step in enumerate(needs)},
        {edge: [heights[member] for member in lane] for edge, lane in layers.lanes.items()},
        len(layers.columns),
        max(heights) + BOX_HEIGHT // 2,
    )


def _grid(steps: list[str]) -> Layout:
    rows = max(1, len(steps) if len(steps) <= _MAX_IN_ONE_COLUMN else ceil(sqrt(len(steps) * 2)))
    pitch = BOX_HEIGHT + ROW_GAP
    places = {step: (n // rows, n % rows * pitch + BOX_HEIGHT // 2) for n, step in enumerate(steps)}
    return Layout(places, {}, max(1, ceil(len(steps) / rows)), rows * pitch - ROW_GAP)


class _Layers:
    """The columns of a layout. Their members are numbered: the steps first, then the placeholders."""

    def __init__(self, needs: dict[str, tuple[str, ...]]) -> None:
        self.level = analysis.levels(needs)
        self.steps = len(needs)
        self.columns: list[list[int]] = [[] for _ in range(max(self.level.values()) + 1)]
        self.left: list[list[int]] = []
        self.right: list[list[int]] = []
        self.lanes: dict[tuple[str, str], list[int]] = {}
        member = {step: self._add(self.level[step]) for step in needs}

        fan_out = Counter(need for inputs in needs.values() for need in inputs)
        placeholders: dict[tuple[int, int], int] = {}
        links: dict[tuple[int, int], None] = {}
        budget = _MAX_PLACEHOLDERS * 10
        for step, inputs in needs.items():
            for need in inputs:
                skipped = range(self.level[need] + 1, self.level[step])
                budget -= len(skipped)
                lane = []
                if skipped and budget > 0 and len(placeholders) < _MAX_PLACEHOLDERS:
                    owner = member[need] if fan_out[need] >= len(inputs) else ~member[step]
                    for column in skipped:
                        if (owner, column) not in placeholders:
                            placeholders[owner, column] = self._add(column)
                        lane.append(placeholders[owner, column])
                    self.lanes[need, step] = lane
                links.update(dict.fromkeys(pairwise([member[need], *lane, member[step]])))
        for source, target in links:
            self.right[source].append(target)
            self.left[target].append(source)
        self.size = len(self.left) + len(links)

    def _add(self, column: int) -> int:
        self.columns[column].append(len(self.left))
        self.left.append([])
        self.right.append([])
        return len(self.left) - 1

    def _sweeps(self, rounds: int) -> Iterable[tuple[list[int], list[list[int]]]]:
        """Each column in sweep order (right, left, right again), with the neighbours to line it up with."""
        for turn in range(rounds * 2 + 1):
            side = self.right if turn % 2 else self.left
            for column in self.columns[::-1] if turn % 2 else self.columns:
                yield column, side

    def order(self, rounds: int) -> None:
        place = [0.0] * len(self.left)
        for column in self.columns:
            self._number(column, place)
        for column, side in self._sweeps(rounds):
            means = {member: _mean(side[member], place, place[member]) for member in column}
            column.sort(key=means.__getitem__)
            self._number(column, place)

    @staticmethod
    def _number(column: list[int], place: list[float]) -> None:
        for position, member in enumerate(column):
            place[member] = (position + 0.5) / len(column)

    def align(self, rounds: int) -> list[int]:
        heights = [0.0] * len(self.left)
        for column in self.columns:
            self._pack(column, [0.0] * len(column), heights)
        for column, side in self._sweeps(rounds):
            self._pack(column, [_mean(side[member], heights, heights[member]) for member in column], heights)
        top = min(heights) - BOX_HEIGHT / 2
        return [round(height - top) for height in heights]

    def _pack(self, column: list[int], targets: list[float], heights: list[float]) -> None:
        """Set the heights nearest to `targets` that keep the order and the gaps (isotonic regression)."""
        offsets, filled = [], 0.0
        for member in column:
            room = BOX_HEIGHT + ROW_GAP if member < self.steps else _LANE
            offsets.append(filled + room / 2)
            filled += room
        blocks: list[tuple[float, int]] = []  # members that touch: the sum of their targets, and their count
        for target, offset in zip(targets, offsets, strict=True):
            total, size = target - offset, 1
            while blocks and blocks[-1][0] * size > total * blocks[-1][1]:
                above = blocks.pop()
                total, size = total + above[0], size + above[1]
            blocks.append((total, size))
        shifts = (total / size for total, size in blocks for _ in range(size))
        for member, offset, shift in zip(column, offsets, shifts, strict=True):
            heights[member] = offset + shift


def _mean(members: Sequence[int], values: list[float], default: float) -> float:
    return sum(map(values.__getitem__, members)) / len(members) if members else default
