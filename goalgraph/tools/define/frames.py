"""Arguments that take a data frame, a series or an array, and are given its JSON form.

pandas, polars and numpy are known by their modules' names, so that none has to be imported.
"""

from __future__ import annotations

import sys
from functools import partial
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import PlainValidator, WithJsonSchema

_ROWS = {"type": "array", "items": {"type": "object"}}
_VALUES = {"type": "array", "items": {}}
_SCHEMAS: dict[tuple[str, str], dict[str, Any]] = {
    ("pandas", "DataFrame"): _ROWS,
    ("polars", "DataFrame"): _ROWS,
    ("pandas", "Series"): {"anyOf": [_VALUES, {"type": "object"}]},
    ("polars", "Series"): _VALUES,
    ("numpy", "ndarray"): _VALUES,
}


def with_frames(annotation: Any) -> Any:
    """The annotation, with each frame, series or array in it made from its JSON form."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    kind = origin or annotation
    library, name = str(getattr(kind, "__module__", "")).partition(".")[0], getattr(kind, "__name__", "")
    if (library, name) == ("numpy", "NDArray"):  # an alias, which can't be called
        name = "ndarray"
    if schema := _SCHEMAS.get((library, name)):
        return Annotated[Any, PlainValidator(partial(_made, library, name)), WithJsonSchema(schema)]
    inner = tuple(map(with_frames, arguments))
    if all(new is old for new, old in zip(inner, arguments, strict=True)):
        return annotation
    generic: Any = Union if origin is UnionType else origin
    return generic[inner]


def _made(library: str, name: str, data: Any) -> Any:
    module = sys.modules[library]
    if name == "DataFrame":
        if not (isinstance(data, list) and all(isinstance(row, dict) for row in data)):
            raise ValueError("should be a list of objects, one a row")
        return module.DataFrame(data, **({"infer_schema_length": None} if library == "polars" else {}))
    if not isinstance(data, list | dict if library == "pandas" else list):
        raise ValueError("should be a list")
    return module.array(data) if library == "numpy" else module.Series(data)
