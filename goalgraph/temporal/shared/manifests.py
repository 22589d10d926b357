"""An order as it travels from a client to the workers, through shared storage."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from goalgraph import events as ev
from goalgraph.errors import InputError
from goalgraph.journal.segments import FORMAT, Segments
from goalgraph.journal.store import Store
from goalgraph.record import RunRecord, fold
from goalgraph.record.codec import encode
from goalgraph.redaction import SHORTEST_SECRET, environment_secrets
from goalgraph.runs.launching import Order
from goalgraph.runs.orders import Rerun, Resume
from goalgraph.runs.secrets import written_secrets
from goalgraph.temporal.shared.messages import decode


class _Versioned(Struct):
    format: int


class Manifest(_Versioned, omit_defaults=True):
    run_id: str
    created: float
    backend: str
    goal: dict[str, Any]  # as it was asked for. Each worker confines it to what it offers
    workspace: str  # the client's, where a resume looks for the goal file
    source: str | None = None
    role: str | None = None
    needs_model: bool | None = None
    estimates: dict[str, float] = {}
    records: list[str] = []  # which of "past", "earlier" and "rerun" lie beside it
    events: list[ev.Answered | ev.Informed] = []  # with which a resume goes on
    force: bool = False
    from_steps: list[str] = []
    repeat: bool = False


def ticket_for(order: Order, run_id: str, created: float, backend: str) -> Manifest:
    """Raises InputError for what can't leave this process."""
    if order.deps is not None:
        raise InputError("`deps` are never stored, so they can't reach Temporal's workers. Give them there")
    if order.tools:
        raise InputError("on Temporal, tools live on the workers: a goal can name them, but not bring them")
    goal, opening = order.goal, order.opening
    source = str(goal.source) if goal.source else None
    manifest = Manifest(
        FORMAT, run_id, created, backend, goal.to_dict(), str(goal.workspace), source, order.role
    )
    manifest.needs_model = order.needs_model
    if isinstance(opening, Resume):
        manifest.events = [event for event in opening.events if isinstance(event, ev.Answered | ev.Informed)]
        manifest.force = opening.force
    elif isinstance(opening, Rerun):
        manifest.from_steps, manifest.repeat = list(opening.from_steps), opening.repeat
    places = [f"{place} holds one" for place in written_secrets(manifest.goal) if "#" not in place]
    refuse_keys([manifest.goal, [event.to_dict() for event in manifest.events]], places)
    return manifest


def refuse_keys(data: Any, places: list[str] | None = None) -> None:
    text = json.dumps(data)
    known = (secret for secret in environment_secrets() if len(secret) >= SHORTEST_SECRET)
    if not places and any(json.dumps(secret)[1:-1] in text for secret in known):
        places = ["the value of a secret environment variable is written in it"]
    if places:
        raise InputError(
            "on Temporal, keys live on the workers and none is sent to them. Leave it out", places
        )


def send(manifest: Manifest, order: Order, store: Store, segments: Segments) -> None:
    """The records that it needs go along as they are stored, without their secrets."""
    runs = {
        "past": manifest.run_id if isinstance(order.opening, Resume) else None,
        "earlier": order.earlier.run_id if order.earlier else None,
        "rerun": order.opening.recalled.record.run_id if isinstance(order.opening, Rerun) else None,
    }
    for name, run_id in runs.items():
        if run_id is not None:
            manifest.records.append(name)
            segments.storage.create(
                f"{segments.launch}/{name}", b"".join(store.export(run_id) if run_id else ())
            )
    manifest.estimates = store.estimates()
    segments.storage.create(f"{segments.launch}/ticket", encode(manifest))


def receive(segments: Segments) -> Manifest | None:
    data = segments.storage.read(f"{segments.launch}/ticket")
    if data is None:
        return None
    if (written := decode(data, _Versioned).format) != FORMAT:
        raise InputError(
            f"the client writes shared storage in format {written}, and a worker reads format {FORMAT}. "
            "Use the same release of goalgraph on both"
        )
    manifest: Manifest = decode(data, Manifest)
    return manifest


def attached_record(segments: Segments, name: str, read: Callable[[bytes], ev.Event]) -> RunRecord:
    data = segments.storage.read(f"{segments.launch}/{name}") or b""
    return fold(read(line) for line in data.split(b"\n") if line)
