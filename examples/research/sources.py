"""A source that is down, so that the run has to find another."""

from goalgraph import tool


@tool(idempotent=True)
def current_tariffs() -> dict:
    """Today's prices of electricity and gas, from the supplier's service."""
    raise RuntimeError("503: the tariff service is down for maintenance")
