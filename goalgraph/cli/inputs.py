"""Reads the goals and data that arguments name: a file, standard input, inline JSON, or a goal's text."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from goalgraph.errors import InputError
from goalgraph.plan.goal import Goal
from goalgraph.plan.loading import (
    BATCH_SUFFIXES,
    GOAL_SUFFIXES,
    is_bare_plan,
    load_goal,
    parse_data,
    parse_goal,
    read_file,
    read_stream,
)

_PATH_START = re.compile(r"(\.{0,2}|~|[A-Za-z]:)[/\\]")
_ONE_FILE_NAME = re.compile(r"\S*\.[A-Za-z]\w{0,5}")
_MIN_SENTENCE_WORDS = 4
_STDIN = "standard input"


def goal_from(argument: str) -> Goal:
    if argument.lstrip().startswith("{") and argument.rstrip().endswith("}") and not os.path.exists(argument):
        return parse_goal(argument, name="the goal on the command line", bare_plan=True)
    if argument == "-" or names_a_file(argument):
        return goal_in_file(argument)
    return Goal.read({"goal": argument})


def context_of(goal: Goal) -> dict[str, Any]:
    """The goal's context, for fields to be laid over it."""
    if not isinstance(goal.context, dict | None):
        raise InputError("the goal's `context` is not an object, so no field can be laid over it")
    return goal.context or {}


def with_context(goal: Goal, fields: Mapping[str, Any]) -> Goal:
    return goal.model_copy(update={"context": {**context_of(goal), **fields}}) if fields else goal


def goal_in_file(argument: str) -> Goal:
    if argument == "-":
        return parse_goal(_read(argument), name=_STDIN, bare_plan=True)
    if is_batch(argument) and os.path.exists(argument):
        raise InputError(f"{argument} is a batch of goals, which only `run` and `validate` take")
    try:
        return load_goal(os.path.expanduser(argument), bare_plan=True)
    except InputError as error:
        if " " in argument and not os.path.exists(argument):
            raise InputError(f"{error.message}. If that is a goal's text, end it with a full stop") from None
        raise


def edit_in_file(argument: str) -> dict[str, Any]:
    """Read a rerun's --goal: a whole goal, or only a plan, which keeps the run's other settings."""
    if argument != "-" and not is_bare_plan(data_in_file(argument)):
        return {"goal": goal_in_file(argument)}
    data = data_in_file(argument)
    return {"plan": data} if is_bare_plan(data) else {"goal": Goal.read(data).located(Path.cwd())}


def data_in_file(argument: str) -> Any:
    data = parse_data(_read(argument), name=_STDIN if argument == "-" else argument)
    if not isinstance(data, dict | list):
        raise InputError(f"{_STDIN if argument == '-' else argument} should hold a JSON object")
    return data


def _read(argument: str) -> bytes:
    """The bytes of a file, or of standard input for `-`."""
    return read_stream(sys.stdin.buffer) if argument == "-" else read_file(Path(argument).expanduser())


def is_batch(argument: str) -> bool:
    return argument.lower().endswith(BATCH_SUFFIXES) and names_a_file(argument)


def names_a_file(argument: str) -> bool:
    """Whether the argument looks like a path, even a missing one. A typo must not reach a model as a goal."""
    if any(os.path.exists(argument + suffix) for suffix in ("", *GOAL_SUFFIXES)):
        return True
    words = argument.split()
    if len(words) == 1:
        return bool(_PATH_START.match(argument) or _ONE_FILE_NAME.fullmatch(argument))
    if not argument.lower().endswith(GOAL_SUFFIXES):
        return False
    is_sentence = len(words) >= _MIN_SENTENCE_WORDS or os.path.exists(words[-1])
    return bool(_PATH_START.match(argument)) or os.path.isdir(os.path.dirname(argument)) or not is_sentence
