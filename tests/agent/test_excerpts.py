import json
import re

import pytest

from goalgraph.agent.excerpts import Excerpts, excerpt
from goalgraph.testing import ScriptedModel
from tests.support.agents import Tools, direct, last_text, run_goal

ROWS = [{"id": f"{n:08}", "note": 'a "b", {c}, \\', "tags": [n, n]} for n in range(300)]


def test_a_few_characters_are_not_worth_a_cut():
    assert excerpt("x" * 4028, 4000) == "x" * 4028


@pytest.mark.parametrize("most", range(1000, 1070, 7))
def test_json_is_cut_between_items(most):
    head, mark, tail = Excerpts(most).shortened("rows", ROWS).split("\n")
    first, last = json.loads(head.rstrip(", ") + "]"), json.loads("[" + tail.lstrip(", "))
    assert first == ROWS[: len(first)] and last == ROWS[-len(last) :] and "has 300 items" in mark


def test_text_is_cut_between_lines_and_its_pages_join_up():
    lines = [f"line {number} of the log" for number in range(500)]
    excerpts, text = Excerpts(1000), "\n".join(lines)
    shown = excerpts.shortened("log", text).split("\n")
    assert all(line in lines or not line or line.startswith("[shortened") for line in shown)
    read = ""
    while len(read) < len(text):
        page = excerpts.read({"id": "log", "offset": len(read)})
        read += re.search(r">\n(.*)\n</data>", page, re.DOTALL)[1]
        assert read.endswith(("log\n", lines[-1]))
    assert read == text


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("model", "limits", "shown"),
    [
        ({"context_tokens": 128_000}, {}, 32_000),
        ({"context_tokens": 16_000}, {}, 4000),
        ({"small": True}, {}, 4000),
        ({}, {"excerpt_chars": 500}, 500),
    ],
)
async def test_the_size_follows_the_window_unless_it_is_set(model, limits, shown):
    model = ScriptedModel(synthesizer="Read.", **model)
    await run_goal(
        model, Tools(), plan={"steps": [direct("e", "echo", {"value": "§" * 90_000})]}, limits=limits
    )
    assert shown <= last_text(model.requests[0]).count("§") <= shown + 600  # the label shows the arguments
