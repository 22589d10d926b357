"""Picks the steps out of a plan while it is being written. Each character is looked at once."""

from __future__ import annotations

import re
from typing import Any

from goalgraph.agent.json_text import whole_json

_LIST_KEY = re.compile(r'"(?:steps|tasks)"\s*:\s*$', re.IGNORECASE)
_REMEMBERED = 40


class StepParser:
    """Finds the objects in the first list of steps: one under `steps` or `tasks`, or a bare array.

    What it finds is a guess at the plan, which is read again as a whole. So it passes over what is not strict
    JSON, and never raises.
    """

    def __init__(self) -> None:
        self._recent = ""  # the last characters, in which the key is looked for
        self._depth = 0
        self._list_depth = 0  # the depth inside the list of steps; 0 until one opens
        self._in_string = self._escaped = False
        self._step: list[str] | None = None
        self._found_any = self._ended = False

    def feed(self, piece: str) -> list[dict[str, Any]]:
        """The steps that this piece completes."""
        steps = []
        for character in piece:
            if self._ended:
                break
            if self._step is not None:
                self._step.append(character)
            if (step := self._take(character)) is not None:
                steps.append(step)
            if self._step is None:
                self._recent = self._recent[-_REMEMBERED:] + character
        return steps

    def _take(self, character: str) -> dict[str, Any] | None:
        if self._in_string:
            self._in_string = self._escaped or character != '"'
            self._escaped = not self._escaped and character == "\\"
        elif character in "{[":
            self._open(character)
        elif self._depth == 0:
            pass  # prose, whose quotes need not match
        elif character == '"':
            self._in_string = True
        elif character in "}]":
            return self._close()
        return None

    def _open(self, bracket: str) -> None:
        if bracket == "{" and self._list_depth and self._depth == self._list_depth:
            self._step = [bracket]
        elif bracket == "[" and not self._list_depth and (self._depth == 0 or _LIST_KEY.search(self._recent)):
            self._list_depth = self._depth + 1
        self._depth += 1

    def _close(self) -> dict[str, Any] | None:
        self._depth -= 1
        if self._depth < self._list_depth:  # brackets in prose hold no steps, and the search goes on
            self._list_depth, self._ended = 0, self._found_any
        elif self._step is not None and self._depth == self._list_depth:
            text, self._step = "".join(self._step), None
            try:
                step: dict[str, Any] = whole_json(text)
            except ValueError:
                return None
            self._found_any = True
            return step
        return None
