"""The Temporal backend: the same state machine and the same work, spread over many machines.

`client` starts and follows runs, `worker` executes them, and `shared` is what the two exchange.
A launch is one start or resume of a run. Each launch has one workflow and one shared log.
"""

from importlib.util import find_spec

from goalgraph.errors import missing_extra

if find_spec("temporalio") is None:
    raise missing_extra("The Temporal backend", "temporal")
