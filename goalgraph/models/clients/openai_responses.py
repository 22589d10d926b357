"""OpenAI's Responses API, which its newer models need in order to reason and call tools together."""

from __future__ import annotations

from goalgraph.hashing import digest
from goalgraph.models.clients.api import Api, Body, Stream, chat_completion, chat_usage, parts_of, with_path
from goalgraph.models.clients.errors import body_error
from goalgraph.models.clients.images import Image, has_images, is_image
from goalgraph.models.protocol import Message, text_of

CHAT_ONLY = ("seed", "stop", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs")
_TRANSLATED = frozenset(
    {"messages", "tools", "response_format", "max_tokens", "max_completion_tokens", "reasoning_effort"}
    | {"stream_options", "verbosity", "extra_body", *CHAT_ONLY}
)
_LEAST_OUTPUT = 16
_LONGEST_ID = 64


class OpenAIResponses(Api):
    def request(self, base: str, body: Body) -> tuple[str, Body]:
        # OpenAI stores nothing, as with chat completions. So the reasoning comes to us, and goes back.
        payload: Body = {"store": False, "include": ["reasoning.encrypted_content"]}
        payload |= {name: value for name, value in body.items() if name not in _TRANSLATED}
        payload["input"] = [item for message in body["messages"] for item in _items(message)]
        if tools := body.get("tools"):
            payload["tools"] = [_tool(tool) for tool in tools]
        if isinstance(choice := body.get("tool_choice"), dict) and "function" in choice:
            payload["tool_choice"] = {"type": "function", **choice["function"]}
        if cap := body.get("max_tokens") or body.get("max_completion_tokens"):
            payload["max_output_tokens"] = max(cap, _LEAST_OUTPUT)
        if effort := body.get("reasoning_effort"):
            payload["reasoning"] = {"effort": effort}
        text = {"verbosity": body["verbosity"]} if "verbosity" in body else {}
        if wanted := body.get("response_format"):
            text["format"] = {"type": wanted["type"], **wanted.get("json_schema", {})}
        if text:
            payload["text"] = text
        return with_path(base, "/responses"), {**payload, **(body.get("extra_body") or {})}

    def stream(self) -> Stream:
        return _ResponseStream()

    def completion(self, reply: Body) -> Body:
        return _completion(reply)


def _tool(tool: Body) -> Body:
    # A tool is strict unless it says otherwise, and the model then invents its optional arguments.
    return {"type": "function", "strict": False, **tool["function"]} if "function" in tool else tool


def _items(message: Message) -> list[Body]:
    if message["role"] == "assistant":
        return _assistant_items(message)
    content: str | list[Body] = text_of(message["content"])
    if has_images(message):
        content = [_part(part) for part in parts_of(message["content"])]
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": _id(message["tool_call_id"]), "output": content}]
    return [{"role": message["role"], "content": content}]


def _assistant_items(message: Message) -> list[Body]:
    items = [
        {"type": "reasoning", "summary": [], **item}
        for item in message.get("reasoning_items") or ()
        if item.get("encrypted_content")  # without it, OpenAI would look for an item that it has not stored
    ]
    if text := text_of(message.get("content")):
        phase = {"phase": message["phase"]} if message.get("phase") else {}
        items.append({"role": "assistant", "content": text, **phase})
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        items.append(
            {"type": "function_call", "call_id": _id(call["id"]), "name": name, "arguments": arguments}
        )
    return items


def _part(part: Body) -> Body:
    if not is_image(part):
        return {"type": "input_text", "text": text_of(part)}
    image = Image.of(part)
    return {"type": "input_image", "image_url": image.url, "detail": image.detail}


def _id(call_id: str) -> str:
    return call_id if len(call_id) <= _LONGEST_ID else f"call_{digest(ascii(call_id), 16)}"


def _completion(response: Body) -> Body:
    if response.get("status") in ("failed", "cancelled"):
        raise body_error(response.get("error") or {"message": f"the response is {response['status']}"})
    output = response["output"]
    said = [item for item in output if item["type"] == "message"]
    said = [item for item in said if item.get("phase") != "commentary"] or said
    parts = [part for item in said for part in item["content"]]
    message: Message = {
        "role": "assistant",
        "content": "".join(part.get("text", "") for part in parts),
        "refusal": "".join(part.get("refusal", "") for part in parts) or None,
        "phase": said[-1].get("phase") if said else None,
        "tool_calls": [
            {"id": item["call_id"], "function": {"name": item["name"], "arguments": item["arguments"]}}
            for item in output
            if item["type"] == "function_call"
        ],
    }
    kept = ("type", "id", "summary", "encrypted_content")
    if reasoning := [item for item in output if item["type"] == "reasoning"]:
        message["reasoning_items"] = [
            {k: item[k] for k in kept if item.get(k) is not None} for item in reasoning
        ]
    reason = "tool_calls" if message["tool_calls"] else "stop"
    if response.get("status") == "incomplete":
        filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
        reason = "content_filter" if filtered else "length"
    usage = response.get("usage") or {}
    cache = usage.get("input_tokens_details") or {}
    counts = [usage.get("input_tokens"), usage.get("output_tokens")]
    counts += [cache.get("cached_tokens"), cache.get("cache_write_tokens")]
    return chat_completion(message, reason, chat_usage(*(count or 0 for count in counts)))


class _ResponseStream(Stream):
    def __init__(self) -> None:
        self._items: list[Body] = []
        self._response: Body = {}

    @property
    def whole(self) -> bool:
        return bool(self._response)

    def add(self, chunk: Body) -> str:
        match chunk["type"]:
            case "response.output_text.delta":
                self.writing = True
                return str(chunk["delta"])
            case "response.output_item.done":
                self._items.append(chunk["item"])
                self.writing = False  # it may think again before the next item
            case "response.completed" | "response.incomplete" | "response.failed":
                self._response, self.ended = chunk["response"], True
            case "error":
                raise body_error(chunk)
        return ""

    def completion(self) -> Body:
        # Some gateways leave the items out of the last event.
        return _completion({**self._response, "output": self._response.get("output") or self._items})
