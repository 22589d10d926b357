"""Ready-made ways to combine agents and functions. Each pattern builds a plan that the engine runs."""

from goalgraph.patterns.agents import Agent, coordinator, hierarchical
from goalgraph.patterns.base import Pattern
from goalgraph.patterns.flows import for_each, parallel, route, sequential
from goalgraph.patterns.iterative import custom, debate, human_review, loop, refine, review, swarm
from goalgraph.patterns.shorthand import quick
from goalgraph.patterns.teams import team

__all__ = [
    "Agent",
    "Pattern",
    "coordinator",
    "custom",
    "debate",
    "for_each",
    "hierarchical",
    "human_review",
    "loop",
    "parallel",
    "quick",
    "refine",
    "review",
    "route",
    "sequential",
    "swarm",
    "team",
]
