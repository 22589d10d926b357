"""A model together with what a run needs to know of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from goalgraph.models.limiter import Limiter
from goalgraph.models.prices import Rates
from goalgraph.models.protocol import Model, Traits


@dataclass(frozen=True)
class Route:
    model: Model
    traits: Traits = field(default_factory=Traits)
    limiter: Limiter = field(default_factory=Limiter)
    rates: Rates | None = None
    max_tokens: int | None = None  # of one reply, as the user set it
    most_tokens: int | None = None  # of one reply, as the model allows it
    warning: str | None = None  # to be said on every run
    secrets: tuple[str, ...] = field(default=(), repr=False)


Routes = Sequence[Route]  # a model and its fallbacks; empty for `none`
