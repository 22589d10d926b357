"""The example's own tests, as part of the suite."""

import runpy
from pathlib import Path

_EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "refund_service" / "test_refunds.py"))
globals().update({name: test for name, test in _EXAMPLE.items() if name.startswith("test_")})
