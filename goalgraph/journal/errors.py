"""Mistakes about which run is meant, or about what can be done with it now."""

from goalgraph.errors import InputError


class UnknownRun(InputError):
    """The store has no such run."""


class RunConflict(InputError):
    """The run's state rules the request out: it is live elsewhere, has ended, or waits for nothing."""
