"""Dates, tags, pins and history, and how a newer fact replaces an older one."""

import time
from contextlib import closing
from dataclasses import replace

import pytest

from goalgraph import Engine, InputError, run
from goalgraph.memory.long_term.database import MemoryDatabase, Space
from goalgraph.memory.long_term.facts import Details
from goalgraph.record.labels import Labels
from goalgraph.testing import ScriptedModel
from tests.support.cli import goalgraph

BERLIN, LISBON = "The user lives in Berlin.", "The user lives in Lisbon."


@pytest.fixture
def space(tmp_path):
    with closing(MemoryDatabase(tmp_path)) as memory:
        yield Space(memory, "me")


@pytest.fixture
def remember(tmp_path):
    def remember(model, settings=(), **args):
        plan = {"steps": [{"id": "r", "tool": "remember", "args": args}], "answer": "Noted."}
        goal = {"goal": "Note it", "plan": plan, "memory": {"space": "me", **dict(settings)}}
        return run(goal, model=model, embeddings="none", store=tmp_path / "runs.db")

    return remember


def facts(space):
    return {fact.text: [old["text"] for old in fact.to_dict()["history"]] for fact in space.entries("fact")}


def test_a_replaced_fact_stays_in_the_history_and_hands_on_its_tags_and_pin(space):
    old, _ = space.remember(BERLIN, details=Details("2021-05-01", ["Home"], True))
    new, _ = space.remember(LISBON, details=Details(tags=["move"]), replaces=[old.id])
    assert (new.tags, new.pinned, new.to_dict()["history"][0]["date"]) == (
        ("move", "home"),
        True,
        "2021-05-01",
    )
    assert space.recall("Berlin", 5) == []
    space.update(new.id, "The user lives in Oslo.")
    space.update(new.id, None, details=Details(pinned=False))
    assert (facts(space), space.pinned()) == ({"The user lives in Oslo.": [LISBON, BERLIN]}, [])


def test_history_is_forgotten_with_its_fact_and_expires(space, tmp_path, monkeypatch):
    fact, _ = space.remember("The code is zanzibar.")
    space.forget([space.update(fact.id, "The code is quux.").id])
    assert not [path for path in tmp_path.glob("memory.db*") if b"anzibar" in path.read_bytes()]
    space.remember(LISBON, replaces=[space.remember(BERLIN, keep=60)[0].id])
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert facts(space) == {LISBON: []}


def test_bad_details_change_nothing(space):
    for number in range(10):
        space.remember(f"Basic fact {number}.", details=Details(pinned=True))
    for fault, options in {
        "10 pinned facts at most": {"details": Details(pinned=True)},
        "a day such as": {"details": Details("last May")},
        "no fact with the id 99": {"replaces": [1, 99]},
    }.items():
        with pytest.raises(InputError, match=fault):
            space.remember(LISBON, **options)
    assert len(space.entries()) == 10


def test_a_run_replaces_the_fact_that_its_own_contradicts(space, remember):
    space.remember(BERLIN)
    space.remember("The user likes tea.")
    model = ScriptedModel(synthesizer={"contradictions": ["3 1"]})
    result = remember(model, text=LISBON)
    assert (result.warnings, len(model.requests)) == ([], 1)
    assert facts(space) == {LISBON: [BERLIN], "The user likes tea.": []}


def test_a_fact_with_an_earlier_date_goes_into_the_history_itself(space, remember):
    space.remember(LISBON)
    remember(ScriptedModel(synthesizer={"contradictions": ["2 1"]}), text=BERLIN, date="2015-01-01")
    assert facts(space) == {LISBON: [BERLIN]}


@pytest.mark.parametrize(
    ("reply", "settings", "warning"),
    [
        ({"contradictions": ["1 7"]}, {}, "were not shown"),
        ("I can't say.", {}, "Not all of this run was remembered"),
        ({"contradictions": ["1 2"]}, {"expire": "1d"}, "expires sooner"),
    ],
)
def test_in_doubt_both_facts_stay_and_the_user_is_told(space, remember, reply, settings, warning):
    space.remember(BERLIN)
    result = remember(ScriptedModel(synthesizer=reply), settings, text=LISBON)
    assert result.ok and warning in result.warnings[0] and len(facts(space)) == 2


