"""The shared log, with races set up by hand. No server is needed."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import pytest

from goalgraph import InputError
from goalgraph import events as ev
from goalgraph.errors import StoreError
from goalgraph.journal.shared_log import Segments, SharedStorage
from goalgraph.record import Scope, decode_event, fold
from goalgraph.temporal.shared import control
from goalgraph.temporal.shared.messages import Job
from goalgraph.temporal.worker.recorder import Claim, WorkerRecorder, current_claim

pytestmark = pytest.mark.anyio


@pytest.fixture
def segments(tmp_path):
    return Segments(SharedStorage(str(tmp_path)), "0/0")


@pytest.fixture
async def enter(segments):
    """Gives a worker that has claimed a step. It reads the log only when it has to."""

    async def entered(step, attempt=1):
        plan = ev.PlanPatched(cause="plan", nodes=[ev.Node(name, [], {}) for name in "ab"])
        record = fold([plan, *(ev.StepStarted(step=name, attempt=1) for name in "ab")])
        recorder = WorkerRecorder(segments, record, 0.0, read=decode_event, mask=bytes, is_sensitive=bool)
        await stack.enter_async_context(recorder.shared_log)
        claim = recorder.claims[step, 1] = Claim(recorder, Job(ord(step), 0, step, 1), (0, attempt))
        await recorder.shared_log.write(
            lambda: [control.encode_line(control.Claimed(ord(step), claim.epoch, 0, step, 1))]
        )
        return claim, Scope(recorder, step, 1)

    async with AsyncExitStack() as stack:
        yield entered


def test_of_many_writers_each_segment_has_one(segments):
    def write(name):
        position = 0
        for count in range(20):
            while (others := segments.append(position, [f"{name} {count}".encode()])) is not None:
                position += len(others)
            position += 1

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))
    assert sorted(segments.read(0)) == sorted(
        [f"{n} {count}".encode()] for n in range(6) for count in range(20)
    )


def test_a_log_of_another_format_is_not_misread(segments):
    segments.storage.create("0/0/log/00000000", b"goalgraph log, format 3\nsomething new")
    with pytest.raises(StoreError, match="format 3', and this release of goalgraph reads formats up to 2"):
        segments.read(0)


def test_storage_that_cannot_create_atomically_is_refused():
    with pytest.raises(InputError, match="can't be created atomically"):
        SharedStorage("ftp://127.0.0.1/runs")


async def test_a_worker_that_was_taken_over_can_neither_write_nor_start_a_call(enter, segments):
    old, scope = await enter("a")
    await enter("a", attempt=2)
    current_claim.set(old)
    scope.emit(ev.ToolCalled(call="1", tool="pay"))
    with pytest.raises(StoreError, match="taken this work over"):
        await old.recorder.flush()
    assert old.revoked.is_set() and old.recorder.is_spoiled
    assert not any(b"pay" in line for lines in segments.read(0) for line in lines)


async def test_a_call_is_in_flight_until_its_worker_is_taken_over(enter):
    (own, caller), (other, _) = await enter("a"), await enter("b")
    caller.emit(ev.ToolCalled(call="1", tool="pay"))
    await own.recorder.shared_log.commit()
    await other.recorder.shared_log.commit()
    assert other.recorder.in_flight == {("a", 1, "1")}
    await enter("a", attempt=2)
    await other.recorder.shared_log.commit()
    assert (other.recorder.in_flight, list(other.recorder.record.unsettled)) == (set(), [("a", 1, "1")])


async def race(enter, first, second):
    """The second worker emits without knowing of the first one's event."""
    (own, early), (late, unaware) = await enter("a"), await enter("b")
    late.recorder.shared_log._task.cancel()
    early.emit(first)
    await own.recorder.shared_log.commit()
    unaware.emit(second)
    await asyncio.sleep(0)
    await late.recorder.shared_log.__aenter__()
    await late.recorder.shared_log.commit()
    await own.recorder.shared_log.commit()
    return own.recorder, late.recorder


def question(name, kind="approval"):
    return ev.Asked(question=name, kind=kind, text="?", tool="peek")


async def test_of_two_questions_about_a_sensitive_tool_the_first_stands(enter):
    for recorder in await race(enter, question("first"), question("second")):
        assert list(recorder.record.questions) == ["first"]


async def test_a_wait_for_a_message_that_has_just_come_is_dropped(enter):
    for recorder in await race(enter, ev.StateWritten(key="mail"), question("wait", "message")):
        assert recorder.record.questions == {}


async def test_a_message_wakes_one_who_has_just_begun_to_wait(enter):
    for recorder in await race(enter, question("wait", "message"), ev.StateWritten(key="mail")):
        assert [type(event) for event in recorder.shared_log.pending_inputs().inputs] == [
            ev.Asked,
            ev.Answered,
        ]


async def test_writes_to_one_key_end_alike_everywhere_with_a_warning(enter):
    for recorder in await race(enter, ev.StateWritten(key="n", value=1), ev.StateWritten(key="n", value=2)):
        assert (recorder.record.state, recorder.record.notes[0].topic) == ({"n": 2}, "state")
