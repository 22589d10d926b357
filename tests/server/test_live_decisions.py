"""Deciding on the live page, in the real browser."""

import json
import re

import pytest
from playwright.sync_api import expect

import goalgraph
from goalgraph import tool
from goalgraph.testing import ScriptedModel, call, reply
from tests.support.served import Gate, Shop, button, press, served, visit

LONG_ID = 1234567890123456789


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def client(tmp_path, shop):
    with served(tmp_path, tools=shop.tools) as client:
        yield client


def open_run(page, client, *steps, **keys):
    run_id = client.start(*steps, wait=True, **keys).json()["run_id"]
    visit(page, client, run_id)
    return run_id


def settled(client, run_id):
    return client.until(run_id, lambda result: result["status"] != "running")


def click_whatever_slides_under(page, target, gone):
    """Click, and click the same spot again in the first frame after the question has gone."""
    press(target)
    box = page.evaluate("clicked")
    page.evaluate(
        """async ({ x, y, selector, left }) => {
          const questions = () => document.querySelectorAll(selector).length;
          while (questions() !== left) await new Promise(requestAnimationFrame);
          document.elementFromPoint(x, y).click();
        }""",
        box | gone,
    )


@pytest.mark.parametrize(("orders", "name"), [(10, "Approve"), (3, "Approve"), (3, "Reject")])
def test_a_double_click_decides_one_call(page, client, shop, orders, name):
    page.add_init_script("addEventListener('pointerdown', ({ x, y }) => (window.clicked = { x, y }))")
    run_id = open_run(page, client, *shop.refunds(*range(orders)))
    gone = {"selector": ".questions .step-link", "left": orders - 1}
    click_whatever_slides_under(page, button(page, name).first, gone)
    expect(button(page, name).first).to_be_enabled()
    assert len(settled(client, run_id)["waiting"]) == orders - 1
    assert shop.paid == ([(0, 5)] if name == "Approve" else [])


def test_a_call_that_follows_a_review_or_a_key_press_must_be_seen_first(page, client, shop):
    run_id = client.start(*shop.refunds(1, 2), review=True, wait=True).json()["run_id"]
    visit(page, client, run_id)
    expect(button(page, "Approve")).to_be_enabled()
    page.evaluate(
        """async () => {
          const approve = () => document.querySelector(".decisions .primary");
          const first = approve();
          first.click();
          while (!approve() || approve() === first) await new Promise(requestAnimationFrame);
          approve().click();
        }"""
    )
    expect(button(page, "Approve").nth(1)).to_be_enabled()
    assert (len(settled(client, run_id)["waiting"]), shop.paid) == (2, [])

    expect(page.locator(".subtitle .pill")).to_have_text("waiting")
    page.reload()
    expect(button(page, "Approve").first).to_be_enabled()
    button(page, "Approve").first.press("Enter")
    expect(page.locator(".question")).to_have_count(1)
    expect(page.locator(".questions")).to_be_focused()


@pytest.mark.parametrize("has_raw_json", [True, False])
def test_numbers_stay_exact_and_an_edited_call_is_drawn_as_it_ran(page, client, shop, has_raw_json):
    if not has_raw_json:
        page.add_init_script("delete JSON.rawJSON; delete JSON.isRawJSON")
    echo = {"id": "rows", "code": "[{'order': int(pay.split()[1])}]"}
    open_run(page, client, {"id": "pay", "tool": "refund", "args": {"order": LONG_ID, "amount": 5}}, echo)
    expect(page.locator(".asked")).to_contain_text(str(LONG_ID))
    page.get_by_text("Edit before approving").click()
    editor = page.get_by_label("Edit as JSON")
    editor.fill(editor.input_value().replace('"amount": 5', '"amount": 7.5'))
    press(button(page, "Approve as edited"))
    expect(page.locator(".answer td")).to_have_text(str(LONG_ID))
    assert shop.paid == [(LONG_ID, 7.5)]
    expect(page.locator('.card[data-step="pay"]')).to_contain_text(
        f"edited: refund(order={LONG_ID}, amount=7.5)"
    )


