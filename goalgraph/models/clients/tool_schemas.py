"""Rewrites a tool's JSON Schema into one that providers accept. One that they refuse fails the request.

A rewritten schema may allow more than the tool's own, by which every call is still checked.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

Schema = dict[str, Any]

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_BRANCHES = ("anyOf", "oneOf", "allOf")
_SINGLE = ("items", "additionalProperties", "not", "contains")
_PLAIN_TYPES = ("string", "number", "integer", "boolean", "object", "array")
_DEEPEST = 8


def with_subschemas(schema: Mapping[str, Any], change: Callable[[Any], Any]) -> Schema:
    """A copy of the schema in which each schema directly inside it is changed."""
    changed = dict(schema)
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, Mapping):
            changed[key] = {name: change(inner) for name, inner in value.items()}
        elif key in (*_BRANCHES, "prefixItems") and isinstance(value, list):
            changed[key] = [change(inner) for inner in value]
        elif key in _SINGLE and isinstance(value, Mapping):
            changed[key] = change(value)
    return changed


def portable(schema: Mapping[str, Any]) -> Schema:
    """The schema as one plain object, in which every array has `items`."""
    top = _as_one_object(schema, schema, _DEEPEST)
    kept = {key: value for key, value in top.items() if key not in ("enum", "const", "not")}
    return _tidy({**kept, "type": "object", "properties": top.get("properties") or {}})


def _as_one_object(schema: Any, root: Mapping[str, Any], depth: int) -> Schema:
    """Merges the branches at a schema's top. Of alternatives, only what all of them require is required."""
    if not isinstance(schema, Mapping) or not depth:
        return {}
    merged = {key: value for key, value in schema.items() if key not in (*_BRANCHES, "$ref")}
    groups = [(key, schema[key]) for key in _BRANCHES if isinstance(schema.get(key), list) and schema[key]]
    groups += [("allOf", [_target(schema, root)])] if "$ref" in schema else []
    for key, group in groups:
        branches = [_as_one_object(branch, root, depth - 1) for branch in group]
        forms: dict[str, list[Any]] = {}
        for branch in (merged, *branches):
            for name, form in (branch.get("properties") or {}).items():
                if form not in forms.setdefault(name, []):
                    forms[name].append(form)
        merged["properties"] = {
            n: each[0] if len(each) == 1 else {"anyOf": each} for n, each in forms.items()
        }
        needs = [_required(branch) for branch in branches]
        shared = [n for names in needs for n in names if key == "allOf" or all(n in other for other in needs)]
        merged["required"] = list(dict.fromkeys([*_required(merged), *shared]))
        if key != "allOf" and all(needs) and any(set(names) - set(shared) for names in needs):
            choice = " or ".join(f"({', '.join(names)})" for names in needs)
            merged["description"] = f"{merged.get('description', '')} Give {choice}.".strip()
    return merged


def _required(schema: Schema) -> list[str]:
    return schema["required"] if isinstance(schema.get("required"), list) else []


def _target(schema: Mapping[str, Any], root: Mapping[str, Any]) -> Any:
    found: Any = root
    for name in str(schema["$ref"]).split("/")[1:]:
        found = found.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(found, Mapping) else None
    return found


def _tidy(schema: Any) -> Schema:
    if not isinstance(schema, Mapping):  # `true` and `false` are schemas too
        return {}
    tidy = dict(schema)
    if not isinstance(tidy.get("required", []), list):  # the oldest drafts mark the property itself
        del tidy["required"]
    if isinstance(tidy.get("items"), list):  # a tuple, as the older drafts write it
        tidy["prefixItems"] = tidy.pop("items")
    if "array" in _types(tidy) and not isinstance(tidy.get("items"), Mapping):
        tidy["items"] = {"anyOf": tidy["prefixItems"]} if tidy.get("prefixItems") else {}
    return with_subschemas(tidy, _tidy)


def _types(schema: Mapping[str, Any]) -> list[Any]:
    return schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]


def loosened(schema: Schema) -> Schema:
    """Only the names and plain types of a portable schema's arguments, for a provider that refused it."""
    properties: Schema = {}
    for name, form in schema["properties"].items():
        kind = form.get("type")
        properties[name] = {"type": kind} if kind in _PLAIN_TYPES else {}
        properties[name] |= {"items": {}} if kind == "array" else {}
    return {"type": "object", "properties": properties}


def free_form_as_text(schema: Schema) -> Schema:
    """Asks for each argument that holds a free-form value as JSON text.

    Except by its own API, Gemini is given schemas in a form that empties such a value.
    """
    properties = dict(schema["properties"])
    for name in free_form_arguments(schema):
        form = properties[name]
        shape = {key: value for key, value in form.items() if key not in ("description", "title")}
        text = f"{form.get('description', '')} Write it as JSON text. Its schema: {json.dumps(shape)}"
        properties[name] = {"type": "string", "description": text.strip()}
    return {**schema, "properties": properties}


def free_form_arguments(schema: Schema) -> list[str]:
    return [name for name, form in schema["properties"].items() if _is_free_form(form, schema, _DEEPEST)]


def _is_free_form(schema: Any, root: Schema, depth: int) -> bool:
    if not isinstance(schema, Mapping) or not depth:
        return True
    if "$ref" in schema:
        return _is_free_form(_target(schema, root), root, depth - 1)
    if not {"type", "enum", "const", "properties", *_BRANCHES} & set(schema):
        return True
    if "object" in _types(schema) and (not schema.get("properties") or schema.get("additionalProperties")):
        return True
    inner: list[Any] = []
    with_subschemas(schema, inner.append)
    return any(_is_free_form(each, root, depth - 1) for each in inner)


def with_values_read(args: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The arguments of a call by `free_form_as_text`. Text that is not JSON stays text."""
    read = dict(args)
    for name in free_form_arguments(schema):
        if isinstance(args.get(name), str):
            with suppress(ValueError):
                read[name] = json.loads(args[name])
    return read