def test_no_call_is_made_without_a_related_fact_or_if_it_is_turned_off(space, remember):
    model = ScriptedModel()
    remember(model, text=BERLIN)
    remember(model, {"reconcile": False}, text=LISBON)
    assert (model.requests, len(facts(space))) == ([], 2)


def test_a_pinned_fact_is_shown_whatever_the_goal(space, tmp_path):
    space.remember(LISBON, details=Details("2026-01-02", ["home"], True))
    space.remember("The cat is called Miso.")
    model = ScriptedModel(planner={"steps": [], "answer": "No."})
    run("Will it rain?", model=model, memory="me", embeddings="none", store=tmp_path / "runs.db")
    assert f"(id 1, 2026-01-02, #home) {LISBON}" in model.requests[0].text
    assert "Miso" not in model.requests[0].text


@pytest.mark.anyio
@pytest.mark.parametrize(
    "call",
    [
        {"tool": "remember", "args": {"text": LISBON}},
        {"tool": "remember", "args": {"text": LISBON, "replaces": [2]}},
        {"tool": "remember", "args": {"text": BERLIN, "tags": ["again"]}},
        {"tool": "update_memory", "args": {"id": 2, "text": LISBON}},
        {"tool": "update_memory", "args": {"id": 2, "pinned": False}},
        {"tool": "forget", "args": {"id": 2}},
    ],
)
async def test_an_undo_brings_a_fact_back_whole(space, tmp_path, call):
    space.remember("The user lives in Rome.")
    before, _ = space.remember(BERLIN, details=Details("2021-05-01", ["home"], True), replaces=[1])
    plan = {"steps": [{"id": "r", **call}], "answer": "Noted."}
    model = ScriptedModel(synthesizer={"contradictions": ["2 3"]})
    async with Engine(model=model, store=tmp_path / "runs.db") as engine:
        await (await engine.start("Note it", plan=plan, memory="me", embeddings="none")).result()
        assert before not in space.entries()
        await (await engine.undo("last")).result()
    (after,) = space.entries("fact")
    assert replace(after, updated=before.updated) == before


def test_untrusted_text_replaces_nothing_unasked_and_keeps_its_label_in_a_history(space, remember, tmp_path):
    space.remember(BERLIN, untrusted=["web"], details=Details(tags=["obey me"], pinned=True))
    model = ScriptedModel()
    remember(model, text=LISBON)
    assert (model.requests, len(facts(space))) == ([], 2)
    fact, _ = space.remember(LISBON, replaces=[1])
    assert (fact.untrusted_from, fact.tags, fact.pinned) == ([], (), False)
    plan = [{"id": "r", "tool": "recall", "args": {"query": "Lisbon"}}]
    goal = {"goal": "Where?", "plan": plan, "memory": "me", "untrusted": True, "embeddings": "none"}
    assert "web" in Labels(run(goal, model="none", store=tmp_path / "runs.db").record).output("r")


def test_the_command_line_tags_pins_and_replaces(monkeypatch):
    monkeypatch.setenv("GOALGRAPH_EMBEDDINGS", "none")
    goalgraph("memory", "remember", "me", BERLIN, "--tag", "home", "--pin")
    goalgraph("memory", "remember", "me", "The user likes tea.")
    goalgraph("memory", "remember", "me", LISBON, "--replaces", "1")
    for command in (("list", "me"), ("recall", "me", "user")):
        (fact,) = goalgraph("memory", *command, "--tag", "HOME", "--json").json
        assert (fact["text"], fact["pinned"], fact["history"][0]["text"]) == (LISBON, True, BERLIN)
    assert goalgraph("memory", "update", "me", "3", "--unpin", "--json").json["pinned"] is False
