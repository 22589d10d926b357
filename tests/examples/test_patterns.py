import runpy
import shutil
from pathlib import Path

import pytest

from tests.support.any_model import plausible_reply
from tests.support.cli import goalgraph
from tests.support.model_server import ModelServer

EXAMPLES = Path(__file__).parents[2] / "examples"
WITHOUT_A_MODEL = {
    "sequential_parallel": "7 words, the longest being 'independent'",
    "route": "Refund started for: I was charged twice",
    "loop": pytest.approx(2**0.5),
    "human_review": "Notice: The lift is out of order. Sorry for the trouble.",
    "custom": 1,
    "for_each": 49,
}


@pytest.mark.parametrize("path", sorted((EXAMPLES / "patterns").glob("*.py")), ids=lambda path: path.stem)
def test_a_pattern_example_runs(path, monkeypatch):
    with ModelServer(plausible_reply) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        result = runpy.run_path(str(path))["result"]
    assert result.ok, result
    assert (
        bool(server.requests) == ("needs a model" in path.read_text()) == (path.stem not in WITHOUT_A_MODEL)
    )
    assert result.answer == WITHOUT_A_MODEL.get(path.stem, result.answer or "some answer")


def test_the_ten_riskiest_of_300_accounts_are_mailed_after_approval(tmp_path):
    folder = shutil.copytree(
        EXAMPLES / "accounts", tmp_path / "accounts", ignore=shutil.ignore_patterns("*.txt")
    )
    waiting = goalgraph("run", str(folder / "goal.json"), "--json")
    assert (waiting.code, len(waiting.json["waiting"]), (folder / "outbox.txt").exists()) == (3, 10, False)

    done = goalgraph("approve", "last", "--all", "--json")
    outputs = {step["id"]: step["output"] for step in done.json["steps"]}
    risks = {score["account"]: score["risk"] for score in outputs["scores"] if score}
    mailed = [line[3:7] for line in (folder / "outbox.txt").read_text().splitlines()]
    assert (done.code, len(risks), len(set(mailed)), len(mailed)) == (0, 298, 10, 10)
    assert sorted(map(risks.get, mailed)) == sorted(risks.values())[-10:]
