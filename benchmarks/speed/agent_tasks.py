"""The tasks of the agent simulation, and what a model that makes no mistakes would reply."""

import asyncio
import json
from typing import NamedTuple

from goalgraph.models.protocol import count_tokens
from goalgraph.testing import call, reply

ANSWER = "Here is what the sources say, taken together. " * 3
LOOKUP = {
    "name": "lookup",
    "description": "Look a topic up, in the main source or its mirror.",
    "parameters": {
        "type": "object",
        "properties": {"topic": {"type": "string"}, "mirror": {"type": "boolean"}},
        "required": ["topic"],
    },
}


class Pace(NamedTuple):
    first_token: float = 0.4
    per_token: float = 0.0125
    tool: float = 1.0

    def streamed(self, data):
        text = data if isinstance(data, str) else compact(data)
        return reply(text, delay=self.first_token, duration=count_tokens(text) * self.per_token)

    def calls(self, arguments):
        tokens = count_tokens("".join(compact({"name": "lookup", "arguments": each}) for each in arguments))
        calls = (call("lookup", **each) for each in arguments)
        return reply(*calls, delay=self.first_token + tokens * self.per_token, output_tokens=tokens)


def compact(data):
    return json.dumps(data, separators=(",", ":"))


class Task:
    """Chains of look-ups, each of which needs the result of the one before it."""

    def __init__(self, name, chains, fails, pace):
        self.name, self.fails, self.pace = name, fails, pace
        self.chains = [[f"{'abcdefgh'[n]}{depth}" for depth in range(len(c))] for n, c in enumerate(chains)]
        self._lengths = dict(zip(sum(self.chains, []), sum(chains, []), strict=True))  # noqa: RUF017
        self.broken = self.chains[0][0] if fails else None
        self.done = []

    async def lookup(self, topic: str, mirror: bool = False) -> str:
        """Look a topic up, in the main source or its mirror."""
        await asyncio.sleep(self._lengths[topic] * self.pace.tool)
        if topic == self.broken and not mirror:
            raise ValueError("the main source is down")
        self.done.append(topic)
        return f"{topic[0]}{int(topic[1]) + 1}"  # the next topic of the chain

    def check(self):
        assert sorted(self.done) == sorted(self._lengths), self.done
        self.done.clear()

    def _calls(self):
        chains = [[{"topic": topic} for topic in chain] for chain in self.chains]
        if self.fails:
            chains[0].insert(1, {"topic": self.broken, "mirror": True})
        return chains

    def one_call_a_turn(self):
        turns = [[each] for chain in self._calls() for each in chain]
        return [*map(self.pace.calls, turns), self.pace.streamed(ANSWER)]

    def all_ready_calls_a_turn(self):
        chains = self._calls()
        turns = [[chain[depth] for chain in chains if depth < len(chain)] for depth in range(len(chains[0]))]
        return [*map(self.pace.calls, turns), self.pace.streamed(ANSWER)]

    def plan(self, template=False):
        steps = [
            {
                "id": topic,
                "tool": "lookup",
                "args": {"topic": f"{{{{{chain[depth - 1]}}}}}" if depth else topic},
            }
            for depth in range(len(self.chains[0]))
            for chain in self.chains
            for topic in [chain[depth]]
        ]
        answer = {"answer": " ".join(f"{{{{{chain[-1]}}}}}" for chain in self.chains)} if template else {}
        return self.pace.streamed({"steps": steps, **answer})

    def patch(self):
        step = {"id": self.broken, "tool": "lookup", "args": {"topic": self.broken, "mirror": True}}
        return self.pace.streamed({"steps": [step]})

    def takeover(self):
        return self.pace.calls([{"topic": self.broken, "mirror": True}])


def tasks(pace):
    uneven = [[2, 0.5, 0.5], [0.5, 2, 0.5], [0.5, 0.5, 2]]
    for name, chains in {"2 wide": [[1]] * 2, "8 wide": [[1]] * 8, "3 deep, uneven": uneven}.items():
        for fails in (False, True):
            yield Task(name + ", one failure" * fails, chains, fails, pace)
