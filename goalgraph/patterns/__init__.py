"""Ready ways to put agents and functions together. Each builds a plan for the one engine."""

from goalgraph.patterns.agents import Agent, coordinator, hierarchical
from goalgraph.patterns.base import Pattern
from goalgraph.patterns.conversations import debate, swarm
from goalgraph.patterns.flows import parallel, route, sequential
from goalgraph.patterns.loops import custom, loop
from goalgraph.patterns.reviews import human_review, refine, review
from goalgraph.patterns.shorthand import quick
from goalgraph.patterns.teams import team

__all__ = [
    "Agent",
    "Pattern",
    "coordinator",
    "custom",
    "debate",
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
