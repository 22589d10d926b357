"""`goalgraph doctor`: check the installation, models, extras and sandbox."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import click

from goalgraph.cli.display.output import echo, echo_json
from goalgraph.cli.options import examples, json_option, model_option
from goalgraph.cli.process.exit import FAILED
from goalgraph.errors import GoalgraphError, missing_extra

_MARKS = {"ok": "done", "absent": "pending", "broken": "failed"}
_PURPOSES = {
    "local": "The model `local`",
    "memory": "Search by meaning",
    "otel": "Tracing",
    "tables": "The tool query_table",
    "temporal": "The Temporal backend",
}


class Check(NamedTuple):
    topic: str
    name: str
    status: str  # ok, absent (and optional) or broken
    detail: str


@click.command(
    "doctor",
    epilog=examples(
        "goalgraph doctor",
        "goalgraph doctor --ping --model ollama/qwen3",
        "goalgraph doctor --live --model gemini/gemini-flash-latest",
    ),
)
@model_option
@click.option("--ping", is_flag=True, help="Send the model one short request. `local` is downloaded for it.")
@click.option("--live", is_flag=True, help="Try planning, tools, streaming, caching and a replan.")
@json_option
@click.pass_context
def doctor(ctx: click.Context, model: str | None, ping: bool, live: bool, as_json: bool) -> None:
    """Say which models, keys, extras and sandbox are usable here.

    Without --ping or --live nothing is sent anywhere. Keys are never printed. The exit status is 1 if
    something is broken, and 0 if it is only not installed or not set.
    """
    checks = [*_installation(), *_models(model, ping), *_extras(), *_tools()]
    if live:
        checks += _live(model)
    if as_json:
        echo_json([check._asdict() for check in checks])
    else:
        echo(_checks_text(checks), styled=True)
    if any(check.status == "broken" for check in checks):
        ctx.exit(FAILED)


def _checks_text(checks: list[Check]) -> str:
    from goalgraph.views.formatting import GLYPHS, one_line
    from goalgraph.views.terminal import paint, table

    marks = [paint(GLYPHS[_MARKS[check.status]], _MARKS[check.status]) for check in checks]
    rows = table([[f"{m} {c.name}", one_line(c.detail, 400)] for m, c in zip(marks, checks, strict=True)])
    sections: dict[str, list[str]] = {}
    for check, row in zip(checks, rows, strict=True):
        sections.setdefault(check.topic, [paint(check.topic.capitalize(), "bold")]).append(row)
    return "\n\n".join("\n".join(lines) for lines in sections.values())


def _installation() -> Iterator[Check]:
    import platform
    from importlib.metadata import version

    from goalgraph.journal.store import Store
    from goalgraph.wording import count

    about = f"{version('goalgraph')}, on Python {platform.python_version()} and {platform.system()}"
    yield Check("installation", "goalgraph", "ok", about)
    try:
        with Store() as store:
            runs, path = store.count(), store.path
        assert path is not None
        nearest = next(place for place in (path, *path.parents) if place.exists())
        if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
            raise GoalgraphError(f"{path} can't be written. Set GOALGRAPH_HOME to a folder that can")
        yield Check("installation", "store", "ok", f"{path}, {count(runs, 'run')}")
    except GoalgraphError as error:
        yield Check("installation", "store", "broken", str(error))


def _models(model: str | None, ping: bool) -> Iterator[Check]:
    from goalgraph.models.providers import PROVIDERS

    choice = _model_choice(model)
    yield choice
    if ping and choice.status == "ok":
        yield _ping(model)
    for name, provider in PROVIDERS.items():
        if variable := provider.key_in_environment():
            yield Check("models", name, "ok", f"{variable} is set")
        elif provider.default_model:
            yield Check("models", name, "absent", f"{provider.key_variables[0]} is not set")


def _model_choice(model: str | None) -> Check:
    from goalgraph.models.pool import by_role, choose
    from goalgraph.models.providers import PROVIDERS, split_name
    from goalgraph.plan.model_settings import ModelSettings

    named = model or os.environ.get("GOALGRAPH_MODEL", "").strip()
    try:
        chosen = choose({}, by_role(model), needed=True, local=True)["planner"]
        if not isinstance(chosen, ModelSettings):
            return Check("models", "model", "absent", "none: only given plans of direct calls can run")
        provider_name = split_name(chosen)[0]
    except GoalgraphError as error:
        return Check("models", "model", "broken", str(error))
    unusable = "broken" if named else "absent"
    provider = PROVIDERS.get(provider_name)
    if provider_name == "local" and _missing_packages().get("local"):
        reason = "" if named else "no key is set, and "
        return Check("models", "model", unusable, f"{reason}{missing_extra(chosen.name, 'local')}")
    if (
        provider
        and provider.default_model
        and not (provider.key_in_environment() or provider.base_in_environment())
    ):
        return Check("models", "model", unusable, f"{chosen.name} needs {provider.key_variables[0]}")
    if named:
        why = "from --model" if model else "from GOALGRAPH_MODEL"
    else:
        why = "since no key is set" if provider_name == "local" else "since its provider's key is set"
    return Check("models", "model", "ok", f"{chosen.name}, {why}")


def _ping(model: str | None) -> Check:
    from goalgraph.cli.runner import CommandRunner
    from goalgraph.record import RunRecord
    from goalgraph.views.formatting import duration

    plan = {"steps": [{"id": "ping", "description": "Reply with the word: ready"}], "answer": "{{ping}}"}
    goal: dict[str, Any] = {
        "goal": "Check the model",
        "model": model,
        "tools": [],
        "plan": plan,
        "replan": "never",
    }
    runner = CommandRunner({}, show_steps=False, in_memory=True)

    async def work() -> RunRecord:
        return await runner.follow(await runner.engine.start(goal, limits={"retries": 0, "max_turns": 1}))

    try:
        record = runner.run(work)
    except GoalgraphError as error:
        return Check("models", "ping", "broken", str(error))
    if runner.interrupted:
        raise KeyboardInterrupt
    if not record.usage.model_calls:
        return Check("models", "ping", "broken", record.steps["ping"].error or record.stop_reason)
    return Check("models", "ping", "ok", f"it replied in {duration(record.seconds)}")


def _live(model: str | None) -> list[Check]:
    from goalgraph.cli.commands.live_checks import live_checks
    from goalgraph.cli.runner import CommandRunner
    from goalgraph.models.pool import by_role, choose
    from goalgraph.plan.model_settings import ModelSettings

    if _model_choice(model).status != "ok":
        return [Check("live", "connection", "broken", "there is no usable model to try")]
    chosen = choose({}, by_role(model), needed=True, local=True)["planner"]
    assert isinstance(chosen, ModelSettings)

    async def work() -> list[Check]:
        return [Check("live", *finding) async for finding in live_checks(chosen)]

    return CommandRunner({}, show_steps=False, in_memory=True).run(work)


def _extras() -> Iterator[Check]:
    for extra, missing in _missing_packages().items():
        purpose = _PURPOSES.get(extra, extra)
        if missing:
            yield Check("extras", extra, "absent", str(missing_extra(purpose, extra)))
        else:
            yield Check("extras", extra, "ok", purpose)


def _missing_packages() -> dict[str, list[str]]:
    """For each extra that the package declares, those of its packages that are not installed."""
    from importlib.metadata import PackageNotFoundError, requires, version

    missing: dict[str, list[str]] = {}
    for requirement in requires("goalgraph") or ():
        if found := re.match(r"([\w.-]+).*extra == ['\"]([\w-]+)", requirement):
            absent = missing.setdefault(found[2], [])
            try:
                version(found[1])
            except PackageNotFoundError:
                absent.append(found[1])
    return missing


def _tools() -> Iterator[Check]:
    import shutil

    from goalgraph.tools.builtin.commands.sandbox import unavailable

    if reason := unavailable():
        yield Check("tools", "sandbox", "absent", f"{reason}; `shell` and `python` will ask at every call")
    else:
        yield Check("tools", "sandbox", "ok", "bubblewrap confines `shell` and `python`")
    for program in ("npx", "uvx"):
        path = shutil.which(program)
        detail = path or "not on the PATH; many MCP servers are started with it"
        yield Check("tools", program, "ok" if path else "absent", detail)
