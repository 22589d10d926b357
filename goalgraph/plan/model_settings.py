"""How a goal file names its models."""

from __future__ import annotations

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    field_validator,
    model_validator,
)

from goalgraph.plan.fields import Form, PositiveCount, PositiveSeconds, listed

ROLES = ("planner", "executor", "replanner", "synthesizer")

_SYNONYMS = {
    "model": "name",
    "base_url": "api_base",
    "baseUrl": "api_base",
    "extra_headers": "headers",
    "max_completion_tokens": "max_tokens",
    "fallback": "fallbacks",
}
_SET_BY_THE_RUN = ("model", "messages", "tools", "response_format", "n")
_Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def _not_blank(name: str) -> str:
    if not name.strip():
        raise ValueError("the model's name is empty")
    return name.strip()


def checked_address(address: str) -> str:
    """Raises ValueError unless it is the address of a web server."""
    parts = urlsplit(address.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an address that starts with http:// or https://")
    if parts.username is not None:
        raise ValueError("the address holds a password; put it in `headers` or `api_key`")
    return address.strip()


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, dict) else listed(value)


def _shape(value: Any) -> str | None:
    return (
        "Name" if isinstance(value, str) else "Settings" if isinstance(value, dict | ModelSettings) else None
    )


def _shape_or_roles(value: Any) -> str | None:
    if isinstance(value, dict):
        keys = {str(key).lower() for key in value}
        names_a_setting = any(key in ModelSettings.model_fields or key in _SYNONYMS for key in keys)
        if not names_a_setting or ("name" not in keys and not keys.isdisjoint(RoleModels.model_fields)):
            return "Roles"
    return "Roles" if isinstance(value, RoleModels) else _shape(value)


_NOT_A_MODEL: dict[str, Any] = {
    "custom_error_type": "model_choice",
    "custom_error_message": "should be a model's name or an object",
}
ModelName = Annotated[str, AfterValidator(_not_blank)]
OneModel = Annotated[
    Annotated[ModelName, Tag("Name")] | Annotated["ModelSettings", Tag("Settings")],
    Discriminator(_shape, **_NOT_A_MODEL),
]


class Price(Form):
    """US dollars for a million tokens."""

    input: _Dollars
    output: _Dollars


class ModelSettings(Form):
    """A model and how to call it. A parameter that is not set is not sent."""

    name: ModelName = Field(description="A litellm name, `local`, `local/<hub repo or path>`, or `none`.")
    api_base: str | None = Field(
        default=None, description="The server's address, such as `http://localhost:8000/v1`."
    )
    api_key: str | None = Field(default=None, repr=False, description="The key itself. It is never stored.")
    api_key_env: str | None = Field(default=None, description="The environment variable that holds the key.")
    api_version: str | None = Field(default=None, description="The API version, for Azure.")
    headers: dict[str, str] = Field(
        default_factory=dict, repr=False, description="More HTTP headers. They are never stored."
    )
    stream: bool | None = Field(
        default=None, description="Stream all replies, or none. Default: plans and answers."
    )
    temperature: float | None = Field(
        default=None, ge=0, allow_inf_nan=False, description="Sampling temperature."
    )
    top_p: float | None = Field(default=None, ge=0, le=1, description="Nucleus sampling.")
    seed: int | None = Field(default=None, description="Sampling seed.")
    max_tokens: PositiveCount | None = Field(default=None, description="Output tokens of one reply.")
    reasoning_effort: str | None = Field(
        default=None, description="How long a reasoning model thinks, such as `low`."
    )
    params: dict[str, Any] = Field(
        default_factory=dict, description="Any other parameters, sent as they are."
    )
    provider_tools: list[dict[str, Any]] = Field(
        default_factory=list, description="The provider's built-in tools, as its API writes them."
    )
    fallbacks: Annotated[list[OneModel], BeforeValidator(_one_or_more)] = Field(
        default_factory=list, description="Models to try in turn when this one fails."
    )
    max_concurrency: PositiveCount | None = Field(
        default=None, description="Requests to this provider at once."
    )
    timeout: PositiveSeconds = Field(default=600, description="Seconds to wait for a reply to begin.")
    stall_timeout: PositiveSeconds = Field(
        default=90, description="Seconds of silence, once the text has begun, after which a stream is lost."
    )
    price: Price | None = Field(
        default=None, description="Dollars per million tokens. Default: litellm's price list."
    )
    context_tokens: PositiveCount | None = Field(default=None, description="The size of the context window.")
    native_tools: bool | None = Field(
        default=None, description="False for a model that has to call tools in JSON text."
    )
    vision: bool | None = Field(
        default=None, description="Whether it can see images. Default: what is listed for it, else false."
    )
    structured_output: Literal["schema", "json", "text"] = Field(
        default="schema", description="The strictest way of asking for JSON to try."
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_synonyms(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key if _SYNONYMS.get(key) in data else _SYNONYMS.get(key, key): v for key, v in data.items()}

    @field_validator("api_base")
    @classmethod
    def _an_http_address(cls, address: str | None) -> str | None:
        return None if address is None else checked_address(address)

    @field_validator("params")
    @classmethod
    def _no_reserved_params(cls, params: dict[str, Any]) -> dict[str, Any]:
        for key in params:
            if key in _SET_BY_THE_RUN:
                hint = "; a provider's own go in `provider_tools`" if key == "tools" else ""
                raise ValueError(f"{key!r} is set by goalgraph{hint}")
            if _SYNONYMS.get(key, key) in cls.model_fields:
                raise ValueError(f"write {_SYNONYMS.get(key, key)!r} beside `name`, not in `params`")
        return params


class RoleModels(Form):
    """A model for each kind of work."""

    planner: OneModel | None = Field(default=None, description="Writes the plan.")
    executor: OneModel | None = Field(default=None, description="Runs the steps.")
    replanner: OneModel | None = Field(default=None, description="Repairs the plan after a failure.")
    synthesizer: OneModel | None = Field(default=None, description="Writes the answer.")
    default: OneModel | None = Field(default=None, description="For the roles that are not named.")


ModelChoice = (
    Annotated[
        Annotated[ModelName, Tag("Name")]
        | Annotated[ModelSettings, Tag("Settings")]
        | Annotated[RoleModels, Tag("Roles")],
        Discriminator(_shape_or_roles, **_NOT_A_MODEL),
    ]
    | None
)
