import asyncio
import sys

from goalgraph import run, tool


@tool(timeout=0.001)
async def send(to: int) -> None:
    """Never say whether the letter went out."""
    await asyncio.Event().wait()


def lines_executed(count):
    """A measure of the work in `tools/call` that doesn't depend on the machine's load."""
    lines = 0

    def trace(frame, event, _):
        nonlocal lines
        lines += 1
        return trace if "/tools/call/" in frame.f_code.co_filename else None

    step = {"id": "all", "for_each": [*range(count), "0"], "tool": "send", "args": {"to": "{{item}}"}}
    goal = {"goal": "Write to all", "plan": [step], "limits": {"max_parallel": 20}}

    def begin(record, event):
        sys.settrace(trace)  # for the thread of the run

    result = run(goal, tools=[send], model="none", store=None, listeners=[begin])
    assert "was already called with these arguments" in result.steps[-1].error
    return lines


def test_the_search_for_a_twin_does_not_grow_with_the_unknown_outcomes():
    assert lines_executed(400) < 5 * lines_executed(100)
