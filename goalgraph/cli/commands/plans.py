"""`goalgraph plans`: list, show and forget the plans that `reuse_plan` has kept."""

from __future__ import annotations

import time

import click

from goalgraph.cli.display.output import echo, echo_err, echo_json
from goalgraph.cli.options import examples, json_option


@click.group(
    "plans",
    invoke_without_command=True,
    epilog=examples("goalgraph plans", "goalgraph plans show 3f2a", "goalgraph plans forget --all"),
)
@json_option
@click.pass_context
def plans(ctx: click.Context, as_json: bool) -> None:
    """List, show and forget kept plans. With no command, it lists them."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_plans, as_json=as_json)


@plans.command("list", epilog=examples("goalgraph plans list --json"))
@json_option
def list_plans(as_json: bool) -> None:
    """List kept plans, the last used first."""
    from goalgraph.journal.plans import all_kept
    from goalgraph.journal.store import Store
    from goalgraph.views.formatting import one_line
    from goalgraph.views.terminal import paint, table

    with Store() as store:
        found = all_kept(store)
    if as_json:
        echo_json([kept.to_dict() for kept in found])
    elif not found:
        echo_err("No plans are kept. `goalgraph run` keeps one with --inputs or --reuse-plan")
    else:
        rows = [[paint(title, "bold") for title in ("PLAN", "USED", "RUNS", "STEPS", "MODEL", "GOAL")]]
        for kept in found:
            shared, used = kept.shared, time.strftime("%Y-%m-%d %H:%M", time.localtime(kept.used))
            counts = [f"{kept.successes:,}", str(len(shared.plan["steps"]))]
            rows.append([shared.id, used, *counts, one_line(shared.model, 40), one_line(shared.goal, 60)])
        echo("\n".join(table(rows, indent="", right=[2, 3])), styled=True)


@plans.command("show", epilog=examples("goalgraph plans show 3f2a"))
@click.argument("name", metavar="PLAN")
@json_option
def show_plan(name: str, as_json: bool) -> None:
    """Print a kept plan, as it would stand under a goal file's `plan`. PLAN is the start of its id."""
    from goalgraph.journal.plans import named
    from goalgraph.journal.store import Store
    from goalgraph.wording import count

    with Store() as store:
        kept = named(store, name)
    if as_json:
        echo_json(kept.to_dict())
        return
    shared = kept.shared
    echo_err(f"Plan {shared.id}: {shared.goal}")
    echo_err(
        f"Written by {shared.model} in run {shared.author}; it has worked in {count(kept.successes, 'run')}"
    )
    echo_err(f"Context: {', '.join(f'{field}: {kind}' for field, kind in shared.fields.items()) or 'none'}")
    echo_json(shared.plan)


@plans.command("forget", epilog=examples("goalgraph plans forget 3f2a", "goalgraph plans forget --all"))
@click.argument("names", metavar="[PLAN]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Forget every kept plan.")
@json_option
def forget_plans(names: tuple[str, ...], every: bool, as_json: bool) -> None:
    """Forget kept plans, so that the next run of their job is planned anew."""
    from goalgraph.journal.plans import all_kept, forget, named
    from goalgraph.journal.store import Store
    from goalgraph.wording import count

    if bool(names) == every:
        raise click.UsageError("name the plans to forget, or give --all")
    with Store() as store:
        found = all_kept(store) if every else [named(store, name) for name in names]
        authors = {kept.shared.id: kept.shared.author for kept in found}
        for plan_id, author in authors.items():
            forget(store, plan_id, author)
    if as_json:
        echo_json({"forgotten": list(authors)})
    echo_err(f"Forgot {count(len(authors), 'plan')}")
