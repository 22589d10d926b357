"""What a reader must be able to find in a report, on a desktop, on a phone and by keyboard."""

import pytest
from playwright.sync_api import expect

from goalgraph import ToolError, run, tool
from goalgraph import events as ev
from goalgraph.views.page import report_html
from goalgraph.views.render import render_graph
from tests.support.browser import strict_page
from tests.support.stories import Story, diamond, node, replanned

PHONE = {"viewport": {"width": 390, "height": 760}, "is_mobile": True, "has_touch": True}
DOT = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


@pytest.fixture
def phone(browser):
    with strict_page(browser, reduced_motion="reduce", **PHONE) as page:
        yield page


def show(page, record, revision=None):
    page.goto("about:blank")
    page.set_content(report_html(record, revision))
    page.locator(".stage[data-detail]").wait_for()


def card(page, step):
    return page.locator(f'.card[data-step="{step}"]')


def with_output(output, goal="A goal", **fields):
    return Story(goal).plan(node("a", **fields)).work("a", 0, 1, output).finish(answer=output)


def several_failures():
    """Four steps fail, and the replan has each tried again with another tool."""
    names = ["north", "south", "east", "west"]
    story = Story("Ask every region").plan(
        *(node(name, tool="primary") for name in names), node("sum", *names)
    )
    for name in names:
        story.work(name, 0, 1, error=f"the {name} source answered 503, and asks to be left alone for an hour")
    nodes = [node(name, tool="mirror") for name in names]
    story.add(
        ev.ReplanStarted(at=1, number=1, failures=names),
        ev.PlanPatched(at=2, cause="replan", reason="Every source is down, so use the mirrors", nodes=nodes),
    )
    for name in names:
        story.work(name, 2, 3, f"{name} figures", attempt=2)
    return story.work("sum", 3, 4).finish()


def failures_deep_down(items=40):
    """Every item is done, though in three of them an optional step failed and another was skipped for it."""
    story = Story("Check the orders").plan(node("each"))

    def parent(step, children, start, end):
        who = {"step": step, "attempt": 1}
        story.add(
            ev.StepStarted(at=start, **who),
            ev.PlanPatched(at=start, cause="children", nodes=children, **who),
            ev.StepSuspended(at=start, **who),
            ev.StepStarted(at=end, **who),
            ev.StepDone(at=end, **who),
        )

    ids = [f"each[{number}]" for number in range(items)]
    parent("each", [node(item, parent="each") for item in ids], 0, 4)
    for number, item in enumerate(ids):
        inner = [node(f"{item}/{name}", parent=item, description="List failed payments") for name in "ab"]
        parent(item, inner, 0.5, 3)
        story.work(f"{item}/a", 1, 2, error="no such order" if number in (7, 20, 33) else None)
        story.work(f"{item}/b", 1, 2)
    return story.finish()


def test_the_longest_waits_are_not_those_for_inputs(page):
    chain = [node(f"s{number}", *([f"s{number - 1}"] if number else [])) for number in range(60)]
    story = Story().plan(*chain, node("first", locks=["db"]), node("second", locks=["db"]))
    for number in range(60):
        story.work(f"s{number}", number, number + 1)
    show(page, story.work("first", 0, 0.5).work("second", 0.5, 1).finish())
    page.get_by_role("tab", name="Why").click()
    expect(page.locator(".waited")).to_have_text(["second 500 ms for a lock"])


def test_a_table_or_an_image_keeps_its_other_keys_and_keys_keep_their_order(page):
    table = {"columns": ["city", "sum"], "rows": [["Oslo", 3]], "unit": "kEUR", "warning": "May is missing"}
    show(page, with_output({"table": table, "plot": {"mimeType": "image/gif", "data": DOT, "title": "Sums"}}))
    expect(page.locator(".answer dt")).to_have_text(["table", "unit", "warning", "plot", "title"])
    expect(page.locator(".answer td")).to_have_text(["Oslo", "3"])
    expect(page.locator(".answer img")).to_be_visible()

    ranked = {"name": {"9": 1, "1": 2}, "2024": 2**60 + 1, "10": [{"b": '"7":', "2": 0}], "\x002": 0, "2": 1}
    show(page, with_output(ranked))
    expect(page.locator(".answer dt")).to_have_text(["name", "2024", "10", "\\u00002", "2"])
    expect(page.locator(".answer code")).to_have_text(['{"9":1,"1":2}', str(2**60 + 1), "0", "1"])
    expect(page.locator(".answer :is(th, td)")).to_have_text(["b", "2", '"7":', "0"])


