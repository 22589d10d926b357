"""Each benchmark is a package, run from the checkout as `python -m benchmarks.NAME`."""

from pathlib import Path

# Public data sets are kept beside the checkout, for their size and licences.
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
