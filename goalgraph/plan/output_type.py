"""A Python type as an `output_schema`: the schema that is stored, and the type behind it."""

from __future__ import annotations

import json
from typing import Annotated, Any, get_origin

from pydantic import TypeAdapter, ValidationError, WrapValidator

from goalgraph.errors import InputError

_MOST_FAULTS = 10


class TypedSchema(dict[str, Any]):
    """The JSON Schema of a type. While the type is at hand, its own validators check a value too."""

    def __init__(self, output_type: Any) -> None:
        try:
            self._adapter = TypeAdapter(output_type)
            super().__init__(self._adapter.json_schema())
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{output_type!r:.80} can't be an output's type: {reason}") from None

    def read(self, value: Any) -> Any:
        """The JSON value as an instance of the type. Raises InputError with each fault."""
        try:
            return self._adapter.validate_json(json.dumps(value))
        except ValidationError as error:
            details = error.errors()[:_MOST_FAULTS]
            faults = [f"{'.'.join(map(str, ('$', *each['loc'])))}: {each['msg']}" for each in details]
        except Exception as error:  # pydantic lets a validator's other exceptions through
            faults = [f"$: {type(error).__name__}: {error}"]
        raise InputError("the answer does not fit output_type", faults)

    def faults(self, value: Any) -> list[str]:
        try:
            self.read(value)
        except InputError as error:
            return error.faults
        return []


def is_type(value: Any) -> bool:
    return isinstance(value, type) or get_origin(value) is not None


def _schema_of(value: Any, validate: Any) -> Any:
    if isinstance(value, TypedSchema):
        return value
    return TypedSchema(value) if is_type(value) else validate(value)


OutputSchema = Annotated[dict[str, Any] | None, WrapValidator(_schema_of)]
