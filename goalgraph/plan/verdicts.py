"""Reads a yes or a no from a model, a person or a function. An unclear verdict is an error, never a guess."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from goalgraph.errors import WorkError
from goalgraph.plan.references import as_text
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
_FEEDBACK_KEYS = ("changes", "feedback", "problems", "reason")
_NO_CHANGES = re.compile(
    r"(?:none|nothing(?: to (?:change|improve|fix))?|no (?:further |more )?"
    r"(?:changes?|edits?|issues|problems)(?: (?:is |are )?(?:needed|required|necessary|found))?)[.!]?",
    re.IGNORECASE,
)
_FIRM_APPROVAL = re.compile(r"\W*(?:verdict\W+)?(?:approved|accepted|passed|lgtm)\b", re.IGNORECASE)
_RESERVATION = re.compile(
    r"\b(?:but|however|except|though|although|apart from|once|provided)\b", re.IGNORECASE
)


class UnclearVerdict(WorkError):
    """A value that was to say yes or no says neither."""


def read_verdict(value: Any, what: str = "the verdict") -> bool:
    """The yes or no in a value. Raises UnclearVerdict, in whose message `what` names the value."""
    verdict = verdict_in(value)
    if verdict is None:
        raise UnclearVerdict(f"{what} is neither yes nor no: {_shown(value)}")
    return verdict


@dataclass(frozen=True)
class Judgement:
    """What a judge said of a piece of work. `ok` is None if it said neither yes nor no."""

    ok: bool | None = None
    changes: tuple[str, ...] = ()
    score: float | None = None


def read_condition(value: Any, what: str) -> Judgement:
    """A verdict, and the feedback that comes with a no. Raises UnclearVerdict.

    Besides a verdict, the value may be a pair of a verdict and its feedback. Nothing, as from a function
    that returns only when it is content, is a no, and a count has its usual truth.
    """
    if value in (None, "") or isinstance(value, int):
        return Judgement(bool(value))
    value = _structured(value)
    if read_verdict(value, what):
        return Judgement(True)
    if isinstance(value, Mapping):
        return Judgement(False, _changes_in(value))
    return Judgement(False, (value,) if bare_verdict(value) is None else ())


def read_critique(value: Any, what: str) -> Judgement:
    """A critic's verdict, changes or score, or an object with several of them. Raises UnclearVerdict."""
    value = _structured(value)
    if isinstance(value, bool):
        return Judgement(value)
    if isinstance(value, int | float):
        return Judgement(score=value)
    if isinstance(value, str | list):
        changes = _changes_in({"changes": value})
        if isinstance(value, str) and bare_verdict(value) is False:
            return Judgement(False)
        return Judgement(None if changes else True, changes)
    if isinstance(value, Mapping):
        score, changes = _structured(value.get("score")), _changes_in(value)
        has_verdict = not value.keys().isdisjoint(VERDICT_KEYS)
        lists_changes = "changes" in value or "problems" in value
        if type(score) in (int, float, type(None)) and not isinstance(value.get("changes"), bool):
            if has_verdict:
                # Praise under "feedback" does not take a yes back, but a list of changes does.
                if read_verdict(value, what) and not (lists_changes and changes):
                    return Judgement(True, score=score)
                return Judgement(False if verdict_in(value) is False else None, changes, score)
            if changes or lists_changes or score is not None:
                return Judgement(True if lists_changes and not changes else None, changes, score)
    raise UnclearVerdict(f"{what} is no list of changes, score, yes or no: {_shown(value)}")


def bare_verdict(value: Any) -> bool | None:
    """The yes or no of a boolean, or of a text that says nothing else."""
    if not isinstance(value, str):
        return value if isinstance(value, bool) else None
    plain = _MARKUP.sub("", value).strip()
    opening = _OPENING.match(plain)
    if opening is None:
        return None
    verdict, rest = bool(opening["yes"]), plain[opening.end() :].strip(" .!\n")
    is_courtesy = rest.casefold() in ("", "thanks", "thank you", "please")
    return verdict if is_courtesy or (len(rest) < 40 and bare_verdict(rest) == verdict) else None


def _structured(value: Any) -> Any:
    """The value, with JSON text parsed and a pair of a verdict and its feedback turned into an object."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value.strip().removeprefix("```json").strip("`\n "), parse_constant=str)
    if isinstance(value, list) and len(value) == 2 and isinstance(value[0], bool):
        return {"ok": value[0], "feedback": value[1]}
    return value


def _changes_in(verdict: Mapping[str, Any]) -> tuple[str, ...]:
    key = next((key for key in _FEEDBACK_KEYS if verdict.get(key)), None)
    if key == "reason" and verdict_in(verdict) is not False:
        return ()
    said = verdict[key] if key else []
    texts = [as_text(each).strip() for each in (said if isinstance(said, list) else [said])]
    if len(texts) == 1 and verdict_in(verdict) is not False and _approves(texts[0]):
        return ()
    return tuple(filter(None, texts))


def _approves(text: str) -> bool:
    """Whether a critic's text asks for nothing. "Looks good. Cut the last line." asks for something."""
    if bare_verdict(text) or _NO_CHANGES.fullmatch(text):
        return True
    is_firm = bool(verdict_in(text)) and bool(
        _FIRM_APPROVAL.match(text) or _NO_CHANGES.fullmatch(_rest(text))
    )
    return is_firm and not _RESERVATION.search(text)


def _rest(text: str) -> str:
    """What follows the opening verdict."""
    return _OPENING.sub("", _MARKUP.sub("", text).strip(), count=1).strip()


def _shown(value: Any) -> str:
    return clipped(json.dumps(value, ensure_ascii=False, default=repr), 200)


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
