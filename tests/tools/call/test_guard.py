"""Who may call what, how often, and what happens when a call fails."""

import asyncio
import itertools
import socket
import threading
import urllib.error
from collections.abc import Iterable

import httpx
import pytest
from pydantic import SecretStr

from goalgraph import events as ev
from goalgraph.errors import InputError, Suspended
from goalgraph.plan.tool_settings import read_rate
from goalgraph.tools.call import toolbox
from goalgraph.tools.call.hooks import Hooks
from goalgraph.tools.define.tool import Retry, tool
from goalgraph.tools.find.registry import Registry
from tests.support.runs import until
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(toolbox, "FIRST_RETRY_WAIT", 0.001)


def scripted(*results, **options):
    """A tool that returns or raises each result in turn, then the last one for good. `.calls` counts."""
    script = itertools.chain(results, itertools.repeat(results[-1]))

    async def work(key: str = "k", to: str | list[str] | None = None):
        made.calls.append(key)
        result = next(script)
        await asyncio.sleep(0)
        if result == "hang":
            await asyncio.Event().wait()
        if isinstance(result, BaseException):
            raise result
        return result

    made = tool(**options)(work)
    made.calls = []
    return made


def http_error(status, **headers):
    response = httpx.Response(status, headers=headers)
    return httpx.HTTPStatusError(
        "failed", request=httpx.Request("GET", "http://localhost"), response=response
    )


@pytest.mark.parametrize(
    ("failure", "tries_if_idempotent", "tries_if_not"),
    [
        (Retry(), 2, 2),
        (ConnectionResetError(), 2, 1),
        (httpx.ReadTimeout("slow"), 2, 1),
        (urllib.error.URLError(ConnectionRefusedError()), 2, 1),
        (urllib.error.HTTPError("http://localhost", 503, "busy", {}, None), 2, 1),
        (http_error(429), 2, 1),
        (http_error(500), 2, 1),
        ("hang", 2, 1),
        (http_error(404), 1, 1),
        (ValueError("bad"), 1, 1),
        (FileNotFoundError(), 1, 1),
    ],
    ids=repr,
)
async def test_what_is_retried(failure, tries_if_idempotent, tries_if_not):
    for idempotent, tries in ((True, tries_if_idempotent), (False, tries_if_not)):
        work = scripted(failure, "fine", idempotent=idempotent, timeout=0.1 if failure == "hang" else None)
        async with tool_run([work]) as run:
            returned = await run.call("work")
        assert (len(work.calls), returned.outcome == "ok") == (tries, tries == 2)
        assert len(run.events(ev.ToolReturned)) == 1


