"""List scheduling on known durations: how long a graph takes under given limits, without running it."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

from goalgraph.plan.analysis import dependents_of, topological

Key = TypeVar("Key", bound=Hashable)


class Call(NamedTuple):
    """A call of a tool or a model within a task. The times are those that it has when it need not queue."""

    at: float  # from the task's start
    seconds: float
    limit: str = ""  # the name of the `CallLimit` that it comes under


class CallLimit(NamedTuple):
    """The limits on a tool's or a provider's calls. A task keeps its slot while its calls queue."""

    concurrency: int | None = None
    rates: Sequence[tuple[int, float]] = ()  # so many starts in so many seconds


class Task(NamedTuple):
    """A node of the graph to simulate."""

    seconds: float
    needs: Sequence[Any] = ()  # keys of other tasks
    slot: bool = True  # False for a wait or for planning, which hold neither a slot nor a level
    locks: Sequence[str] = ()
    release: float = 0.0  # it can't start before this time
    priority: float | None = None  # the highest starts first; default: its longest remaining path
    level: int | None = None  # under the `levels` schedule; default: its depth
    kept_until: Mapping[str, Any] = {}  # lock -> the later task at whose end it is freed
    calls: Sequence[Call] = ()  # in order of their start


class Simulation(NamedTuple, Generic[Key]):
    seconds: float
    starts: dict[Key, float]
    chain: list[Key]  # the last task to end and, backwards, the input that each waited for longest


def simulate(
    tasks: Mapping[Key, Task],
    *,
    slots: int | None = None,
    schedule: str = "eager",
    resources: Mapping[str, int] | None = None,
    call_limits: Mapping[str, CallLimit] | None = None,
) -> Simulation[Key]:
    """Simulate running the tasks. With no limits, the result's `chain` is the critical path.

    `schedule` takes the values of a goal file. A lock has one slot unless `resources` gives it more. Raises
    ValueError on a cycle.
    """
    keys = list(tasks)
    index = {key: number for number, key in enumerate(keys)}
    needs = [[index[need] for need in dict.fromkeys(task.needs)] for task in tasks.values()]
    frees: defaultdict[int, list[str]] = defaultdict(list)
    for key, task in tasks.items():
        for lock in task.locks:
            frees[index[task.kept_until.get(lock, key)]].append(lock)
    capacity = 1 if schedule == "sequential" else slots or len(keys)
    simulator = _Simulator(
        list(tasks.values()), needs, frees, capacity, schedule, resources or {}, call_limits or {}
    )
    starts, ends = simulator.run()

    chain = [max(reversed(ends), key=ends.__getitem__)] if ends else []
    while chain and needs[chain[-1]]:
        chain.append(max(needs[chain[-1]], key=ends.__getitem__))
    return Simulation(
        max(ends.values(), default=0.0),
        {keys[task]: at for task, at in starts.items()},
        [keys[task] for task in reversed(chain)],
    )


def stages(calls: Iterable[Call]) -> list[list[Call]]:
    """The calls in groups that overlap. A task goes on when the last call of such a group has ended."""
    groups: list[list[Call]] = []
    end = 0.0
    for call in calls:
        if not groups or call.at >= end:
            groups.append([])
        groups[-1].append(call)
        end = max(end, call.at + call.seconds)
    return groups


def stage_end(stage: Iterable[Call]) -> float:
    return max(call.at + call.seconds for call in stage)


Action = Callable[[], None]


class _Agenda:
    """The simulated clock. Actions that are due at the same time happen in the order they were added."""

    def __init__(self) -> None:
        self.now = 0.0
        self.due: list[tuple[float, int, Action]] = []
        self._numbers = count()

    def add(self, at: float, action: Action) -> None:
        heappush(self.due, (max(at, self.now), next(self._numbers), action))

    def advance(self) -> None:
        self.now, _, action = heappop(self.due)
        action()


class _CallQueue:
    """Calls under one limit. First come, first served: each takes a place, and then waits for the rates."""

    def __init__(self, agenda: _Agenda, limit: CallLimit) -> None:
        self._agenda, self._free = agenda, limit.concurrency or float("inf")
        self._rates = [(deque[float](maxlen=calls), period) for calls, period in limit.rates]
        self._waiting: deque[tuple[float, Action]] = deque()

    def call(self, seconds: float, then: Action) -> None:
        if not self._free:
            self._waiting.append((seconds, then))
            return
        self._free -= 1
        start = self._agenda.now
        for starts, period in self._rates:
            if len(starts) == starts.maxlen:
                start = max(start, starts[0] + period)
            starts.append(start)
        self._agenda.add(start + seconds, partial(self._end, then))

    def _end(self, then: Action) -> None:
        self._free += 1
        if self._waiting:
            self.call(*self._waiting.popleft())
        then()


class _Simulator:
    """Follows the scheduler's rules, which are in executor/machine/dispatch.py and locks.py."""

    def __init__(
        self,
        tasks: list[Task],
        needs: list[list[int]],
        frees: Mapping[int, list[str]],
        slots: int,
        schedule: str,
        resources: Mapping[str, int],
        call_limits: Mapping[str, CallLimit],
    ) -> None:
        self.tasks, self.frees, self.free_slots = tasks, frees, slots
        self.unmet = [len(inputs) for inputs in needs]
        edges = dict(enumerate(needs))
        self.dependents, order = dependents_of(edges), topological(edges)
        if len(order) < len(tasks):
            raise ValueError("the tasks form a cycle")

        remaining = [0.0] * len(tasks)
        for task in reversed(order):
            after = max((remaining[other] for other in self.dependents[task]), default=0.0)
            remaining[task] = tasks[task].seconds + after
        self.rank = [-(remaining[n] if t.priority is None else t.priority) for n, t in enumerate(tasks)]

        self.level = [0] * len(tasks)
        for task in order if schedule == "levels" else ():
            level = tasks[task].level
            if level is None:
                level = max((self.level[n] + tasks[n].slot for n in needs[task]), default=0)
            self.level[task] = level
        self.working_at_level: Counter[int] = Counter()

        self.free_locks = {lock: resources.get(lock, 1) for task in tasks for lock in task.locks}
        self.behind_lock: defaultdict[str, list[tuple[int, float, int]]] = defaultdict(list)
        self.ready: list[tuple[int, float, int]] = []
        self.agenda = _Agenda()
        self.queues = {name: _CallQueue(self.agenda, limit) for name, limit in call_limits.items()}
        self.starts: dict[int, float] = {}
        self.ends: dict[int, float] = {}

    def run(self) -> tuple[dict[int, float], dict[int, float]]:
        for task, inputs in enumerate(self.unmet):
            if not inputs:
                self._offer(task)
        while True:
            self._fill_slots()
            if self.agenda.due:
                self.agenda.advance()
            elif not self._break_deadlock():
                return self.starts, self.ends

    def _offer(self, task: int) -> None:
        if self.tasks[task].release > self.agenda.now:
            self.agenda.add(self.tasks[task].release, partial(self._offer, task))
        elif self.tasks[task].slot:
            heappush(self.ready, (self.level[task], self.rank[task], task))
        else:
            self._start(task)

    def _fill_slots(self) -> None:
        while self.ready and self.free_slots:
            level = self.ready[0][0]
            if level and min(self.working_at_level, default=level) < level:
                return
            entry = heappop(self.ready)
            locks = self.tasks[entry[-1]].locks
            taken = next((lock for lock in locks if self.free_locks[lock] <= 0), None)
            if taken is None:
                self._enter(entry[-1])
            else:
                heappush(self.behind_lock[taken], entry)
            self._wake(locks)  # if it was woken for a lock that is still free, the next waiter gets its turn

    def _break_deadlock(self) -> bool:
        """Let the first task that waits overdraw its locks, as parents' children wait for each other."""
        queues = [waiting for waiting in self.behind_lock.values() if waiting]
        if queues:
            self._enter(heappop(min(queues, key=lambda waiting: waiting[0]))[-1])
        return bool(queues)

    def _wake(self, locks: Sequence[str]) -> None:
        for lock in locks:
            if self.free_locks[lock] > 0 and self.behind_lock[lock]:
                heappush(self.ready, heappop(self.behind_lock[lock]))

    def _enter(self, task: int) -> None:
        self.free_slots -= 1
        self.working_at_level[self.level[task]] += 1
        for lock in self.tasks[task].locks:
            self.free_locks[lock] -= 1
        self._start(task)

    def _start(self, task: int) -> None:
        self.starts[task] = self.agenda.now
        calls = self.tasks[task].calls
        limited = calls and any(call.limit in self.queues for call in calls)
        self._go_on(task, 0.0, stages(calls)[::-1] if limited else [])

    def _go_on(self, task: int, done: float, rest: list[list[Call]]) -> None:
        """Continue a task that has `done` of its own seconds behind it. `rest` has its next stage last."""
        origin = self.agenda.now - done
        if not rest:
            self.agenda.add(origin + self.tasks[task].seconds, partial(self._finish, task))
            return
        stage, ended = rest.pop(), count(1)

        def call_ended() -> None:
            if next(ended) == len(stage):
                self._go_on(task, stage_end(stage), rest)

        for call in stage:
            if queue := self.queues.get(call.limit):
                self.agenda.add(origin + call.at, partial(queue.call, call.seconds, call_ended))
            else:
                self.agenda.add(origin + call.at + call.seconds, call_ended)

    def _finish(self, task: int) -> None:
        self.ends[task] = self.agenda.now
        if self.tasks[task].slot:
            self.free_slots += 1
            self.working_at_level[self.level[task]] -= 1
            if not self.working_at_level[self.level[task]]:
                del self.working_at_level[self.level[task]]
        for lock in self.frees.get(task, ()):
            self.free_locks[lock] += 1
            self._wake([lock])
        for other in self.dependents[task]:
            self.unmet[other] -= 1
            if not self.unmet[other]:
                self._offer(other)
