"""The difference between two JSON objects, field by field."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import takewhile
from operator import eq
from typing import Any

from msgspec import UNSET, Struct

from goalgraph.views.phrases import one_line
from goalgraph.views.terminal import paint

_MOST_CHARACTERS = 400
_LEAD_IN = 40


class FieldChange(Struct):
    """A side on which the field is absent is unset, and so left out of the JSON."""

    field: str
    before: Any = UNSET
    after: Any = UNSET

    def excerpts(self) -> tuple[str | None, str | None]:
        """Both sides as short JSON texts. Long ones are shown from where they part."""
        texts = [None if side is UNSET else _json(side) for side in (self.before, self.after)]
        alike = sum(1 for _ in takewhile(bool, map(eq, texts[0] or "", texts[1] or "")))
        if alike > _MOST_CHARACTERS // 2:
            texts = [text and "…" + text[alike - _LEAD_IN :] for text in texts]
        before, after = (text and one_line(text, _MOST_CHARACTERS) for text in texts)
        return before, after


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def field_changes(before: dict[str, Any], after: dict[str, Any], prefix: str = "") -> Iterator[FieldChange]:
    """Objects are opened up, as in `args.city`. A step's `id` is not one of its fields."""
    for key in before | after:
        old, new = before.get(key, UNSET), after.get(key, UNSET)
        if key == "id" and not prefix:
            continue
        if (old or new) and all(side is UNSET or isinstance(side, dict) for side in (old, new)):
            yield from field_changes(old or {}, new or {}, f"{prefix}{key}.")
        elif old != new or isinstance(old, bool) != isinstance(new, bool):
            yield FieldChange(prefix + key, old, new)


def field_line(change: FieldChange) -> str:
    before, after = change.excerpts()
    was = "" if before is None else f"{paint(before, 'removed')} → "
    return f"{one_line(change.field)}: {was}{paint(after or '(unset)', 'added')}"