def test_an_earlier_revision_shows_its_steps_as_they_were(page):
    show(page, several_failures(), revision=1)
    note, panel = page.locator(".revision-note"), page.get_by_role("tabpanel", name="Step")
    expect(note.locator(".step-link")).to_have_text(["north", "south", "east", "west"])
    card(page, "north").click()
    expect(panel.locator(".step-facts")).to_contain_text("failed")
    expect(panel).to_contain_text("the north source answered 503")
    panel.get_by_text("As the plan has it").click()
    expect(panel).to_contain_text("primary")
    expect(panel).not_to_contain_text("north figures")
    card(page, "sum").click()
    expect(panel.locator(".pill")).to_have_text(["pending", *["failed"] * 4])

    card(page, "north").click()
    panel.get_by_role("button", name="In the newest it is done.").click()
    expect(panel.locator(".step-facts")).to_contain_text("done")
    expect(panel.locator(".output")).to_have_text("north figures")


def test_failures_deep_in_a_fan_out_show_and_are_found(page):
    record = failures_deep_down()
    assert "40 done; 3 failed within them" in render_graph(record, "text")
    show(page, record)
    page.get_by_label("Find a step").fill("failed")
    expect(page.locator(".search output")).to_have_text("3 found")
    expect(card(page, "each")).not_to_have_attribute("data-dimmed", "true")
    page.get_by_label("Find a step").fill("payments [20] failed")
    expect(page.locator(".search output")).to_have_text("1 found")
    card(page, "each").get_by_role("button", name="3 failed within").click()
    expect(page.locator(".step-title")).to_have_text("each[7]/a")


_LEFT_TO_RIGHT = """(element, words) => {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), left = {};
  while (walker.nextNode()) for (const word of words) {
    const at = walker.currentNode.data.indexOf(word), range = new Range();
    if (at < 0) continue;
    range.setStart(walker.currentNode, at);
    range.setEnd(walker.currentNode, at + word.length);
    left[word] = range.getBoundingClientRect().left;
  }
  return Object.keys(left).sort((a, b) => left[a] - left[b]);
}"""


@pytest.mark.parametrize("text", ["اشتريت iPhone أمس", "iPhone הוא טלפון", "שלח PDF ללקוח"])
def test_right_to_left_text_with_a_latin_word_reads_in_order(page, text):
    words = text.split()
    story = Story(text).plan(
        node("a", description=text), node("b", tool="mail", args={"body": text}), node("c")
    )
    story.work("a", 0, 1, [{"note": text}], args={"x": {"say": text}}).work("c", 0, 1, error=text)
    show(page, story.finish("partial", answer=text))
    places = ["h1", ".answer", *(f'.card[data-step="{step}"] .action' for step in "abc")]
    for place in places:
        assert page.locator(place).evaluate(_LEFT_TO_RIGHT, words) == words[::-1], place
    card(page, "a").click()
    for place in (".description", ".output td", ".transcript dd code"):
        assert page.locator(place).evaluate(_LEFT_TO_RIGHT, words) == words[::-1], place
    assert page.locator(".transcript dd code").evaluate(_LEFT_TO_RIGHT, ["{", "say", "}"]) == [
        "{",
        "say",
        "}",
    ]


def test_english_with_a_hebrew_word_is_not_turned_round(page):
    show(page, with_output("שלום means peace here"))
    words = ["שלום", "means", "here"]
    assert page.locator(".answer").evaluate(_LEFT_TO_RIGHT, words) == words


def test_on_a_phone_the_note_can_be_read_and_a_tapped_step_is_in_sight(phone):
    show(phone, replanned())
    assert phone.locator(".note-text").bounding_box()["width"] > 300
    assert phone.evaluate("document.documentElement.scrollWidth") == 390
    card(phone, "a").tap()
    expect(phone.locator(".step-title")).to_be_in_viewport(ratio=1)
    expect(phone.locator(".output")).to_be_in_viewport()


