import asyncio
import time
from contextlib import suppress
from email.utils import formatdate

import httpx
import pytest

from goalgraph.models.clients.errors import response_error
from goalgraph.retrying import RetryPolicy
from goalgraph.tools.builtin.web.http import status_error
from goalgraph.tools.execute.results import classify_error


def waits_asked_by(headers):
    """As a model call, a built-in and a user's tool each read them."""
    request = httpx.Request("GET", "http://localhost")
    response = httpx.Response(429, headers=headers, request=request)
    raised = httpx.HTTPStatusError("busy", request=request, response=response)
    return [
        response_error(429, "", headers).retry_after,
        status_error(response, "the site").after,
        classify_error(raised, print).after,
    ]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "1.5"}, 1.5),
        ({"retry-after-ms": "250"}, 0.25),
        ({"Retry-After": "soon"}, None),
        ({}, None),
    ],
)
def test_every_caller_reads_retry_after_alike(headers, seconds):
    assert waits_asked_by(headers) == [seconds] * 3


def test_retry_after_may_be_a_date():
    headers = {"Retry-After": formatdate(time.time() + 3600, usegmt=True)}
    assert waits_asked_by(headers) == [pytest.approx(3600, abs=120)] * 3


def backoff(failures, first, longest, asked):
    """The wait that a policy announces after so many failures. The earlier waits are of no length."""
    waits = []

    def on_wait(_, seconds):
        waits.append(seconds)
        if len(waits) == failures:
            raise TimeoutError

    def requested(_):
        return asked if len(waits) == failures - 1 else 0

    policy = RetryPolicy(None, first, longest, lambda _: True, requested, on_wait)
    with suppress(TimeoutError):
        asyncio.run(policy.retry(None, lambda: asyncio.sleep(0)))
    return waits[-1]


@pytest.mark.parametrize(("retries", "free", "tries"), [(0, 0, 1), (2, 0, 3), (2, 4, 7)])
def test_a_free_failure_uses_up_no_retry(retries, free, tries):
    numbers = iter(range(2, 100))

    async def again():
        return next(numbers)

    policy = RetryPolicy(retries, 0, 0, lambda _: True, lambda _: None, lambda *_: None, lambda n: n <= free)
    assert asyncio.run(policy.retry(1, again)) == (tries, tries)


def test_a_wait_is_never_shorter_than_asked_and_doubles_up_to_its_cap():
    assert all(10 <= backoff(1, 0.5, 30, 10) <= 12 for _ in range(100))
    assert all(1 <= backoff(3, 0.5, 30, None) <= 3 for _ in range(100))
    # Doubled this often, a wait would be too large for a float.
    assert all(15 <= backoff(1100, 0.5, 30, None) <= 45 for _ in range(3))
