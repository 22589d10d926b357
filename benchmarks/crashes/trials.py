"""Crash a real process, let another finish the run, and check what was done against the ledger."""

import os
import signal
import sqlite3
import time
import traceback
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from benchmarks.crashes.scenario import ANSWER, EFFECTS, Ledger, operate
from goalgraph import events as ev
from goalgraph.journal import sink
from goalgraph.journal.database import Database
from goalgraph.journal.sink import Writer
from goalgraph.journal.store import Store


def in_child(work, meanwhile=None):
    """Run it in a fork of this warmed-up process, whose id `meanwhile` gets. True if SIGKILL ended it."""
    pid = os.fork()
    if pid == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    if meanwhile:
        meanwhile(pid)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code not in (0, -signal.SIGKILL):
        raise RuntimeError(f"the child exited with status {code}")
    return code != 0


def die_at_commit(number, side):
    """From now on this process commits at every chance, and kills itself just before or after that commit."""
    writing, commits = Database.writing, count(1)

    @contextmanager
    def deadly(database, **options):
        with writing(database, **options) as connection:
            yield connection
            is_due = next(commits) == number
            if is_due and side == "before":
                os.kill(os.getpid(), signal.SIGKILL)
        if is_due:
            os.kill(os.getpid(), signal.SIGKILL)

    def ungrouped(writer, jobs, commit=Writer._commit):
        for job in jobs:
            commit(writer, [job])

    Database.writing, Writer._commit, sink._QUIET_SECONDS = deadly, ungrouped, 0


@dataclass
class Trial:
    folder: Path
    careful: bool
    faults: list = field(default_factory=list)
    crashed_in: list = field(default_factory=list)
    _finished: dict = field(default_factory=dict)  # work that was stored as finished -> how often it had run

    def __post_init__(self):
        self.folder.mkdir()
        self.ledger = Ledger(self.folder)

    def operate(self, pause=0.0):
        operate(self.folder, pause, careful=self.careful)

    def killed_after(self, seconds, pause):
        """Operate in a child, and kill it that long after its launch. False if that was too late."""
        listening, telling = os.pipe()

        def kill(pid):
            os.close(telling)
            os.read(listening, 1)
            os.close(listening)
            time.sleep(seconds)
            os.kill(pid, signal.SIGKILL)

        def work():
            operate(self.folder, pause, careful=self.careful, on_launch=lambda: os.close(telling))

        return in_child(work, kill) and self._record().status != "succeeded"

    def note_crash(self):
        record = self._record()
        self.crashed_in.append(_phase(record))
        if record is None:
            return
        if record.status not in ("interrupted", "waiting", "succeeded"):
            self.faults.append(f"after the crash the run reads as {record.status}")
        done = self._work_done()
        self._finished = {work: done[work] for work in _finished_work(record)} | self._finished

    def finish(self):
        """Let a new process see the run through. Returns the counts of the outcome."""
        in_child(self.operate)
        record, done = self._record(), self._work_done()
        effects, retries = Counter(self.ledger.entries("effect")), Counter(self.ledger.entries("retry"))
        allowed = Counter(EFFECTS) if self.careful else Counter(EFFECTS) + retries
        counts = Counter(
            effects_lost=(Counter(EFFECTS) - effects).total(),
            effects_repeated_without_consent=(effects - allowed).total(),
            effects_repeated_with_consent=((effects & allowed) - Counter(EFFECTS)).total(),
            finished_calls_made_again=sum(done[work] - runs for work, runs in self._finished.items()),
            wrong_answers=(record.status, record.answer, len(record.revisions)) != ("succeeded", ANSWER, 2),
            unknown_outcomes_asked=sum(q.asked.kind == "unknown_outcome" for q in record.questions.values()),
        )
        self.faults += [f"{name}: {counts[name]}" for name in MUST_BE_ZERO if counts[name]]
        if not self.ledger.entries("approval"):
            self.faults.append("the payment was never approved")
        with closing(sqlite3.connect(self.folder / "store" / "journal.db")) as connection:
            if connection.execute("PRAGMA integrity_check").fetchone() != ("ok",):
                self.faults.append("the database is damaged")
        return counts

    def _record(self):
        with Store(self.folder / "store") as store:
            return store.record("last") if store.runs() else None

    def _work_done(self):
        return Counter(self.ledger.entries("call") + self.ledger.entries("model"))


MUST_BE_ZERO = (
    "effects_lost",
    "effects_repeated_without_consent",
    "finished_calls_made_again",
    "wrong_answers",
)


def _finished_work(record):
    for event in record.events:
        if isinstance(event, ev.ModelReplied):
            yield f"{event.step} {event.key}"
        elif isinstance(event, ev.ToolReturned):
            args = record.attempt(event.step, event.attempt).tool_calls[event.call].called.args
            yield f"{event.step} {args.get('source', event.call)}"


def _phase(record):
    if record is None:
        return "before the first commit"
    if record.status != "interrupted":
        return f"with the run {record.status}"
    if not record.revisions:
        return "planning"
    if record.replans and record.replans[-1].ended is None:
        return "replanning"
    if all(step.status == "done" for step in record.plan_steps()):
        return "answering"
    return "in a side effect" if record.unsettled else "between side effects"
