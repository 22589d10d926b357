"""The goal file's `builtins`: the settings of the built-in tools."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from goalgraph.plan.fields import Form, PositiveCount, PositiveSeconds
from goalgraph.plan.steps import Names

_SIZE = re.compile(r"\s*(\d{1,12}(?:\.\d{1,12})?)\s*([kmg]?)(i?)b?\s*", re.IGNORECASE)


def _byte_count(value: Any) -> Any:
    """Read sizes such as "512 MiB" and "2MB". Anything else is left to the number check."""
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        power = " kmg".index(match[2].lower() or " ")
        return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    return value


def _known_encoding(name: str) -> str:
    try:
        b"a".decode(name, "replace")
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; write one such as cp1250 or shift_jis") from None
    return name


Bytes = Annotated[PositiveCount, BeforeValidator(_byte_count)]


class FileSettings(Form):
    hide: Names = Field(
        default_factory=list, description="More names or paths that no built-in sees; `*` is a wildcard."
    )


class TableSettings(Form):
    max_rows: PositiveCount = Field(10_000, description="Rows in a result. More is an error, never a cut.")
    memory: Bytes = Field(
        2 * 2**30, description="Memory for a query. It also limits what a file may unpack to."
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark, where a file leaves it open."
    )
    date_order: Literal["dmy", "mdy"] | None = Field(
        None, description="How to read 01/02/2024, where a file leaves it open."
    )
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = Field(
        None, description="The encoding of files that are not Unicode, such as `cp1250`. Default: a guess."
    )


class FetchSettings(Form):
    hosts: Names | None = Field(
        None, description="The only hosts that may be fetched; `*.example.com` is a pattern. Default: all."
    )
    private: Names = Field(
        default_factory=list, description="Hosts, addresses and networks that may be private or link-local."
    )
    timeout: PositiveSeconds = Field(10, description="Seconds for a fetch, redirects included.")
    max_bytes: Bytes = Field(2**20, description="How much of a body is read, after decompression.")


class WebSearchSettings(Form):
    provider: Literal["brave", "tavily", "searxng"] | None = Field(
        None, description="Default: the first of these whose key or address is in the environment."
    )
    url: str | None = Field(None, description="The provider's address. SearXNG needs one.")
    key_env: str | None = Field(None, description="The environment variable that holds the key.")


class SandboxSettings(Form):
    enabled: bool | None = Field(
        None, description="True: refuse to run without bubblewrap. False: don't use it. Default: if it works."
    )
    network: bool = Field(False, description="Give commands the network. That makes them `dangerous`.")
    memory: Bytes = Field(2**30, description="Memory for a command and its children.")
    max_output: Bytes = Field(2**20, description="How much of a command's output is kept.")
    readable: Names = Field(default_factory=list, description="More folders that commands may read.")
    env: dict[str, str] = Field(default_factory=dict, description="More environment variables.")


class BuiltinSettings(Form):
    """Settings of the built-in tools. A tool is offered only if `tools` names it."""

    files: FileSettings = Field(default_factory=FileSettings, description="For all that touch the workspace.")
    query_table: TableSettings = Field(default_factory=TableSettings, description="For `query_table`.")
    http_fetch: FetchSettings = Field(default_factory=FetchSettings, description="For `http_fetch`.")
    web_search: WebSearchSettings = Field(default_factory=WebSearchSettings, description="For `web_search`.")
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings, description="For `shell` and `python`.")
