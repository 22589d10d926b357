"""Insert referenced values into SQL: as literals, or as escaped text where they stand within quotes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from goalgraph.plan.references import BadReference, Inserted, as_text

_PLACEHOLDER = "\0"
_TOKEN = re.compile(
    r"""(?P<string>'(?:[^']|'')*+')
      | (?P<name>"(?:[^"]|"")*+")
      | (?P<escaped>(?<![\w$])[eE]'(?:[^'\\]|\\.|'')*+')
      | (?P<dollar>(?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag))
      | (?P<comment>--[^\n\r]*|/\*.*?\*/)
      | (?P<members>\bin\s*\(\s*\0\s*\))
      | (?P<value>\0)
      | (?P<unclosed>['"]|/\*|(?<![\w$])\$(?:[^\W\d]\w*)?\$)""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


def quoted(text: str, mark: str = "'") -> str:
    return mark + text.replace(mark, mark * 2) + mark


def identifier(name: str) -> str:
    return quoted(name, '"')


def readable_identifier(name: str) -> str:
    """A name as it has to be written in SQL: within quotation marks only if it needs them."""
    is_bare = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name.lower() not in _keywords()
    return name if is_bare else identifier(name)


@cache
def _keywords() -> frozenset[str]:
    import duckdb

    with duckdb.connect() as connection:
        sql = "SELECT #1 FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')"
        return frozenset(word for (word,) in connection.execute(sql).fetchall())


def _literal(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{quoted(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    # After a minus, a bare negative number would start a comment.
    return f"({as_text(value)})" if value < 0 else as_text(value)


def join_sql(parts: Sequence[str | Inserted]) -> str:
    values = [part.value for part in parts if isinstance(part, Inserted)]
    if not values:
        return "".join(map(str, parts))
    if len(parts) == 1:
        return as_text(values[0])  # the whole query comes from another step
    if any(_PLACEHOLDER in (part if isinstance(part, str) else as_text(part.value)) for part in parts):
        raise BadReference("SQL can't hold a NUL character")
    remaining = iter(values)

    def as_texts(text: str) -> str:
        return re.sub(_PLACEHOLDER, lambda _: as_text(next(remaining)), text)

    def filled(match: re.Match[str]) -> str:
        kind, text = match.lastgroup, match[0]
        if kind == "unclosed" or (kind == "comment" and text.startswith("/*") and "/*" in text[1:]):
            raise BadReference(
                f"the SQL has an unclosed or nested {text[:2]}, so values can't be put in safely"
            )
        if _PLACEHOLDER not in text:
            return text
        if kind == "value":
            return f" {_literal(next(remaining))} "
        if kind == "members":
            value = next(remaining)
            members = value if isinstance(value, list) else [value]
            return f"IN ({', '.join(map(_literal, members)) or 'SELECT NULL WHERE false'})"
        if kind == "comment":
            as_texts(text)
            return " "
        if kind == "dollar":
            return quoted(as_texts(text[len(match["tag"]) : -len(match["tag"])]))
        mark = text[-1]

        def escaped(_: re.Match[str]) -> str:
            inner = as_text(next(remaining)).replace(mark, mark * 2)
            return inner.replace("\\", "\\\\") if kind == "escaped" else inner

        return re.sub(_PLACEHOLDER, escaped, text)

    return _TOKEN.sub(filled, "".join(part if isinstance(part, str) else _PLACEHOLDER for part in parts))
