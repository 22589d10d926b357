"""Starting, finding and repeating runs on the live page, in the real browser."""

from datetime import date

from playwright.sync_api import expect

import goalgraph
from goalgraph import tool
from goalgraph.journal.batch_keys import BatchKeys
from goalgraph.models.protocol import Reply
from goalgraph.testing import ScriptedModel
from tests.support.served import TOKEN, Gate, Shop, button, press, served, visit

ANSWER = """## Totals

**Three** orders, <img src=x onerror=alert(1)> ![chart](http://127.0.0.1:1/chart.png?secret=1)

| order | sum |
|---|--:|
| 1 | 2*3*4 |
"""


def test_run_again_from_a_step_and_follow_up(page, tmp_path):
    shop, looked = Shop(), []

    @tool(idempotent=True)
    async def look() -> int:
        """Find the order."""
        looked.append(1)
        return 7

    plan = [{"id": "find", "tool": "look"}, {"id": "pay", "tool": "refund", "args": {"order": "{{find}}"}}]
    model = ScriptedModel(planner={"steps": [], "answer": "It was order 7."})
    with served(tmp_path, tools=[look, *shop.tools], model=model, allow=["refund"]) as client:
        first = client.start(*plan, wait=True).json()["run_id"]
        visit(page, client, first)
        page.locator('.card[data-step="pay"]').click()
        button(page, "Run again").click()
        expect(page.locator("dialog")).to_contain_text("1 step to run, and 1 result to reuse")
        expect(page.locator("dialog .effects")).to_contain_text("refund(order=7)")
        press(button(page, "Start"))
        expect(page.locator(".question")).to_contain_text(first)
        assert (len(looked), len(shop.paid)) == (1, 1)
        press(button(page, "Reject"))
        expect(page.locator(".question")).to_have_count(0)

        page.go_back()
        expect(page.locator(".subtitle")).to_contain_text("succeeded")
        button(page, "Run again").click()
        expect(page.locator("dialog")).to_contain_text("2 steps to run")
        page.keyboard.press("Escape")

        page.get_by_role("link", name="Follow up").click()
        page.get_by_label("Goal", exact=True).fill("Which order was it?")
        button(page, "Run").click()
        expect(page.locator(".answer")).to_have_text("It was order 7.")
        expect(page.locator(".subtitle")).to_contain_text(f"follows {first}")
        assert "refunded 7" in str(model.requests[-1].messages)


def test_runs_are_found_and_a_batch_is_one_row(page, tmp_path):
    def run(text, code, **options):
        return goalgraph.run({"goal": text, "model": "none", "plan": [{"id": "a", "code": code}]}, **options)

    wanted = run("Refund the late orders", "1").run_id
    run("Count the late parcels", "1 / 0")
    keys = BatchKeys("job")
    for name in ("Ann", "Bob", ""):
        run("Greet", "context['name'][0]", context={"name": name}, key=keys.key_of(name))
    keys.close()

    with served(tmp_path) as client:
        visit(page, client)
        rows, find = page.locator(".run-list .run-row .goal"), page.get_by_label("Find a run")
        expect(rows).to_have_text(["Greet", "Count the late parcels", "Refund the late orders"])
        expect(page.locator("button.run-row")).to_contain_text("3 runs · 1 failed, 2 succeeded")
        page.locator("button.run-row").click()
        expect(page.locator(".run-list ul ul .goal")).to_have_text(["Greet", "Bob", "Ann"])
        page.locator("button.run-row").click()

        for words, found in [
            ("ORDERS refund", "Refund the late orders"),
            ("failed late", "Count the late parcels"),
            (wanted[:6], "Refund the late orders"),
        ]:
            find.fill(words)
            expect(rows).to_have_text([found])
        find.fill("")
        page.get_by_label("Status").select_option("failed")
        expect(rows).to_have_text(["Greet", "Count the late parcels"])
        page.get_by_label("Day").fill("2020-01-01")
        expect(page.locator(".run-list ul")).to_have_text("No runs")
        page.get_by_label("Day").fill(str(date.fromtimestamp(client.get("/runs").json()[0]["created"])))
        expect(rows).to_have_count(2)
        assert [run["run_id"] for run in client.get("/runs?search=late refund").json()] == [wanted]


def test_the_answer_streams_and_its_markdown_is_formatted_safely(page, tmp_path):
    gate, begun, fetched = Gate(), Gate(), []

    async def write(request):
        request.on_text(ANSWER[:27])
        begun.open()
        await gate.passed()
        return ANSWER[27:]

    class Writer(ScriptedModel):
        async def complete(self, request):
            await super().complete(request)
            return Reply.of(ANSWER)

    page.on("request", lambda request: fetched.append(request.url))
    plan = [{"id": "a", "code": "1"}, {"id": "b", "code": "2"}]
    with served(tmp_path, model=Writer(synthesizer=write)) as client:
        run_id = client.start(plan=plan).json()["run_id"]
        begun.wait()
        visit(page, client, run_id)
        expect(page.locator(".answer strong")).to_have_text("Three")
        expect(page.locator(".subtitle .pill")).to_have_text("running")
        gate.open()
        expect(page.locator(".answer td")).to_have_text(["1", "2*3*4"])
        expect(page.locator(".answer")).to_contain_text("<img src=x onerror=alert(1)> Image: chart")
        assert all(url.startswith((client.url, "data:")) for url in fetched)
        expect(page.locator(".answer img")).to_have_count(0)
        button(page, "Show it as written").click()
        expect(page.locator(".answer")).to_contain_text("**Three**")


def test_a_typed_goal_survives_back(page, tmp_path):
    with served(tmp_path, model=ScriptedModel(planner={"steps": [], "answer": "Hello"})) as client:
        visit(page, client)
        goal = page.get_by_label("Goal", exact=True)
        goal.press_sequentially("Say hello")
        page.get_by_role("link", name="Waiting").click()
        page.go_back()
        expect(goal).to_have_value("Say hello")
        goal.press("Control+Enter")
        expect(page.locator(".answer")).to_have_text("Hello")
        page.go_back()
        expect(goal).to_have_value("Say hello")
        page.go_forward()
        page.get_by_role("link", name="New goal").click()
        expect(goal).to_have_value("")


def test_the_token_form_a_new_tab_and_an_outage(browser, tmp_path):
    with browser.new_context() as context:
        page = context.new_page()
        with served(tmp_path) as client:
            run_id = client.start({"id": "a", "code": "6 * 7"}, wait=True).json()["run_id"]
            page.goto(client.url)
            page.get_by_label("Token", exact=True).fill("wröng…")
            page.keyboard.press("Enter")
            expect(page.locator(".composer .problem")).to_contain_text("refused the last token")
            page.get_by_label("Token", exact=True).fill(
                f"goalgraph is serving at {client.url}/?token={TOKEN} "
            )
            page.keyboard.press("Enter")
            expect(page.locator(".run-list a")).to_have_count(1)

            other = context.new_page()
            other.goto(f"{client.url}/#{run_id}")
            expect(other.locator(".answer")).to_have_text("42")
            other.close()
        expect(page.locator(".alert")).to_contain_text("does not answer")
        with served(tmp_path, port=client.base_url.port):
            expect(page.locator(".alert")).to_be_hidden()
            button(page, "Forget the token").click()
            expect(page.get_by_label("Token", exact=True)).to_be_visible()
