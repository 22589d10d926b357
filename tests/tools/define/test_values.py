import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import itertools
import json
import pathlib
import sqlite3
import uuid

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from goalgraph import events as ev
from goalgraph.record.codec import decode_event, encode_event
from goalgraph.tools.define import values
from goalgraph.tools.define.values import BadValue, json_form
from tests.support.tool_run import tool_run


class Colour(enum.StrEnum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: float
    seen: set


class Account(BaseModel):
    opened: datetime.date
    key: SecretStr


class Plain:
    def __init__(self):
        self.size, self._private = 1, 2


def sqlite_row():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute("select 1 as n").fetchone()


FORMS = [
    (datetime.datetime(2026, 1, 2, 3, tzinfo=datetime.UTC), "2026-01-02T03:00:00+00:00"),
    (datetime.timedelta(minutes=1), 60.0),
    ("é".encode(), "é"),
    (b"\xff\x00", "data:application/octet-stream;base64,/wA="),
    (b"\x89PNG\r\n", "data:image/png;base64,iVBORw0K"),
    ({10, 9, "a", (1,)}, [9, 10, "a", [1]]),
    ([float("nan"), float("-inf"), -0.0], ["NaN", "-Infinity", -0.0]),
    ({"a\ud800": "\ud83d\ude00\udc00"}, {"a\ufffd": "😀\ufffd"}),
    ({1: 1, None: 2, (1, 2): 3, Colour.RED: 4}, {"1": 1, "null": 2, "[1, 2]": 3, "red": 4}),
    (Point(1.5, {2, 1}), {"x": 1.5, "seen": [1, 2]}),
    (Account(opened="2026-01-01", key="hidden"), {"opened": "2026-01-01", "key": "**********"}),
    (collections.namedtuple("Pair", "a b")(1, 2), {"a": 1, "b": 2}),
    (collections.Counter("aa"), {"a": 2}),
    (numpy.array([[1.0, numpy.nan]]), [[1.0, "NaN"]]),
    ([numpy.int64(3), numpy.float32(0.5), numpy.bool_(True), numpy.str_("s")], [3, 0.5, True, "s"]),
    (numpy.array(["2026-01-01"], dtype="datetime64[ns]"), ["2026-01-01T00:00:00.000000000"]),
    ([decimal.Decimal("1.10"), fractions.Fraction(1, 3), 2j], ["1.10", "1/3", "2j"]),
    ([uuid.UUID(int=0), pathlib.PurePosixPath("a/b")], ["00000000-0000-0000-0000-000000000000", "a/b"]),
    ([2**80, 10**5000], [2**80, "1" + "0" * 5000]),
    (range(3), [0, 1, 2]),
    (sqlite_row(), {"n": 1}),
    (Plain(), {"size": 1}),
    (object(), "<object object>"),
]


def after_a_resume(value):
    return decode_event(encode_event(ev.StepDone(step="a", output=value))).output


@pytest.mark.parametrize("number", range(len(FORMS)))
def test_each_value_has_one_form_before_and_after_a_resume(number):
    value, form = FORMS[number]
    assert repr(json_form(value)) == repr(form) == repr(after_a_resume(json_form(value)))


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.recursive(
        st.none() | st.floats() | st.integers() | st.text(st.characters()) | st.binary() | st.datetimes(),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
        max_leaves=10,
    )
)
def test_the_form_is_strict_json_and_final(value):
    form = json_form(value)
    assert json.loads(json.dumps(form, allow_nan=False, ensure_ascii=False).encode()) == form
    assert json_form(form) == form == after_a_resume(form)


def test_what_has_no_form_is_refused_by_name():
    loop, doubled = [], ["x"]
    loop.append(loop)
    for _ in range(60):
        doubled = [doubled, doubled]
    for value, reason in [
        (loop, "100 deep"),
        (doubled, "64 MiB"),
        ("x" * (64 * 2**20 + 1), "64 MiB"),
        (range(10**20), "64 MiB"),
        (itertools.repeat("x" * 10_000), "64 MiB"),
        ({1: "a", "1": "b"}, "two keys"),
    ]:
        with pytest.raises(BadValue, match=reason):
            json_form(value)


def test_the_limit_counts_bytes(monkeypatch):
    monkeypatch.setattr(values, "MAX_OUTPUT_BYTES", 100)
    assert json_form("é" * 50) == "é" * 50
    with pytest.raises(BadValue):
        json_form("é" * 51)


@pytest.mark.anyio
async def test_bytes_pass_from_tool_to_tool_and_a_result_is_a_snapshot():
    kept = []

    def make():
        kept.append(b"\xff\xfe\x00")
        return kept

    def measure(data: bytes):
        return len(data)

    async with tool_run([make, measure]) as run:
        first = await run.call("make")
        await run.call("make")
        assert len(first.value) == 1
        assert (await run.call("measure", data=first.value[0])).value == 3
