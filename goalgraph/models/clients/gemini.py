"""Google's Gemini API."""

from __future__ import annotations

import json
import mimetypes
import re
from base64 import b64encode
from urllib.parse import quote, urlsplit

from goalgraph.models.clients.api import Api, Body, Stream, chat_completion, chat_usage, parts_of, with_path
from goalgraph.models.clients.images import Image, is_image
from goalgraph.models.protocol import Message, ModelError, text_of
from goalgraph.plan.model_settings import ModelSettings

_CONFIG = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "max_tokens": "maxOutputTokens",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
}
_PARAMS = frozenset({*_CONFIG, "stop", "safety_settings"})
_THINKING_BUDGETS = {"low": 1024, "medium": 2048, "high": 4096}
_BEFORE_GEMINI_3 = re.compile(r"gemini-[12]\b|gemma|learnlm")
# Google's placeholder for a call that Gemini did not sign, such as another model's.
_UNSIGNED = b64encode(b"skip_thought_signature_validator").decode()
_REFUSALS = re.compile("SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|LANGUAGE")


class GeminiContents(Api):
    def accepts(self, settings: ModelSettings) -> bool:
        return (
            _PARAMS.issuperset(settings.params)
            and settings.reasoning_effort in (None, *_THINKING_BUDGETS)
            and not settings.provider_tools
            and self.facts.get("supports_system_messages") is not False
        )

    def headers(self, key: str | None, key_source: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def request(self, base: str, body: Body) -> tuple[str, Body]:
        model = body["model"].removeprefix("models/")
        recent = not _BEFORE_GEMINI_3.match(model)
        payload: Body = {"contents": _contents(body["messages"], recent)}
        if system := [{"text": text_of(m["content"])} for m in body["messages"] if m["role"] == "system"]:
            payload["systemInstruction"] = {"parts": system}
        if tools := body.get("tools"):
            payload["tools"] = [{"functionDeclarations": [_declaration(tool["function"]) for tool in tools]}]
        if "safety_settings" in body:
            payload["safetySettings"] = body["safety_settings"]
        if config := _generation_config(body, recent):
            payload["generationConfig"] = config
        method, query = (
            ("streamGenerateContent", "alt=sse") if body.get("stream") else ("generateContent", "")
        )
        return with_path(base, f"/models/{quote(model)}:{method}", query=query), payload

    def stream(self) -> Stream:
        return _ContentStream()

    def completion(self, reply: Body) -> Body:
        whole = _ContentStream()
        whole.add(reply)
        if not (whole.finish_reason or reply.get("candidates")):
            raise ModelError("server", "the reply holds no message")
        return whole.completion()


def _declaration(function: Body) -> Body:
    # Under `parameters`, an object without fixed keys would come back empty.
    return {
        "name": function["name"],
        "description": function["description"],
        "parametersJsonSchema": function["parameters"],
    }


def _generation_config(body: Body, recent: bool) -> Body:
    config = {theirs: body[ours] for ours, theirs in _CONFIG.items() if ours in body}
    if stop := body.get("stop"):
        config["stopSequences"] = [stop] if isinstance(stop, str) else stop
    if effort := body.get("reasoning_effort"):
        budget = {"thinkingBudget": _THINKING_BUDGETS[effort]}
        config["thinkingConfig"] = {"thinkingLevel": effort.upper()} if recent else budget
    if wanted := body.get("response_format"):
        config["responseMimeType"] = "application/json"
        if "json_schema" in wanted:
            config["responseJsonSchema"] = wanted["json_schema"]["schema"]
    return config


def _contents(messages: list[Message], recent: bool) -> list[Body]:
    contents: list[Body] = []
    names: dict[str, str] = {}
    for message in messages:
        if message["role"] == "system":
            continue
        if message["role"] == "assistant":
            names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls") or ()}
            role, parts = "model", _model_parts(message, recent)
        elif message["role"] == "tool":
            role, parts = "user", _result_parts(message, names.get(message["tool_call_id"], ""), recent)
        else:
            role, parts = "user", [_part(part) for part in parts_of(message["content"])]
        if contents and contents[-1]["role"] == role:
            parts = contents.pop()["parts"] + parts
        # The results of one turn come together, before any image or text.
        contents.append({"role": role, "parts": sorted(parts, key=lambda p: "functionResponse" not in p)})
    return contents


def _part(part: Body) -> Body:
    if not is_image(part):
        return {"text": text_of(part)}
    image = Image.of(part)
    if image.data:
        return {"inlineData": {"mimeType": image.media_type, "data": image.data}}
    media_type = mimetypes.guess_type(urlsplit(image.url).path)[0] or "image/jpeg"
    return {"fileData": {"mimeType": media_type, "fileUri": image.url}}


def _model_parts(message: Message, recent: bool) -> list[Body]:
    parts: list[Body] = []
    if text := text_of(message.get("content")):
        signature = _signature(message)
        parts.append({"text": text, **({"thoughtSignature": signature} if signature else {})})
    for number, call in enumerate(message.get("tool_calls") or ()):
        function = {"name": call["function"]["name"], "args": json.loads(call["function"]["arguments"])}
        parts.append({"functionCall": {**function, **({"id": _id(call["id"])} if recent else {})}})
        if signature := _signature(call) or (_UNSIGNED if recent and number == 0 else None):
            parts[-1]["thoughtSignature"] = signature
    return parts or [{"text": "(empty)"}]


def _signature(holder: Body) -> str | None:
    """The thought signature of a message or a call. The second form is that of a reply through litellm."""
    own = holder.get("extra_content", {}).get("google") or holder.get("provider_specific_fields") or {}
    return own.get("thought_signature")


def _id(call_id: str) -> str:
    return call_id.partition("__thought__")[0]  # litellm adds the signature to the id


def _result_parts(message: Message, name: str, recent: bool) -> list[Body]:
    response: Body = {"name": name, "response": {"output": text_of(message["content"])}}
    images = [_part(part) for part in parts_of(message["content"]) if is_image(part)]
    if recent:
        response["id"] = _id(message["tool_call_id"])
        if images and all("inlineData" in image for image in images):
            return [{"functionResponse": {**response, "parts": images}}]
    return [{"functionResponse": response}, *images]


class _ContentStream(Stream):
    def __init__(self) -> None:
        self._message: Message = {"role": "assistant", "tool_calls": []}
        self._texts: list[str] = []
        self._usage: Body = {}
        self._detail = ""

    def add(self, chunk: Body) -> str:
        self._usage |= chunk.get("usageMetadata") or {}
        if blocked := (chunk.get("promptFeedback") or {}).get("blockReason"):
            self.finish_reason, self._detail = "SAFETY", f"the prompt was blocked: {blocked}"
        candidate = (chunk.get("candidates") or [{}])[0]
        self.finish_reason = candidate.get("finishReason") or self.finish_reason
        self._detail = candidate.get("finishMessage") or self._detail
        text = ""
        for part in (candidate.get("content") or {}).get("parts") or ():
            holder = self._message
            if call := part.get("functionCall"):
                function = {"name": call["name"], "arguments": json.dumps(call.get("args") or {})}
                holder = {"id": call.get("id"), "type": "function", "function": function}
                self._message["tool_calls"].append(holder)
            elif not part.get("thought"):
                text += part.get("text", "")
            if signature := part.get("thoughtSignature"):
                holder["extra_content"] = {"google": {"thought_signature": signature}}
        self._texts.append(text)
        self.writing = self.writing or bool(text)
        return text

    def completion(self) -> Body:
        message, given = {**self._message, "content": "".join(self._texts)}, self.finish_reason or "STOP"
        if given == "STOP":
            reason = "tool_calls" if message["tool_calls"] else "stop"
        elif given == "MAX_TOKENS":
            reason = "length"
        elif _REFUSALS.search(given):
            reason, message["refusal"] = "refusal", self._detail or given
        else:
            cause = f"the provider ended the reply early: {given} {self._detail}".strip()
            raise ModelError("tool_use_failed" if "CALL" in given else "server", cause)
        prompt, tool_use, output, thoughts, read = (
            self._usage.get(f"{name}TokenCount") or 0
            for name in ("prompt", "toolUsePrompt", "candidates", "thoughts", "cachedContent")
        )
        return chat_completion(message, reason, chat_usage(prompt + tool_use, output + thoughts, read))
