"""A simulated outage: a source that refuses every request."""


def observatory_diameter(planet: str) -> int:
    """Diameter of a planet in km, from the observatory's live service."""
    raise RuntimeError("503 Service Unavailable: the observatory is down")
