"""What all parts of a goal file share: how keys may be spelled, durations, and readable faults."""

from __future__ import annotations

import re
from functools import cache
from types import UnionType
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo
from pydantic import model_validator as _model_validator
from pydantic_core import ErrorDetails

from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.gc import gc_paused

_UNITS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_AMOUNT = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]+)\s*")
# Were these ignored like a model's other unknown keys, a step would start before its inputs.
_EDGE_SYNONYMS = ("dependencies", "deps", "needs")
_MOST_FAULTS = 100


def seconds(value: Any) -> Any:
    """Read durations such as "30s", "1.5 min" and "1h30m". Anything else is left to the number check."""
    if isinstance(value, str) and len(value) < 100:
        text = value.lower()
        amounts = _AMOUNT.findall(text)
        if amounts and not _AMOUNT.sub("", text) and all(unit in _UNITS for _, unit in amounts):
            return sum(float(number) * _UNITS[unit] for number, unit in amounts)
    return _not_a_flag(value)


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


def listed(value: Any) -> Any:
    """One name stands for a list of it."""
    return [value] if type(value) in (str, int) else value


Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(seconds)]
PositiveSeconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(seconds)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_not_a_flag)]
PositiveCount = Annotated[int, Field(ge=1), BeforeValidator(_not_a_flag)]


def _squashed(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).lower()


@cache
def _spellings(form: type[Form]) -> tuple[frozenset[str], dict[str, str], frozenset[str]]:
    """A form's keys, the same by their squashed spelling, and those for which null means something."""
    fields = {field.alias or name: field for name, field in form.model_fields.items()}
    nullable = frozenset(key for key, field in fields.items() if "null_lifts" in field.metadata)
    return frozenset(fields), {_squashed(key): key for key in fields}, nullable


def _place_for(form: type[Form], written: str) -> str:
    """A hint for a key that was written one level too high, as `max_parallel` beside `limits`."""
    for name, field in form.model_fields.items():
        kinds: Any = (
            get_args(field.annotation) if isinstance(field.annotation, UnionType) else [field.annotation]
        )
        parts = (kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Form))
        if any(_squashed(written) in _spellings(part)[1] for part in parts):
            return f" (it belongs in {field.alias or name!r})"
    return ""


class Form(BaseModel):
    """A part of a goal file.

    Keys may be in any case, or camelCase. Null stands for an absent key, unless the field is annotated
    with "null_lifts". An unknown key is a fault, except in what a model wrote.
    """

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @_model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        keys, by_spelling, nullable = _spellings(cls)
        if keys.issuperset(data) and None not in data.values():
            return data
        lenient = bool(info.context and info.context.get("lenient"))
        tidy: dict[str, Any] = {}
        for written, value in data.items():
            key = by_spelling.get(_squashed(str(written)))
            if key is None and lenient and written in _EDGE_SYNONYMS and "depends_on" in keys - data.keys():
                key = None if "depends_on" in tidy else "depends_on"
            if key is None:
                if cls.model_config.get("extra") == "allow":
                    tidy[written] = value
                elif not lenient:
                    # The value is swapped for the hint, which `_fault` picks up from the error.
                    tidy[str(written)] = _Hint(
                        _place_for(cls, str(written)) or did_you_mean(str(written).lower(), sorted(keys))
                    )
            elif key in tidy:
                raise ValueError(f"the key {key!r} is given twice, once as {written!r}")
            elif value is not None or key in nullable:
                tidy[key] = value
        return tidy

    @classmethod
    def read(cls, data: Any, *, what: str = "", lenient: bool = False) -> Self:
        """Validate JSON data. Raises InputError with every fault and its place."""
        try:
            with gc_paused():
                return cls.model_validate(data, context={"lenient": lenient})
        except ValidationError as error:
            faults = dict.fromkeys(_fault(details, data) for details in error.errors()[:_MOST_FAULTS])
            raise InputError(f"{what or 'the ' + cls.__name__.lower()} is not valid", list(faults)) from None

    def to_dict(self) -> dict[str, Any]:
        """As a goal file writes it, without the keys that are at their default."""
        return self.model_dump(by_alias=True, exclude_defaults=True)


class _Hint(str):
    pass


def _fault(details: ErrorDetails, data: Any) -> str:
    location, given = details["loc"], details["input"]
    if details["type"] == "extra_forbidden":
        location, message = location[:-1], f"unknown key {location[-1]!r}"
        message += given if isinstance(given, _Hint) else ""
    elif details["type"] == "missing":
        location, message = location[:-1], f"the key {location[-1]!r} is missing"
    elif details["type"] == "value_error":
        message = details["msg"].removeprefix("Value error, ")
    elif details["type"] in ("model_type", "dict_type"):
        message = f"should be an object, not {_shown(given)}"
    else:
        message = f"{details['msg'].removeprefix('Input ')}, not {_shown(given)}"
    place = _place(location, data)
    return f"{place}: {message}" if place else message


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return repr(value)[:60]


def _place(location: tuple[int | str, ...], data: Any) -> str:
    """Such as `plan.steps[2] ('fetch').timeout`, without the names of the types that pydantic tried."""
    place = ""
    for key in location:
        if isinstance(key, int):
            data = data[key] if isinstance(data, list) and key < len(data) else None
            named = isinstance(data, dict) and isinstance(data.get("id"), str | int)
            place += f"[{key}] ({str(data['id'])[:60]!r})" if named else f"[{key}]"
        elif isinstance(data, dict) and key in data:
            place, data = f"{place}.{key}", data[key]
        elif re.fullmatch(r"[a-z_]+[A-Za-z]*", key) and key not in ("str", "bool", "int", "float"):
            place += f".{key}"
            if isinstance(data, dict):
                data = data.get("tasks") if key == "steps" else None
    return place.lstrip(".")
