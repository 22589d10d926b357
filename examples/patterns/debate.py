"""Two agents argue, and a third decides. It needs a model."""

from goalgraph.patterns import Agent, debate

panel = debate(
    Agent("for", "You argue for it."), Agent("against", "You argue against it."), judge=Agent("judge")
)
result = panel.run("Should a team of five keep all its code in one repository?")
print(result.answer)
print(result.stop_reason)
