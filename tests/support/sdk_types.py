"""Checks a request against the types of its provider's own SDK. A key that the SDK lacks is a fault."""

import json
from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


def sdk_faults(provider, request):
    body = request.body
    if provider == "gemini":
        return _gemini_faults(body)
    if provider == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParams as Params
    elif provider == "mistral":
        from mistralai.client.models import ChatCompletionRequestTypedDict as Params

        body = json.loads(json.dumps(body).replace('"schema":', '"schema_definition":'))  # the SDK's name
    elif provider == "groq":
        from groq.types.chat.completion_create_params import CompletionCreateParams as Params
    elif request.path.endswith("/responses"):
        from openai.types.responses.response_create_params import ResponseCreateParams as Params
    else:
        from openai.types.chat.completion_create_params import CompletionCreateParams as Params
    return faults(body, Params)


def _gemini_faults(body):
    from google.genai import types
    from pydantic import ValidationError, create_model

    request = create_model(
        "Request",
        __config__={"extra": "forbid"},
        contents=(list[types.Content], ...),
        systemInstruction=(types.Content | None, None),
        tools=(list[types.Tool], []),
        generationConfig=(types.GenerationConfig | None, None),
        safetySettings=(list[types.SafetySetting], []),
    )
    try:
        request.model_validate_json(json.dumps(body))
    except ValidationError as error:
        return [str(error)]
    return []


@cache
def _fields(typed_dict):
    return get_type_hints(typed_dict, include_extras=True)


def faults(value, kind, where="request"):
    if hasattr(kind, "__value__"):  # a type alias, which may be generic
        return faults(value, kind.__value__[get_args(kind)] if get_args(kind) else kind.__value__, where)
    origin, inner = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return []
    if origin in (Required, NotRequired, Annotated):
        return faults(value, inner[0], where)
    if origin in (Union, UnionType):
        return min(
            (faults(value, each, where) for each in inner), key=lambda found: (bool(found), _shallow(found))
        )
    if is_typeddict(kind) and isinstance(value, dict):
        fields = _fields(kind)
        needed = [n for n, k in fields.items() if get_origin(k) is Required]
        found = [f"{where}.{name} is missing" for name in needed if name not in value]
        for name, given in value.items():
            found += (
                faults(given, fields[name], f"{where}.{name}") if name in fields else [f"{where}.{name}?"]
            )
        return found
    if origin is Literal:
        fits = value in inner
    elif origin in (dict, Mapping):
        fits = isinstance(value, dict)
    elif origin and isinstance(value, list):
        return [fault for n, each in enumerate(value) for fault in faults(each, inner[0], f"{where}.{n}")]
    else:
        fits = kind in (str, int, float, bool, type(None)) and isinstance(
            value, int | float if kind is float else kind
        )
    return [] if fits else [f"{where} is not a {kind}"[:200]]


def _shallow(found):
    """Of a union's members, the one that fits furthest in explains the fault best."""
    return -min((fault.split()[0].count(".") for fault in found), default=0)
