"""How a goal file names its models."""

from __future__ import annotations

from typing import Any

ModelChoice = str | dict[str, Any] | None