def test_skipping_one_cut_off_call_leaves_the_others_and_works_while_the_run_is_live(page, tmp_path):
    gate, began = Gate(), []

    @tool
    async def mail(to: str) -> str:
        """Send a mail."""
        began.append(to)
        await gate.passed()
        return "sent"

    @tool(idempotent=True)
    async def slow() -> str:
        """Take a while."""
        await gate.passed()
        return "late"

    def server():
        mails = reply(*(call("mail", to=name) for name in ("ann", "bob", "cy")))
        model = ScriptedModel(
            executor=lambda request: "done" if "sent" in str(request.messages[-3:]) else mails
        )
        return served(tmp_path, tools=[mail, slow], model=model)

    plan = [{"id": "write", "description": "Mail them"}, {"id": "other", "tool": "slow"}]
    with server() as client:
        run_id = client.start(plan=plan).json()["run_id"]
        client.until(run_id, lambda _: len(began) == 3)
    with server() as client:
        visit(page, client, run_id)
        press(button(page, "Resume"))
        press(button(page.locator(".question", has_text="bob"), "Skip it"))
        expect(page.locator(".question")).to_have_count(2)
        result = client.get(f"/runs/{run_id}").json()
        left = {question["args"]["to"]: question["id"] for question in result["waiting"]}
        assert (result["status"], set(left)) == ("running", {"ann", "cy"})

        assert client.post(f"/runs/{run_id}/resume", json={"skip": [left["cy"]]}).status_code == 200
        expect(page.locator(".question")).to_have_count(1)
        press(button(page, "Call again"))
        client.until(run_id, lambda _: len(began) == 4)
        assert began[3] == "ann"


def test_a_goal_file_is_reviewed_if_the_box_is_ticked(page, tmp_path, shop):
    with served(tmp_path, tools=shop.tools, allow=["refund"]) as client:
        visit(page, client)
        page.get_by_label("Let me review the plan first").check()
        page.get_by_label("Goal", exact=True).fill(
            json.dumps({"goal": "Pay", "model": "none", "plan": shop.refunds(7), "context": {"id": LONG_ID}})
        )
        button(page, "Run").click()
        expect(page.locator(".question")).to_contain_text("ready for review")
        assert shop.paid == []
        press(button(page, "Approve"))
        expect(page.locator(".answer")).to_have_text("refunded 7")


def test_nothing_empty_goes_through_and_nothing_typed_is_lost(page, client, shop):
    run_id = open_run(page, client, {"id": "why", "ask": "Why?"}, *shop.refunds(1), review=True)
    fault, editor = page.locator(".decisions .problem"), page.get_by_label("Edit as JSON")
    wish = page.get_by_label("What to change")

    press(button(page, "Ask for changes"))
    expect(fault).to_have_text("Say what to change first.")
    assert client.post(f"/runs/{run_id}/answer", json={"text": " "}).status_code == 400
    wish.fill("Pay half")
    press(button(page, "Approve"))
    expect(fault).to_contain_text("What you typed is sent only with")
    page.reload()
    expect(wish).to_have_value("Pay half")
    wish.fill("")

    page.get_by_text("Edit before approving").click()
    source = editor.input_value()
    for text, cause in [("null", "must be a JSON object"), ("", "is empty"), ("{", "can't be read as JSON")]:
        editor.fill(text)
        press(button(page, "Approve as edited"))
        expect(fault).to_contain_text(cause)
    editor.fill(source.replace('"refund"', '"refnud"').replace('"amount": 5', '"amount": 2'))
    press(button(page, "Approve as edited"))
    expect(page.locator(".asked")).to_contain_text("That change can't be used")
    expect(editor).to_have_value(re.compile("refnud"))
    editor.fill(editor.input_value().replace("refnud", "refund"))
    press(button(page, "Approve as edited"))

    press(button(page, "Answer"))
    expect(fault.filter(has_text="Type your answer first.")).to_be_visible()
    press(button(page, "Approve"))
    expect(page.locator(".question")).to_have_count(1)
    assert [question["kind"] for question in settled(client, run_id)["waiting"]] == ["ask"]
    assert shop.paid == [(1, 2)]


def test_a_decision_that_comes_too_late_says_so(page, client, shop):
    run_id = open_run(page, client, *shop.refunds(1, 2))
    expect(page.locator(".question")).to_have_count(2)
    page.route("**/view?*", lambda route: route.fulfill(status=204))  # the page has yet to hear of it
    client.post(f"/runs/{run_id}/approve?wait=true", json={"step": "r1"})
    press(button(page, "Reject").first)
    expect(page.locator(".notice[role=alert]")).to_contain_text("did not count: it had already been approved")

    page.unroute("**/view?*")
    client.post(f"/runs/{run_id}/approve?wait=true", json={"step": "r2"})
    expect(page.locator(".notice").last).to_contain_text("Someone else approved the call of refund in r2")


def test_a_second_decision_while_the_first_is_on_its_way_is_refused(page, client, shop):
    run_id, held = open_run(page, client, *shop.refunds(1)), []
    page.route("**/view/decisions", lambda route: held.append(route))
    press(button(page, "Approve"))
    expect(page.locator(".notice")).to_contain_text("Sending your decision")
    press(button(page, "Reject"))
    expect(page.locator(".decisions .problem")).to_have_text("Your earlier decision is still on its way.")
    (request,) = held
    request.continue_()
    expect(page.locator(".question")).to_have_count(0)
    assert (settled(client, run_id)["status"], shop.paid) == ("succeeded", [(1, 5)])


