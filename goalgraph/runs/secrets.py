"""Masking secrets before a run is stored, and putting them back for a resume.

A secret is stored as `[secret:NAME]`, where NAME says where it can be found: a place in the goal file,
an environment variable, or a tag by which it is known among the `deps`. Text that only looks like such a mark
gets a second colon, so that nothing which a model or a tool writes can fetch a secret at a resume.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from goalgraph import events as ev
from goalgraph.hashing import digest
from goalgraph.record import decode_event, encode_event
from goalgraph.redaction import SHORTEST_SECRET, URL_PASSWORD, environment_secrets, names_a_secret, secrets_in

_OPENING = "[secret:"
_MARK = re.compile(r"\[secret:(?::|([^\]]*)\])")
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
    return f"~{digest(secret, 5)}"


def tagged_secrets(deps: Any) -> dict[str, str]:
    """The secrets in the environment and among these `deps`, by their tags."""
    secrets = (secret.strip() for secret in [*environment_secrets(), *secrets_in(deps)])
    return {tag(secret): secret for secret in secrets}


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
        self._marks = {
            text: f"{_OPENING}{name}]" for text, name in names.items() if len(text) >= SHORTEST_SECRET
        }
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
            return self._mask(value) if isinstance(value, str) else value

        return {
            key: _mapped(value, self._mask) if key in _SHOWN_KEYS else masked(value, key)
            for key, value in goal.items()
        }

    def mask_lines(self, lines: list[bytes]) -> list[bytes]:
        """The encoded events with their secrets masked, ready to be stored."""
        if not self._holds_secret(b"".join(lines)):
            return lines
        return [
            encode_event(_changed(decode_event(line), self._mask)) if self._holds_secret(line) else line
            for line in lines
        ]

    def _masks_all_in(self, place: str) -> bool:
        parts = [secret for name, secret in self.written.items() if name.startswith(f"{place}#")]
        return bool(parts) and all(part in self._marks for part in parts)

    def _holds_secret(self, data: bytes) -> bool:
        return any(secret in data for secret in self._encoded)

    def _mask(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._marks[match[0]], text)


class SecretUnmasker:
    """Puts secrets back. `known` gives them by name, and is called only if one is needed."""

    def __init__(self, known: Callable[[], Mapping[str, str]]) -> None:
        self.missing: dict[str, None] = {}
        self._known = known

    def data(self, value: _Data) -> _Data:
        unmasked: _Data = _mapped(value, self._unmask)
        return unmasked

    def events(self, events: list[ev.Event]) -> list[ev.Event]:
        """The events with their secrets. It is the same list if none of them has a mark."""
        marked = [_OPENING.encode() in encode_event(event) for event in events]
        if not any(marked):
            return events
        return [_changed(e, self._unmask) if mark else e for e, mark in zip(events, marked, strict=True)]

    def _unmask(self, text: str) -> str:
        return _MARK.sub(self._secret, text) if _OPENING in text else text

    def _secret(self, mark: re.Match[str]) -> str:
        name = mark[1]
        if name is None:
            return _OPENING
        secret = os.environ.get(name[1:]) if name.startswith("$") else self._known().get(name)
        if not secret:
            self.missing[name] = None
        return secret or mark[0]


def _changed(event: ev.Event, change: Callable[[str], str]) -> ev.Event:
    if isinstance(event, ev.RunStarted | ev.RunResumed):
        return event  # their goal is masked before they are made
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
