"""A tool's schema is rewritten for providers, and still allows every call that the tool's own allows."""

from copy import deepcopy

import pytest
from jsonschema import Draft202012Validator

from goalgraph.models.clients.tool_schemas import free_form_arguments, portable
from tests.support.providers import check_openai_tool

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
SCHEMAS = {
    "nothing": ({}, {"a": 1}),
    "nested array": ({"properties": {"a": {"anyOf": [{"type": "array"}, {"type": "null"}]}}}, {"a": [1]}),
    "tuple": ({"properties": {"a": {"type": "array", "items": [TEXT, NUMBER]}}}, {"a": ["x", 1]}),
    "boolean schema": ({"properties": {"a": True, "b": {"type": "array", "items": True}}}, {"b": [1]}),
    "draft 3": ({"properties": {"a": {**TEXT, "required": True}}, "required": None}, {"a": "x"}),
    "reference": ({"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": TEXT}}}}, {"a": "x"}),
    "circle": ({"$ref": "#/$defs/A", "$defs": {"A": {"$ref": "#/$defs/B"}, "B": {"$ref": "#/$defs/A"}}}, {}),
    "all of": (
        {"allOf": [{"properties": {"a": TEXT}, "required": ["a"]}, {"required": ["b"]}]},
        {"a": "", "b": 1},
    ),
    "one name, two types": (
        {"oneOf": [{"properties": {"a": TEXT}}, {"properties": {"a": NUMBER}}]},
        {"a": 1},
    ),
    "arguments named like keywords": ({"properties": {"anyOf": TEXT, "items": TEXT}}, {"items": "x"}),
}


@pytest.mark.parametrize(("schema", "args"), SCHEMAS.values(), ids=SCHEMAS)
def test_the_rewritten_schema_is_acceptable(schema, args):
    before = deepcopy(schema)
    sent = portable(schema)
    check_openai_tool("f", sent)
    Draft202012Validator.check_schema(sent)
    Draft202012Validator(sent).validate(args)
    assert schema == before and portable(sent) == sent


def test_alternatives_require_what_they_share_and_describe_the_rest():
    sent = portable({"anyOf": [{"required": ["key", "id"]}, {"required": ["key", "name"]}]})
    assert (sent["required"], sent["description"]) == (["key"], "Give (key, id) or (key, name).")


def test_free_form_values_are_found_at_any_depth():
    fixed = {"type": "object", "properties": {"a": TEXT}}
    forms = {"fixed": fixed, "any": {}, "rows": {"type": "array", "items": {"type": "object"}}, "text": TEXT}
    assert free_form_arguments(portable({"properties": forms})) == ["any", "rows"]
