"""Plain data from pandas. The `python` tool runs this file as text, so it imports nothing of goalgraph."""

from collections.abc import Iterable
from typing import Any


def pandas_data(value: Any) -> Any:
    """A frame as rows, and a series as a list or an object. Missing cells become None.

    A series whose labels repeat can't be an object, so it becomes rows too.
    """
    index = value.index
    is_labelled = any(name is not None for name in index.names) or index.dtype.kind != "i"
    if value.ndim == 1:
        if index.is_unique:
            return dict(zip(index, _cells(value), strict=True)) if is_labelled else _cells(value)
        value, is_labelled = value.to_frame("value" if value.name is None else value.name), True
    if is_labelled:
        value = value.reset_index(allow_duplicates=True)
    columns = [_cells(value.iloc[:, place]) for place in range(value.shape[1])]
    names = _distinct(value.columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _cells(series: Any) -> list[Any]:
    return [
        None if gone else cell for cell, gone in zip(series.tolist(), series.isna().tolist(), strict=True)
    ]


def _distinct(names: Iterable[Any]) -> list[Any]:
    """A repeated name gets a number, as when pandas reads a CSV file: `a`, `a.1`."""
    given = list(names)
    taken = set(given)
    result: dict[Any, None] = {}
    for name in given:
        free, number = name, 0
        while free in result or (number and free in taken):
            number += 1
            free = f"{name}.{number}"
        result[free] = None
    return list(result)
