"""Keeps keys and tokens out of what is recorded, and so out of what models, logs and reports see."""

from __future__ import annotations

import base64
import binascii
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec
from pydantic import SecretStr

REDACTED = "[redacted]"
LOST = "[lost secret]"  # stands for one that a resume could not put back
SHORTEST_SECRET = 8  # anything shorter would also match ordinary text
_PLACEHOLDERS = frozenset({"password", "postgres", "changeme", "placeholder", "not-needed", "disabled"})
_SECRET_NAME = re.compile(
    r"(^|[^a-z])(\w*(apikey|token|secret|password|passwd|passphrase)|key|pass|pwd|pat|auth|authorization"
    r"|credential|cookie)s?(_?\d+|_key_base)?$"
)
_NOT_SECRET_NAME = re.compile(r"^pwd$|(public|pub|cache|sort|primary|foreign|partition|idempotency)_key$")
_SECRET_WORD = re.compile(r"key|token|secret|passw|credential|cookie|auth(?!or(?!iz))", re.IGNORECASE)
URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_NOT_IN_A_WORD = "(?<![A-Za-z0-9-]sk-)"
# The patterns of well-known keys. Each begins with a literal, which lets the search skip most of a text.
_WELL_KNOWN = (
    rf"sk-{_NOT_IN_A_WORD}" r"(?=[\w-]{0,200}[A-Za-z0-9]{20})[\w-]{20,}",
    r"sk_live_[A-Za-z0-9]{20,}",
    r"gh[pousr]_[A-Za-z0-9]{36,}",
    r"github_pat_\w{40,}",
    r"glpat-[\w-]{20,}",
    r"hf_[A-Za-z0-9]{34,}",
    r"xox[abprs]-[A-Za-z0-9-]{20,}",
    r"AIza[\w-]{35}(?![\w+/=-])",
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\s\w+/=\\]{16,}+(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?",
)
_BASIC = r"Basic (?P<basic>[A-Za-z0-9+/]{24,}={0,2})"


def names_a_secret(name: object) -> bool:
    """A strict test, as it is applied to the whole environment and a false positive garbles ordinary text."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", str(name)).lower()
    return bool(_SECRET_NAME.search(words)) and not _NOT_SECRET_NAME.search(words)


def hints_at_a_secret(name: str) -> bool:
    """Whether this may name a secret, by a loose test. It is for a server's few headers and variables."""
    return bool(_SECRET_WORD.search(name))


def environment_secrets() -> Iterator[str]:
    """The values of environment variables that are named as secrets, and the passwords in URLs."""
    for name, value in os.environ.items():
        if names_a_secret(name) and not (os.path.isabs(value) and os.path.exists(value)):
            yield value
        elif "@" in value:
            yield from URL_PASSWORD.findall(value)


def secrets_in(deps: Any, secret: bool = False, depth: int = 0) -> Iterator[str]:
    """The SecretStrs among a run's deps, and the strings under names such as `api_key` or `token`."""
    if isinstance(deps, SecretStr):
        yield deps.get_secret_value()
    elif isinstance(deps, str):
        yield from (deps, deps.rpartition(" ")[2]) if secret else URL_PASSWORD.findall(deps[:2000])
    elif depth < 4:
        for name, value in _members(deps):
            yield from secrets_in(value, secret or names_a_secret(name), depth + 1)


def _members(value: Any) -> Iterable[tuple[object, Any]]:
    """The value's members, read without running its code. A large collection is data, and is skipped."""
    if isinstance(value, list | tuple):
        names = getattr(value, "_fields", None) or [""] * len(value)
        return zip(names, value, strict=False) if len(value) <= 100 else ()
    if isinstance(value, dict):
        return list(value.items()) if len(value) <= 100 else ()
    if callable(value) or isinstance(value, type(os) | Mapping):
        return ()
    slots = [(name, getattr(value, name, None)) for name in getattr(type(value), "__slots__", ())]
    return [*slots, *getattr(value, "__dict__", {}).items()][:100]


class Redactor:
    """Replaces the given secrets, and keys of well-known forms, with `[redacted]`."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets: frozenset[str] = frozenset()
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        texts = (secret.strip() for secret in secrets)
        self.secrets |= set(filter(_counts, texts))
        passwords = filter(_counts, map(_password_in, self.secrets))
        forms = {form for secret in (*self.secrets, *passwords) for form in written_forms(secret).values()}
        self._forms = sorted(forms, key=lambda form: (-len(form), form))
        self._pattern = re.compile("|".join([*map(re.escape, self._forms), *_WELL_KNOWN]))
        in_json = [*(re.escape(_escaped(form)) for form in self._forms), *_WELL_KNOWN, _BASIC]
        self._pattern_in_json = re.compile("|".join(in_json).replace(_NOT_IN_A_WORD, ""))

    def redact_message(self, text: str) -> str:
        """Redact a message, including the start of a secret that was cut short with `…`."""
        *cut, rest = self.redact(text).split("…", 20)
        return "…".join([*map(self._redact_cut_secret, cut), rest])

    def _redact_cut_secret(self, text: str) -> str:
        for form in self._forms:
            for length in range(min(len(form), len(text)), 3, -1):
                if text.endswith(form[:length]):
                    return text[:-length] + REDACTED
        return text

    def redact(self, data: Any) -> Any:
        """JSON data with each secret replaced."""
        if type(data) is str:
            if "Basic " in data:
                data = re.sub(_BASIC, self._redact_basic, data)
            return self._pattern.sub(REDACTED, data) if len(data) >= SHORTEST_SECRET else data
        if not data or not isinstance(data, dict | list):
            return data
        try:  # one search of the whole is far quicker than one for each string
            if not self._pattern_in_json.search(msgspec.json.encode(data).decode()):
                return data
        except (UnicodeError, TypeError):
            pass
        return self._redact_each(data)

    def _redact_basic(self, header: re.Match[str]) -> str:
        return f"Basic {REDACTED}" if self._pattern.search(_decoded(header["basic"])) else header[0]

    def _redact_each(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {self.redact(key): self._redact_each(item) for key, item in data.items()}
        return [self._redact_each(item) for item in data] if isinstance(data, list) else self.redact(data)


def _counts(secret: str) -> bool:
    return len(secret) >= SHORTEST_SECRET and secret not in _PLACEHOLDERS


def written_forms(secret: str) -> dict[str, str]:
    """The secret as it would appear in plain text, in JSON, in a URL and in base64. Stores hold the names."""
    data = secret.encode(errors="replace")
    forms = {"": secret, "json": _escaped(secret), "ascii": json.dumps(secret)[1:-1]}
    forms |= {"url": quote(data, safe=""), "path": quote(data), "query": quote_plus(data)}
    for name, encode in (("base", base64.b64encode), ("safe", base64.urlsafe_b64encode)):
        forms[name] = encode(data).decode().rstrip("=")
        # Within a longer text, such as `user:key`, the secret may start at any of a group's three bytes.
        # These forms leave out the characters at both ends that depend on its neighbours.
        for offset in range(3):
            first, last = -(-offset * 4 // 3), (offset + len(data)) * 4 // 3
            forms[f"{name}{offset}"] = encode(bytes(offset) + data).decode()[first:last]
    return forms


def _decoded(text: str) -> str:
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True).decode()
    except (binascii.Error, ValueError):
        return ""


def _password_in(secret: str) -> str:
    """The password, or else the key that is used as a user's name, if the secret is a Basic credential."""
    user, colon, password = _decoded(secret.removeprefix("Basic ")).partition(":")
    return password or user if colon else ""


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
