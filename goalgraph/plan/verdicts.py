"""Reads a yes or a no from a model, a person or a function. An unclear verdict is an error, never a guess."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from goalgraph.errors import WorkError
from goalgraph.wording import clipped

_YES = (
    "yes|true|ok|okay|approve|approved|accept|accepted|pass|passed|correct|lgtm|looks good|yep|yeah"
    "|ja|oui|sí|si|sì|sim|tak|да|はい|是|是的"
)
_NO = (
    "no|false|nope|not yet|not ok|not okay|not approved|not accepted|not correct|not really|not quite"
    "|reject|rejected|denied|fail|failed|incorrect|nein|non|não|nee|nej|nie|нет|いいえ|否|不是"
)
# The word must stand apart. "No doubt it is late" and "Correct the date" begin with one, and are no verdicts.
_OPENING = re.compile(
    rf"(?:(?:final )?(?:verdict|answer|decision|result)\s*:\s*)?(?:(?P<yes>{_YES})|{_NO})"
    r"[ \t]*(?:$|[\n.,;:!(。，、！—–]|-\s)",
    re.IGNORECASE,
)
_MARKUP = re.compile(r"[*_`\"'#>“”]")
VERDICT_KEYS = ("ok", "approved", "accepted", "passed", "verdict", "done")


class UnclearVerdict(WorkError):
    """A value that was to say yes or no says neither."""


def read_verdict(value: Any, what: str = "the verdict") -> bool:
    """The yes or no in a value. Raises UnclearVerdict, in whose message `what` names the value."""
    verdict = verdict_in(value)
    if verdict is None:
        shown = clipped(json.dumps(value, ensure_ascii=False, default=repr), 200)
        raise UnclearVerdict(f"{what} is neither yes nor no: {shown}")
    return verdict


def verdict_in(value: Any) -> bool | None:
    """The yes or no in a value, or None if it is unclear.

    A verdict is a boolean, 0 or 1, a text that opens with a word such as "Yes," or "Not yet", or an object
    whose `VERDICT_KEYS` agree. Null and the empty text are unclear.
    """
    if isinstance(value, str):
        return _in_text(value.strip())
    if isinstance(value, Mapping):
        verdicts = {verdict_in(value[key]) for key in VERDICT_KEYS if key in value}
        return verdicts.pop() if len(verdicts) == 1 else None
    return bool(value) if isinstance(value, int) and value in (0, 1) else None


def is_yes_or_no(value: Any) -> bool:
    """Whether the value is a boolean, or just one of the words yes, no, true and false."""
    return isinstance(value, bool | str) and _label(str(value)) in ("yes", "no", "true", "false")


def same_label(one: str, other: str) -> bool:
    """Whether two texts name the same choice, apart from case, quotation marks, emphasis and a full stop."""
    return _label(one) == _label(other)


def _label(text: str) -> str:
    return text.strip().lstrip("*`\"'“").rstrip("*`\"'”.!。").casefold()


def _in_text(text: str) -> bool | None:
    if text in ("0", "1"):
        return text == "1"
    if (unfenced := text.removeprefix("```json").strip("`\n ")).startswith("{"):
        try:
            return verdict_in(json.loads(unfenced))
        except (ValueError, RecursionError):
            return None
    plain = _MARKUP.sub("", text[:300]).strip()
    opening = _OPENING.match(plain)
    if opening is None or _is_hedged(plain[opening.end() :], is_yes=bool(opening["yes"])):
        return None
    return bool(opening["yes"])


def _is_hedged(rest: str, *, is_yes: bool) -> bool:
    """Whether the words after a verdict take it back: "Yes, if it is unpaid", or "No. Yes."."""
    rest = rest.lstrip()
    if second := _OPENING.match(rest):
        return bool(second["yes"]) != is_yes
    return re.match(r"(?:or (?:yes|no)|and no|(?:but )?only if|if|unless)\b", rest, re.IGNORECASE) is not None
