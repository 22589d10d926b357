import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph import events as ev
from goalgraph import run, tool
from goalgraph.errors import StoreError
from goalgraph.journal.large_values import LARGE, Unpacker, pack
from goalgraph.journal.shared_log import Segments, SharedStorage
from goalgraph.journal.store import Store
from goalgraph.record import encode_event
from tests.support.runs import goal_of, step

TEXTS = st.sampled_from(["", "a", "\0" + "0" * 32, '"\\\t\n€', "\ud800"])
LEAVES = st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
VALUES = st.recursive(
    LEAVES | TEXTS.map(lambda text: text * LARGE),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=12,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(VALUES, st.integers(0, 9))
def test_any_event_comes_back_as_it_was(value, depth):
    for _ in range(depth):
        value = [value]
    event, values = ev.StepDone(step="a", output=value), {}
    line = pack(encode_event(event), values)
    unpacker = Unpacker(values.get)
    assert unpacker.event(line) == event
    assert json.loads(unpacker.line(line)) == json.loads(encode_event(event))


@tool
def long_text() -> str:
    """A long text."""
    return "Hopper " * LARGE


def test_large_values_are_exported_checked_and_deleted_with_their_run(tmp_path):
    for _ in range(2):
        run(goal_of(step("a", "long_text")), tools=[long_text], store=tmp_path, model="none")
    with Store(tmp_path) as store:
        last, first = (each.run_id for each in store.runs())
        assert b"".join(store.export(first)) == b"".join(encode_event(e) + b"\n" for e in store.events(first))
        store.delete(first)
        assert store.record(last).answer == "Hopper " * LARGE
        with closing(sqlite3.connect(store.path)) as connection, connection:
            assert connection.execute("UPDATE large_values SET data = '\"Lovelace\"'").rowcount == 1
        with pytest.raises(StoreError, match="is damaged: its large value"):
            store.record(last)


def test_a_shared_log_of_format_1_is_read_and_continued_in_that_format(tmp_path):
    segments = Segments(SharedStorage(str(tmp_path)), "0/0")
    line = encode_event(ev.Informed(text="x" * LARGE))
    segments.storage.create("0/0/log/00000000", b"goalgraph log, format 1\n" + line)
    assert segments.read(0) == [[line]]
    segments.append(1, [line])
    assert segments.storage.read("0/0/log/00000001") == line
