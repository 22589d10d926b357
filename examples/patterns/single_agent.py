"""One agent with a tool and a typed answer. It needs a model."""

from pydantic import BaseModel

from goalgraph.patterns import Agent


class Bill(BaseModel):
    each: float


agent = Agent("waiter", "You split bills.", tools=["calculator"], output_schema=Bill)
result = agent.run("Split 84.60 among four people, with a 10% tip.")
print(result.answer)
print(result.stop_reason)
