"""Whatever is public is kept for good. Add new names to public.txt with `python -m tests.test_public`."""

import inspect
from importlib import import_module
from pathlib import Path

import click

from goalgraph.cli.main import cli
from goalgraph.plan.editor_schema import goal_schema
from goalgraph.plan.model_settings import ROLES
from goalgraph.tools.builtin import BUILTINS

LIST = Path(__file__).with_name("public.txt")


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [one.name for one in found if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]


def python_names():
    for module in map(
        import_module, ("goalgraph", "goalgraph.events", "goalgraph.patterns", "goalgraph.testing")
    ):
        for name in module.__all__:
            value = getattr(module, name)
            parts = parameters(value) if inspect.isfunction(value) else ()
            yield f"{module.__name__}.{name}", getattr(value, "__struct_fields__", parts)
    engine = import_module("goalgraph").Engine
    for name, method in inspect.getmembers(engine, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            yield f"goalgraph.Engine.{name}", parameters(method)[1:]


def command_names(path="goalgraph", command=cli):
    yield (
        path,
        [flag for option in command.params if isinstance(option, click.Option) for flag in option.opts],
    )
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from command_names(f"{path} {name}", command.get_command(context, name))


def goal_keys(path, schema, forms, within=()):
    if (form := schema.get("$ref", "").rpartition("/")[2]) and form not in within:
        yield from goal_keys(path, forms[form], forms, (*within, form))
    for key, value in schema.get("properties", {}).items():
        yield path, [key]
        if key not in ("tasks", *ROLES, "default") and (key != "model" or path == "goal"):  # forms met before
            yield from goal_keys(f"{path}.{key}", value, forms, within)
    choices = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    for part in (*choices, schema.get("items"), schema.get("additionalProperties")):
        if isinstance(part, dict):
            yield from goal_keys(path, part, forms, within)


def present():
    schema, names = goal_schema(), {"built-in tools": set(BUILTINS)}
    for name, parts in (*python_names(), *command_names(), *goal_keys("goal", schema, schema["$defs"])):
        names.setdefault(name, set()).update(parts)
    return names


def listed():
    lines = (line.partition(":") for line in LIST.read_text().splitlines())
    return {name: set(parts.split()) for name, _, parts in lines}


def test_nothing_public_is_gone():
    now = present()
    assert listed()
    assert {
        name: parts - now.get(name, set())
        for name, parts in listed().items()
        if name not in now or parts - now[name]
    } == {}


if __name__ == "__main__":
    names = listed()
    for name, parts in present().items():
        names[name] = names.get(name, set()) | parts
    LIST.write_text("".join(" ".join([f"{name}:", *sorted(names[name])]) + "\n" for name in sorted(names)))
