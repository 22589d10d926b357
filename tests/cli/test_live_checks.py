"""`goalgraph doctor --live`, against stand-ins."""

import json
import re

import pytest

from goalgraph.testing import call
from tests.support.cli import goalgraph
from tests.support.model_server import DROP, KEY, ModelServer, delta, error, events
from tests.support.providers import STAND_INS

LOOK_UP = {"id": "find", "tool": "vault_code", "args": {"name": "north"}}


def sub_agent(request):
    code = re.search(r"\\n(\d{6})\\n", json.dumps(request.body))
    return code[1] if code else call("vault_code", name="north")


ABLE = {
    "synthesizer": "1, 2, 3 and so on",
    "planner": {"steps": [LOOK_UP], "answer": "{{find}}"},
    "executor": sub_agent,
    "replanner": {"reason": "It has closed", "steps": [LOOK_UP]},
}


def live(server):
    report = goalgraph("doctor", "--model", server.model["name"], "--live", "--json", env=server.env)
    assert KEY not in report.stdout + report.stderr
    return report.code, {check["name"]: check for check in report.json if check["topic"] == "live"}


@pytest.mark.parametrize("provider", ["anthropic", "gemini", "openai"])
def test_an_able_model_passes_in_five_calls(provider):
    with STAND_INS[provider](**ABLE) as server:
        code, checks = live(server)
    assert code == 0, checks
    assert {
        checks[name]["status"] for name in ("streaming", "planning", "tools", "second turn", "replan")
    } == {"ok"}
    assert checks["caching"]["status"] == ("ok" if provider == "anthropic" else "absent")
    assert re.fullmatch(r"5 calls, [\d,]+ tokens, \$0\.\d{4}", checks["cost"]["detail"])


def test_a_model_that_guesses_is_told_what_to_set():
    broken = [events([delta(content="1"), DROP]), "1, 2, 3"]
    with ModelServer(**{**ABLE, "executor": "It is 1234.", "synthesizer": broken}) as server:
        code, checks = live(server)
    assert code == 1 and checks["planning"]["status"] == "ok"
    assert '"native_tools": false' in checks["tools"]["detail"] and '"price"' in checks["cost"]["detail"]
    assert '"stream": false' in checks["streaming"]["detail"]


def test_a_rejected_key_ends_the_checks_after_one_call():
    with ModelServer(error(401, f"Incorrect API key provided: {KEY}")) as server:
        code, checks = live(server)
    assert code == 1 and list(checks) == ["connection"] and len(server.requests) == 1
    assert "OPENAI_API_KEY" in checks["connection"]["detail"]
