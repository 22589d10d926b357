"""A writer revises until a critic is content. It needs a model."""

from goalgraph.patterns import Agent, refine

writer = Agent("writer", "You write release notes.")
critic = Agent("critic", "You cut jargon and vague claims.")
result = refine(writer, critic).run(
    "Two sentences on: exports are now streamed and use a tenth of the memory."
)
print(result.answer)
print(result.stop_reason)
