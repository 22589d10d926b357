"""What a model costs and can do, from the list that litellm ships. Reading it needs no import of litellm."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

_LIST_FILE = "model_prices_and_context_window_backup.json"
_LONG_CONTEXT_RATE = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


class Rates(NamedTuple):
    """US dollars a token."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    long: tuple[tuple[int, Rates], ...] = ()  # the rates past so many input tokens, the largest first

    def at(self, input_tokens: int) -> Rates:
        return next((rates for threshold, rates in self.long if input_tokens > threshold), self)

    def cost(self, input_tokens: int, output_tokens: int, read: int = 0, written: int = 0) -> float:
        """`read` and `written` are the parts of the input that came from the prompt cache and went to it."""
        rates = self.at(input_tokens)
        return (
            max(input_tokens - read - written, 0) * rates.input
            + read * (rates.input if rates.cache_read is None else rates.cache_read)
            + written * (rates.cache_write or rates.input)
            + output_tokens * rates.output
        )


@cache
def _listing() -> dict[str, msgspec.Raw]:
    spec = find_spec("litellm")
    path = Path(spec.origin).with_name(_LIST_FILE) if spec and spec.origin else None
    return (
        msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw]) if path and path.is_file() else {}
    )


def listed_facts(provider: str | None, model: str) -> dict[str, Any]:
    """The model's entry, or nothing. Another provider's entry of the same name does not count."""
    if provider and (entry := _listing().get(f"{provider}/{model}")):
        return dict(msgspec.json.decode(entry))
    facts = dict(msgspec.json.decode(_listing().get(model, b"{}")))
    return facts if str(facts.get("litellm_provider")).startswith(provider or "") else {}


def listed_rates(facts: Mapping[str, Any], tier: str = "") -> Rates | None:
    def rate(name: str) -> Any:
        return facts.get(name + tier, facts.get(name))

    if rate("input_cost_per_token") is None or rate("output_cost_per_token") is None:
        return None
    tiers = [] if tier else filter(None, map(_LONG_CONTEXT_RATE.fullmatch, facts))
    long = [(int(match[2]) * 1000, rates) for match in tiers if (rates := listed_rates(facts, match[1]))]
    return Rates(
        rate("input_cost_per_token"),
        rate("output_cost_per_token"),
        rate("cache_read_input_token_cost"),
        rate("cache_creation_input_token_cost"),
        tuple(sorted(long, key=lambda pair: -pair[0])),
    )
