"""Which steps a step names. Inside `steps` a sibling hides an outer step, and `for_each` binds two names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from goalgraph.plan.references import Reference, references, rename

BOUND_NAMES = ("item", "index")
_BODY_TEMPLATES = ("description", "args", "when", "subgoal", "ask")


def stated_needs(spec: dict[str, Any]) -> list[str]:
    return [*spec.get("depends_on", ()), *spec.get("input_from", ())]


def mentions(spec: dict[str, Any]) -> tuple[list[str], list[Reference]]:
    """The dependencies and references by which a step, with all that is nested in it, reaches outside."""
    stated = stated_needs(spec)
    found: list[Reference] = []
    for key in _BODY_TEMPLATES:
        if key in spec:
            found += references(spec[key])
    if "steps" in spec:
        siblings = {child["id"] for child in spec["steps"]}
        inner = references(spec.get("answer"))
        for child in spec["steps"]:
            child_stated, child_found = mentions(child)
            stated += (name for name in child_stated if name not in siblings)
            inner += child_found
        found += (reference for reference in inner if reference.name not in siblings)
    if "for_each" in spec:
        found = [*references(spec["for_each"]), *(each for each in found if each.name not in BOUND_NAMES)]
    return stated, found


def renamed(spec: dict[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """The step with its dependencies and references pointed at other ids."""
    step = dict(spec)
    if "depends_on" in spec:
        step["depends_on"] = [names.get(name, name) for name in spec["depends_on"]]
    if "input_from" in spec:
        step["input_from"] = {names.get(name, name): need for name, need in spec["input_from"].items()}
    if "for_each" in spec:
        step["for_each"] = rename(spec["for_each"], names)
        names = {old: new for old, new in names.items() if old not in BOUND_NAMES}
    for key in _BODY_TEMPLATES:
        if key in spec:
            step[key] = rename(spec[key], names)
    if "steps" in spec:
        siblings = {child["id"] for child in spec["steps"]}
        names = {old: new for old, new in names.items() if old not in siblings}
        step["steps"] = [renamed(child, names) for child in spec["steps"]]
        if "answer" in spec:
            step["answer"] = rename(spec["answer"], names)
    return step


def nested(spec: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The step, and all that are written within it."""
    yield spec
    for child in spec.get("steps", ()):
        yield from nested(child)
