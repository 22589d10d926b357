"""The manifest of a launch: the client's request, as the workers read it from shared storage."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from goalgraph import events as ev
from goalgraph.errors import InputError
from goalgraph.journal import shapes
from goalgraph.journal.plans import kept_for
from goalgraph.journal.shared_log import FORMAT, Segments
from goalgraph.journal.store import Store
from goalgraph.record import RunRecord, fold
from goalgraph.record.codec import encode
from goalgraph.record.shared_plan import SharedPlan
from goalgraph.redaction import SHORTEST_SECRET, environment_secrets
from goalgraph.runs.backend import LaunchRequest
from goalgraph.runs.rerun import Rerun
from goalgraph.runs.resume import Resume
from goalgraph.runs.secrets import written_secrets
from goalgraph.temporal.shared.messages import decode

Brought = ev.Answered | ev.Informed | ev.UndoStarted


class _Versioned(Struct):
    format: int


class Manifest(_Versioned, omit_defaults=True):
    run_id: str
    created: float
    backend: str
    goal: dict[str, Any]  # as the client gave it. Each worker applies its policy
    workspace: str  # the client's, where a resume looks for the goal file
    source: str | None = None
    role: str | None = None
    needs_model: bool | None = None
    estimates: dict[str, float] = {}
    shapes: dict[str, tuple[str, str]] = {}
    plans: list[SharedPlan] = []  # those that the client's store keeps for a goal of this text
    records: list[str] = []  # the attached ones: "past" (resumed), "earlier" (followed up), "rerun"
    events: list[Brought] = []  # the decisions that a resume brings
    force: bool = False
    from_steps: list[str] = []
    repeat: bool = False


def describe(request: LaunchRequest, run_id: str, created: float, backend: str) -> Manifest:
    """The request's manifest. Raises InputError for what can't leave this process."""
    if request.deps is not None:
        raise InputError("`deps` are never stored, so they can't reach Temporal's workers. Give them there")
    if request.tools:
        raise InputError("on Temporal, tools live on the workers: a goal can name them, but not bring them")
    goal = request.goal
    manifest = Manifest(FORMAT, run_id, created, backend, goal.to_stored(), str(goal.workspace))
    manifest.source = str(goal.source) if goal.source else None
    manifest.role, manifest.needs_model = request.role, request.needs_model
    if isinstance(request, Resume):
        manifest.events = [event for event in request.events if isinstance(event, Brought)]
        manifest.force = request.force
    elif isinstance(request, Rerun):
        manifest.from_steps, manifest.repeat = list(request.from_steps), request.repeat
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


def write(manifest: Manifest, request: LaunchRequest, store: Store, segments: Segments) -> None:
    """Write the manifest, and attach the records that it needs. Being stored, they hold no secrets."""
    runs = {
        "past": manifest.run_id if isinstance(request, Resume) else None,
        "earlier": request.follows.run_id if request.follows else None,
        "rerun": request.original.run_id if isinstance(request, Rerun) else None,
    }
    for name, run_id in runs.items():
        if run_id is not None:
            manifest.records.append(name)
            data = b"".join(
                segments.packed(line[:-1]) + b"\n" for line in (store.export(run_id) if run_id else ())
            )
            segments.storage.create(f"{segments.launch}/{name}", data)
    manifest.estimates = store.estimates()
    manifest.plans = kept_for(store, request.goal.goal) if request.goal.reuse_plan else []
    manifest.shapes = dict(shapes.known(store.database))
    segments.storage.create(f"{segments.launch}/ticket", encode(manifest))


def read(segments: Segments) -> Manifest | None:
    data = segments.storage.read(f"{segments.launch}/ticket")
    if data is None:
        return None
    if (written := decode(data, _Versioned).format) > FORMAT:
        raise InputError(
            f"the client writes shared storage in format {written}, and a worker reads up to {FORMAT}. "
            "Use the same release of goalgraph on both"
        )
    manifest: Manifest = decode(data, Manifest)
    return manifest


def attached_record(segments: Segments, name: str, parse: Callable[[bytes], ev.Event]) -> RunRecord:
    data = segments.storage.read(f"{segments.launch}/{name}") or b""
    unpacker = segments.unpacker()
    return fold(parse(unpacker.line(line)) for line in data.split(b"\n") if line)
