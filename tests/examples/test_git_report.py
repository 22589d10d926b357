import subprocess
from pathlib import Path

import pytest

from tests.support.cli import goalgraph

GOAL = Path(__file__).parents[2] / "examples" / "git_report" / "goal.json"


@pytest.mark.slow
def test_it_reports_on_the_repository_that_is_named(tmp_path):
    def git(*arguments, name="first"):
        identity = [
            "-c",
            f"user.name={name}",
            "-c",
            "user.email=test@example.org",
            "-c",
            "commit.gpgsign=false",
        ]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True, capture_output=True)

    git("init", "--initial-branch=trunk")
    for day, name in enumerate(["first", "second", "second"], 1):
        git(
            "commit",
            "--allow-empty",
            f"--date=2025-01-0{day}T12:00",
            "-m",
            f"Change {day}\n\nWhy.",
            name=name,
        )
    (tmp_path / "draft.txt").touch()

    outcome = goalgraph("run", GOAL, env={"REPOSITORY": str(tmp_path)})
    assert outcome.code == 0
    assert outcome.stdout.startswith("# The last 3 commits, 2025-01-01 to 2025-01-03\n")
    for part in ("- second: 2\n- first: 1\n", " Change 3\n", "* trunk", "draft.txt"):
        assert part in outcome.stdout
