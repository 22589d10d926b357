"""Masking secrets before a run is stored, and putting them back for a resume.

A secret is stored as `[secret:NAME]`, where NAME says where it can be found: a place in the goal file,
an environment variable, or a tag by which it is known among the `deps`. Text that only looks like such a mark
gets a second colon, so that nothing which a model or a tool writes can fetch a secret at a resume.

A setting gets whatever NAME holds at the resume, so a key can be replaced. All other text must come back as
it was, so its marks read `[secret:NAME|CHECK]`, with `|FORM` added if the secret was encoded.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from goalgraph import events as ev
from goalgraph.errors import InputError
from goalgraph.hashing import digest
from goalgraph.record import RunRecord, decode_event, encode_event, fold
from goalgraph.redaction import (
    LOST,
    SHORTEST_SECRET,
    URL_PASSWORD,
    Redactor,
    environment_secrets,
    names_a_secret,
    secrets_in,
    written_forms,
)
from goalgraph.runs.goals import without_plan

_OPENING = "[secret:"
_MARK = re.compile(r"\[secret:(?::|([^\]]*)\])")
_CHECKED_NAME = re.compile(r"(.*?)(?:\|([0-9a-f]{5})(?:\|(\w+))?)?", re.DOTALL)
_SERVICE_KEYS = ("model", "mcpServers", "embeddings")
_SHOWN_KEYS = ("goal", "context", "plan", "output_schema")  # models read these, so they are not searched
_NAMED_VALUE = re.compile(r"(?:^|[?&;\s])-{0,2}([\w.-]{1,80})(?:=|: )((?:Bearer |Basic )?[^&;\s]+)")
_Data = TypeVar("_Data")


def written_secrets(goal: Mapping[str, Any]) -> dict[str, str]:
    """The goal's settings that hold secrets, keyed by their path, and each secret within one as `path#1`."""
    found = {}
    for key, settings in goal.items():
        for place, name, text in () if key in _SHOWN_KEYS else _strings(settings, key, key):
            parts = [part for part in _secret_parts(name, text) if "${" not in part]
            if parts or (key != "mcpServers" and ".headers." in place):
                found[place] = text
                found.update({f"{place}#{number}": part for number, part in enumerate(parts, 1)})
    return found


def tag(secret: str) -> str:
    """A name for a secret that is not written in the goal. It is too short to give the secret away."""
    return f"~{_check(secret)}"


def _check(secret: str) -> str:
    return digest(secret, 5)


def tagged_secrets(deps: Any) -> dict[str, str]:
    """The secrets in the environment and among these `deps`, by their tags."""
    secrets = (secret.strip() for secret in [*environment_secrets(), *secrets_in(deps)])
    return {tag(secret): secret for secret in secrets}


def secrets_in_file(source: Path | None) -> dict[str, str]:
    """The secrets that are written in a goal file now. One that can't be read has none."""
    if source is not None:
        from goalgraph.plan.loading import load_goal

        with suppress(InputError):
            return written_secrets(without_plan(load_goal(source)))
    return {}


