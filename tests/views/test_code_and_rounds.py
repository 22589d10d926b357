"""Code steps, checks, rounds and `unmet`, in every view of one real run."""

import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from goalgraph import run, tool
from goalgraph.cli.display.progress import PlainDisplay
from goalgraph.record import fold
from goalgraph.testing import ScriptedModel, reply
from goalgraph.views.history import history_text, planning_rounds
from goalgraph.views.page import report_html
from goalgraph.views.render import render_graph
from goalgraph.views.terminal import plain, result_text
from goalgraph.views.why import why_json, why_text

PAGING = """rows, number = [], 1
while batch := await call("orders", page=number):
    rows += batch
    number += 1
rows"""
FIRST = {
    "steps": [
        {"id": "all", "code": PAGING, "tools": ["orders"], "expect": "len(output) > 0"},
        {"id": "late", "code": "[o for o in all if o['days'] > 3 and '<b>' not in o['who']]"},
        {"id": "alert", "when": {"code": "len(late) > 10"}, "tool": "orders", "args": {"page": 9}},
    ],
    "more": True,
}
SECOND = {
    "steps": [
        {"id": "names", "code": "names = [o['who'] for o in late]\n', '.join(names)", "expect": "output"},
        {"id": "each", "for_each": "{{late}}", "code": "item['days'] * 2"},
    ],
    "more": True,
}
LAST = {"steps": [], "answer": "Late: {{names}}", "unmet": "no tool can send the reminders"}


@tool(idempotent=True)
def orders(page: int) -> list[dict]:
    """A page of the orders."""
    return [{"who": f"customer {page}", "days": page * 2}] if page < 4 else []


def story(**options):
    """The run's record, and the lines that its progress printed."""
    events, lines = [], []
    display = PlainDisplay()
    display.show = lambda line: lines.append(plain(line))
    faulty = {"steps": [{"id": "oops", "code": "nowhere + 1"}]}
    model = ScriptedModel(planner=[reply(each, delay=0.02) for each in (FIRST, faulty, SECOND, LAST)])
    listeners = [display, lambda record, event: events.append(event)]
    run("Remind the late customers", tools=[orders], model=model, store=None, listeners=listeners, **options)
    return fold(event for event in events if event.type != "text_streamed"), "\n".join(lines)


@pytest.fixture(scope="module")
def told():
    return story()


def in_order(text, *parts):
    place = 0
    for part in parts:
        assert part in text[place:], f"{part!r} is missing after {text[:place]!r}"
        place = text.index(part, place) + len(part)


def test_the_summary_and_the_text_graph_have_the_source_and_then_the_calls(told):
    for text in (result_text(told[0]), render_graph(told[0], "text")):
        in_order(
            text,
            "┆ rows, number = [], 1\n",
            "┆     rows += batch\n",
            "expect len(output) > 0\n",
            "✓ orders(page=1)\n",
            "✓ orders(page=4)\n",
            "when len(late) > 10\n",
        )
        assert text.count("┆ item['days'] * 2") == 1  # not again for each item


def test_the_pictures_have_the_source_as_text(told):
    record = told[0]
    in_order(
        render_graph(record, "dot"), "\xa0\xa0\xa0\xa0rows += batch\\l", "✓ orders(page=1)\\l", "4 calls"
    )
    mermaid = render_graph(record, "mermaid")
    in_order(mermaid, "rows, number = [], 1<br/>", "expect len(output) #62; 0", "orders(page=1)")
    assert "<b>" not in mermaid
    tips = [
        title.text for title in ElementTree.fromstring(render_graph(record, "svg")).findall(".//{*}title")
    ]
    assert any(PAGING in tip and "✓ orders(page=4)" in tip for tip in tips)


def test_the_history_tells_the_rounds_apart(told):
    rounds = planning_rounds(told[0])
    assert [(entry.title, len(entry.refusals), entry.unmet) for entry in rounds] == [
        ("first plan", 0, ""),
        ("after looking at the results", 1, ""),
        ("last look at the results", 0, "no tool can send the reminders"),
    ]
    text = plain(history_text(told[0]))
    in_order(text, "┆ rows, number", "is to see the results", "┆ ', '.join(names)", "Not reached: no tool")


def test_progress_shows_code_calls_and_rounds(told):
    in_order(
        told[1],
        "all started\n      ┆ rows, number = [], 1\n",
        "all: ✓ orders(page=1)",
        "all done",
        "The planner looks at the results",
        "Revision 2 (added names, each)",
        "The planner looks at the results",
        "Not reached: no tool can send the reminders",
    )


def test_a_look_at_the_results_is_not_counted_as_answering(told):
    why = why_json(told[0])
    kinds = [part["kind"] for part in why["critical_path"]["parts"] if part["step"] is None]
    assert kinds == ["planning", "looking", "looking"]
    assert "(looking at the results)" in why_text(told[0])
    assert not any("carries no data" in saving["text"] for saving in why["savings"])


def test_a_reviewer_sees_the_code_line_by_line():
    in_order(result_text(story(review=True)[0]), "The code of all:", "┆     number += 1\n")


def test_the_report_shows_a_code_step_with_its_calls(told, page, tmp_path):
    (path := tmp_path / "report.html").write_text(report_html(told[0]), "utf-8")
    page.goto(path.as_uri())
    expect(page.locator(".figures")).to_contain_text("2 rounds")
    expect(page.locator(".chapters")).to_contain_text("Not reached: no tool can send the reminders")
    expect(page.locator(".segment.planning", has_text=re.compile("."))).to_have_text(["plan", "look", "look"])
    page.click(".card[data-step=all] .face")
    expect(page.locator(".source:visible")).to_have_text([PAGING, "len(output) > 0"])
    expect(page.locator(".entry-tool")).to_have_count(4)