@pytest.mark.parametrize("client", ["httpx", "requests", "aiohttp", "urllib.request"])
async def test_real_clients_tell_a_lost_connection_from_one_never_made(client):
    library = pytest.importorskip(client)

    async def hang_up(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.close()

    async def post(url: str):
        if client == "aiohttp":
            async with library.ClientSession() as session:
                await session.post(url)
        elif client == "urllib.request":
            await asyncio.to_thread(library.build_opener(library.ProxyHandler({})).open, url, b"")
        else:
            with library.Client(trust_env=False) if client == "httpx" else library.Session() as session:
                if client == "requests":
                    session.trust_env = False
                await asyncio.to_thread(session.post, url)

    server = await asyncio.start_server(hang_up, "127.0.0.1", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # it never listens
        async with server, tool_run([post]) as run:
            urls = [f"http://127.0.0.1:{end.getsockname()[1]}" for end in (server.sockets[0], deaf)]
            lost, refused = [await run.call("post", url=url) for url in urls]
    assert (lost.outcome, lost.unknown, refused.outcome, refused.unknown) == ("error", True, "error", False)


async def test_retries_end_at_the_limit_and_honour_a_hint():
    work = scripted(http_error(429, **{"Retry-After": "0.05"}), Retry("busy"), idempotent=True)
    async with tool_run([work]) as run:
        assert (await run.enter("a", "work")).error == "busy (tried 3 times)"
        assert (await run.enter("b", "work", retries=0)).error == "busy"
    hinted, backed_off = run.events(ev.Waited)
    assert hinted.seconds >= 0.05 > backed_off.seconds
    assert run.scope("a").past.tool_calls["call"].tries == 3


async def test_a_cancel_between_tries_leaves_no_doubt():
    work = scripted(Retry(after=1000), "fine")
    async with tool_run([work]) as run:
        call = run.start("a", "work")
        await until(lambda: run.events(ev.Waited))
        call.cancel()
        await asyncio.wait([call])
        assert call.cancelled()
        assert (await run.enter("a", "work")).value == "fine"


async def test_a_fallback_answers_and_is_remembered():
    last = scripted("from the last", name="last")
    work = scripted(ValueError("down"), fallback="second")
    async with tool_run([work, scripted(ValueError("down too"), name="second", fallback=last)]) as run:
        for _ in range(2):
            returned = await run.enter("a", "work", {"key": "x"})
            assert (returned.outcome, returned.value, returned.fallback) == ("ok", "from the last", "last")
        assert (await run.call("work", key=[])).outcome == "invalid"
    assert work.calls == last.calls == ["x"]


async def test_fallbacks_in_a_circle_end_with_both_errors():
    work, other = (
        scripted(ValueError("a"), fallback="other"),
        scripted(ValueError("b"), name="other", fallback="work"),
    )
    async with tool_run([work, other]) as run:
        assert (await run.call("work")).error == "ValueError: a; its fallback other failed too: ValueError: b"


async def test_a_fallback_is_guarded_too():
    work = scripted(ValueError("down"), fallback=scripted("fine", name="risky", permission="dangerous"))
    async with tool_run([work]) as run:
        with pytest.raises(Suspended):
            await run.enter("a", "work")
        assert run.answer("approve").tool == "risky"
        assert (await run.enter("a", "work")).value == "fine"
    assert len(work.calls) == 1
    async with tool_run([work], deny=["risk*"]) as run:
        assert "risky is denied" in (await run.call("work")).error


async def test_identical_calls_share_one_and_the_cache_ends_with_the_run():
    work = scripted(1, 2, 3, idempotent=True, cache=True)
    registry = Registry([work])
    async with tool_run(registry) as run:
        results = await asyncio.gather(run.call("work"), run.call("work", key="k"), run.call("work", key="j"))
        results.append(await run.call("work"))
    assert [(r.value, r.cached) for r in results] == [(1, False), (1, True), (2, False), (1, True)]
    async with tool_run(registry) as run:
        assert (await run.call("work")).value == 3


async def test_a_wider_cache_expires_and_keeps_no_failure():
    registry = Registry([scripted(ValueError(), 1, 2, idempotent=True, cache="1h", cache_scope="engine")])
    values = []
    for settings in ({}, {}, {}, {"cache": 0.001}):
        await asyncio.sleep(0.002)
        async with tool_run(registry, tool_settings={"work": settings}) as run:
            values.append((await run.call("work")).value)
    assert values == [None, 1, 1, 2]


async def test_checks_and_the_cache_neither_use_up_nor_confuse_arguments():
    @tool(idempotent=True, cache=True)
    def total(numbers: Iterable[int], word: SecretStr):
        return sum(numbers) + len(word.get_secret_value())

    async with tool_run([total], hooks=Hooks(on_call=lambda call: None)) as run:
        assert [(await run.call("total", numbers=[1, 2], word=w)).value for w in ("a", "ab")] == [4, 5]
        assert (await run.call("total", numbers=["x"], word="a")).outcome == "invalid"


async def test_a_waiter_takes_over_from_a_cancelled_call():
    work = scripted("hang", "fine", idempotent=True, cache=True)
    async with tool_run([work]) as run:
        leader, follower = run.start("a", "work"), run.start("b", "work")
        await until(lambda: work.calls)
        leader.cancel()
        assert (await follower).value == "fine"


async def test_concurrency_holds_across_runs_and_threads():
    running, seen = [], []

    @tool(concurrency=2)
    async def work():
        running.append(1)
        seen.append(len(running))
        await asyncio.sleep(0.01)
        running.pop()

    async def a_run():
        async with tool_run([work]) as run:
            await asyncio.gather(*(run.call("work") for _ in range(5)))
            return {wait.reason for wait in run.events(ev.Waited)}

    reasons = await asyncio.gather(a_run(), asyncio.to_thread(asyncio.run, a_run()))
    assert (len(seen), max(seen)) == (10, 2)
    assert "concurrency" in reasons[0]


async def test_an_abandoned_thread_keeps_its_slot_and_hangs_no_waiter():
    release = threading.Event()

    @tool(concurrency=1, timeout=0.05)
    def work(n: int):
        release.wait()

    async with tool_run([work]) as run:
        first, second = await asyncio.gather(run.call("work", n=1), run.call("work", n=2))
    assert (first.outcome, second.outcome, second.unknown) == ("timeout", "error", False)
    assert "still busy" in second.error
    release.set()
    async with tool_run([work.with_options(timeout=100)]) as run:
        assert (await run.call("work", n=3)).outcome == "ok"


async def test_a_rate_limit_spaces_calls_and_is_off_the_tools_clock():
    async with tool_run([scripted(1)], tool_settings={"w*": {"rate_limit": "2/100ms"}}) as run:
        began = run.log.now()
        results = await asyncio.gather(*(run.call("work") for _ in range(5)))
    starts = [event.at - began for event in run.events(ev.ToolCalled)]
    assert [returned.outcome for returned in results] == ["ok"] * 5
    assert all(start >= number // 2 * 0.1 for number, start in enumerate(starts))


@pytest.mark.parametrize(
    ("written", "rate"), [(5, (5, 1)), (0.5, (1, 2)), ("60/min", (60, 60)), ("3 per 10 seconds", (3, 10))]
)
def test_rates(written, rate):
    assert read_rate(written) == rate


@pytest.mark.parametrize(("role", "outcome"), [("admin", "ok"), ("guest", "refused"), (None, "refused")])
async def test_roles_are_enforced_and_a_goal_cannot_name_its_way_round(role, outcome):
    registry = Registry()
    registry.add("calculator", roles=["admin"])
    async with tool_run(registry, role=role, tools=["calculator"], allow=["*"]) as run:
        assert (await run.call("calculator", expression="1+1")).outcome == outcome
        assert ("calculator" in run.toolbox.tools) == (outcome == "ok")


async def test_a_subset_is_enforced():
    work = scripted(1, tags=["read"])
    async with tool_run([work, scripted(2, name="other")]) as run:
        assert (await run.enter("a", "work", only=["tag:read"])).value == 1
        assert "this step may call other" in (await run.enter("b", "work", only=["other"])).error
        assert (await run.enter("c", "work", only=[])).outcome == "refused"
        assert run.toolbox.select("anything", ["other"]) == [run.toolbox.tools["other"]]
    assert len(work.calls) == 1


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("*@example.com", "a@example.com", "a@elsewhere.test,b@example.com"),
        ("*@example.com", ["a@example.com"], ["a@example.com", "a@example.com.test"]),
        ("https://*.example.com/**", "https://a.example.com/x/y?z", "https://other.test/.example.com/"),
        ("https://*.example.com/**", "https://a.example.com/", "https://other.test#.example.com/"),
        ("reports/**", "reports/2026/a.txt", "reports/../private.txt"),
        ("reports/**", "reports/a..b", "reports/%2e%2e/private.txt"),
        ("ls [a]", "ls [a]", "ls a"),
    ],
)
async def test_allow_lists(pattern, good, bad):
    async with tool_run([scripted(1)], tool_settings={"work": {"allow_args": {"to": pattern}}}) as run:
        assert (await run.call("work", to=good)).outcome == "ok"
        refused = await run.call("work", to=bad)
    assert refused.outcome == "refused"
    assert pattern in refused.error


async def test_a_goal_adds_guards_and_lifts_none():
    work = scripted(1, permission="sensitive", allow_args={"key": ["a"]})
    settings = {"work": {"permission": "safe", "allow_args": {"key": ["a", "b"]}}}
    async with tool_run([work], tool_settings=settings) as run:
        assert (await run.call("work", key="b")).outcome == "refused"
        assert (await run.call("work")).outcome == "refused"  # its default is not listed either
        with pytest.raises(Suspended):
            await run.call("work", key="a")


async def test_a_guard_with_a_misspelt_name_is_an_error():
    settings = {"work": {"allow_args": {"too": ["x"]}, "fallback": "nothing"}, "wrk": {}}
    with pytest.raises(InputError) as error:
        async with tool_run([scripted(1)], tool_settings=settings, deny=["wor"]):
            pass
    assert len(error.value.faults) == 4
    assert "did you mean 'to'" in str(error.value)


async def test_hooks_refuse_and_a_broken_one_does_too():
    seen = []

    def check(call):
        seen.append((call.tool, call.args, call.step, call.role, call.deps))
        return {"1": None, "no": "not today", "false": False}[call.args["key"]]

    async def async_check(call):
        return check(call)

    for hook in (check, async_check):
        work = scripted("fine")
        async with tool_run([work], hooks=Hooks(on_call=hook), role="r", deps="d") as run:
            assert (await run.call("work", key=1)).value == "fine"
            assert (await run.call("work", key="no")).error == "the call was refused: not today"
            assert "raised KeyError" in (await run.call("work", key="other")).error
            assert (await run.call("work", key="false")).outcome == "refused"
        assert work.calls == ["1"]
    assert seen[0] == ("work", {"key": "1", "to": None}, "s", "r", "d")
