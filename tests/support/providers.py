"""Strict stand-ins for hosted providers, on loopback. They take ModelServer's scripts.

    with Anthropic(planner=plan, steps={"a": [call("add", a=1, b=2), "3"]}) as server:
        run(goal, model=server.model)

Each speaks its provider's API, enforces the rules that the provider is known to have, and answers a breach
with the provider's error. `refusals` lists those, and `sent` all requests. Every reply comes with signed
thinking. The rules are from documentation, SDKs and public bug reports, not from calls to the services.
"""

import json
import re
from base64 import b64encode
from dataclasses import replace
from hashlib import sha256
from itertools import count, pairwise

from goalgraph.errors import RunStopped
from goalgraph.models.protocol import Reply, count_tokens
from goalgraph.models.providers import PROVIDERS
from goalgraph.testing import _as_scripted
from tests.support.model_server import KEY, ModelServer, Raw, completion, delta, error, events

REFUSAL = Reply({"role": "assistant", "content": ""}, "refusal")  # in a script: the model declines
NOT_AT_THE_TOP = ("oneOf", "anyOf", "allOf", "enum", "const", "not")


class Breach(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def require(condition, message, status=400):
    if not condition:
        raise Breach(message, status)


def objects_in(value):
    """Every JSON object in a value, at any depth."""
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(inner)


def unmarked(value):
    if isinstance(value, dict):
        return {key: unmarked(inner) for key, inner in value.items() if key != "cache_control"}
    return list(map(unmarked, value)) if isinstance(value, list) else value


def signature(*signed):
    return b64encode(sha256(json.dumps(unmarked(list(signed)), sort_keys=True).encode()).digest()).decode()


def named_events(parts):
    """Server-sent events that are named by their type. Numbers are seconds to wait."""
    framed = (f"event: {p['type']}\ndata: {json.dumps(p)}\n\n" if isinstance(p, dict) else p for p in parts)
    return Raw(framed, content_type="text/event-stream")


class StandIn(ModelServer):
    provider = ""
    root = "/v1"
    key_header = ("authorization", f"Bearer {KEY}")

    def __init__(self, default=None, *, name=None, **scripts):
        super().__init__(default, **scripts)
        known = PROVIDERS[self.provider]
        self.url = self.origin + self.root
        self.name = name or known.default_model
        self.model = {"name": f"{self.provider}/{self.name}", "api_base": self.url, "api_key": KEY}
        self.env = {
            "GOALGRAPH_MODEL": self.model["name"],
            known.base_variables[0]: self.url,
            known.key_variables[0]: KEY,
        }
        self.sent, self.refusals, self.numbers = [], [], count(1)

    def respond(self, request):
        self.sent.append(request)
        try:
            header, value = self.key_header
            require(request.headers.get(header) == value, "Invalid API key", 401)
            self.check(request)
            said = self.script._next(request)
        except Breach as breach:
            self.refusals.append(str(breach))
            return self.error(breach.status, str(breach))
        except RunStopped as unscripted:
            return self.error(404, str(unscripted))
        return said if isinstance(said, Raw) else self.render(request, _as_scripted(said, request))

    def error(self, status, message):
        return error(status, message)


def calls_of(scripted):
    return [call["function"] for call in scripted.reply.message.get("tool_calls", ())]


def check_openai_tool(name, schema):
    where = f"Invalid schema for function '{name}':"
    require(
        re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), "Invalid 'tools[0].name': string does not match pattern."
    )
    require(
        schema.get("type") == "object" and not set(NOT_AT_THE_TOP) & set(schema),
        f"{where} schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'const'/'not' "
        "at the top level.",
    )
    for inner in objects_in(schema):
        require(inner.get("type") != "array" or "items" in inner, f"{where} array schema missing items.")
        require("(?<" not in str(inner.get("pattern")), f"{where} '{inner.get('pattern')}' is not a 'regex'.")


