"""The same machine and the same work, spread over many machines by Temporal."""

from importlib.util import find_spec

from goalgraph.errors import missing_extra

if find_spec("temporalio") is None:
    raise missing_extra("The Temporal backend", "temporal")
