"""A signature has all that a correct call needs, and little else."""

from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from goalgraph import Tool, tool
from goalgraph.agent.signatures import signature


class Guest(BaseModel):
    name: str = Field(description="As in the passport.")
    companions: list["Guest"] = []


class Booking(BaseModel):
    id: str
    nights: dict[str, float]


def book(
    day: date,
    guest: Guest,
    room: Literal["single", "double"] = "single",
    nights: Annotated[int, Field(ge=1, le=14)] | None = None,
) -> Booking:
    """Reserve a room. It can't be cancelled."""


def search_events(query="", time_min=None, field=None, duration=None):
    """
    Returns the events for a given query.

    Parameters
    ----------
    query : str, optional
        The query of the search.
    time_min : str, optional
        Lower bound (inclusive) to filter by. Format: "YYYY-MM-DD HH:MM:SS"
    field : str, optional
        Field to return. Available fields are: "id", "start"
    duration : int, optional
        Duration of the event in minutes.

    Returns
    -------
    events : list
        List of events matching the query. Returns at most 5 events.

    Examples
    --------
    >>> search_events("Sam")
    """


def from_schema(description, properties, **schema):
    return Tool.from_schema(
        "search_events",
        description,
        {"type": "object", "properties": properties, **schema},
        print,
        idempotent=True,
    )


def test_types_choices_defaults_limits_and_the_result():
    assert signature(tool(book)) == (
        "book(day: string (date), "
        "guest: {name: string (As in the passport), companions?: [the same Guest]}, "
        'room: "single"|"double"="single", nights?: integer (>= 1, <= 14)) '
        "-> {id: string, nights: {string: number}} [effect]: Reserve a room. It can't be cancelled."
    )


def test_a_long_docstring_keeps_only_what_the_names_do_not_say():
    expected = (
        "search_events(query?, time_min? (Lower bound (inclusive) to filter by; YYYY-MM-DD HH:MM:SS), "
        'field?: "id"|"start", duration?: integer (Duration of the event in minutes))'
        ": Returns at most 5 events."
    )
    assert signature(tool(search_events, idempotent=True)) == expected
    # Other frameworks give the whole docstring as the description.
    bare = {name: {} for name in ("query", "time_min", "field", "duration")}
    assert signature(from_schema(search_events.__doc__, bare)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Not the query.",
        "The new value",
        "Query address",
        "The query in minutes.",
        "A query, or all.",
        "Use * for any query",
        "検索する語",
        "-1",
    ],
)
def test_a_description_with_any_news_is_kept(text):
    line = signature(from_schema("", {"query": {"type": "string", "description": text}}))
    assert line == f"search_events(query? ({text.removesuffix('.')}))"


def test_no_choice_or_rule_of_a_schema_is_lost():
    properties = {"code": {"enum": list(range(40))}, "tags": {"type": "array", "uniqueItems": True}}
    line = signature(from_schema("", properties, dependentRequired={"tags": ["code"]}))
    assert "|".join(map(str, range(40))) in line
    assert line.endswith('tags?: array (no duplicates), schema {"dependentRequired": {"tags": ["code"]}})')


def test_the_marks_follow_the_guards():
    mail = tool(lambda to: None, name="mail", permission="dangerous", allow_args={"to": ["*@example.com"]})
    assert signature(mail) == 'mail(to: any) [effect, needs approval]: to must match "*@example.com".'
    assert "[effect]" in signature(mail, allowed=["mail"])
