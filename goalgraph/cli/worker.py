"""`goalgraph worker`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from goalgraph.cli.common import examples, say
from goalgraph.cli.operator import operator_goal, operator_options
from goalgraph.host import owns_process

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal
    from goalgraph.temporal.worker import Worker


@click.command(
    "worker",
    epilog=examples(
        "goalgraph worker --backend temporal://localhost:7233 --tools ./tools.py",
        "goalgraph worker goal.json --slots 8 --model openai/gpt-5 --max-cost 2",
        "goalgraph worker --tools ./tools.py --task-queue gpu --slots 1",
    ),
)
@click.option(
    "--backend",
    metavar="URL",
    default="temporal",
    help="temporal://HOST:PORT. Default: TEMPORAL_ADDRESS, else localhost:7233.",
)
@click.option("--task-queue", metavar="NAME", help="Default: TEMPORAL_TASK_QUEUE, else goalgraph.")
@click.option(
    "--slots", type=click.IntRange(1), default=32, show_default=True, metavar="N", help="Steps at once."
)
@click.option(
    "--grace",
    type=click.FloatRange(0, 86400),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How long running steps may take to finish at a shutdown.",
)
@click.option(
    "--takeover",
    type=click.FloatRange(1, 86400),
    default=10,
    show_default=True,
    metavar="SECONDS",
    help="How long a worker may be silent before others take its steps.",
)
@operator_options
def command(**flags: Any) -> None:
    """Start a Temporal worker.

    It does the steps of runs that are started with --backend. They can use only the tools, servers and
    workspace given here, by flags or by the settings in GOAL_FILE, and no other model or higher limit than
    is given here. SIGINT or SIGTERM ends it once its steps have finished; a second one ends it at once.
    """
    import asyncio
    from contextlib import chdir

    from goalgraph.cli import streams

    operator = operator_goal(flags)
    with streams.stdout_reserved():
        worker = _worker(flags, operator)
        with chdir(operator.workspace):
            asyncio.run(_work(worker, flags))
    if owns_process():
        from goalgraph.tools.processes import end_descendants

        streams.hurry_exit()
        end_descendants()


def _worker(flags: dict[str, Any], operator: Goal) -> Worker:
    from dataclasses import replace

    from goalgraph.temporal.backend import Backend
    from goalgraph.temporal.worker import Worker

    backend = Backend.read(flags["backend"])
    backend = replace(backend, task_queue=flags["task_queue"] or backend.task_queue)
    options = {name: flags[name] for name in ("role", "slots", "grace", "takeover")}
    return Worker(str(backend), operator, local_fallback=True, progress=_say_progress, **options)


def _say_progress(text: str, fraction: float | None) -> None:
    if fraction in (None, 1.0):
        say(text)


async def _work(worker: Worker, flags: dict[str, Any]) -> None:
    import asyncio
    import signal

    from goalgraph.cli.streams import STOP_SIGNALS

    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(*_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop.set)

    async with worker:
        for number in STOP_SIGNALS:
            signal.signal(number, on_signal)
        backend, offer = worker.backend, worker.site.offer
        say(f"Working for the task queue {backend.task_queue!r} of Temporal at {backend.address}")
        say(f"Workspace: {offer.operator.workspace}\nStorage: {backend.storage}")
        say(f"Tools: {', '.join(offer.tools) or 'none'}")
        await stop.wait()
        say(f"Stopping. Running steps have {flags['grace']:g} s to finish")
