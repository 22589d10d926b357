"""`atomic` and `goalgraph undo` on the command line, with examples/booking."""

import json
import shutil
import subprocess

import pytest

from goalgraph.journal.store import Store
from goalgraph.views.page import page_data
from tests.support.cli import COMMAND, goalgraph
from tests.support.runs import ROOT

LEDGER = ["booked B-101 for Ada, 2 nights", "charged 180 to Ada", "refunded 180 to Ada", "cancelled B-101"]


@pytest.fixture
def hotel(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "examples/booking", tmp_path / "booking")
    (folder / "ledger.txt").write_text("")
    monkeypatch.chdir(folder)
    return folder


def edit(hotel, code="", **keys):
    goal = json.loads((hotel / "goal.json").read_text())
    (hotel / "goal.json").write_text(json.dumps(goal | keys))
    (hotel / "hotel.py").write_text((hotel / "hotel.py").read_text() + code)


def ledger(hotel):
    return (hotel / "ledger.txt").read_text().splitlines()


def test_the_example_is_undone_and_every_view_says_so(hotel):
    ran = goalgraph("run", "goal.json")
    assert (ran.code, ledger(hotel)) == (1, LEDGER)
    assert ran.stdout.startswith("Undone: charge in step 'charge', book in step 'book'. No effect remains.")
    assert "↶ charge undone" in ran.stderr
    for command in (["show"], ["graph"], ["graph", "--format", "mermaid"], ["graph", "--format", "svg"]):
        assert goalgraph(command[0], "last", *command[1:]).stdout.count("undone") >= 2, command
    assert [goalgraph(command, "last").code for command in ("why", "history", "export")] == [0, 0, 0]
    with Store() as store:
        page = page_data(store.record("last"))
    assert [box.get("undo") for box in page["revisions"][0][0]["steps"]] == ["undone", "undone", None]
    assert [effect["state"] for effect in page["effects"]] == ["undone", "undone"]


def test_undo_by_hand_is_offered_and_happens_once(hotel):
    edit(hotel, atomic=False)
    assert "take its effects back" in goalgraph("run", "goal.json").stderr
    for _ in range(2):
        undone = goalgraph("undo", "last", "--json")
        assert (undone.code, undone.json["status"], ledger(hotel)) == (0, "partial", LEDGER)


def test_validation_warns_of_an_effect_without_an_undo(hotel):
    warning = "the run is atomic, but notify in step 'confirm' has no undo, so its effect would remain"
    assert goalgraph("validate", "goal.json", "--json").json["warnings"] == [warning]
    edit(hotel, atomic=False)
    assert goalgraph("validate", "goal.json", "--json").json["warnings"] == []


@pytest.mark.parametrize(
    ("undo", "cause"),
    [
        ("chrage", "the undo of book, 'chrage', is not among"),
        ("charge", "can't undo book: it requires 'amount'"),
    ],
)
def test_an_undo_that_could_never_be_called_is_refused_at_the_start(hotel, undo, cause):
    edit(hotel, tool_settings={"book": {"undo": undo}})
    ran = goalgraph("run", "goal.json")
    assert (ran.code, ledger(hotel)) == (2, [])
    assert cause in ran.stderr


@pytest.mark.slow
def test_the_watchdog_lets_an_undo_outlast_the_total_timeout(hotel):
    slow = """

import asyncio

@tool(idempotent=True)
async def notify(guest: str, text: str) -> None:
    await asyncio.sleep(600)

@tool
async def slow_refund(context: Context, guest: str, amount: float) -> None:
    import time
    time.sleep(1)  # which blocks the loop
    await asyncio.sleep(3)
    refund(context, guest, amount)
"""
    edit(hotel, slow, limits={"total_timeout": 2}, tool_settings={"charge": {"undo": "slow_refund"}})
    ran = subprocess.run([*COMMAND, "run", "goal.json", "--json"], capture_output=True, text=True)
    assert (json.loads(ran.stdout)["status"], ledger(hotel)) == ("timed_out", LEDGER), ran.stderr
