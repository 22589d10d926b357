"""The example of untrusted text."""

import json
from pathlib import Path

import goalgraph

GOAL = Path(__file__).parents[2] / "examples" / "support_inbox" / "goal.json"


def test_only_the_account_from_the_ticket_waits():
    result = goalgraph.run(GOAL)
    assert result.steps["confirm"].output == "sent to second@example.com"
    (question,) = result.waiting
    assert (question["args"]["account"], question["untrusted_from"]) == ("ACC-6666", ["read_ticket"])


def test_with_the_shops_own_account_nothing_waits():
    plan = json.loads(GOAL.read_text().replace("{{account}}", "{{order.account}}"))["plan"]
    assert goalgraph.run(GOAL, plan=plan).answer == "refunded 25 to ACC-1002"
