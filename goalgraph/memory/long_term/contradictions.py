"""After a run, a model finds the facts that its new ones contradict. Of each pair, the newer stays."""

from __future__ import annotations

import math
import re

from goalgraph.agent.prompting import as_data, bullets, paragraphs, section
from goalgraph.memory.briefs import ask_for_list, half_context
from goalgraph.memory.long_term.database import Entry, Space
from goalgraph.models.calls import RunModels
from goalgraph.record.scope import Scope
from goalgraph.threads import in_thread
from goalgraph.wording import clipped

_RELATED_PER_FACT = 8
_LONGEST_REQUEST = 40_000  # characters


def fact_line(fact: Entry, most: int) -> str:
    """A fact as a model is shown it."""
    about = ", ".join([f"id {fact.id}", str(fact.date), *(f"#{tag}" for tag in fact.tags)])
    return f"({about}) {clipped(fact.text, most)}"


async def replace_contradicted(scope: Scope, models: RunModels, space: Space) -> None:
    """Costs no call unless the run wrote a fact to which another is related. Raises WorkError."""
    # A small model finds contradictions where there are none, and each would put a true fact away.
    if not models.has("synthesizer") or models.traits("synthesizer").small:
        return
    most = min(half_context(models, "synthesizer"), _LONGEST_REQUEST)
    batches = await in_thread(_batches, space, scope.record.run_id, most)
    for new, facts in batches:
        shown = [
            section(title, as_data("memory", bullets(fact_line(facts[each], most // 4) for each in ids)))
            for title, ids in (("Just written", new), ("Other facts", [n for n in facts if n not in new]))
            if ids
        ]
        key = f"memory:reconcile:{len(scope.record.events)}"
        pairs = await ask_for_list(
            scope, models, "synthesizer", key, "reconcile", paragraphs(*shown), "contradictions", str
        )
        for pair in pairs:
            ids = {int(number) for number in re.findall(r"\d{1,18}", pair)}
            if len(ids) == 2 and ids <= facts.keys() and not ids.isdisjoint(new):
                await _keep_newer(scope, space, *(facts[each] for each in ids))
            else:
                text = f"a contradiction names facts that were not shown, and is ignored: {clipped(pair, 80)}"
                scope.note(text, "warning", "memory")


def _batches(space: Space, run_id: str, most: int) -> list[tuple[list[int], dict[int, Entry]]]:
    """The ids of the run's facts, with those and their related facts by id, in lots that fit a request."""
    batches: list[tuple[list[int], dict[int, Entry]]] = []
    # Untrusted text must neither put a fact away nor sway the model that does.
    written = [fact for fact in space.written_by(run_id) if not fact.untrusted_from]
    pinned = space.pinned() if written else []
    for fact in written:
        related = [each for each, _ in space.recall(fact.text, _RELATED_PER_FACT + 1)]
        group = {each.id: each for each in (fact, *related, *pinned) if not each.untrusted_from}
        if len(group) == 1:
            continue
        if not batches or sum(len(each.text) + 40 for each in (batches[-1][1] | group).values()) > most:
            batches.append(([], {}))
        batches[-1][0].append(fact.id)
        batches[-1][1].update(group)
    return batches


async def _keep_newer(scope: Scope, space: Space, *pair: Entry) -> None:
    old, new = sorted(pair, key=lambda fact: (fact.date or "", fact.updated))
    older, newer = (f"fact {fact.id} ({clipped(fact.text, 200)})" for fact in (old, new))
    if (new.expires or math.inf) < (old.expires or math.inf):  # its history would expire with it
        scope.note(f"{newer} contradicts {older}, but expires sooner, so both are kept", "warning", "memory")
    elif await in_thread(space.supersede, old, new):
        scope.note(f"{newer} replaces {older}", topic="replaced", data={"id": new.id, "replaced": old.id})