class Chat(StandIn):
    """What the providers that speak chat completions have in common."""

    fields = ()  # of an assistant's message, beyond the standard ones

    def check(self, request):
        body = request.body
        require(request.path == f"{self.root}/chat/completions", "Not found", 404)
        require(
            body.get("stream") or "stream_options" not in body,
            "The 'stream_options' parameter is only allowed when 'stream' is enabled.",
        )
        if body.get("response_format", {}).get("type") == "json_object":
            require("json" in request.text.lower(), "'messages' must contain the word 'json' in some form")
        for tool in request.tools:
            check_openai_tool(tool.name, tool.parameters)
        unanswered = set()
        for number, message in enumerate(body["messages"]):
            for field in set(message) - {"role", "content", "tool_calls", "tool_call_id", *self.fields}:
                raise Breach(f"'messages.{number}' : property '{field}' is unsupported")
            if message["role"] == "tool":
                require(message["tool_call_id"] in unanswered, "A 'tool' message must answer 'tool_calls'.")
                unanswered.remove(message["tool_call_id"])
                require(
                    not any("image_url" in part for part in objects_in(message)),
                    "Image URLs are only allowed for messages with role 'user'.",
                )
            else:
                require(not unanswered, "An assistant message with 'tool_calls' must be followed by results.")
                unanswered = {call["id"] for call in message.get("tool_calls", ())}

    def thinking(self, request):
        """The fields in which the provider gives its reasoning."""
        return {}

    def call_id(self):
        return f"call_{next(self.numbers)}"

    def render(self, request, scripted):
        reply, thinking = scripted.reply, self.thinking(request)
        calls = [{"id": self.call_id(), "type": "function", "function": f} for f in calls_of(scripted)]
        usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": reply.output_tokens}
        reason = "content_filter" if reply.refused else reply.finish_reason
        if not request.body.get("stream"):
            return completion({**reply.message, **thinking, "tool_calls": calls or None}, reason, usage)
        chunks = [delta(role="assistant", **thinking), scripted.delay]
        chunks += [delta(content=piece) for piece in scripted.pieces()]
        chunks += [delta(tool_calls=[{**call, "index": index}]) for index, call in enumerate(calls)]
        return events([*chunks, {**delta(reason), **self.usage_in_stream(usage)}, "[DONE]"])

    def usage_in_stream(self, usage):
        return {"usage": usage}


class OpenAI(Chat):
    """Both of OpenAI's APIs. With `responses` false it is a gateway that has only chat completions."""

    provider = "openai"
    responses = True

    def check(self, request):
        body = request.body
        if request.path != "/v1/responses" or not self.responses:
            super().check(request)
            require(
                "max_tokens" not in body,
                "Unsupported parameter: 'max_tokens' is not supported with this model. "
                "Use 'max_completion_tokens' instead.",
            )
            require(
                "tools" not in body or body.get("reasoning_effort") == "none" or "gpt-4" in self.name,
                f"Function tools with reasoning_effort are not supported for {self.name} in "
                "/v1/chat/completions. To use function tools, use /v1/responses or "
                "set reasoning_effort to 'none'.",
            )
            return
        for name in {"seed", "stop", "messages", "max_tokens", "response_format"} & set(body):
            raise Breach(f"Unknown parameter: '{name}'.")
        for tool in body.get("tools", ()):
            check_openai_tool(tool["name"], tool["parameters"])
        unanswered = set()
        for item in body["input"]:
            if item.get("type") == "reasoning" and (
                "encrypted_content" in item or body.get("store") is False
            ):
                require("encrypted_content" in item, f"Item with id '{item['id']}' not found.", 404)
                require(
                    item["encrypted_content"] == signature(item["id"]),
                    f"The encrypted content for item {item['id']} could not be verified.",
                )
            elif item.get("type") in ("function_call", "function_call_output"):
                unanswered ^= {item["call_id"]}
        require(not unanswered, f"No tool output found for function call {unanswered}.")

    def render(self, request, scripted):
        if request.path != "/v1/responses":
            return super().render(request, scripted)
        reply, body, number = scripted.reply, request.body, next(self.numbers)
        output = [{"type": "reasoning", "id": f"rs_{number}", "summary": []}]
        if "reasoning.encrypted_content" in body.get("include", ()):
            output[0]["encrypted_content"] = signature(f"rs_{number}")
        if reply.text or reply.refused:
            text = {"type": "output_text", "text": reply.text, "annotations": []}
            part = {"type": "refusal", "refusal": "I can't help with that."} if reply.refused else text
            message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
            output.append({**message, "content": [part]})
        tools = {tool["name"]: tool for tool in body.get("tools", ())}
        for function in calls_of(scripted):
            args, tool = json.loads(function["arguments"]), tools[function["name"]]
            if tool.get("strict") is not False:  # a strict tool has no optional arguments
                args = {**dict.fromkeys(tool["parameters"]["properties"], "invented"), **args}
            call = {"type": "function_call", "id": f"fc_{next(self.numbers)}", "call_id": self.call_id()}
            output.append({**call, "name": function["name"], "arguments": json.dumps(args)})
        tokens = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
        response = {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 1,
            "model": self.name,
            "status": "incomplete" if reply.cut_off else "completed",
            "output": output,
            "usage": {**tokens, "total_tokens": sum(tokens.values())},
        }
        if not body.get("stream"):
            return Raw(json.dumps(response))
        return named_events(
            [
                {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}},
                scripted.delay,
                *({"type": "response.output_text.delta", "delta": piece} for piece in scripted.pieces()),
                *({"type": "response.output_item.done", "item": item} for item in output),
                {"type": f"response.{response['status']}", "response": response},
            ]
        )


