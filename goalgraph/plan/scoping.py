"""Which steps a step names. Inside `steps` a sibling hides an outer step, and `for_each` binds two names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from goalgraph.plan.references import OptionalReference, Reference, references, rename

if TYPE_CHECKING:
    from goalgraph.plan.code import Code

BOUND_NAMES = ("item", "index")
_BODY_TEMPLATES = ("description", "args", "when", "subgoal", "ask")


def code_in(spec: Mapping[str, Any]) -> Iterator[tuple[str, Code]]:
    """The step's own pieces of Python, each with its key."""
    for key in ("code", "expect", "when"):
        source = spec.get(key)
        if key == "when":
            source = source.get("code") if isinstance(source, dict) else None
        if isinstance(source, str):
            from goalgraph.plan.code import read_code

            yield key, read_code(source)


def is_per_item(when: Any) -> bool:
    """Whether a fan-out's `when` is tested for each item, and not once for the whole step."""
    return any(reference.name in BOUND_NAMES for reference in mentions({"when": when})[1])


def stated_needs(spec: dict[str, Any]) -> list[str]:
    return [*spec.get("depends_on", ()), *spec.get("input_from", ())]


def mentions(spec: dict[str, Any]) -> tuple[list[str], list[Reference]]:
    """The dependencies and references by which a step, with all that is nested in it, reaches outside."""
    stated = stated_needs(spec)
    found: list[Reference] = []
    for key in _BODY_TEMPLATES:
        if key in spec and not (key == "when" and is_code_condition(spec[key])):
            found += references(spec[key])
    if "code" in spec or "expect" in spec or "when" in spec:
        for key, code in code_in(spec):
            found += (read for read in code.reads if not _is_own_name(read, key, spec))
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


def names_read(spec: dict[str, Any]) -> set[str]:
    """The steps whose outputs this one gets. A direct call or code gets none for a mere `depends_on`."""
    stated, found = mentions(spec)
    return {*(() if "tool" in spec or "code" in spec else stated), *(each.name for each in found)}


def is_code_condition(when: Any) -> bool:
    return isinstance(when, dict) and "code" in when


def _is_own_name(read: Reference, key: str, spec: Mapping[str, Any]) -> bool:
    """Whether the name is the step's output, in `expect`, or only happens to be the same as its id."""
    is_own_id = read.name == spec.get("id")
    if key == "expect" and (read.name == "output" or (is_own_id and "for_each" not in spec)):
        return True
    return is_own_id and type(read) is OptionalReference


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
    for key, code in code_in(spec):
        outer = {read.name for read in code.reads if not _is_own_name(read, key, spec)}
        if key == "expect" and spec["id"] != "output":
            outer.add(spec["id"])
        source = code.renamed({name: names[name] for name in outer if name in names})
        step[key] = {"code": source} if key == "when" else source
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
