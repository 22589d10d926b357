"""Why a run took as long as it did, and why it failed, as JSON data."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

import msgspec

from goalgraph import events as ev
from goalgraph.record import RunRecord
from goalgraph.views.pieces import Piece, critical_path, pieces_of
from goalgraph.views.savings import savings
from goalgraph.views.timeline import Row, length, ready_at, stops, timeline

WAITS = {
    "input": "an input",
    "slot": "a slot",
    "lock": "a lock",
    "level": "its level",
    "replan": "a replan",
    "rate_limit": "a rate limit",
    "concurrency": "a cap on calls",
    "retry": "a retry",
    "person": "a person",
    "message": "a message",
    "stopped": "a resume",
    "scheduler": "the scheduler",
}


def why_json(record: RunRecord) -> dict[str, Any]:
    pieces = pieces_of(record)
    return explain(record, pieces, timeline(record, pieces))


def explain(record: RunRecord, pieces: list[Piece], rows: list[Row]) -> dict[str, Any]:
    path = critical_path(pieces)
    parts = _parts([pieces[index] for index in path.chain])
    steps = _steps(record, pieces, rows)
    waits: Counter[str] = Counter()
    for step in steps:
        waits.update(step["waits"])
    work = [(piece.start, piece.end) for piece in pieces if piece.kind not in WAITS]
    total_work = sum(end - start for start, end in work)
    return {
        "run_id": record.run_id,
        "status": record.status,
        "stop_reason": record.stop_reason,
        "seconds": record.seconds,
        "stopped": length(stops(record)),
        "overhead": record.seconds
        - length([*stops(record), *((piece.start, piece.end) for piece in pieces)]),
        "total_work": total_work,
        "parallelism": total_work / (length(work) or 1),
        "critical_path": {
            "seconds": path.seconds,
            "steps": list(dict.fromkeys(part["step"] for part in parts if part["step"] is not None)),
            "parts": parts,
        },
        "model_seconds": sum(row.spent("model") for row in rows),
        "tool_seconds": sum(row.spent("tool") for row in rows),
        "waits": {kind: waits[kind] for kind in WAITS if waits[kind]},
        "steps": steps,
        "savings": []
        if record.status == "running"
        else msgspec.to_builtins(savings(record, pieces, path.chain)),
        "failures": _failures(record),
    }


def _parts(chain: list[Piece]) -> list[dict[str, Any]]:
    """A step that is entered several times is one part, at its last place."""
    parts: dict[object, dict[str, Any]] = {}
    if chain and chain[0].release:  # a step that began while the plan was written, or new information
        kind = "planning" if chain[0].kind == "step" else "person"
        parts["release"] = {"kind": kind, "step": None, "seconds": chain[0].release}
    for number, piece in enumerate(chain):
        key = number if piece.step is None else (piece.kind, piece.step, piece.attempt)
        before = parts.pop(key, {"seconds": 0.0})
        parts[key] = {"kind": piece.kind, "step": piece.step, "seconds": before["seconds"] + piece.seconds}
    return list(parts.values())


def _steps(record: RunRecord, pieces: list[Piece], rows: list[Row]) -> list[dict[str, Any]]:
    steps: dict[str, dict[str, Any]] = {}
    for piece in pieces:
        if piece.step is not None and piece.step not in steps:
            inputs = [need for need, through in piece.needs.items() if through]
            last = max(inputs, key=lambda need: pieces[need].end, default=None)
            others = [pieces[need].end for need, through in piece.needs.items() if not through]
            waited = ready_at(piece, pieces) - max([piece.release, *others])
            steps[piece.step] = {
                "id": piece.step,
                "seconds": 0.0,
                "waits": {"input": waited} if last is not None and waited > 0 else {},
                "last_input": None if last is None else piece.needs[last],
            }
    for row in rows:
        if row.step is not None:
            step = steps[row.step]
            step["seconds"] += row.spent("step")
            for kind in dict.fromkeys(kind for kind, _, _ in row.segments if kind in WAITS):
                step["waits"][kind] = step["waits"].get(kind, 0.0) + row.spent(kind)
    return list(steps.values())


def _failures(record: RunRecord) -> list[dict[str, Any]]:
    """Each failure that stands, with what the replanner made of it and the steps that it took down."""
    if record.status == "succeeded":
        return []
    failed = {step.id: step for step in record.plan_steps() if step.status == "failed"}
    skipped: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
    for step in record.plan_steps():
        if step.status == "skipped" and (cause := step.skip_cause) is not None:
            fallen = (n for n in step.node.needs if n == cause or record.steps[n].skip_cause == cause)
            skipped[cause].append({"step": step.id, "through": next(fallen, cause)})
    abandoned = {
        step_id: replan.ended.reason
        for replan in record.replans
        if isinstance(replan.ended, ev.ReplanAbandoned)
        for step_id in replan.errors
    }
    return [
        {
            "step": step.id,
            "error": step.error,
            "optional": bool(step.node.spec.get("optional")),
            "replan_abandoned": abandoned.get(step.id),
            "skipped": skipped[step.id],
        }
        for step in sorted(failed.values(), key=lambda step: (not skipped[step.id], step.finished or 0))
    ]