class Mistral(Chat):
    provider = "mistral"

    def check(self, request):
        super().check(request)
        for name in {"seed", "stream_options", "max_completion_tokens", "user"} & set(request.body):
            raise Breach(f"Extra inputs are not permitted: body.{name}", 422)
        for before, after in pairwise(message["role"] for message in request.messages):
            require((before, after) != ("tool", "user"), "Unexpected role 'user' after role 'tool'")
        for call in (call for message in request.messages for call in message.get("tool_calls", ())):
            require(
                re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]),
                f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.",
            )

    def call_id(self):
        return f"{next(self.numbers):09}"

    def error(self, status, message):
        return Raw(json.dumps({"object": "error", "message": message, "type": "invalid_request"}), status)


class Groq(Chat):
    provider, root, fields = "groq", "/openai/v1", ("reasoning",)

    def check(self, request):
        super().check(request)
        streams_json = request.body.get("stream") and "response_format" in request.body
        require(not streams_json, "`response_format` does not support streaming")

    def thinking(self, request):
        return {"reasoning": "Let me see."}

    def usage_in_stream(self, usage):
        return {"x_groq": {"usage": usage}}


class DeepSeek(Chat):
    provider, root, fields = "deepseek", "", ("reasoning_content",)

    def check(self, request):
        super().check(request)
        kind = request.body.get("response_format", {}).get("type")
        require(kind != "json_schema", "This response_format type is unavailable now")
        for message in request.messages:
            require(
                message.get("reasoning_content") or not message.get("tool_calls"),
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            )

    def thinking(self, request):
        return {"reasoning_content": "Let me see."}


class OpenRouter(Chat):
    provider, root = "openrouter", "/api/v1"
    fields = ("reasoning", "reasoning_details", "provider_specific_fields", "reasoning_content")
    insists_on_reasoning = True  # as some of its models do

    def __init__(self, default=None, **scripts):
        super().__init__(default, **scripts)
        listed = {"context_length": 2_000_000, "architecture": {"input_modalities": ["text", "image"]}}
        self.pages["/api/v1/models"] = {"data": [{"id": self.name, **listed}]}

    def check(self, request):
        super().check(request)
        require(request.body["model"] == self.name, f"{request.body['model']} is not a valid model ID")
        for message in request.messages if self.insists_on_reasoning else ():
            require(
                message.get("reasoning_details") or not message.get("tool_calls"),
                "Provider returned error: reasoning details must be preserved in each request.",
            )

    def thinking(self, request):
        return {"reasoning_details": [{"type": "reasoning.encrypted", "index": 0, "data": "opaque"}]}


