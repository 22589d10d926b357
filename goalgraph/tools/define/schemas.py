"""JSON Schema: normalizing a schema, coercing values to fit it, and writing it in short form."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from goalgraph.tools.define.values import excerpt

Schema = dict[str, Any]

_TYPE_OF = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_TYPE_NAMES = {
    **{name: name for name in _TYPE_OF.values()},
    **{kind.__name__: name for kind, name in _TYPE_OF.items()},
    "tuple": "array",
    "double": "number",
}
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_NUMBER = re.compile(r"\s*[+-]?(\d{1,400}(\.\d*)?|\.\d+)([eE][+-]?\d+)?\s*")
_MAX_DEPTH = 20


def map_schema(schema: Any, change: Callable[[Schema], None]) -> Any:
    """A copy in which `change` has been applied to the schema and to each one inside it."""
    if isinstance(schema, list):
        return [map_schema(item, change) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMAS_BY_NAME and isinstance(value, Mapping):
            copy[key] = {name: map_schema(item, change) for name, item in value.items()}
        elif key in _SUBSCHEMAS:
            copy[key] = map_schema(value, change)
    change(copy)
    return copy


def standardise(schema: Schema) -> None:
    """Rewrite common non-standard forms: Python type names, `any`, class names, and OpenAPI's `nullable`."""
    if "type" in schema:
        names = [_TYPE_NAMES.get(str(name).lower()) for name in _listed(schema.pop("type"))]
        if schema.pop("nullable", False) and "null" not in names:
            names.append("null")
        if names and all(names):
            schema["type"] = names[0] if len(names) == 1 else names
    if not isinstance(schema.get("required", []), list):
        del schema["required"]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _branches(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """The alternatives that a schema allows, with local `$ref`s followed."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return [{}]
    if isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        return _branches(target, root, depth + 1)
    choices = schema.get("anyOf") or schema.get("oneOf")
    if choices and "type" not in schema:
        return [branch for choice in choices for branch in _branches(choice, root, depth + 1)]
    if isinstance(schema.get("type"), list):
        return [{**schema, "type": name} for name in schema["type"]]
    return [schema]


def _fits(value: Any, branch: Schema) -> bool:
    wanted, given = branch.get("type"), _TYPE_OF.get(type(value))
    return wanted in (None, given) or (wanted, given) == ("number", "integer")


def wants_a_number(schema: Any, root: Schema) -> bool:
    return all(branch.get("type") in ("integer", "number", "null") for branch in _branches(schema, root))


def coerced(value: Any, schema: Any, root: Schema) -> Any:
    """The value in the type that the schema wants, if the conversion is lossless and unambiguous."""
    branches = _branches(schema, root)
    if not any(_fits(value, branch) for branch in branches):
        conversions = (_converted(value, branch.get("type")) for branch in branches)
        value = next((result for result in conversions if result is not value), value)
    fitting = [branch for branch in branches if _fits(value, branch)]
    if len(fitting) != 1:
        return value
    branch = fitting[0]
    if isinstance(value, list) and isinstance(branch.get("items"), dict) and "prefixItems" not in branch:
        return [coerced(item, branch["items"], root) for item in value]
    if isinstance(value, dict):
        return _coerced_fields(value, branch, root)
    if isinstance(value, str) and value not in (choices := branch.get("enum", [value])):
        alike = [choice for choice in choices if str(choice).casefold() == value.casefold()]
        return alike[0] if len(alike) == 1 else value
    return value


def _coerced_fields(value: dict[str, Any], schema: Schema, root: Schema) -> dict[str, Any]:
    fields = {}
    for name, item in value.items():
        wanted = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
        null_for_absent = item is None and name not in schema.get("required", ())
        if not null_for_absent or any(_fits(None, branch) for branch in _branches(wanted, root)):
            fields[name] = coerced(item, wanted, root)
    return fields


def _converted(value: Any, wanted: str | None) -> Any:
    if wanted == "string" and type(value) in (int, float):
        return str(value)
    if wanted == "integer" and type(value) is float and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return value
    if wanted == "boolean":
        return {"true": True, "false": False}.get(value.strip().lower(), value)
    if wanted in ("integer", "number") and _NUMBER.fullmatch(value):
        if value.strip().lstrip("+-").isdigit():
            return int(value)
        number = float(value)
        if wanted == "number" and math.isfinite(number):
            return number
        return int(number) if number.is_integer() and abs(number) < 2**53 else value
    if wanted in ("array", "object"):
        try:
            parsed = json.loads(value, parse_constant=str)
        except (ValueError, RecursionError):
            return value
        return parsed if _TYPE_OF[type(parsed)] == wanted else value
    return value


def signature_text(schema: Schema, root: Schema | None = None, depth: int = 0) -> str:
    """An object schema's properties in short form, such as `city: string, year?: integer`."""
    required = schema.get("required", ())
    return ", ".join(
        f"{name}{'' if name in required else '?'}: {type_text(wanted, root or schema, depth)}"
        for name, wanted in schema.get("properties", {}).items()
    )


def type_text(schema: Any, root: Schema, depth: int = 0) -> str:
    return " | ".join(dict.fromkeys(_branch_text(branch, root, depth) for branch in _branches(schema, root)))


def _branch_text(branch: Schema, root: Schema, depth: int) -> str:
    if "const" in branch:
        return excerpt(branch["const"])
    if choices := branch.get("enum"):
        return " | ".join(map(excerpt, choices[:20])) + (" | …" if len(choices) > 20 else "")
    if depth < 3 and branch.get("properties"):
        return f"{{{signature_text(branch, root, depth + 1)}}}"
    if depth < 3 and branch.get("items"):
        return f"[{type_text(branch['items'], root, depth + 1)}]"
    name = str(branch.get("type", "any"))
    return f"{name} ({branch['format']})" if "format" in branch else name
