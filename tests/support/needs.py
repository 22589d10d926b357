import os

import pytest

# Read at import: the suite clears GOALGRAPH_ variables before each test.
_NOTHING_MAY_BE_MISSING = bool(os.environ.get("GOALGRAPH_TEST_ALL"))


def need(condition, reason):
    """Skip where something outside Python is missing. In CI, which installs it all, fail instead."""
    if not condition:
        (pytest.fail if _NOTHING_MAY_BE_MISSING else pytest.skip)(reason)
