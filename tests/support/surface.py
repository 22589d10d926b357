"""The public surface as it is now: Python names, flags, goal keys, routes and the keys of JSON output."""

import dataclasses
import inspect
from importlib import import_module

import click

from goalgraph import Context, Engine, Goal, Hooks, InputError, ModelError, Reply, Retry, run, tool
from goalgraph.cli.main import cli
from goalgraph.evals import evaluate
from goalgraph.patterns import Agent
from goalgraph.plan.editor_schema import goal_schema
from goalgraph.plan.model_settings import ROLES
from goalgraph.runs.handle import StoredRun
from goalgraph.server.access import AccessRules
from goalgraph.server.app import create_app
from goalgraph.testing import ScriptedModel
from goalgraph.tools.builtin import BUILTINS
from goalgraph.tools.define.tool import Options
from tests.support.cli import goalgraph, write_goal

MODULES = ("goalgraph", "goalgraph.evals", "goalgraph.events", "goalgraph.patterns", "goalgraph.testing")

# Under these keys lie the user's own data, or figures that are there only if the timing has it so.
OPAQUE = {"answer", "output", "args", "value", "definition", "before", "after", "parameters", "proposal"}
OPAQUE |= {"usage_by_role", "waits", "savings", "parts", "settings"}


def surface(folder):
    """Each public name, with its arguments, members, flags or keys. It makes runs in the user's store."""
    schema = goal_schema()
    found = {"built-in tools": set(BUILTINS), "tool options": set(Options.__annotations__) - {"joiners"}}
    for name, parts in (
        *python_names(),
        *members(),
        *command_names(),
        *goal_keys("goal", schema, schema["$defs"]),
        *routes(),
        *printed_keys(folder),
    ):
        found.setdefault(name, set()).update(parts)
    return found


def parameters(function):
    found = inspect.signature(function).parameters.values()
    named = (one.name for one in found if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD))
    return [name for name in named if name != "self"]


def python_names():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            if dataclasses.is_dataclass(value):
                parts = [field.name for field in dataclasses.fields(value)]
            else:
                parts = parameters(value) if inspect.isfunction(value) else ()
            yield f"{module.__name__}.{name}", getattr(value, "__struct_fields__", parts)


def members():
    """The manual says which attributes of an object are public, so they are named here and not looked up."""
    calls = []
    plan = [{"id": "a", "tool": "calculator", "args": {"expression": "1"}}]
    result = run("A test", plan=plan, model="none", store=None, hooks=Hooks(on_call=calls.append))
    engine, model = Engine(store=None), ScriptedModel()
    documented = {
        "Engine": (
            engine,
            "__init__ start attach resume rerun preview_rerun approve reject answer inform cancel plan "
            "validate list_tools store registry listeners live_runs",
        ),
        "Engine.store": (engine.store, "runs events export delete prune"),
        "Engine.registry": (engine.registry, "add remove names"),
        "RunHandle": (
            StoredRun(engine.store, result.run_id, result.record, engine.cancel),
            "run_id record started_here events result cancel interrupt",
        ),
        "Result": (
            result,
            "run_id ok status stop_reason answer steps history waiting usage warnings seconds revision "
            "record to_dict",
        ),
        "Result.steps": (result.steps[0], "id status output error started finished skip_reason"),
        "Report": (
            evaluate({"goal": "A test", "plan": plan}, [{}], store=None),
            "ok total passed pass_rate regressed usage plain to_dict",
        ),
        "record": (result.record, "run_id status goal events"),
        "Tool": (
            tool(parameters),
            "name description parameters permission idempotent timeout tags version deprecated function "
            "with_options from_schema",
        ),
        "Context": (
            Context(),
            "__init__ deps workspace run_id step idempotency_key cancelled progress remark state",
        ),
        "Context.state": (Context().state, "change"),
        "Hooks.on_call": (calls[0], "tool args run_id step role deps"),
        "Goal": (Goal(goal="A test"), "workspace to_dict"),
        "InputError": (InputError(""), "__init__ message faults"),
        "Retry": (Retry(), "__init__"),
        "ModelError": (ModelError("server", ""), "__init__"),
        "Reply": (Reply(), "of text tool_calls"),
        "Event": (result.record.events[0], "type to_dict"),
        "Agent": (Agent("a"), "__init__ name run arun goal draw as_tool"),
        "ScriptedModel": (model, "__init__ requests asked"),
    }
    for owner, (instance, names) in documented.items():
        present = [name for name in names.split() if hasattr(instance, name)]
        yield owner, present
        for name in present:
            if inspect.ismethod(member := getattr(instance, name)):
                yield f"{owner}.{name}()", parameters(member)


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


def routes():
    document = create_app(None, AccessRules([])).openapi()
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            body = route.get("requestBody", {}).get("content", {}).get("application/json", {})
            form = body.get("schema", {}).get("$ref", "").rpartition("/")[2]
            keys = document["components"]["schemas"][form]["properties"] if form not in ("", "Goal") else ()
            yield f"{method.upper()} {path}", [*(one["name"] for one in route.get("parameters", ())), *keys]


def printed_keys(folder):
    """From a run with a sub-agent, a fan-out, a skip, a replan, a failure that stands and a question."""

    def calculate(step_id, expression, **keys):
        call = {"tool": "calculator", "args": {"expression": expression}, "on_error": "fail"}
        return {"id": step_id, **call, **keys}

    steps = [
        {"id": "think", "description": "Think"},
        calculate("each", "{{item}}", for_each=["1"]),
        calculate("never", "1", when=False),
        calculate("broken", "1 / 0"),
        calculate("next", "{{broken}}"),
        calculate("lost", "{{next}} / 0"),
        calculate("behind", "{{lost}}"),
        {"id": "question", "ask": "Why?", "depends_on": ["think"]},
    ]
    model = ScriptedModel("Done", replanner=[{"steps": [calculate("broken", "2")]}, {"steps": []}])
    first = run("A test", plan=steps, model=model).run_id
    goal = write_goal(folder, calculate("next", "1"))
    (cases := folder / "cases.jsonl").write_text('{"answer": 1}')
    commands = {
        "run": ["run", goal],
        "show": ["show", first],
        "show, of a sub-agent": ["show", first, "think"],
        "show, of a call": ["show", first, "next"],
        "show, of a question": ["show", first, "question"],
        "history": ["history", first],
        "why": ["why", first],
        "diff": ["diff", first, "last"],
        "runs": ["runs"],
        "rerun --dry-run": ["rerun", "last", "--from", "next", "--dry-run"],
        "validate": ["validate", goal],
        "eval": ["eval", goal, cases],
        "tools": ["tools"],
        "doctor": ["doctor"],
        "bench": ["bench", "--shape", "chain", "--steps", 1, "--repeats", 1],
        "memory remember": ["memory", "remember", "shop", "Tea is dear.", "--embeddings", "none"],
        "memory recall": ["memory", "recall", "shop", "tea", "--embeddings", "none"],
        "memory spaces": ["memory", "spaces"],
        "prune --dry-run": ["prune", "--keep", 0, "--dry-run"],
        "delete": ["delete", "last"],
        "an error": ["show", "nowhere"],
    }
    for name, words in commands.items():
        yield from keys_in(f"JSON of {name}", goalgraph(*words, "--json").json)


def keys_in(path, value):
    if isinstance(value, list):
        for item in value:
            yield from keys_in(path, item)
    elif isinstance(value, dict):
        yield path, list(value)
        for key in value.keys() - OPAQUE:
            yield from keys_in(f"{path}.{key}", value[key])
