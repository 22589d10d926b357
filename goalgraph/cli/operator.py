"""The flags with which an operator says what goals from outside may use."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from goalgraph.cli.options import (
    allow_option,
    goal_keys,
    limit_options,
    model_option,
    role_option,
    together,
    tools_option,
)

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal

operator_options = together(
    click.argument("settings_file", metavar="[GOAL_FILE]", required=False),
    model_option,
    tools_option,
    allow_option,
    role_option,
    click.option(
        "--workspace",
        metavar="FOLDER",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Where tools work. Default: the goal file's folder, else the current one.",
    ),
    limit_options,
)


def operator_goal(flags: Mapping[str, Any]) -> Goal:
    """The goal file's settings with the flags laid over them. Its own goal and plan play no part."""
    from goalgraph.cli.sources import goal_in_file
    from goalgraph.runs.goals import read_goal, with_keys

    goal = read_goal(goal_in_file(flags["settings_file"]) if flags["settings_file"] else "any goal")[0]
    if flags["workspace"]:
        goal = goal.located(flags["workspace"], goal.source)
    return with_keys(goal, goal_keys(flags))[0].model_copy(update={"plan": None})
