"""An atomic run is killed just before and just after each of its commits, and another process goes on."""

import os

import pytest

from tests.support.runs import printed_by

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")

TRIALS = """
    import asyncio, itertools, json, sys
    from pathlib import Path
    from benchmarks.crashes.trials import die_at_commit, in_child
    from goalgraph import Engine, tool
    from goalgraph.errors import UnknownRun
    import goalgraph.executor.undo, goalgraph.tools.builtin.files

    def did(entry):
        with open(folder / "ledger", "a") as ledger:
            print(entry, file=ledger)

    def ledger():
        return (folder / "ledger").read_text().split()

    @tool
    async def unmake(name: str) -> None:
        did(f"-{name}")

    @tool(undo=unmake)
    async def make(name: str) -> None:
        did(f"+{name}")

    @tool(permission="dangerous")
    async def refund(name: str) -> None:
        did(f"-{name}")

    @tool(undo=refund)
    async def charge(name: str) -> None:
        did(f"+{name}")

    @tool(idempotent=True)
    async def notify() -> None:
        raise ValueError("it is down")

    PLAN = [
        {"id": "rooms", "for_each": ["a", "b"], "tool": "make", "args": {"name": "{{item}}"}},
        {"id": "pay", "tool": "charge", "args": {"name": "card"}, "depends_on": ["rooms"]},
        {"id": "log", "tool": "write_file", "depends_on": ["pay"],
         "args": {"path": "log.txt", "content": "new"}},
        {"id": "tell", "tool": "notify", "depends_on": ["log"]},
    ]

    async def operate(seen):
        "Do what a careful person would: look in the ledger before a decision on an unknown outcome."
        async with Engine(store=folder / "store", tools=[make, charge, notify, "write_file"]) as engine:
            try:
                handle = await engine.resume("last")
            except UnknownRun:
                keys = {"atomic": True, "allow": ["write_file"], "workspace": folder}
                handle = await engine.start("Book", model="none", plan=PLAN, **keys)
            while (result := await handle.result()).waiting:
                asked = result.waiting[0]
                seen.append([asked["kind"], asked["tool"]])
                name = asked["args"].get("name")
                if asked["kind"] == "approval":
                    handle = await engine.approve("last", asked["id"])
                    continue
                stands = f"+{name}" in ledger() and f"-{name}" not in ledger()
                is_due = stands == (asked["tool"] in ("unmake", "refund"))
                handle = await engine.resume("last", **{"retry" if is_due else "skip": asked["id"]})
            return result

    def doomed():
        die_at_commit(number, side)
        asyncio.run(operate([]))

    def finish():
        seen = []
        result = asyncio.run(operate(seen))
        files = (folder / "log.txt").read_text()
        print(json.dumps([result.status, ledger(), files, result.effects, seen]), file=report, flush=True)

    with open(Path(sys.argv[1], "report"), "w+") as report:
        for side in ("before", "after"):
            for number in itertools.count(1):
                folder = Path(sys.argv[1], f"{side}{number}")
                folder.mkdir()
                (folder / "ledger").touch()
                (folder / "log.txt").write_text("old")
                if not in_child(doomed):
                    break
                in_child(finish)
        report.seek(0)
        print(json.dumps([json.loads(line) for line in report]))
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_kill_at_every_commit_leaves_each_effect_undone_exactly_once(tmp_path):
    trials = printed_by(TRIALS, tmp_path)
    assert len(trials) > 30
    for status, ledger, text, effects, asked in trials:
        assert (status, text) == ("partial", "old")
        assert (sorted(ledger[:3]), sorted(ledger[3:])) == (["+a", "+b", "+card"], ["-a", "-b", "-card"])
        assert ledger[3] == "-card" or ["unknown_outcome", "charge"] in asked
        # An effect stays unknown only where the person has said not to repeat an undo that was cut off.
        doubted = sum(kind == "unknown_outcome" and tool in ("unmake", "refund") for kind, tool in asked)
        states = [effect["state"] for effect in effects]
        assert len(states) == 4
        assert states.count("undone") >= 4 - doubted
    in_doubt = {tool for *_, asked in trials for kind, tool in asked if kind == "unknown_outcome"}
    assert in_doubt == {"make", "charge", "write_file", "unmake", "refund"}