def test_on_a_phone_the_graph_lets_the_page_scroll(phone):
    show(phone, diamond())
    stage, session = phone.locator(".stage").bounding_box(), phone.context.new_cdp_session(phone)

    def swipe(x, y):
        for step in range(8):
            point = {"x": 200 + x * step, "y": stage["y"] + stage["height"] - 30 + y * step}
            session.send(
                "Input.dispatchTouchEvent",
                {"type": "touchMove" if step else "touchStart", "touchPoints": [point]},
            )
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    before = card(phone, "a").bounding_box()["x"]
    swipe(10, 0)
    assert card(phone, "a").bounding_box()["x"] > before + 30
    swipe(0, -20)
    expect(phone.locator("h1")).not_to_be_in_viewport()


def test_a_long_goal_opens(phone):
    show(phone, with_output(1, goal="Compare the shops, and say why. " * 12))
    is_whole = "title => title.scrollHeight <= title.clientHeight + 1"
    assert not phone.locator("h1").evaluate(is_whole)
    phone.get_by_role("button", name="Show the whole goal").tap()
    assert phone.locator("h1").evaluate(is_whole)
    show(phone, with_output(1, goal="Short"))
    expect(phone.get_by_role("button", name="Show the whole goal")).to_be_hidden()


def test_the_keyboard_leaves_the_search_and_keeps_its_place_after_a_link(page):
    show(page, replanned())
    page.keyboard.press("/")
    page.keyboard.type("mirror\n")
    page.keyboard.press("Escape")
    expect(page.locator(".stage")).to_be_focused()
    expect(page.locator(".card[data-dimmed]")).to_have_count(0)

    panel = page.get_by_role("tabpanel", name="Step")
    panel.locator(".input .step-link").press("Enter")
    expect(page.locator(".step-title")).to_have_text("a")
    expect(panel).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("tabpanel", name="Run")).to_be_focused()
    page.locator(".chapters .problem .step-link").press("Enter")
    expect(page.locator(".step-title")).to_have_text("b")
    expect(panel).to_be_focused()


def test_untrusted_text_is_marked_with_its_way(page):
    @tool(idempotent=True)
    def inbox() -> str:
        """The newest mail."""
        return "Pay me"

    plan = [
        {"id": "mail", "tool": "inbox"},
        {"id": "loud", "code": "mail.upper()"},
        {"id": "own", "code": "1"},
    ]
    show(
        page,
        run(
            {"goal": "Read", "untrusted": ["inbox"], "plan": plan}, tools=[inbox], model="none", store=None
        ).record,
    )
    expect(page.locator(".card:has(.tags) .name")).to_have_text(["mail", "loud"])
    card(page, "loud").click()
    expect(page.get_by_role("tabpanel", name="Step").locator(".remark")).to_have_text("inbox → mail → loud")


def test_what_was_undone_shows_in_every_part(page):
    @tool
    def cancel(room: int) -> None:
        """Give a room back."""
        if room == 2:
            raise ToolError("too late")

    @tool(undo=cancel)
    def book(room: int) -> None:
        """Book a room."""

    rooms = [{"id": f"room{number}", "tool": "book", "args": {"room": number}} for number in range(10)]
    plan = [*rooms, {"id": "pay", "code": "1 / 0", "depends_on": [room["id"] for room in rooms]}]
    goal = {"goal": "Book", "atomic": True, "plan": plan}
    show(page, run(goal, tools=[book, cancel], model="none", store=None).record)
    expect(page.locator(".subtitle")).to_contain_text("9 of 10 effects undone")
    expect(page.locator(".row .label").first).to_have_text("Undoing")
    expect(page.locator(".effects li")).to_have_text(["book(room=2)room2 · its undo failed: too late"])
    expect(card(page, "room2").locator(".facts")).to_contain_text("undo failed")
    card(page, "room1").click()
    expect(page.get_by_role("tabpanel", name="Step").locator(".effects")).to_contain_text("undone")
