"""Ranks tools against a task, for runs with too many to show. A model can search for the rest."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from goalgraph.plan.text import UNSPACED, character_pairs
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, tool
from goalgraph.tools.execute.context import in_run

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
# These two are compiled when they are first used, since such wide classes take milliseconds.
_UNSPACED_RUN = f"[{UNSPACED}]+"
_IDEOGRAPH = "[\u3400-\u9fff]"  # one alone may be a word
_SUFFIX = re.compile(r"(?<=\w{3})(ations?|at(e[sd]?|ing|ors?)|ies|ing|e[sd]|[esy])$")
_STOP_WORDS = frozenset(
    {"a", "an", "and", "are", "as", "at", "be", "by", "for", "from", "how", "i"}
    | {"in", "is", "it", "me", "of", "on", "or", "the", "to", "what", "with"}
)
_NAME_WEIGHT = 3
_MAX_RESULTS = 8
_terms_by_tool: WeakKeyDictionary[Tool, Counter[str]] = WeakKeyDictionary()


def _terms(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text)
    words = (word.lower() for word in _WORD.findall(re.sub(_UNSPACED_RUN, " ", text)))
    pairs = [pair for run in re.findall(_UNSPACED_RUN, text) for pair in character_pairs(run)]
    return (
        [_SUFFIX.sub("", word) for word in words if word not in _STOP_WORDS]
        + pairs
        + re.findall(_IDEOGRAPH, text)
    )


def _terms_of(tool: Tool) -> Counter[str]:
    if tool not in _terms_by_tool:
        texts = [tool.name, *tool.tags] * _NAME_WEIGHT + [tool.description]
        for name, schema in tool.parameters["properties"].items():
            texts += [name, str(schema.get("description", "")) if isinstance(schema, dict) else ""]
        _terms_by_tool[tool] = Counter(_terms(" ".join(texts)))
    return _terms_by_tool[tool]


def ranked(tools: Sequence[Tool], text: str) -> list[Tool]:
    """The tools that share words with the text, best first by BM25. Tools that it names come first."""
    text = text[:20_000]
    wanted, names = (
        set(_terms(text)),
        {name.rstrip(".") for name in re.findall(r"[\w.-]+", f"{text} {re.sub(_UNSPACED_RUN, ' ', text)}")},
    )
    documents = [_terms_of(tool) for tool in tools]
    shared = [wanted & document.keys() for document in documents]
    spread = Counter(term for terms in shared for term in terms)
    rarity = {
        term: math.log(1 + (len(tools) - count + 0.5) / (count + 0.5)) for term, count in spread.items()
    }
    usual_length = sum(document.total() for document in documents) / max(len(tools), 1) or 1
    scores = {}
    for candidate, document, terms in zip(tools, documents, shared, strict=True):
        damping = 1.2 * (0.25 + 0.75 * document.total() / usual_length)
        score = math.fsum(rarity[term] * document[term] / (document[term] + damping) for term in terms)
        if terms or candidate.name in names:
            scores[candidate] = (candidate.name in names, score)
    return sorted(scores, key=scores.__getitem__, reverse=True)


@tool(idempotent=True)
async def search_tools(
    query: Annotated[str, "A few words on what the tool should do."], context: Context
) -> list[dict[str, Any]]:
    """Find more tools: only some are listed. Those that it finds can then be called."""
    caller = in_run(context)
    candidates = [tool for tool in caller.toolbox.matching(caller.only) if not tool.deprecated]
    return [
        {"name": found.name, "description": found.description, "signature": found.signature}
        for found in ranked(candidates, query)[:_MAX_RESULTS]
    ]