def _strings(value: Any, place: str, name: str) -> Iterator[tuple[str, str, str]]:
    """Each string with its place and what it is called: its key, or the option before it."""
    if isinstance(value, str):
        yield place, name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(item, _within(place, key), key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            before = value[index - 1] if index else ""
            option = before if isinstance(before, str) and before.startswith("-") else ""
            yield from _strings(item, _within(place, index), option)


def _within(place: str, key: str | int) -> str:
    return f"{place}.{key}".replace("]", ")").replace("#", "_")


def _secret_parts(name: str, text: str) -> list[str]:
    parts = [value for key, value in _NAMED_VALUE.findall(text) if names_a_secret(key)]
    if text.strip() and names_a_secret(name):
        parts.append(text)
    return [part.split()[-1] for part in parts] + URL_PASSWORD.findall(text)  # without a "Bearer"


class SecretMasker:
    """Replaces a run's secrets with marks. `others` are the secrets that its models and tools know of."""

    def __init__(self, goal: Mapping[str, Any], others: Iterable[str], *, has_file: bool) -> None:
        self.written = written_secrets(goal)
        names = {secret: tag(secret) for secret in others}
        places = {secret: place for place, secret in self.written.items() if "#" in place}
        variables = {text: f"${name}" for name, text in os.environ.items() if text in names or text in places}
        names |= {**variables, **places} if has_file else {**places, **variables}
        self._names = {text: name for text, name in names.items() if len(text) >= SHORTEST_SECRET}
        self._marks: dict[str, str] = {}
        for secret, name in self._names.items():
            for form, text in written_forms(secret).items():
                if not form or text not in self._marks:
                    self._marks[text] = f"{_OPENING}{name}|{_check(secret)}{form and '|'}{form}]"
        self._marks[_OPENING] = f"{_OPENING}:"
        self._pattern = re.compile("|".join(map(re.escape, sorted(self._marks, key=len, reverse=True))))
        self._encoded = [
            json.dumps(secret, ensure_ascii=escaped)[1:-1].encode(errors="replace")
            for secret in self._marks
            for escaped in ((False,) if secret.isascii() else (False, True))
        ]

    def mask_goal(self, goal: Mapping[str, Any]) -> dict[str, Any]:
        def masked(value: Any, place: str) -> Any:
            if isinstance(value, dict):
                return {key: masked(item, _within(place, key)) for key, item in value.items()}
            if isinstance(value, list):
                return [masked(item, _within(place, index)) for index, item in enumerate(value)]
            if place in self.written and not self._masks_all_in(place):
                return f"{_OPENING}{place}]"
            if not isinstance(value, str):
                return value
            is_key = place in self.written or (place.startswith(_SERVICE_KEYS) and value in self._names)
            return self._mask_setting(value) if is_key else self._mask(value)

        return {
            key: _mapped(value, self._mask) if key in _SHOWN_KEYS else masked(value, key)
            for key, value in goal.items()
        }

    def mask_lines(self, lines: list[bytes]) -> list[bytes]:
        """The encoded events with their secrets masked, ready to be stored."""
        if not self._holds_secret(b"".join(lines)):
            return lines
        return [
            encode_event(_marked(decode_event(line), self._mask)) if self._holds_secret(line) else line
            for line in lines
        ]

    def redact(self, event: ev.Event) -> ev.Event:
        """The event as a log may show it."""
        data = event.to_dict()
        return event if self._redactor.redact(data) is data else _changed(event, self._redactor.redact)

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor(self._names)

    def _masks_all_in(self, place: str) -> bool:
        parts = [secret for name, secret in self.written.items() if name.startswith(f"{place}#")]
        return bool(parts) and all(part in self._marks for part in parts)

    def _holds_secret(self, data: bytes) -> bool:
        return any(secret in data for secret in self._encoded)

    def _mask(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._marks[match[0]], text)

    def _mask_setting(self, text: str) -> str:
        def mark(match: re.Match[str]) -> str:
            name = self._names.get(match[0])
            return self._marks[match[0]] if name is None else f"{_OPENING}{name}]"

        return self._pattern.sub(mark, text)


class SecretUnmasker:
    """Puts secrets back. `known` gives them by name, and is called only if one is needed."""

    def __init__(self, known: Callable[[], Mapping[str, str]]) -> None:
        self.missing: dict[str, bool] = {}  # by name, whether it is there but has changed
        self.unchecked: set[str] = set()  # those that were put back with no way to tell if they have changed
        self._known = known

    def data(self, value: _Data) -> _Data:
        unmasked: _Data = _mapped(value, self._unmask)
        return unmasked

    def events(self, events: list[ev.Event]) -> list[ev.Event]:
        """The events with their secrets. It is the same list if none of them has a mark."""
        marked = [_OPENING.encode() in encode_event(event) for event in events]
        if not any(marked):
            return events
        return [_marked(e, self._unmask) if mark else e for e, mark in zip(events, marked, strict=True)]

    def _unmask(self, text: str) -> str:
        return _MARK.sub(self._secret, text) if _OPENING in text else text

    def _secret(self, mark: re.Match[str]) -> str:
        if mark[1] is None:
            return _OPENING
        parts = _CHECKED_NAME.fullmatch(mark[1])
        assert parts is not None
        name, check, form = parts.groups()
        secret = os.environ.get(name[1:]) if name.startswith("$") else self._known().get(name)
        is_there = bool(secret)
        if check and not (secret and _check(secret) == check):
            secret = self._known().get(f"~{check}")  # the old value may be at hand under another name
        if not secret:
            self.missing[name] = is_there
            return LOST
        if not check and not name.startswith("~"):
            self.unchecked.add(name.removeprefix("$").partition("#")[0])
        return written_forms(secret).get(form, LOST) if form else secret

    def refusal(self, run_id: str, source: object = None) -> InputError:
        """The error that names the missing secrets. `source` is the goal's file."""

        def fault(name: str, has_changed: bool) -> str:
            if has_changed:
                return (
                    f"{name.removeprefix('$').partition('#')[0]} has changed, and its old value is in the "
                    "run's text. Set that too, in any variable that is named as a secret, such as OLD_SECRET"
                )
            if name.startswith("$"):
                return f"the environment variable {name[1:]} is not set"
            if name.startswith("~"):
                return "a secret that came with `deps` or the environment, and is also in the goal or plan"
            return name.partition("#")[0] + (
                f" is no longer in {source}" if source else " was part of the goal"
            )

        message = f"run {run_id} needs secrets that are never stored. Set them, or give the goal again"
        return InputError(message, list(dict.fromkeys(starmap(fault, self.missing.items()))))


def unmasked(record: RunRecord, known: Callable[[], Mapping[str, str]]) -> RunRecord:
    """A stored run with those of its secrets that can be found."""
    events = SecretUnmasker(known).events(record.events)
    return record if events is record.events else replace(fold(events), status=record.status)


def _marked(event: ev.Event, change: Callable[[str], str]) -> ev.Event:
    """The event with its marks put in or taken out. A launch's goal is masked before its event is made."""
    return event if isinstance(event, ev.RunStarted | ev.RunResumed) else _changed(event, change)


def _changed(event: ev.Event, change: Callable[[str], str]) -> ev.Event:
    fixed = ("type", "status", "cause", "outcome", "kind", "decision", "level")  # enum values
    data = {key: value if key in fixed else _mapped(value, change) for key, value in event.to_dict().items()}
    try:
        return decode_event(json.dumps(data))
    except ValueError:  # the "secret" is also the name of one of the event's fields
        return event


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    return value
