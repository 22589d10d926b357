"""Make docs/images/report.png: run a goal in which a source is down, and photograph its report.

    python -m scripts.screenshot

The engine and the tools are real, the shops' figures are made up, and the model is scripted, so that the
picture needs no key and comes out alike each time.
"""

import asyncio
from pathlib import Path

from goalgraph import ToolError, run, tool
from goalgraph.testing import ScriptedModel, call, reply
from goalgraph.views.render import render_graph
from tests.support.browser import chromium, strict_page

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "report.png"
GOAL = "Which of our two shops grew more last quarter, in euros, and what do its customers say?"
SALES = {"Lisbon": ("EUR", 182_000, 203_840), "London": ("GBP", 240_000, 252_000)}


@tool(idempotent=True)
async def sales(shop: str) -> dict:
    """A shop's revenue in the last two quarters."""
    await asyncio.sleep(0.7 if shop == "Lisbon" else 1.1)
    return dict(zip(("currency", "q2", "q3"), SALES[shop], strict=True))


@tool
async def bank_rates() -> dict:
    """Exchange rates from the bank."""
    await asyncio.sleep(0.5)
    raise ToolError("the bank's service is down")


@tool(idempotent=True)
async def archived_rates() -> dict:
    """Exchange rates from last night's export."""
    await asyncio.sleep(0.4)
    return {"EUR": 1.0, "GBP": 1.18}


@tool(idempotent=True)
async def reviews(shop: str) -> list[dict]:
    """The topics in a shop's recent reviews."""
    await asyncio.sleep(0.8)
    return [
        {"topic": "longer hours", "reviews": 41 if shop == "Lisbon" else 3},
        {"topic": "queues", "reviews": 17},
    ]


@tool(idempotent=True)
async def growth(shops: dict, rates: dict) -> list[dict]:
    """Each shop's growth in euros."""
    await asyncio.sleep(0.3)
    return [
        {
            "shop": shop,
            "euros": round((s["q3"] - s["q2"]) * rates[s["currency"]]),
            "percent": round(100 * s["q3"] / s["q2"] - 100),
        }
        for shop, s in shops.items()
    ]


def direct(step_id, description, tool_name, **args):
    return {"id": step_id, "description": description, "tool": tool_name, "args": args, "on_error": "fail"}


def compare(rates):
    shops = {"Lisbon": "{{lisbon}}", "London": "{{london}}"}
    return direct("growth", "Compare growth in euros", "growth", shops=shops, rates=rates)


def replanned_run():
    plan = [
        direct("lisbon", "Load Lisbon's sales", "sales", shop="Lisbon"),
        direct("london", "Load London's sales", "sales", shop="London"),
        direct("rates", "Get the exchange rates", "bank_rates"),
        {"id": "reviews", "description": "Read both shops' reviews"},
        compare("{{rates}}"),
        {"id": "themes", "description": "Find what customers repeat", "depends_on": ["reviews"]},
        {"id": "brief", "description": "Explain the winner's growth", "depends_on": ["growth", "themes"]},
    ]
    patch = {
        "reason": "The bank is down. Last night's export has the same rates, so use that.",
        "steps": [
            direct("archived_rates", "Use last night's rates", "archived_rates"),
            compare("{{archived_rates}}"),
        ],
    }
    answer = (
        "Lisbon grew more: by €21,840 (12%), against €14,160 (5%) in London. Its customers mostly praise "
        "the longer hours; in both shops they mind the queues."
    )
    model = ScriptedModel(
        planner=reply({"steps": plan}, delay=0.9),
        replanner=reply(patch, delay=1.1),
        synthesizer=reply(answer, delay=0.6),
        steps={
            "reviews": [
                reply(call("reviews", shop="Lisbon"), call("reviews", shop="London"), delay=0.4),
                reply("Lisbon: 41 on longer hours, 17 on queues. London: 3 and 17.", delay=0.3),
            ],
            "themes": reply("Longer hours in Lisbon; queues in both.", delay=0.5),
            "brief": reply("Lisbon's growth came with its longer hours.", delay=0.7),
        },
    )
    return run(GOAL, tools=[sales, bank_rates, archived_rates, reviews, growth], model=model, store=None)


def main():
    report = render_graph(replanned_run().record, "html")
    size = {"viewport": {"width": 1440, "height": 960}, "device_scale_factor": 1.5}
    with chromium() as browser, strict_page(browser, reduced_motion="reduce", **size) as page:
        page.set_content(report)
        page.locator(".card").first.wait_for()
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
