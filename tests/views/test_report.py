from pathlib import Path

import pytest
from playwright.sync_api import expect

from goalgraph import events as ev
from goalgraph.views.page import shortened
from goalgraph.views.render import render_graph
from tests.support.needs import need
from tests.support.stories import AWKWARD_IDS, Story, awkward, diamond, fanned_out, node, replanned

MERMAID = Path(__file__).parents[2] / "node_modules" / "mermaid" / "dist" / "mermaid.min.js"
DOT = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


@pytest.fixture
def show(page, tmp_path):
    """Opens a record's report from a file, and fails if it asks for anything else."""
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    path = tmp_path / "report.html"

    def show(record, revision=None):
        path.write_text(render_graph(record, "html", revision), "utf-8")
        page.goto(path.as_uri())

    yield show
    assert {url for url in requests if not url.startswith("data:")} == {path.as_uri()}


def card(page, step):
    return page.locator(f'.card[data-step="{step}"]')


def test_mermaid_draws_awkward_ids_as_text(page):
    need(MERMAID.exists(), "Mermaid is not installed: npm install --no-save --prefix . mermaid@11")
    page.add_script_tag(path=MERMAID)
    draw = "async text => { document.body.innerHTML = (await mermaid.render('g', text)).svg }"
    page.evaluate(draw, render_graph(awkward(), "mermaid"))
    labels = [label.split("\n")[0] for label in page.locator(".node .nodeLabel").all_inner_texts()]
    assert [label.replace("\u2060", "") for label in labels] == [f"✓ {step_id}" for step_id in AWKWARD_IDS]
    assert page.locator(".flowchart-link").count() == len(AWKWARD_IDS) - 1
    assert page.locator(".nodeLabel :is(img, a, b, i, em, strong, code, math)").count() == 0
    page.evaluate(draw, render_graph(replanned(), "mermaid"))
    assert page.locator(".node.removed").count() == 1


def test_what_a_run_holds_stays_text(page, show):
    show(awkward())
    expect(page.locator(".answer")).to_contain_text("<script>document.title='hit'</script>\\u001b[31m\\u202e")
    page.locator(".stage").focus()
    for step_id in AWKWARD_IDS:
        page.keyboard.press("ArrowRight")
        expect(page.locator(".step-title")).to_have_text(step_id)
    assert page.title().startswith("</title><b>goal</b>")
    assert page.locator("main :is(img, script)").count() == 0


def test_revisions_search_and_why_by_keyboard(page, show):
    show(replanned(), revision=1)
    expect(card(page, "c")).to_contain_text("pending")
    page.keyboard.press("]")
    expect(card(page, "b")).to_contain_text("removed")
    expect(page.locator(".chapters [aria-current=true]")).to_contain_text("unknown tool 'miror'")
    expect(page.locator(".chapters del").last).to_have_text('"{{b}}"')

    page.keyboard.press("/")
    page.keyboard.type("mirror")
    expect(page.locator(".search output")).to_have_text("1 found")
    expect(page.locator(".card:not([data-dimmed])")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(page.locator(".output")).to_have_text("two")

    page.get_by_role("tab", name="Step").press("ArrowLeft")
    expect(page.locator(".savings")).to_contain_text("3.00 sa first plan that needs no replan")


def test_pan_zoom_and_theme(page, show):
    show(diamond())
    before = card(page, "a").bounding_box()
    page.mouse.move(before["x"] + 20, before["y"] + 20)
    page.mouse.down()
    page.mouse.move(before["x"] + 70, before["y"] + 50, steps=3)
    page.mouse.up()
    moved = card(page, "a").bounding_box()
    assert (round(moved["x"] - before["x"]), round(moved["y"] - before["y"])) == (50, 30)
    expect(page.locator(".card[data-selected]")).to_have_count(0)
    page.keyboard.press("-")
    assert card(page, "a").bounding_box()["width"] < before["width"]
    page.keyboard.press("0")
    assert card(page, "a").bounding_box() == before

    page.get_by_role("button", name="Switch between light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 16, 22)")


def test_tables_images_progress_and_kinds_of_time(page, show):
    who = {"step": "a", "attempt": 1}
    story = Story().plan(node("a"))
    story.add(
        ev.StepStarted(at=0, **who),
        ev.ModelCalled(at=0, key="k", role="executor", model="m", **who),
        ev.Waited(at=0, reason="rate_limit", since=0, seconds=1, **who),
        ev.ModelReplied(at=2, key="k", input_tokens=1200, output_tokens=30, cost=0.02, **who),
        ev.ToolCalled(at=2, call="c", tool="plot", **who),
        ev.ToolProgressed(at=3, call="c", text="half way", fraction=0.5, **who),
        ev.ToolReturned(at=4, call="c", value={"chart": DOT}, **who),
        ev.StepDone(at=4, output=[{"city": "Oslo", "n": 2**60}], **who),
    )
    show(story.finish())
    widths = {
        kind: page.locator(f".row .segment.{kind}").bounding_box()["width"]
        for kind in ("step", "model", "tool", "wait")
    }
    assert [round(4 * width / widths["step"]) for width in widths.values()] == [4, 2, 2, 1]

    page.locator(".row").click()
    expect(page.locator(".output td")).to_have_text(["Oslo", str(2**60)])
    expect(page.locator(".transcript img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".transcript progress + details")).to_have_text("half way")
    expect(page.locator(".transcript")).to_contain_text("1,200 tokens in, 30 out · $0.0200")


def test_a_large_fan_out_folds_and_draws_only_what_is_in_sight(page, show):
    show(fanned_out(1000))
    expect(page.locator(".card")).to_have_count(3)
    expect(card(page, "each")).to_contain_text("1,000 done")
    page.get_by_role("button", name="Unfold 1,000 steps of each").click()
    expect(page.locator(".stage")).to_have_attribute("data-detail", "blocks")

    page.get_by_label("Find a step").fill("each[777]")
    page.keyboard.press("Enter")
    expect(card(page, "each[777]")).to_be_in_viewport()
    expect(page.locator(".output")).to_have_text("777")
    assert page.locator("main *").count() < 3000


def test_large_values_are_shortened_and_say_so():
    value = {"text": "x" * 10_000, "rows": [{"n": n} for n in range(10_000)], "image": DOT + "A" * 9000}
    short = shortened(value, 3000)
    assert short["text"] == "x" * 1000 + "… (9,000 more characters)"
    assert (len(short["rows"]), short["rows"][-1], short["image"]) == (21, "… 9,980 more", value["image"])
