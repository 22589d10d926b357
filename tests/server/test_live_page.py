import json

from playwright.sync_api import expect

from goalgraph import ToolError, tool
from goalgraph.testing import ScriptedModel
from tests.support.served import TOKEN, Gate, press, served


def submit(page, goal):
    page.get_by_label("Goal", exact=True).fill(goal if isinstance(goal, str) else json.dumps(goal))
    page.get_by_role("button", name="Run", exact=True).click()


def card(page, step):
    return page.locator(f'.card[data-step="{step}"]')


def test_submit_a_goal_watch_a_replan_and_approve_a_call(page, tmp_path):
    gate, sent = Gate(), []

    @tool
    async def primary() -> int:
        """The usual source."""
        await gate.passed()
        raise ToolError("the source is down")

    @tool
    async def mirror() -> int:
        """Another source."""
        return 42

    @tool(permission="dangerous")
    async def send(figure: int) -> str:
        """Publish a figure."""
        sent.append(figure)
        return f"published {figure}"

    def publish(source):
        return {"id": "publish", "tool": "send", "args": {"figure": f"{{{{{source}}}}}"}}

    model = ScriptedModel(
        planner={
            "steps": [{"id": "fetch", "tool": "primary", "on_error": "fail"}, publish("fetch")],
            "answer": "{{publish}}",
        },
        replanner={
            "reason": "Try the mirror",
            "steps": [{"id": "again", "tool": "mirror"}, publish("again")],
        },
    )
    with served(tmp_path, tools=[primary, mirror, send], model=model) as client:
        page.goto(f"{client.url}/?token={TOKEN}")
        expect(page.locator(".offer")).to_contain_text("mirror")
        assert TOKEN not in page.url
        submit(page, "Publish today's figure")
        expect(card(page, "fetch")).to_have_attribute("data-status", "running")
        expect(card(page, "publish")).to_have_attribute("data-status", "pending")

        gate.open()
        expect(card(page, "again")).to_have_attribute("data-mark", "added")
        expect(card(page, "fetch")).to_have_attribute("data-mark", "removed")
        expect(card(page, "publish")).to_have_attribute("data-mark", "changed")
        expect(page.locator(".revision-note")).to_contain_text("the source is down")
        expect(page.locator(".revision-note")).to_contain_text("Try the mirror")

        page.get_by_role("button", name="Previous revision").click()
        expect(page.locator(".stepper")).to_have_text("Revision 1 of 2")
        expect(card(page, "again")).to_have_count(0)
        expect(card(page, "fetch")).to_have_attribute("data-status", "failed")
        page.keyboard.press("]")
        expect(card(page, "again")).to_be_visible()

        expect(page.locator(".question")).to_contain_text("42")
        assert sent == []
        press(page.get_by_role("button", name="Approve"))
        expect(page.locator(".answer")).to_have_text("published 42")
        expect(page.locator(".run-list a")).to_contain_text("succeeded")
        assert sent == [42]

        page.reload()
        card(page, "publish").click()
        expect(page.locator(".transcript")).to_contain_text("Asked a person")


def test_the_token_a_refusal_a_question_and_a_cancel(page, tmp_path):
    plan = [{"id": "name", "ask": "Your name?"}, {"id": "age", "ask": "Your age, {{name}}?"}]
    with served(tmp_path) as client:
        page.goto(client.url)
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")

        submit(page, {"goal": "Ask", "plan": plan, "allow": ["shell"]})
        expect(page.locator(".composer .problem")).to_contain_text("only the operator")
        submit(page, {"goal": "Ask", "plan": plan, "model": "none"})
        page.get_by_label("Your answer").fill("<i>Ann</i>")
        press(page.get_by_role("button", name="Answer"))
        expect(page.locator(".question")).to_contain_text("Your age, <i>Ann</i>?")

        page.get_by_role("button", name="Cancel run").click()
        press(page.get_by_role("button", name="Yes, cancel it"))
        expect(page.locator(".subtitle .pill")).to_have_text("cancelled")
        expect(page.locator(".question")).to_have_count(0)
