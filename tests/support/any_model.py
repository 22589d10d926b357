"""A scripted reply to any request, so that examples written for a real model can run in the tests."""

import json


def plausible_reply(request):
    if request.role == "planner":
        return {"steps": [{"id": "work", "description": "Do it."}]}
    schema = request.schema or _schema_in(request.messages)
    return json.dumps(_fitting(schema)) if schema else "A scripted reply."


def _schema_in(messages):
    _, found, rest = messages[-1]["content"].rpartition("fits this schema:")
    return json.JSONDecoder().raw_decode(rest[rest.index("{") :])[0] if found and "{" in rest else None


def _fitting(schema):
    if "enum" in schema:
        return schema["enum"][-1]
    if schema.get("type") == "object":
        return {name: _fitting(field) for name, field in schema.get("properties", {}).items()}
    return {"array": [], "number": 1, "integer": 1, "boolean": True}.get(
        schema.get("type"), "A scripted reply."
    )
