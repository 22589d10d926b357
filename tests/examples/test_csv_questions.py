from pathlib import Path

from tests.support.cli import goalgraph

GOAL = Path(__file__).parents[2] / "examples" / "csv_questions" / "goal.json"


def test_three_months_saved_three_ways_add_up():
    outcome = goalgraph("run", GOAL, "--json")
    assert (outcome.code, outcome.json["usage"]["model_calls"]) == (0, 0)
    assert outcome.json["answer"] == (
        "Revenue was $2003 in January, $1902.5 in February and $2483 in March, a change of 24%. "
        "Espresso beans earned most: $3010.5, or 47.1% of the total."
    )
