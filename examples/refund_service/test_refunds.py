"""The service and its cases, offline: pytest examples/refund_service"""

import re
import runpy
from pathlib import Path

from fastapi.testclient import TestClient

from goalgraph.evals import evaluate
from goalgraph.testing import ScriptedModel

HERE = Path(__file__).parent
GOAL, CASES = HERE / "goal.yaml", HERE / "cases.yaml"


def planner(request):
    """Stands in for a model. Like one, it takes the rules from the instructions in its prompt."""
    rules = request.messages[0]["content"]
    days = re.search(r"at most (\d+) days ago", rules)[1]
    once = " and not order['refunded']" if "Never refund an order twice" in rules else ""
    paid = "{'refunded': pay['paid'], 'message': 'We have refunded your order.'}"
    declined = "{'refunded': 0, 'message': 'We are sorry, but we cannot refund this order.'}"
    steps = [
        {"id": "order", "tool": "find_order", "args": {"order": "{{context.order}}"}},
        {
            "id": "pay",
            "when": {"code": f"bool(order) and order['days_since_delivery'] <= {days}{once}"},
            "tool": "refund",
            "args": {"order": "{{context.order}}", "amount": "{{order.price}}"},
        },
        {"id": "decision", "code": f"{paid} if order and pay else {declined}"},
    ]
    return {"steps": steps, "answer": "{{decision}}"}


def test_the_service_plans_once():
    model = ScriptedModel(planner=planner)
    create_app = runpy.run_path(str(HERE / "app.py"))["create_app"]
    with TestClient(create_app(model=model, store=None)) as client:
        decisions = [client.post(f"/orders/{order}/refund").json() for order in ("A-1", "A-3", "A-2")]
    assert [decision["refunded"] for decision in decisions] == [20, 0, 45.5]
    assert len(model.requests) == 1


def test_the_cases_pass():
    report = evaluate(GOAL, CASES, model=ScriptedModel(planner=planner), store=None)
    assert report.ok, str(report)


def test_worse_instructions_show_as_a_regression(tmp_path):
    options = {"model": ScriptedModel(planner=planner), "store": tmp_path}
    baseline = evaluate(GOAL, CASES, **options)
    worse = "Refund an order's full price if it was delivered at most 60 days ago."
    report = evaluate(GOAL, CASES, instructions=worse, baseline=baseline, **options)
    assert not report.ok and report.regressed == ["too-late", "refund-twice"]