def test_cancel_asks_first_and_names_what_has_taken_effect(page, client, shop):
    run_id = open_run(page, client, *shop.refunds(1, 2))
    press(button(page, "Approve").first)
    expect(page.locator(".effects")).to_contain_text("took effect")
    button(page, "Cancel run").click()
    expect(page.locator("dialog")).to_contain_text("refund(order=1, amount=5)")
    button(page, "Keep it").click()
    assert settled(client, run_id)["status"] == "waiting"
    button(page, "Cancel run").click()
    press(button(page, "Yes, cancel it"))
    expect(page.locator(".subtitle .pill")).to_have_text("cancelled")


def test_all_that_waits_is_one_list_and_like_calls_are_decided_together(page, client, shop):
    runs = [client.start(*shop.refunds(n, n + 1), wait=True).json()["run_id"] for n in (10, 20, 30)]
    goalgraph.run({"goal": "Elsewhere", "model": "none", "plan": [{"id": "name", "ask": "Your name?"}]})
    page.set_viewport_size({"width": 390, "height": 600})
    visit(page, client)
    expect(page.locator(".badge")).to_have_text("7")
    expect(page).to_have_title("(7) goalgraph")
    page.get_by_role("link", name="Waiting").click()
    expect(page.locator(".calls h2")).to_have_text("6 calls of refund to approve")

    for step in ("r10", "r21", "r31"):
        page.get_by_label(f"Choose {step}").check()
    expect(page.locator(".badge")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    press(button(page, "Approve the chosen"))
    expect(page.locator(".badge")).to_have_text("4")
    expect(page.locator(".calls output")).to_have_text("0 of 3 chosen")

    button(page, "More").first.click()
    page.get_by_label("Why, if you reject it").fill("A duplicate")
    press(page.get_by_label("Choose all"))
    press(button(page, "Reject the chosen"))
    expect(page.locator(".calls > .problem")).to_contain_text("would drop what you typed for r11")
    press(button(page, "Reject"))
    expect(page.locator(".calls output")).to_have_text("2 of 2 chosen")
    press(button(page, "Reject the chosen"))
    page.get_by_label("Your answer").fill("Ann")
    press(button(page, "Answer"))
    expect(page.locator(".waiting")).to_contain_text("Nothing waits for you.")
    assert "A duplicate" in str(settled(client, runs[0])["steps"])
    assert [settled(client, run)["waiting"] for run in runs] == [[], [], []]
    assert sorted(shop.paid) == [(10, 5), (21, 5), (31, 5)]


def test_an_undo_is_confirmed_and_its_approval_waits_with_the_others(page, tmp_path):
    booked = []

    @tool(permission="dangerous")
    async def release(room: int) -> None:
        """Give a room back."""
        booked.remove(room)

    @tool(undo=release)
    async def book(room: int) -> None:
        """Book a room."""
        booked.append(room)

    @tool
    async def mail() -> None:
        """Tell the guest."""

    with served(tmp_path, tools=[book, release, mail]) as client:
        open_run(page, client, {"id": "a", "tool": "book", "args": {"room": 4}}, {"id": "b", "tool": "mail"})
        button(page, "Undo").click()
        expect(page.locator("dialog .effects code")).to_have_text(["book(room=4)", "mail()"])
        expect(page.locator("dialog")).to_contain_text("These have no undo")
        press(button(page, "Yes, undo them"))
        expect(page.locator(".question h2")).to_have_text("The undo of step a asks to call a tool")

        page.get_by_role("link", name="Waiting").click()
        expect(page.locator(".badge")).to_have_text("1")
        assert booked == [4]
        press(button(page, "Approve"))
        expect(page.locator(".badge")).to_have_text("0")
        page.go_back()
        expect(page.locator(".effects li", has_text="book")).to_contain_text("undone")
        expect(button(page, "Undo")).to_have_count(0)
        assert booked == []


def test_a_call_shows_how_untrusted_text_reached_it(page, tmp_path, shop):
    @tool(idempotent=True)
    async def inbox() -> list[int]:
        """The orders that customers name."""
        return [1, 2, 3, 4]

    pay = {"id": "pay", "for_each": "{{read}}", "tool": "refund", "args": {"order": "{{item}}"}}
    with served(tmp_path, tools=[inbox, *shop.tools], allow=["refund"], untrusted=["inbox"]) as client:
        open_run(page, client, {"id": "read", "tool": "inbox"}, pay)
        expect(page.locator(".calls .untrusted-paths")).to_have_count(4)
        button(page, "More").last.click()
        expect(page.locator(".opened .untrusted-paths")).to_contain_text("Untrusted: inbox → step read")
