"""List scheduling on known durations: how long a graph takes under given limits, without running it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from heapq import heappop, heappush
from typing import Any, Generic, NamedTuple, TypeVar

from goalgraph.plan.analysis import dependents_of, topological

Key = TypeVar("Key", bound=Hashable)


class Task(NamedTuple):
    """A node of the graph to simulate."""

    seconds: float
    needs: Sequence[Any] = ()  # keys of other tasks
    slot: bool = True  # False for a wait or for planning, which hold neither a slot nor a level
    locks: Sequence[str] = ()
    release: float = 0.0  # it can't start before this time
    priority: float | None = None  # the highest starts first; default: its longest remaining path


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
) -> Simulation[Key]:
    """Simulate running the tasks. With no limits, the result's `chain` is the critical path.

    `schedule` takes the values of a goal file. A lock has one slot unless `resources` gives it more. Raises
    ValueError on a cycle.
    """
    keys = list(tasks)
    index = {key: number for number, key in enumerate(keys)}
    needs = [[index[need] for need in dict.fromkeys(task.needs)] for task in tasks.values()]
    capacity = 1 if schedule == "sequential" else slots or len(keys)
    starts, ends = _Simulator(list(tasks.values()), needs, capacity, schedule, resources or {}).run()

    chain = [max(reversed(ends), key=ends.__getitem__)] if ends else []
    while chain and needs[chain[-1]]:
        chain.append(max(needs[chain[-1]], key=ends.__getitem__))
    return Simulation(
        max(ends.values(), default=0.0),
        {keys[task]: at for task, at in starts.items()},
        [keys[task] for task in reversed(chain)],
    )


class _Simulator:
    def __init__(
        self,
        tasks: list[Task],
        needs: list[list[int]],
        slots: int,
        schedule: str,
        resources: Mapping[str, int],
    ) -> None:
        self.tasks, self.free_slots = tasks, slots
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
        if schedule == "levels":
            for task in order:
                self.level[task] = max((self.level[n] + tasks[n].slot for n in needs[task]), default=0)
        self.unfinished = Counter(level for level, task in zip(self.level, tasks, strict=True) if task.slot)
        self.open_level = 0
        self.behind_barrier: defaultdict[int, list[int]] = defaultdict(list)

        self.free_locks = {lock: resources.get(lock, 1) for task in tasks for lock in task.locks}
        self.behind_lock: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
        self.ready: list[tuple[float, int]] = []
        self.agenda: list[tuple[float, bool, int]] = []  # (time, True if it ends or False if released, task)
        self.starts: dict[int, float] = {}
        self.now = 0.0

    def run(self) -> tuple[dict[int, float], dict[int, float]]:
        ends: dict[int, float] = {}
        for task, inputs in enumerate(self.unmet):
            if not inputs:
                self._offer(task)
        self._fill_slots()
        while self.agenda:
            self.now, ended, task = heappop(self.agenda)
            if ended:
                ends[task] = self.now
                self._finish(task)
            else:
                self._offer(task)
            if not self.agenda or self.agenda[0][0] > self.now:
                self._fill_slots()
        return self.starts, ends

    def _offer(self, task: int) -> None:
        if self.tasks[task].release > self.now:
            heappush(self.agenda, (self.tasks[task].release, False, task))
        elif not self.tasks[task].slot:
            self._start(task)
        elif self.level[task] > self.open_level:
            self.behind_barrier[self.level[task]].append(task)
        else:
            heappush(self.ready, (self.rank[task], task))

    def _fill_slots(self) -> None:
        while self.ready and self.free_slots:
            entry = heappop(self.ready)
            locks = self.tasks[entry[1]].locks
            taken = next((lock for lock in locks if not self.free_locks[lock]), None)
            if taken is not None:
                heappush(self.behind_lock[taken], entry)
                self._wake(locks)  # if it was woken for another lock, that lock's next waiter gets its turn
                continue
            self.free_slots -= 1
            for lock in locks:
                self.free_locks[lock] -= 1
            self._start(entry[1])

    def _wake(self, locks: Sequence[str]) -> None:
        for lock in locks:
            if self.free_locks[lock] and self.behind_lock[lock]:
                heappush(self.ready, heappop(self.behind_lock[lock]))

    def _start(self, task: int) -> None:
        self.starts[task] = self.now
        heappush(self.agenda, (self.now + self.tasks[task].seconds, True, task))

    def _finish(self, task: int) -> None:
        if self.tasks[task].slot:
            self.free_slots += 1
            for lock in self.tasks[task].locks:
                self.free_locks[lock] += 1
            self._wake(self.tasks[task].locks)
            self.unfinished[self.level[task]] -= 1
            if not self.unfinished[self.open_level]:
                self.open_level += 1
                for other in self.behind_barrier.pop(self.open_level, ()):
                    self._offer(other)
        for other in self.dependents[task]:
            self.unmet[other] -= 1
            if not self.unmet[other]:
                self._offer(other)
