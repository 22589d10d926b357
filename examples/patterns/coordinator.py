"""A lead delegates to specialists. It needs a model."""

from goalgraph.patterns import Agent, coordinator

team = coordinator(
    Agent("lead", "You plan small events."),
    Agent("cook", "You plan menus."),
    Agent("treasurer", "You work out costs.", tools=["calculator"]),
)
result = team.run("Plan a picnic for 12 people at 9 euros a head.")
print(result.answer)
print(result.stop_reason)
