"""The shorthand, with the agents that come ready. It needs a model."""

from goalgraph.patterns import quick

flow = quick("researcher > analyst > writer <-> critic")
print(flow.draw())
result = flow.run("What is this folder for? Answer in three sentences.")
print(result.answer)
print(result.stop_reason)
