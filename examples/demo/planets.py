"""Look-ups in planets.csv, whose figures are those of NASA's Planetary Fact Sheet (NSSDCA).

Each public function of a tools file is a tool. The model sees its name, its arguments and its docstring.
"""

import csv
from pathlib import Path


def diameter(planet: str) -> int:
    """Diameter of a planet in km."""
    return int(_row(planet)["diameter_km"])


def year_length(planet: str) -> float:
    """Length of a planet's year in days."""
    return float(_row(planet)["year_days"])


def _row(planet: str) -> dict[str, str]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as table:
        rows = {row["planet"]: row for row in csv.DictReader(table)}
    if planet.title() not in rows:
        raise LookupError(f"no planet is called {planet!r}; the planets are {', '.join(rows)}")
    return rows[planet.title()]
