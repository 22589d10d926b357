"""The two examples, through the command line and a real client. The server's replies are scripted."""

import json
import re
from pathlib import Path

import pytest

from goalgraph.testing import call, reply
from tests.support.cli import goalgraph
from tests.support.model_server import ModelServer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(params=["none", "local"])
def embeddings(request, tmp_path):
    if request.param == "local":
        from tests.support.documents import real_embedder

        real_embedder(tmp_path)
    return {"GOALGRAPH_EMBEDDINGS": request.param}


def cited(request, pattern):
    """What the pattern finds in the passages that the model was shown, with that passage's citation."""
    for source, text in re.findall(r'"source": "([^"]+)", "title": "[^"]*", "text": "([^"]*)"', request.text):
        if found := re.search(pattern, text):
            return f"{found[0]} [{source}]"
    raise AssertionError(f"no passage holds {pattern}")


def test_the_comparison_is_answered_from_two_parallel_searches_with_citations(embeddings):
    def compare(request):
        return (
            f"The {cited(request, 'ferry takes .. minutes')}; the {cited(request, 'train takes .. minutes')}."
        )

    with ModelServer(synthesizer=compare) as server:
        done = goalgraph("run", EXAMPLES / "documents/goal.json", "--json", env=server.env | embeddings)
    assert (done.code, done.json["answer"]) == (
        0,
        "The ferry takes 35 minutes [docs/harbour-ferry.md:8]; "
        "the train takes 50 minutes [docs/coast-railway.html:7].",
    )
    steps = done.json["steps"]
    assert max(step["started"] for step in steps) < min(step["finished"] for step in steps)


def test_the_comparison_needs_no_model_to_quote_its_passages(embeddings):
    done = goalgraph("run", EXAMPLES / "documents/quotes.json", "--json", env=embeddings)
    ferry, railway = done.json["answer"].split("\n\n")
    assert "35 minutes" in ferry
    assert ferry.endswith("[docs/harbour-ferry.md:8]")
    assert "50 minutes" in railway
    assert railway.endswith("[docs/coast-railway.html:7]")


def test_the_research_goes_round_the_failing_source_and_the_lesson_is_kept(embeddings):
    search = {
        "id": "tariffs",
        "tool": "search_documents",
        "args": {"query": "tariffs for electricity and gas"},
    }

    def work_out(request):
        if request.messages[-1]["role"] != "tool":
            return reply(
                call("calculator", expression="9000 * 0.30"), call("calculator", expression="30000 * 0.11")
            )
        pump, boiler = (
            re.search(r"\d{4}", message["content"].split(">", 1)[-1])[0] for message in request.messages[-2:]
        )
        return (
            f"{pump} against {boiler} euros: {cited(request, '9,000 kWh')}, {cited(request, '0.30 euros')}."
        )

    with ModelServer(
        replanner={"reason": "The tariff service is down; the minutes may have them.", "steps": [search]},
        steps={"costs": work_out},
        synthesizer=lambda request: "Yes, " + re.search(r"\d+ against .*\]\.", request.text)[0],
    ) as server:
        done = goalgraph("run", EXAMPLES / "research/goal.json", "--json", env=server.env | embeddings)
    assert (done.code, done.json["revision"], done.json["answer"]) == (
        0,
        2,
        "Yes, 2700 against 3300 euros: 9,000 kWh [notes/heat-pump-trial.md:7], "
        "0.30 euros [notes/board-minutes.md:5].",
    )
    assert done.steps["use"]["attempts"] == 1
    (episode,) = goalgraph("memory", "list", "library-research", "--json").json
    (failure,) = episode["failures"]
    assert "tariff service is down" in failure["error"]
    assert failure["cure"]["steps"] == [f"tariffs: search_documents {json.dumps(search['args'])}"]
