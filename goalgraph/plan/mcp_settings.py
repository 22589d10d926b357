"""An entry of the goal file's `mcpServers`."""

from __future__ import annotations

import json
import os
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from goalgraph.errors import InputError
from goalgraph.plan.fields import Form, PositiveSeconds, listed
from goalgraph.plan.steps import Names
from goalgraph.redaction import hints_at_a_secret

_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")


def _scalar_as_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, int | float) else value


def _transport(value: Any) -> Any:
    return "http" if value in ("streamable-http", "streamable_http", "streamableHttp") else value


Text = Annotated[str, BeforeValidator(_scalar_as_text)]
Permission = Literal["safe", "sensitive", "dangerous"]


def expand_variables(text: str) -> str:
    """Fill in `${NAME}` and `${NAME:-default}` from the environment, so that keys stay out of goal files."""

    def value(match: re.Match[str]) -> str:
        found = os.environ.get(match[1]) or match[2]
        if found is None:
            raise InputError(f"the environment variable {match[1]} is not set")
        return found

    return _VARIABLE.sub(value, text)


class ToolOverride(Form):
    """What the goal says about a server's tool, in place of the server's hints."""

    permission: Permission | None = Field(None, description="Default: by the server's hints.")
    idempotent: bool | None = Field(
        None, description="Whether a call may be repeated. Default: by the hints."
    )
    timeout: PositiveSeconds | None = Field(None, description="Seconds for a call. Default: `tool_timeout`.")


class ServerSettings(Form):
    """An MCP server: a `command` to start, or a `url` to connect to. `${NAME}` reads the environment."""

    type: Annotated[Literal["stdio", "http", "sse"] | None, BeforeValidator(_transport)] = Field(
        None, description="The transport. Default: stdio for a `command`, streamable HTTP for a `url`."
    )
    command: str | None = Field(None, min_length=1, description="The program to start.")
    args: Annotated[list[Text], BeforeValidator(listed)] = Field(
        default_factory=list, description="The program's arguments."
    )
    env: dict[str, Text] = Field(
        default_factory=dict, description="Its environment, besides a few basics such as PATH and HOME."
    )
    cwd: str | None = Field(None, description="The folder that it starts in. Default: the workspace.")
    url: str | None = Field(None, min_length=1, description="The address of a running server.")
    headers: dict[str, Text] = Field(default_factory=dict, description="Sent with each request to `url`.")
    tools: Names | None = Field(None, description="The only tools to offer; `*` is a wildcard. Default: all.")
    overrides: dict[str, ToolOverride] = Field(
        default_factory=dict, description="By tool name or pattern, in place of the server's hints."
    )
    start_timeout: PositiveSeconds = Field(60, description="Seconds to start and to list the tools.")
    disabled: bool = Field(False, description="Leave this server out.")

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` or `url`")
        has, others = ("command", ["headers"]) if self.command else ("url", ["args", "env", "cwd"])
        if misplaced := [key for key in others if getattr(self, key)]:
            raise ValueError(f"`{misplaced[0]}` does not go with `{has}`")
        if self.type is not None and (self.type == "stdio") != (has == "command"):
            raise ValueError(f"the type {self.type!r} does not go with `{has}`")
        return self

    @property
    def secrets(self) -> list[str]:
        """The keys and tokens that this server is given, to be kept out of records."""
        found = []
        for name, written in [*self.env.items(), *self.headers.items()]:
            if hints_at_a_secret(name) and not _VARIABLE.search(written):
                found += [written, written.rpartition(" ")[2]]  # also without a scheme such as "Bearer"
        for written in [*self.env.values(), *self.headers.values(), *self.args, self.url or ""]:
            found += [
                os.environ.get(match[1], "")
                for match in _VARIABLE.finditer(written)
                if hints_at_a_secret(match[1]) or written in self.headers.values()
            ]
        return [secret for secret in dict.fromkeys(found) if secret]
