"""The examples' recorded replies give the right answers, with no key."""

import re

import pytest

from tests.support.cli import goalgraph
from tests.support.documents import real_embedder
from tests.support.manual import ROOT

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("goal", "model_calls", "facts"),
    [
        ("demo/goal.json", 1, ["23,775 km"]),
        ("csv_questions/unplanned.json", 1, ["2,003.00", "1,902.50", "2,483.00", "+24.0%", "47.1%"]),
        ("documents/goal.json", 1, ["35 minutes [docs/harbour-ferry.md:8]", "[docs/coast-railway.html:7]"]),
    ],
)
def test_a_recording_gives_the_right_answer(goal, model_calls, facts):
    path, by_keywords = EXAMPLES / goal, {"GOALGRAPH_EMBEDDINGS": "none"}
    outcome = goalgraph("run", path, "--replay", path.with_name("replies.jsonl"), "--json", env=by_keywords)
    assert (outcome.code, outcome.json["usage"]["model_calls"]) == (0, model_calls)
    assert [fact for fact in facts if fact not in outcome.json["answer"]] == []


def test_the_recorded_replanner_goes_round_the_source_that_is_down(tmp_path):
    real_embedder(tmp_path)
    job = EXAMPLES / "research"
    result = goalgraph("run", job / "goal.json", "--replay", job / "replies.jsonl", "--json").json
    assert (result["status"], result["revision"]) == ("succeeded", 2)
    assert "2,700 euros a year, against 3,300 euros" in result["answer"]


def test_one_recorded_plan_passes_all_refund_cases():
    job = EXAMPLES / "refund_service"
    replay = ("--replay", job / "replies.jsonl")
    report = goalgraph("eval", job / "goal.yaml", job / "cases.yaml", *replay, "--json").json
    assert (report["passed"], report["total"], report["usage"]["model_calls"]) == (5, 5, 1)


def test_no_recording_names_a_folder_of_the_machine_that_made_it():
    texts = {path: path.read_text(encoding="utf-8") for path in EXAMPLES.glob("*/replies.jsonl")}
    assert texts and not [path for path in texts if re.search(r"/(tmp|home|root|Users|work)/", texts[path])]
