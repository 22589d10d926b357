"""As a library, goalgraph changes no more of its host's process than docs/python.md lists."""

import pytest

from tests.support.runs import printed_by

HOST = """
import asyncio, gc, json, logging, os, signal, sys

def state():
    return {
        "frozen objects": gc.get_freeze_count(),
        "collector": [gc.isenabled(), gc.get_threshold()],
        "signals": [repr(signal.getsignal(number)) for number in signal.Signals],
        "streams": [id(sys.stdin), id(sys.stdout), id(sys.stderr)],
        "folder": os.getcwd(),
        "path": list(sys.path),
        "recursion": sys.getrecursionlimit(),
        "root logger": [logging.root.level, len(logging.root.handlers)],
        "loop policy": type(asyncio.get_event_loop_policy()).__name__,
        **os.environ,
    }

def changed():
    now = state()
    return sorted(name for name in {*before, *now} if before.get(name) != now.get(name))

for name in ("LITELLM_MODE", "LITELLM_OFFLINE_MODE"):
    os.environ.pop(name, None)
before = state()
from goalgraph import run
from goalgraph.models.clients.litellm_client import import_litellm

def two() -> int:
    return 2

assert run("Count", tools=[two], plan=[{"id": "a", "tool": "two"}], model="none").answer == 2
by_a_run = changed()
import_litellm()
print(json.dumps([by_a_run, changed()]))
"""


@pytest.mark.slow
def test_a_run_changes_nothing_and_a_hosted_model_only_the_environment():
    by_a_run, with_litellm = printed_by(HOST)
    assert by_a_run == []
    assert [name for name in with_litellm if not name.isupper()] == []
    assert {"LITELLM_MODE", "LITELLM_OFFLINE_MODE"} <= set(with_litellm)
