"""An entry of the goal file's `mcpServers`."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.fields import Form, PositiveSeconds, listed
from goalgraph.plan.mcp_clients import FOREIGN_KEYS, SYNONYMS, ignored_keys_note, with_our_keys
from goalgraph.plan.steps import Names
from goalgraph.redaction import hints_at_a_secret

_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_EDITORS_OWN = re.compile(r"\$\{(?:input|command|config):[^}]*\}")
_LONGEST_TIMEOUT = 3600  # Cline counts seconds, and allows this many. Other clients count milliseconds


def _scalar_as_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, int | float) else value


def _transport(value: Any) -> Any:
    if value in ("streamable-http", "streamable_http", "streamableHttp", "remote"):
        return "http"
    return "stdio" if value == "local" else value


Text = Annotated[str, BeforeValidator(_scalar_as_text)]
Permission = Literal["safe", "sensitive", "dangerous"]


def expand_variables(text: str, workspace: Path) -> str:
    """Fill in `${NAME}` and `${NAME:-default}` from the environment, so that keys stay out of goal files.

    The editors' `${workspaceFolder}` and its like are filled in too.
    """
    editors = {
        "workspaceFolder": str(workspace),
        "workspaceRoot": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": os.path.expanduser("~"),
        "pathSeparator": os.sep,
    }

    def value(match: re.Match[str]) -> str:
        found = editors.get(match[1]) or os.environ.get(match[1]) or match[2]
        if found is None:
            raise InputError(f"the environment variable {match[1]} is not set")
        return found

    return _VARIABLE.sub(value, text.replace("${/}", os.sep))


def tool_prefix(server: str) -> str:
    """What the names of a server's tools begin with. `@` and the like mean something else in those."""
    return re.sub("[@*<>]", "", server) + "."


def _flag_or_settings(value: Any) -> Any:
    return {} if value is True else value


class OAuthSettings(Form):
    """How `goalgraph login` signs in. Most servers need none of this."""

    client_id: str | None = Field(None, description="A client that you have registered. Default: a new one.")
    client_secret: str | None = Field(None, description="That client's secret, if it has one.")
    scopes: Names | None = Field(None, description="What to ask for. Default: what the server names.")
    callback_port: int | None = Field(
        None, ge=1, le=65535, description="Of `http://127.0.0.1:PORT/callback`. Default: a free one."
    )


class ToolOverride(Form):
    """What the goal says about a server's tool, in place of the server's hints."""

    permission: Permission | None = Field(None, description="Default: by the server's hints.")
    idempotent: bool | None = Field(
        None, description="Whether a call may be repeated. Default: by the hints."
    )
    timeout: PositiveSeconds | None = Field(None, description="Seconds for a call. Default: `tool_timeout`.")


def _with_other_clients_keys(schema: dict[str, Any]) -> None:
    others = "|".join([*FOREIGN_KEYS, *SYNONYMS, "enabled", "envFile", "disabledTools"])
    schema |= {"additionalProperties": False, "patternProperties": {f"^({others})$": {}}}


class ServerSettings(Form):
    """An MCP server: a `command` to start, or a `url` to connect to. `${NAME}` reads the environment."""

    # The keys of other clients are kept, so that the run can say that it ignores them.
    model_config = ConfigDict(extra="allow", json_schema_extra=_with_other_clients_keys)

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
    env_file: str | None = Field(None, description="A file of `NAME=value` lines. `env` goes over it.")
    cwd: str | None = Field(None, description="The folder that it starts in. Default: the workspace.")
    url: str | None = Field(None, min_length=1, description="The address of a running server.")
    headers: dict[str, Text] = Field(default_factory=dict, description="Sent with each request to `url`.")
    oauth: Annotated[OAuthSettings | Literal[False] | None, BeforeValidator(_flag_or_settings)] = Field(
        None, description="For `goalgraph login`. False: never send a stored token."
    )
    tools: Names | None = Field(None, description="The only tools to offer; `*` is a wildcard. Default: all.")
    disabled_tools: Names = Field(default_factory=list, description="Tools to leave out; `*` is a wildcard.")
    overrides: dict[str, ToolOverride] = Field(
        default_factory=dict, description="By tool name or pattern, in place of the server's hints."
    )
    timeout: PositiveSeconds | None = Field(
        None, description="Seconds for a call; milliseconds if above 3600. Default: `tool_timeout`."
    )
    start_timeout: PositiveSeconds = Field(60, description="Seconds to start and to list the tools.")
    disabled: bool = Field(False, description="Leave this server out.")

    @model_validator(mode="before")
    @classmethod
    def _in_our_words(cls, data: Any) -> Any:
        return with_our_keys(data) if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _nothing_unknown(self) -> Self:
        for key in self.model_extra or ():
            if key not in FOREIGN_KEYS:
                raise ValueError(
                    f"unknown key {key!r}{did_you_mean(key.lower(), sorted(type(self).model_fields))}"
                )
        ours = json.dumps(self.model_dump(exclude=set(FOREIGN_KEYS)), ensure_ascii=False)
        if not self.disabled and (found := _EDITORS_OWN.search(ours)):
            raise ValueError(
                f"only an editor can fill in {found[0]}. Put the value into an environment variable, and "
                "write ${NAME} in its place"
            )
        return self

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` or `url`")
        has, others = (
            ("command", ["headers", "oauth"]) if self.command else ("url", ["args", "env", "env_file", "cwd"])
        )
        if misplaced := [key for key in others if getattr(self, key)]:
            raise ValueError(f"`{misplaced[0]}` does not go with `{has}`")
        if self.type is not None and (self.type == "stdio") != (has == "command"):
            raise ValueError(f"the type {self.type!r} does not go with `{has}`")
        return self

    @property
    def call_timeout(self) -> float | None:
        return self.timeout / 1000 if self.timeout and self.timeout > _LONGEST_TIMEOUT else self.timeout

    @property
    def may_sign_in(self) -> bool:
        has_key = any(name.lower() == "authorization" for name in self.headers)
        return bool(self.url) and self.oauth is not False and not (has_key or self.disabled)

    @property
    def notes(self) -> list[str]:
        """What was ignored or converted in the entry."""
        notes = [ignored_keys_note(self.model_extra or {})]
        if self.call_timeout != self.timeout:
            notes.append(f"`timeout` is read as milliseconds, so a call may take {self.call_timeout:g} s")
        return list(filter(None, notes))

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
