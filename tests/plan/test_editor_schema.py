from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from goalgraph.errors import InputError
from goalgraph.plan.editor_schema import goal_schema
from goalgraph.plan.goal import Goal
from goalgraph.plan.loading import parse_data

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def editor():
    schema = goal_schema()
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.mark.parametrize(
    "keys",
    [
        {"$schema": "./goal.schema.json", "tools": "calculator", "reflect": True, "memory": "notes"},
        {"limits": {"total_timeout": "5m", "max_replans": None, "max_cost": 0.5}},
        {"model": {"planner": "a/b", "default": {"name": "a/c", "fallbacks": "a/d"}}},
        {"plan": [{"id": 1, "tool": "t", "args": "{}"}, {"id": "b", "input_from": [1], "depends_on": 1}]},
        {"plan": {"tasks": [{"id": "a", "timeout": "30s", "steps": [{"id": "b"}]}]}},
        {"mcpServers": {"git": {"command": "uvx", "args": ["x", 1], "env": {"PORT": 80}}}},
    ],
)
def test_an_editor_accepts_what_is_read(editor, keys):
    Goal.read({"goal": "g", **keys})
    editor.validate({"goal": "g", **keys})


@pytest.mark.parametrize(
    "keys",
    [
        {"modle": "x"},
        {"schedule": "fast"},
        {"limits": {"max_parallel": 0}},
        {"limits": {"total_timeout": "soon"}},
        {"limits": {"total_timeout": -1}},
        {"plan": {}},
        {"plan": [{"description": "no id"}]},
    ],
)
def test_an_editor_flags_what_is_refused(editor, keys):
    with pytest.raises(InputError):
        Goal.read({"goal": "g", **keys})
    assert not editor.is_valid({"goal": "g", **keys})


def test_an_editor_accepts_every_example(editor):
    for path in [*EXAMPLES.rglob("*.json"), *EXAMPLES.rglob("*.yaml")]:
        data = parse_data(path.read_bytes(), name=path.name)
        if isinstance(data, dict) and "goal" in data:
            editor.validate(data)
