"""Agents hand a task to each other. It needs a model."""

from goalgraph.patterns import Agent, swarm

desk = swarm(
    Agent("triage", "You find out what the customer needs."),
    Agent("billing", "You explain invoices and refunds."),
    Agent("technician", "You solve faults with the router."),
)
result = desk.run("My connection drops every evening.")
print(result.answer)
print(result.stop_reason)
