"""Outputs and answers that must fit a JSON Schema."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import Any

from goalgraph.agent.json_text import Unreadable, find_json, whole_json
from goalgraph.agent.prompting import to_json
from goalgraph.errors import InputError, WorkError
from goalgraph.plan.output_type import TypedSchema
from goalgraph.wording import clipped

SMALL_TEXT, _SMALL_LIST = 200, 12
_MOST_FAULTS = 10

ANY_VALUE = {"type": ["string", "number", "boolean", "array", "object", "null"]}


def schema_violations(value: Any, schema: dict[str, Any]) -> list[str]:
    """Where and how the value breaks the schema. Raises WorkError if the schema itself is at fault."""
    from referencing.exceptions import Unresolvable

    from goalgraph.plan.json_schema import validator_of

    try:
        errors = list(islice(validator_of(schema).iter_errors(value), _MOST_FAULTS))
    except (Unresolvable, RecursionError) as error:
        raise WorkError(f"output_schema has a $ref that can't be followed: {error}") from None
    if not errors and isinstance(schema, TypedSchema):
        return schema.faults(value)
    return [f"{error.json_path}: {_shortened(error.message)}" for error in errors]


def _shortened(message: str) -> str:
    # The message opens with the value, which may be huge, and ends with what is wrong with it.
    return message if len(message) <= 300 else f"{clipped(message, 100)} {message[-180:]}"


def schema_request(schema: dict[str, Any] | None, what: str) -> str:
    return (
        f"{what} must be JSON, and nothing else, that fits this schema:\n{to_json(schema)}" if schema else ""
    )


def parse_output(text: str, schema: dict[str, Any]) -> Any:
    """The value in a model's text that fits the schema. Raises InputError with the faults."""
    text = text.strip()
    try:
        value = whole_json(text.removeprefix("```json").strip("`"))
    except ValueError:
        if not schema_violations(text, schema):
            return text
        try:
            value = find_json(text, lambda found: isinstance(found, dict | list), "JSON")
        except Unreadable as error:
            raise InputError("the output does not fit output_schema", [str(error)]) from None
    faults = schema_violations(value, schema)
    if not faults:
        return value
    # `2024` is a fine string, and providers that only write objects wrap other values in one.
    wrapped = list(value.values()) if isinstance(value, dict) and len(value) == 1 else []
    for other in wrapped if isinstance(value, dict | list) else [text]:
        if not schema_violations(other, schema):
            return other
    raise InputError("the output does not fit output_schema", faults)


def closed_object(properties: dict[str, Any], optional: tuple[str, ...] = ()) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": [name for name in properties if name not in optional],
        "additionalProperties": False,
    }


def embedded(schema: dict[str, Any], name: str, definitions: dict[str, Any]) -> dict[str, Any]:
    """A schema made fit to stand inside another, whose `$defs` are `definitions`.

    Its own definitions move there under `name`, because a `$ref` counts from the outermost schema.
    """

    def moved(part: Any) -> Any:
        if isinstance(part, list):
            return [moved(item) for item in part]
        if not isinstance(part, dict):
            return part
        target = part.get("$ref")
        if isinstance(target, str) and target.startswith(("#/$defs/", "#/definitions/")):
            return {**part, "$ref": f"#/$defs/{name}-{target.split('/', 2)[2]}"}
        return {key: moved(item) for key, item in part.items()}

    inner: dict[str, Any] = moved(schema)
    for key, definition in {**inner.pop("definitions", {}), **inner.pop("$defs", {})}.items():
        definitions[f"{name}-{key}"] = definition
    return inner


def arguments_schema(parameters: Mapping[str, Any], name: str, definitions: dict[str, Any]) -> dict[str, Any]:
    """A tool's parameters, closed so that a grammar made from them invents no arguments."""
    schema = embedded(dict(parameters), name, definitions)
    return {"type": "object", "properties": {}, "additionalProperties": False, **schema}


def bounded(schema: Any) -> Any:
    """The schema with an end to each text and list. Only that stops a small model that repeats itself."""
    if not isinstance(schema, dict) or not schema.keys().isdisjoint(("enum", "const", "$ref")):
        return schema
    if "anyOf" in schema:
        return {**schema, "anyOf": [bounded(form) for form in schema["anyOf"]]}
    match schema.get("type"):
        case "string":
            return {"maxLength": SMALL_TEXT, **schema}
        case "array":
            return {"maxItems": _SMALL_LIST, **schema, "items": bounded(schema.get("items", {}))}
        case "object" if "properties" in schema:
            return {
                **schema,
                "properties": {name: bounded(part) for name, part in schema["properties"].items()},
            }
        case None if schema.keys().isdisjoint(("oneOf", "allOf", "properties")):
            return {"anyOf": [bounded({"type": "string"}), {"type": "number"}, {"type": "boolean"}]}
    return schema
