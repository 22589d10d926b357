import goalgraph
from goalgraph import tool
from tests.support.served import Shop, served

PAY = {"id": "pay", "tool": "refund", "args": {"order": "{{context.order}}"}}


def test_a_rerun_reuses_asks_before_repeating_and_is_the_servers_own(tmp_path):
    shop = Shop()
    with served(tmp_path, tools=shop.tools, allow=["refund"]) as client:
        first = client.start({"id": "a", "code": "1"}, PAY, context={"order": 1}, wait=True).json()["run_id"]

        def rerun(run=first, **body):
            return client.post(f"/runs/{run}/rerun?wait=true", json=body)

        preview = rerun(dry_run=True, **{"from": "pay"}).json()
        assert (preview["reuse"], [effect["tool"] for effect in preview["side_effects"]]) == (
            ["a"],
            ["refund"],
        )
        assert len(client.get("/runs").json()) == 1

        asked = rerun(**{"from": ["pay"]}).json()
        assert (asked["status"], shop.paid) == ("waiting", [(1, 5)])
        edited = client.post(f"/runs/{asked['run_id']}/approve?wait=true", json={"edit": {"order": 2}})
        assert edited.json()["status"] == "succeeded"
        assert rerun(context={"order": 3}, repeat=True).json()["status"] == "succeeded"
        assert shop.paid == [(1, 5), (2, 5), (3, 5)]

        assert client.post(f"/runs/{first}/rerun").status_code == 202
        assert rerun(**{"from": "nothing"}).status_code == 400
        assert rerun(tools=["shell"]).status_code == 400
        assert rerun("ffffffff").status_code == 404


def test_a_rerun_and_a_follow_up_stay_inside_todays_offer(tmp_path):
    shop = Shop()

    @tool
    def other() -> int:
        """Another tool."""
        return 1

    elsewhere = goalgraph.run({"goal": "x", "model": "none", "plan": [{"id": "a", "code": "1"}]}).run_id
    with served(tmp_path, tools=shop.tools, allow=["refund"]) as client:
        unasked = client.start(PAY, context={"order": 1}, wait=True).json()["run_id"]
    with served(tmp_path, tools=shop.tools) as client:
        for run, cause in [(elsewhere, "not started here"), (unasked, "only the operator can let 'refund'")]:
            for reply in (
                client.post(f"/runs/{run}/rerun", json={"from": "pay", "repeat": True}),
                client.post(f"/runs?after={run}", json={"goal": "Again", "plan": shop.refunds(2)}),
            ):
                assert (reply.status_code, cause in reply.text) == (403, True)
    with served(tmp_path, tools=[other, *shop.tools], allow=["refund"], deny=["refund"]) as client:
        client.post(f"/runs/{unasked}/rerun?wait=true", json={"from": "pay", "repeat": True})
    assert shop.paid == [(1, 5)]


def test_a_rerun_keeps_the_operators_files_and_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-0123456789abcdef")
    (tmp_path / "shop.py").write_text(
        "from goalgraph import tool\n@tool(idempotent=True)\n"
        'def size(text: str) -> int:\n    "Count."\n    return len(text)\n'
    )
    model = {"name": "openai/any", "api_key": "sk-0123456789abcdef", "base_url": "http://127.0.0.1:1"}
    step = {"id": "a", "tool": "size", "args": {"text": "{{context.key}}"}}
    operator = {
        "tools": ["./shop.py"],
        "model": model,
        "limits": {"max_parallel": 3},
        "instructions": "Be brief.",
    }
    with served(tmp_path, operator=operator) as client:
        first = client.start(
            plan={"steps": [step], "answer": "{{a}}"}, context={"key": "sk-0123456789abcdef"}, wait=True
        ).json()
        again = client.post(f"/runs/{first['run_id']}/rerun?wait=true", json={"from": "a"}).json()
        assert (first["answer"], again.get("answer")) == (19, 19), again
