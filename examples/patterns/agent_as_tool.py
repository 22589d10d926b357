"""An agent calls a reviewer, which sees only what it is handed. It needs a model."""

from goalgraph.patterns import Agent

reviewer = Agent("reviewer", "You find bugs in short Python functions.")
coder = Agent("coder", "You write Python, and have it reviewed before you answer.", tools=[reviewer])
result = coder.run("A function that gives the median of a list.")
print(result.answer)
print(result.stop_reason)
