import pytest

from tests.support.cli import goalgraph, write_goal
from tests.support.model_server import ModelServer


@pytest.fixture(autouse=True)
def keywords_alone(monkeypatch, isolated_environment):
    monkeypatch.setenv("GOALGRAPH_EMBEDDINGS", "none")


def memory(*arguments, **options):
    return goalgraph("memory", *arguments, **options)


def texts(*arguments):
    return [entry["text"] for entry in memory(*arguments, "--json").json]


def test_a_fact_from_start_to_end():
    assert memory("spaces", "--json").json == []
    assert memory("remember", "shop", "Prices are in euros.").stdout == "Remembered as fact 1\n"
    assert memory("remember", "shop", "prices are in euros").stdout == "Merged into fact 1\n"
    assert "Earlier wording: Prices are in euros." in memory("show", "shop", 1).stdout
    assert memory("remember", "shop", "A sale is on.", "--expire", "7d", "--json").json["expires"]
    assert memory("update", "shop", 1, "Prices are in francs.").code == 0
    assert texts("recall", "shop", "price?") == ["Prices are in francs."]
    assert memory("spaces", "--json").json == [{"space": "shop", "facts": 2, "episodes": 0}]
    assert texts("forget", "shop", "--older-than", "1d") == []
    assert texts("forget", "shop", 2) == ["A sale is on."]
    assert texts("forget", "shop", "--all") == ["Prices are in francs."]
    assert texts("list", "shop") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("forget", "shop"), "say what to forget"),
        (("forget", "shop", 1, "--all"), "say what to forget"),
        (("forget", "shop", 1, 9), "no entry with the id 9"),
        (("show", "shpo", 1), "did you mean 'shop'"),
        (("remember", "shop", " "), "at least one word"),
        (("remember", "", "Text."), "printable characters"),
        (("remember", "shop", "Text.", "--expire", "30"), "such as 12h or 30d"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(arguments, message):
    memory("remember", "shop", "Kept.")
    refused = memory(*arguments)
    assert refused.code == 2
    assert message in refused.stderr
    assert texts("list", "shop") == ["Kept."]


def test_stored_text_cannot_drive_the_terminal():
    memory("remember", "shop", "Red \x1b[31m text")
    shown = memory("list", "shop").stdout + memory("show", "shop", 1).stdout
    assert "Red" in shown
    assert "\x1b" not in shown


def test_facts_are_drawn_from_a_stored_run(tmp_path):
    goal = write_goal(tmp_path, {"id": "a", "tool": "calculator", "args": {"expression": "6 * 7"}})
    assert goalgraph("run", goal).code == 0
    assert "--model" in memory("learn", "shop", "last").stderr
    with ModelServer(synthesizer={"facts": ["A crate holds 42 jars."]}) as server:
        assert memory("learn", "shop", "last", "-m", "openai/loopback", env=server.env).code == 0
    assert "42" in server.requests[0].text
    assert texts("list", "shop") == ["A crate holds 42 jars."]
