"""JSON Schema validators whose patterns may be JavaScript's, as the standard has them.

Python's `re` knows neither `\\p{L}` nor `(?<name>…)`. This imports jsonschema, so import it late.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import regex
from jsonschema import Draft7Validator, Draft202012Validator, FormatChecker, SchemaError, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from referencing import Registry

_CODE_POINT = re.compile(r"\\u\{([0-9A-Fa-f]{1,6})\}")


def validator_of(schema: Mapping[str, Any]) -> Validator:
    """A validator that passes over a pattern which it can't read, and never fetches a `$ref`."""
    # With `$schema`, a `$ref` to the root would go back to the library's own class.
    own = {key: value for key, value in schema.items() if key != "$schema"}
    validator: Validator = _extended(_draft_of(schema))(own, registry=Registry())
    return validator


def schema_fault(schema: Mapping[str, Any]) -> str | None:
    """Why this is not a JSON Schema, if it is not."""
    formats = FormatChecker(())
    formats.checks("regex")(lambda text: not isinstance(text, str) or _compiled(text) is not None)
    try:
        _draft_of(schema).check_schema(schema, format_checker=formats)
    except SchemaError as error:
        return error.message[:200]
    return None


def _draft_of(schema: Mapping[str, Any]) -> Any:
    default = Draft7Validator if '"items": [' in json.dumps(schema, default=str) else Draft202012Validator
    return validator_for(schema, default)


@lru_cache(maxsize=512)
def _compiled(pattern: str) -> regex.Pattern[str] | None:
    try:
        return regex.compile(_CODE_POINT.sub(lambda point: f"\\U{int(point[1], 16):08x}", pattern))
    except (regex.error, RecursionError):
        return None


def _matches(pattern: str, text: str) -> bool | None:
    compiled = _compiled(pattern)
    return None if compiled is None else compiled.search(text) is not None


@cache
def _extended(draft: Any) -> Any:
    def pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and _matches(pattern, value) is False:
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def by_pattern(validator: Any, schemas: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
        for pattern, inner in schemas.items() if isinstance(value, dict) else ():
            for key in value:
                if _matches(pattern, key):
                    yield from validator.descend(value[key], inner, path=key, schema_path=pattern)

    def additional(validator: Any, inner: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
            value = {key: value[key] for key in value if all(_matches(p, key) is False for p in patterns)}
            schema = {"properties": schema.get("properties", {})}
        yield from draft.VALIDATORS["additionalProperties"](validator, inner, value, schema)

    keywords = {"pattern": pattern, "patternProperties": by_pattern, "additionalProperties": additional}
    return extend(draft, keywords)  # type: ignore[no-untyped-call]
