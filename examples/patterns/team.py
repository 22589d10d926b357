"""Agents that send messages and share a blackboard. It needs a model."""

from goalgraph.patterns import Agent, team

crew = team(
    Agent("host", "You choose a theme, broadcast it, and answer with it."),
    Agent("cook", "You wait for the theme, then put a menu on the blackboard and answer with it."),
    Agent("dj", "You wait for the theme, then answer with three songs."),
    hub="host",
)
result = crew.run("Plan a dinner party.")
print(result.answer)
print(result.stop_reason)
