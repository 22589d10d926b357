from __future__ import annotations

import datetime
import enum
import functools
import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, field_validator

from goalgraph.errors import InputError
from goalgraph.tools.define.arguments import InvalidArguments
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, as_tool, tool
from tests.support.tool_run import tool_run


class Unit(enum.Enum):
    METRIC = "metric"
    IMPERIAL = "imperial"


class Place(BaseModel):
    city: str
    floor: int = 0


@tool
def forecast(
    place: Place,
    context: Context,
    days: Annotated[int, Field(ge=1)] = 3,
    unit: Unit = Unit.METRIC,
    start: datetime.date | None = None,
    hours: list[int] = (),
    detail: Annotated[bool, "Whether to add the wind."] = False,
    scale: float = 1.0,
    label: str = "",
) -> list[Place]:
    """Tell the weather.

    Args:
        place: Where to look,
            on two lines.
        days: How far ahead.

    Returns:
        One entry a day.
    """


async def echo(args, context):
    return args


def test_the_schema_comes_from_signature_and_docstring():
    properties = forecast.parameters["properties"]
    assert forecast.description == "Tell the weather.\nReturns: One entry a day."
    assert forecast.parameters["required"] == ["place"]
    assert "context" not in properties
    assert properties["place"]["description"] == "Where to look, on two lines."
    assert properties["days"] == {
        "type": "integer",
        "minimum": 1,
        "default": 3,
        "description": "How far ahead.",
    }
    assert properties["detail"]["description"] == "Whether to add the wind."
    assert properties["unit"]["default"] == "metric"
    assert forecast.signature.startswith(
        'forecast(place: {city: string, floor?: integer}, days?: integer, unit?: "metric" | "imperial"'
    )
    assert forecast.returns == "[{city: string, floor?: integer}]"


@pytest.mark.parametrize(
    "section", [":param n: How many.", "Parameters\n    ----------\n    n : int\n        How many."]
)
def test_other_docstring_styles(section):
    def count(n: int): ...

    count.__doc__ = f"Count.\n\n    {section}\n    "
    assert as_tool(count).parameters["properties"]["n"]["description"] == "How many."


@pytest.mark.parametrize(
    ("name", "sent", "received"),
    [
        ("days", "3", 3),
        ("days", 3.0, 3),
        ("scale", "1e3", 1000.0),
        ("detail", "false", False),
        ("label", 7, "7"),
        ("unit", "IMPERIAL", Unit.IMPERIAL),
        ("start", "2026-02-01", datetime.date(2026, 2, 1)),
        ("hours", '[1, "2"]', [1, 2]),
        ("place", '{"city": 5}', Place(city="5")),
    ],
)
def test_safe_coercion(name, sent, received):
    value = forecast.arguments.bind({"place": {"city": "Oslo"}, name: sent})[name]
    assert (value, type(value)) == (received, type(received))


def test_null_stands_for_an_optional_argument_left_out():
    assert "days" not in forecast.arguments.bind({"place": {"city": "Oslo"}, "days": None})


@pytest.mark.parametrize(
    ("name", "sent"),
    [("days", 2.5), ("days", True), ("days", "three"), ("days", 0), ("label", []), ("hours", 1)],
)
def test_lossy_coercion_is_refused(name, sent):
    with pytest.raises(InvalidArguments, match=name):
        forecast.arguments.bind({"place": {"city": "Oslo"}, name: sent})


@pytest.mark.anyio
async def test_an_error_says_what_to_send():
    async with tool_run([forecast]) as run:
        returned = await run.call("forecast", place={"floor": "up"}, dayz=2, unit="kelvin")
        not_an_object = await run.enter("t", "forecast", ["Oslo"])
        unknown = await run.call("forcast")
    assert returned.outcome == not_an_object.outcome == unknown.outcome == "invalid"
    for part in ("'place.city' is missing", "place.floor: should be", "did you mean 'days'", "'metric'"):
        assert part in returned.error
    assert returned.error.endswith(forecast.signature)
    assert "expected an object" in not_an_object.error
    assert "did you mean 'forecast'" in unknown.error


@pytest.mark.parametrize(
    "candidate", [forecast, Tool.from_schema("forecast", "", forecast.parameters, echo)], ids=["py", "schema"]
)
def test_a_reference_may_come_to_anything(candidate):
    assert candidate.argument_faults({"place": "{{a}}", "days": "{{b.n}}", "hours": [1, "{{c}}"]}) == []
    assert candidate.argument_faults({"place": {"city": "{{a}}"}, "start": "{{b}}", "unit": "{{c}}"}) == []
    faults = candidate.argument_faults({"days": "many", "hours": ["{{c}}", "x"], "colour": "{{a}}"})
    assert len(faults) == 4
    assert all(any(name in fault for fault in faults) for name in ("place", "days", "hours[1]", "colour"))


def test_a_reference_inside_a_union_is_no_fault():
    class Other(BaseModel):
        town: str

    @tool
    def go(to: Place | Other): ...

    assert go.argument_faults({"to": {"city": "x", "floor": "{{a}}"}}) == []
    assert go.argument_faults({"to": {"floor": 1}})


