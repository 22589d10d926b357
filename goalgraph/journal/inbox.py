"""Events that other processes leave for a run's owner: a cancel, a decision, new information.

The owner removes a message in the same commit that holds its event, so each takes effect exactly once.
"""

from __future__ import annotations

from collections.abc import Sequence

from goalgraph import events as ev
from goalgraph.journal.store import Store
from goalgraph.record import decode_event, encode_event


def post(store: Store, run: str, events: Sequence[ev.Event]) -> list[int]:
    """Leave events for the run's owner, and return their message numbers."""
    number, _ = store.locate(run)
    with store.database.writing() as connection:
        insert = "INSERT INTO inbox (run, event) VALUES (?, ?)"
        return [connection.execute(insert, (number, encode_event(event))).lastrowid or 0 for event in events]


def is_unread(store: Store, messages: Sequence[int]) -> bool:
    """Whether any of these messages is still in the inbox."""
    with store.database.reading() as connection:
        query = "SELECT 1 FROM inbox WHERE number BETWEEN ? AND ?"
        return connection.execute(query, (messages[0], messages[-1])).fetchone() is not None


def withdraw(store: Store, messages: Sequence[int]) -> bool:
    """Delete messages after becoming the run's owner. Returns False if the last owner had handled them."""
    with store.database.writing() as connection:
        statement = "DELETE FROM inbox WHERE number BETWEEN ? AND ?"
        return connection.execute(statement, (messages[0], messages[-1])).rowcount > 0


def unread(store: Store) -> list[tuple[int, int, ev.Event]]:
    """Every message in the store, as its number, its run's number and its event."""
    with store.database.reading() as connection:
        rows = connection.execute("SELECT number, run, event FROM inbox ORDER BY number").fetchall()
    return [(number, run, decode_event(data)) for number, run, data in rows]