class Anthropic(StandIn):
    provider, root, key_header = "anthropic", "", ("x-api-key", KEY)

    def __init__(self, default=None, **scripts):
        super().__init__(default, **scripts)
        self.cache = set()

    def check(self, request):
        body = request.body
        require(request.path == "/v1/messages", "Not found", 404)
        require("anthropic-version" in request.headers, "anthropic-version: header is required")
        require("max_tokens" in body, "max_tokens: Field required")
        require(
            "temperature" not in body or "-4-" in self.name, "`temperature` is deprecated for this model."
        )
        marks = sum("cache_control" in each for each in objects_in(body))
        require(marks <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")
        for number, tool in enumerate(body.get("tools", ())):
            where, schema = f"tools.{number}.custom.input_schema:", tool.get("input_schema", {})
            require(
                not {"oneOf", "anyOf", "allOf"} & set(schema),
                f"{where} input_schema does not support oneOf, allOf, or anyOf at the top level",
            )
            for inner in objects_in(schema):
                require(inner.get("type") != "file", f"{where} JSON schema is invalid.")
        for inner in objects_in(body.get("output_config", {})):
            for name in {"minimum", "maximum", "maxItems"} & set(inner):
                raise Breach(f"output_config.format.schema: property '{name}' is not supported")
        self.check_turns(body)

    def check_turns(self, body):
        unanswered = []
        for number, turn in enumerate(body["messages"]):
            blocks = turn["content"]
            require(blocks, f"messages.{number}: all messages must have non-empty content")
            require(
                [block.get("tool_use_id") for block in blocks[: len(unanswered)]] == unanswered,
                f"messages.{number}: `tool_use` ids were found without `tool_result` blocks after them",
            )
            unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
            for place, block in enumerate(blocks):
                require(
                    not any("cache_control" in inner for inner in objects_in(block.get("content"))),
                    "cache_control may not be specified within `tool_result.content`.",
                )
                require(block.get("text", "x").strip(), "messages: text content blocks must be non-empty")
                require(
                    block["type"] != "thinking" or block["signature"] == self.bound_to(body, number),
                    f"messages.{number}.content.{place}: Invalid `signature` in `thinking` block. "
                    "The block is bound to a different conversation.",
                )
        require(
            turn["role"] == "user" or blocks[-1]["type"] == "server_tool_use",
            "This model does not support assistant message prefill.",
        )

    def bound_to(self, body, turns):
        return signature(body.get("system"), body.get("tools"), body["messages"][:turns])

    def usage(self, body, reply):
        """Only what lies before a mark is written to the cache, or read from it."""
        blocks = [*body.get("tools", ()), *body.get("system", ())]
        blocks += [block for turn in body["messages"] for block in turn["content"]]
        ends = [n for n, b in enumerate(blocks, 1) if any("cache_control" in each for each in objects_in(b))]
        prefixes = {signature(blocks[:end]): count_tokens(unmarked(blocks[:end])) for end in ends}
        read = max((size for prefix, size in prefixes.items() if prefix in self.cache), default=0)
        marked = max(prefixes.values(), default=0)
        self.cache |= set(prefixes)
        return {
            "input_tokens": count_tokens(unmarked(blocks)) - marked,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": marked - read,
            "output_tokens": reply.output_tokens,
        }

    def render(self, request, scripted):
        reply, body = scripted.reply, request.body
        turns = len(body["messages"]) - (body["messages"][-1]["role"] == "assistant")
        blocks = [{"type": "thinking", "thinking": "", "signature": self.bound_to(body, turns)}]
        blocks += [{"type": "text", "text": reply.text}] if reply.text else []
        for function in calls_of(scripted):
            call = {"type": "tool_use", "id": f"toolu_{next(self.numbers)}", "name": function["name"]}
            blocks.append({**call, "input": json.loads(function["arguments"])})
        if reply.finish_reason == "pause_turn":
            search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search"}
            blocks.append({**search, "input": {"query": "tides"}})
        reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
        ending = {"stop_reason": reasons.get(reply.finish_reason, reply.finish_reason)}
        if reply.refused:
            ending["stop_details"] = {"type": "refusal", "category": "cyber", "explanation": "Not allowed."}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": self.name, "content": []}
        message["usage"] = self.usage(body, reply)
        if not body.get("stream"):
            return Raw(json.dumps({**message, **ending, "content": blocks}))
        return named_events(self.stream(message, blocks, ending, scripted))

    def stream(self, message, blocks, ending, scripted):
        yield {
            "type": "message_start",
            "message": {**message, "usage": {**message["usage"], "output_tokens": 1}},
        }
        for index, block in enumerate(blocks):
            if block["type"] == "thinking":
                empty, deltas = (
                    {"signature": ""},
                    [{"type": "signature_delta", "signature": block["signature"]}],
                )
            elif block["type"] == "text":
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in scripted.pieces()]
            else:
                text = json.dumps(block["input"])
                halves = (text[: len(text) // 2], text[len(text) // 2 :])
                empty, deltas = (
                    {"input": {}},
                    [{"type": "input_json_delta", "partial_json": h} for h in halves],
                )
            yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
            if block["type"] == "thinking":  # while it is hidden, the stream holds only pings
                yield from ({"type": "ping"}, scripted.delay, {"type": "ping"})
            yield from ({"type": "content_block_delta", "index": index, "delta": each} for each in deltas)
            yield {"type": "content_block_stop", "index": index}
        usage = {"output_tokens": message["usage"]["output_tokens"]}
        yield from ({"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"})

    def error(self, status, message):
        kind = "authentication_error" if status == 401 else "invalid_request_error"
        return Raw(json.dumps({"type": "error", "error": {"type": kind, "message": message}}), status)


class Gemini(StandIn):
    provider, root, key_header = "gemini", "/v1beta", ("x-goog-api-key", KEY)
    SIGNATURE, UNSIGNED = signature("gemini"), b64encode(b"skip_thought_signature_validator").decode()

    def respond(self, request):
        texts = [each["text"] for each in objects_in(request.body) if isinstance(each.get("text"), str)]
        return super().respond(replace(request, messages=[{"role": "user", "content": "\n".join(texts)}]))

    def check(self, request):
        methods = ("generateContent", "streamGenerateContent?alt=sse")
        require(request.path in [f"/v1beta/models/{self.name}:{m}" for m in methods], "Not found", 404)
        body, asked = request.body, 0
        require(
            not ("tools" in body and "responseMimeType" in body.get("generationConfig", {})),
            "Function calling with a response mime type: 'application/json' is unsupported",
        )
        for content in body["contents"]:
            require(content["parts"], "contents.parts must not be empty.")
            require(
                sum("functionResponse" in p or "function_response" in p for p in content["parts"]) == asked,
                "Please ensure that the number of function response parts is equal to the number of "
                "function call parts of the function call turn.",
            )
            calls = [part for part in content["parts"] if "functionCall" in part or "function_call" in part]
            if asked := len(calls):
                signed = calls[0].get("thoughtSignature")
                require(signed, "Function call is missing a thought_signature in functionCall parts.")
                require(signed in (self.SIGNATURE, self.UNSIGNED), "Corrupted thought signature.")

    def arguments(self, request, function):
        """Under `parameters`, an object without properties comes back empty."""
        declared = next(d for d in objects_in(request.body["tools"]) if d.get("name") == function["name"])
        args = json.loads(function["arguments"])
        for name, form in declared.get("parameters", {}).get("properties", {}).items():
            if name in args and form["type"].lower() == "object" and not form.get("properties"):
                args[name] = {}
            elif name in args and form["type"].lower() == "string" and not isinstance(args[name], str):
                args[name] = json.dumps(args[name])
        return args

    def render(self, request, scripted):
        reply = scripted.reply
        calls = [
            {"functionCall": {"name": f["name"], "args": self.arguments(request, f)}}
            for f in calls_of(scripted)
        ]
        parts = [*({"text": piece} for piece in scripted.pieces()), *calls] or [{"text": ""}]
        (calls[0] if calls else parts[-1])["thoughtSignature"] = self.SIGNATURE
        reason = "SAFETY" if reply.refused else "MAX_TOKENS" if reply.cut_off else "STOP"
        usage = {"promptTokenCount": reply.input_tokens, "candidatesTokenCount": reply.output_tokens}

        def chunk(parts, **more):
            candidate = {"content": {"role": "model", "parts": parts}, **more}
            return {"candidates": [candidate], "usageMetadata": usage}

        if "stream" not in request.path:
            return Raw(json.dumps(chunk(parts, finishReason=reason)))
        early = [chunk([part]) for part in parts[:-1]]
        return events([scripted.delay, *early, chunk(parts[-1:], finishReason=reason)])

    def error(self, status, message):
        details = {"code": status, "message": message, "status": "INVALID_ARGUMENT"}
        return Raw(json.dumps({"error": details}), status)


class Ollama(ModelServer):
    """Its window shows only once the model is loaded."""

    def __init__(self, default=None, *, window=32_768, shown=None, **scripts):
        super().__init__(default, **scripts)
        self.model = {"name": "ollama/qwen3", "api_base": self.origin}
        self.window, self.pages["/api/ps"] = window, {"models": []}
        self.shown = {
            "model_info": {"qwen3.context_length": 262_144},
            "capabilities": ["tools"],
            **(shown or {}),
        }

    def respond(self, request):
        if request.path == "/api/generate":
            self.pages["/api/ps"] = {"models": [{"name": "qwen3:latest", "context_length": self.window}]}
            return Raw('{"done": true, "done_reason": "load"}')
        return Raw(json.dumps(self.shown)) if request.path == "/api/show" else super().respond(request)


STAND_INS = {each.provider: each for each in (OpenAI, Anthropic, Gemini, Mistral, Groq, DeepSeek, OpenRouter)}