@pytest.mark.anyio
async def test_every_shape_of_callable():
    class Shop:
        def __init__(self, price):
            self.price = price

        @tool
        async def cost(self, count: int):
            return self.price * count

    class Doubler:
        """Double it."""

        def __call__(self, n: int):
            return 2 * n

    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @logged
    async def wrapped(n: int):
        return n + 1

    def odd(a: int, b: int = 5, /, *rest, schema: str = Field("s", description="d"), _x=0, **more):
        return [a, b, schema, _x, more]

    def signed(text: str, key: str):
        return len(key)

    async def counting(n: int):
        for number in range(n):
            yield number

    late = tool(name="late")(lambda n: wrapped(n))
    tools = [Shop(4), Doubler(), wrapped, odd, functools.partial(signed, key="abc"), counting, late]
    async with tool_run(tools) as run:
        assert (await run.call("cost", count=2)).value == 8
        assert (await run.call("Doubler", n="2")).value == 4
        assert (await run.call("wrapped", n="2")).value == (await run.call("late", n=2)).value == 3
        assert (await run.call("odd", a=1, _x=2, z=3)).value == [1, 5, "s", 2, {"z": 3}]
        assert (await run.call("signed", text="x")).value == 3
        assert (await run.call("signed", text="x", key="other")).outcome == "invalid"
        assert (await run.call("counting", n=3)).value == [0, 1, 2]
        assert run.toolbox.tools["Doubler"].description == "Double it."


@pytest.mark.anyio
async def test_a_tool_can_change_its_arguments_without_changing_the_record():
    def smallest(numbers):
        numbers["all"].sort()
        return numbers["all"][0]

    output = {"all": [3, 1]}
    async with tool_run([smallest]) as run:
        assert (await run.call("smallest", numbers=output)).value == 1
    assert output == {"all": [3, 1]}


def test_a_validator_that_breaks_is_a_fault():
    class Fussy(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def check(cls, n):
            raise KeyError("table")

    @tool
    def take(it: Fussy): ...

    assert take.argument_faults({"it": {"n": 1}}) == ["KeyError: 'table'"]


def test_a_decorated_function_is_still_a_function():
    @tool(timeout="2s")
    def greet(name: str, context: Context[dict], tone: Literal["warm"] = "warm"):
        context.state["seen"] = name
        context.progress("hello")
        return f"{context.deps['word']} {context.state['seen']}"

    assert greet("Ada", Context({"word": "Hi"})) == "Hi Ada"
    assert (greet.__name__, greet.timeout, greet.permission, greet.idempotent) == ("greet", 2, "safe", False)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"timeut": 1}, "did you mean 'timeout'"),
        ({"timeout": 0}, "above 0"),
        ({"permission": "risky"}, "'dangerous'"),
        ({"cache": 5}, "idempotent=True"),
        ({"rate_limit": "fast"}, "60/min"),
        ({"concurrency": 0}, "whole number"),
        ({"name": "a@b"}, "needs a `name`"),
    ],
)
def test_bad_options_are_named(options, fault):
    with pytest.raises(InputError, match=fault):
        tool(**options)(echo)


def test_a_type_that_json_cannot_carry_is_named():
    @tool
    def query(sql: str, decoder: json.JSONDecoder): ...

    with pytest.raises(InputError, match=r"query \(.*test_definition.py, line \d+\).*'decoder'.*deps"):
        _ = query.parameters


@pytest.mark.anyio
async def test_a_schema_is_never_fetched(tmp_path):
    (tmp_path / "n.json").write_text('{"type": "integer"}')
    schema = {"properties": {"n": {"$ref": (tmp_path / "n.json").as_uri()}}}
    async with tool_run([Tool.from_schema("remote", "", schema, echo)]) as run:
        assert "schema can't be used" in (await run.call("remote", n=1)).error


@pytest.mark.anyio
async def test_arguments_by_schema_are_coerced_alike():
    properties = {
        "n": {"type": "int"},
        "at": {"type": "tuple", "items": {"type": "float"}},
        "x": {"type": "any"},
    }
    shaped = Tool.from_schema(
        "shaped", "", {"type": "dict", "properties": properties, "required": ["n"]}, echo
    )
    async with tool_run([shaped]) as run:
        assert (await run.call("shaped", n="3", at='["1.5"]', x="4")).value == {"n": 3, "at": [1.5], "x": "4"}
        assert (await run.call("shaped", n=1, at=None)).value == {"n": 1}
        assert "n: should be integer (got true)" in (await run.call("shaped", n=True)).error


def _choices(value):
    """The data set lists the accepted values of each field, inside objects too; "" is one left out."""
    if isinstance(value, list):
        return [_choices(item) for item in value]
    if isinstance(value, dict):
        return {key: _choices(accepted[0]) for key, accepted in value.items() if accepted[0] != ""}
    return value


@pytest.mark.anyio
async def test_every_bfcl_schema_registers_and_accepts_its_answers(shared_data):
    calls, refused = 0, []
    for line in (shared_data / "bfcl.jsonl").read_text().splitlines():
        case = json.loads(line)
        tools = [Tool.from_schema(t["name"], t["description"], t["parameters"], echo) for t in case["tools"]]
        async with tool_run(tools) as run:
            for name, accepted in (item for answer in case["answers"] for item in answer.items()):
                first = {
                    key: _choices(next(v for v in values if v != ""))
                    for key, values in accepted.items()
                    if values != [""]
                }
                for key, value in ((k, v) for k, values in accepted.items() for v in values):
                    args = {**first, key: _choices(value)}
                    if value == "":
                        del args[key]
                    returned = await run.call(name, **args)
                    calls += 1
                    if returned.outcome != "ok":
                        refused.append((case["id"], args, returned.error))
    assert calls > 500
    assert refused == []
