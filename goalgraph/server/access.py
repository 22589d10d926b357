"""Access control: checks each request's Host, Origin, token, rate and size before it reaches a route."""

from __future__ import annotations

import hmac
import ipaddress
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from time import monotonic
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from goalgraph.plan.bounds import MAX_GOAL_BYTES
from goalgraph.server.responses import error_response

Rate = tuple[int, float]  # so many requests in so many seconds

_OPEN_PATHS = ("/", "/openapi.json", "/health")  # these need no token: they reveal nothing about runs
_READ_RATE: Rate = (12_000, 60.0)
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


@dataclass(frozen=True)
class AccessRules:
    """Who may call the server, and how often.

    `hosts` lists the names that are accepted besides localhost. `any_address` also accepts any IP address.
    """

    tokens: Iterable[str]
    rate: Rate = (120, 60.0)
    hosts: Iterable[str] = ()
    any_address: bool = False


class _RateLimiter:
    """A sliding-window rate limit."""

    def __init__(self, rate: Rate) -> None:
        self._limit, self._seconds = rate
        self._times: deque[float] = deque()

    def admit(self) -> None:
        now = monotonic()
        while self._times and self._times[0] <= now - self._seconds:
            self._times.popleft()
        if len(self._times) >= self._limit:
            wait = math.ceil(self._times[0] + self._seconds - now)
            message = f"this token may make {self._limit} such requests in {self._seconds:g} s"
            raise HTTPException(429, message, {"Retry-After": str(wait)})
        self._times.append(now)


class AccessMiddleware:
    """Refuses requests that break the rules, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, access: AccessRules) -> None:
        self._app, self._any_address = app, access.any_address
        self._names = {host.lower() for host in access.hosts}
        self._limiters = {
            token.encode(): (_RateLimiter(_READ_RATE), _RateLimiter(access.rate)) for token in access.tokens
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            _check_size(received)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        try:
            self._check(HTTPConnection(scope))
        except HTTPException as error:
            return await error_response(error)(scope, receive, send_with_headers)
        return await self._app(scope, receive_within_limit, send_with_headers)

    def _check(self, request: HTTPConnection) -> None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # Checking Host stops DNS rebinding, in which another site points its own name at this machine.
        if not self._is_allowed_host(_host_name(f"//{host}")):
            raise HTTPException(403, "this server does not answer to that Host; see --allow-host")
        same = (f"http://{host}", f"https://{host}")
        if origin is not None and origin not in same and _host_name(origin) not in self._names:
            raise HTTPException(403, "requests from other origins are refused")
        path, reads = request.scope["path"], request.scope["method"] in ("GET", "HEAD")
        if reads and path in _OPEN_PATHS:
            return
        reading, writing = self._authenticate(request, in_query=reads)
        (reading if reads or path.endswith("/cancel") else writing).admit()
        if (length := request.headers.get("content-length", "")).isdecimal():
            _check_size(int(length))

    def _is_allowed_host(self, name: str) -> bool:
        try:
            return ipaddress.ip_address(name).is_loopback or self._any_address
        except ValueError:
            return name == "localhost" or name in self._names

    def _authenticate(self, request: HTTPConnection, *, in_query: bool) -> tuple[_RateLimiter, _RateLimiter]:
        """Check the request's token, and return its rate limiters for reads and for writes.

        A read may carry the token in the query, since a browser's EventSource can't set headers.
        """
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            given = request.query_params.get("token", "") if in_query else ""
        for token, limiters in self._limiters.items():
            if hmac.compare_digest(token, given.strip().encode(errors="replace")):
                return limiters
        message = "send the server's token as `Authorization: Bearer TOKEN`"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _host_name(address: str) -> str:
    try:
        parts = urlsplit(address)
    except ValueError:
        return ""
    return "" if "@" in parts.netloc else parts.hostname or ""


def _check_size(size: int) -> None:
    if size > MAX_GOAL_BYTES:
        raise HTTPException(413, f"the request is over the limit of {MAX_GOAL_BYTES >> 20} MiB")
