"""An OpenAI-compatible server on loopback that takes the same scripts as ScriptedModel.

    with ModelServer(planner=plan, steps={"a": [call("add", a=1, b=2), "3"]}) as server:
        run(goal, model=server.model)                 # or a command, with env={**os.environ, **server.env}

Script functions are sync, run in the request's own thread and may block. Besides ScriptedModel's replies, a
script may give `error(...)`, `Raw(...)` or `events(...)`.
"""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

from goalgraph.errors import RunStopped
from goalgraph.models.protocol import Request
from goalgraph.testing import ScriptedModel, _as_scripted

KEY = "sk-loopback-0123456789"
HANG = object()  # in a body: say nothing more until the server stops
DROP = object()  # in a body: cut the connection


@dataclass(frozen=True, kw_only=True)
class Received(Request):
    path: str
    headers: dict  # by lower-case name
    body: dict


@dataclass
class Raw:
    """A response as it is. A body that is not text is an iterable of text, seconds to wait, HANG and DROP."""

    body: object
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)


def error(status, message="scripted failure", *, code=None, retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Raw(json.dumps({"error": {"message": message, "code": code}}), status, headers=headers)


def delta(finish_reason=None, **fields):
    """One chunk of a streamed completion."""
    choice = {"index": 0, "delta": fields, "finish_reason": finish_reason}
    return {
        "id": "chat-1",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": [choice],
    }


def events(parts):
    """A stream of server-sent events from an iterable of chunks, "[DONE]", seconds, HANG and DROP."""

    def framed(part):
        if isinstance(part, dict | str):
            return f"data: {part if isinstance(part, str) else json.dumps(part)}\n\n"
        return part

    return Raw(map(framed, parts), content_type="text/event-stream")


def completion(message, finish_reason="stop", usage=None):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    body = {"id": "chat-1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
    return Raw(json.dumps({**body, "usage": usage}))


class ModelServer:
    def __init__(self, default=None, **scripts):
        self.script = ScriptedModel(default, **scripts)
        self.requests = self.script.requests
        self.asked = self.script.asked
        self.active = self.most_active = self.hang_ups = 0
        self.pages = {}  # the JSON that a GET returns, by path
        self.stopped = threading.Event()
        self.lock = threading.Lock()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.origin = f"http://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.origin}/v1"
        self.model = {"name": "openai/loopback", "api_base": self.url}
        self.env = {"GOALGRAPH_MODEL": "openai/loopback", "OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": KEY}

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self._http.shutdown()
        self._http.server_close()

    def respond(self, request):
        try:
            said = self.script._next(request)
        except RunStopped as unscripted:
            return error(404, str(unscripted), code="model_not_found")
        if isinstance(said, Raw):
            return said
        scripted = _as_scripted(said, request)
        reply, number = scripted.reply, len(self.requests)
        calls = [{"id": f"call_{number}_{i}", **c} for i, c in enumerate(reply.message.get("tool_calls", ()))]
        usage = {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
            **({} if reply.cost is None else {"cost": reply.cost}),
        }
        self.stopped.wait(scripted.delay)
        if request.body.get("stream"):
            return events(_chunks(scripted, calls, usage))
        self.stopped.wait(scripted.duration)
        return completion({**reply.message, "tool_calls": calls or None}, reply.finish_reason, usage)


def _chunks(scripted, calls, usage):
    yield delta(role="assistant", content="")
    pieces = scripted.pieces()
    for piece in pieces:
        yield scripted.duration / len(pieces)
        yield delta(content=piece)
    for index, call in enumerate(calls):
        arguments = call["function"]["arguments"]
        yield delta(tool_calls=[{**call, "index": index, "function": {**call["function"], "arguments": ""}}])
        for half in (arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]):
            yield delta(tool_calls=[{"index": index, "function": {"arguments": half}}])
    yield delta(scripted.reply.finish_reason)
    yield {**delta(), "choices": [], "usage": usage}
    yield "[DONE]"


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.server.owner.hang_ups += 1

    def do_GET(self):
        owner = self.server.owner
        found = self.path in owner.pages
        self._send(Raw(json.dumps(owner.pages[self.path])) if found else error(404), owner.stopped)

    def do_POST(self):
        owner = self.server.owner
        request = self._read()
        with owner.lock:
            owner.active += 1
            owner.most_active = max(owner.most_active, owner.active)
        try:
            response = owner.respond(request)
        finally:
            with owner.lock:
                owner.active -= 1
        self._send(response, owner.stopped)

    def _read(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        step = self.headers.get("X-Goalgraph-Step")
        return Received(
            role=self.headers.get("X-Goalgraph-Role", ""),
            step=step and unquote(step),
            messages=body.get("messages", []),
            tools=[
                SimpleNamespace(**tool["function"]) for tool in body.get("tools", ()) if "function" in tool
            ],
            schema=body.get("response_format", {}).get("json_schema", {}).get("schema"),
            max_tokens=body.get("max_tokens", body.get("max_completion_tokens")),
            path=self.path,
            headers={name.lower(): value for name, value in self.headers.items()},
            body=body,
        )

    def _send(self, response, stopped):
        self.send_response(response.status)
        headers = {"Content-Type": response.content_type, "Transfer-Encoding": "chunked", **response.headers}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for part in [response.body] if isinstance(response.body, str | bytes) else response.body:
            if isinstance(part, str | bytes):
                data = part.encode() if isinstance(part, str) else part
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if data else b"")
            elif part is DROP or stopped.wait(None if part is HANG else part):
                self.close_connection = True
                return
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
