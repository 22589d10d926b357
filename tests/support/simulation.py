"""A driver for the state machine that has dice where the real one has an event loop, tools and models."""

from collections import Counter
from types import SimpleNamespace

import msgspec

from goalgraph import events as ev
from goalgraph.errors import InputError
from goalgraph.executor.machine import commands as cmd
from goalgraph.executor.machine.restore import restore
from goalgraph.executor.machine.state import Settings, State
from goalgraph.executor.machine.transitions import INPUTS, apply
from goalgraph.executor.work import Work
from goalgraph.plan.goal import Goal
from goalgraph.plan.patching import compile_patch
from goalgraph.plan.steps import Patch, Plan
from goalgraph.plan.validation import Rules, compile_plan
from goalgraph.record.fold import fold, fold_event
from goalgraph.record.scope import Recorder

RESOURCES = {"x": 1, "y": 2}


def random_step(rng, step_id, earlier, rich, depth=0):
    step = {"id": step_id, "depends_on": rng.sample(earlier, min(len(earlier), rng.choice([0, 1, 1, 2, 3])))}
    if rich and depth < 2 and rng.random() < 0.2:
        step["steps"] = random_plan(rng, rich, depth + 1, most=3, prefix=f"c{depth}")
    else:
        step["tool"] = "dice"
    extras = {
        "optional": True,
        "join": "any",
        "when": rng.random() < 0.5,
        "locks": rng.sample(sorted(RESOURCES), rng.randint(1, 2)),
        "estimate": rng.random(),
        "for_each": list(range(rng.randint(0, 3))),
        "timeout": 10**6,
    }
    step |= {key: value for key, value in extras.items() if rich and rng.random() < 0.15}
    if "for_each" in step:
        step |= {"max_failures": rng.choice([0, 0, 1]), "max_parallel": rng.choice([None, 1, 2])}
    return step


def random_plan(rng, rich, depth=0, most=10, prefix="s"):
    steps = []
    for number in range(rng.randint(1, most)):
        steps.append(random_step(rng, f"{prefix}{number}", [step["id"] for step in steps], rich, depth))
    rng.shuffle(steps)
    return steps


class Simulation(Recorder):
    def __init__(
        self,
        rng,
        *,
        plan=None,
        rich=False,
        disturbed=False,
        schedule=None,
        failure_rate=0.2,
        question_rate=0.1,
    ):
        super().__init__()
        self.rng, self.rich, self.disturbed = rng, rich, disturbed
        self.failure_rate, self.question_rate = failure_rate, question_rate
        self.settings = Settings(
            schedule=schedule or rng.choice(["eager", "eager", "levels", "sequential"]),
            replan=rng.choice(["dependents", "dependents", "always", "never"]),
            max_parallel=rng.choice([None, 1, 2, 4]),
            max_replans=rng.randint(0, 4),
            step_timeout=rng.choice([None, 8]) if failure_rate else None,
            resources=RESOURCES,
        )
        self.clock = 0.0
        self.finish, self.decided = None, []
        self.disturbances = 6 if disturbed else 0
        self.kit = SimpleNamespace(
            goal=Goal(goal="simulate"),
            estimates={},
            permitted_tools=lambda own, agent: own,
            models=SimpleNamespace(has=lambda role: False),
            toolbox=SimpleNamespace(tools={}, call=self._call, redact=lambda text: text),
        )
        change = compile_plan(Plan.read(plan or random_plan(rng, rich)), Rules())
        fold_event(self.record, ev.RunStarted(run_id="run", created=0, goal={}))
        fold_event(self.record, ev.PlanPatched(cause="plan", nodes=change.nodes))
        self._begin()

    def now(self):
        return self.clock

    def _begin(self):
        self.executing, self.cancelled, self.own, self.timer = {}, set(), None, None
        self.finish = None
        self.state = restore(self.record, self.settings, self.clock)
        self.work = Work(self.kit, self)
        self._feed(cmd.Tick(self.clock))

    def _resume(self, events, decisions=()):
        self.record = fold(events)
        for event in (ev.RunResumed(goal={}), *decisions):
            event.at = self.clock
            fold_event(self.record, event)
        self._begin()

    def run_to_the_end(self):
        for _ in range(5000):
            self.clock += self.rng.random()
            if self.record.open_questions() and self.rng.random() < 0.2:
                self._decide(self.rng.choice(self.record.open_questions()).question)
            elif self.finish:
                self._close()
            elif self.record.status == "interrupted":
                self._resume(self.record.events)
            elif self.record.status == "waiting":
                self._decide(self.record.open_questions()[0].question)
            elif self.record.status != "running":
                return
            elif self.timer is not None and self.timer <= self.clock:
                self.timer = None
                self._feed(cmd.Tick(self.clock))
            elif self.disturbances and self.rng.random() < 0.1:
                self._disturb()
            else:
                self._take_a_turn()
        raise AssertionError("the run does not end")

    def _close(self):
        """Record the machine's Finish. As in a real driver, other things can happen before that."""
        finish, self.finish = self.finish, None
        fold_event(self.record, ev.RunFinished(at=self.clock, status=finish.status, reason=finish.reason))

    def _decide(self, question):
        """Approve at whatever moment this is: through the machine if it takes inputs, else by a resume."""
        answered = ev.Answered(question=question, decision="approve")
        if self.state.finished:
            self.decided.append("closing" if self.finish else "stopped")
            if self.finish:
                self._close()
            self._resume(self.record.events, [answered])
        else:
            self.decided.append("stopping" if self.state.stopping else "running")
            self.emit(answered)
        assert self.record.questions[question].answered is answered, "a decision is lost"

    def _disturb(self):
        self.disturbances -= 1
        kind = self.rng.choice(["crash", "interrupt", "serialise"])
        if kind == "crash":  # the last few events are lost
            self._resume(self.record.events[: max(2, len(self.record.events) - self.rng.randint(0, 4))])
        elif kind == "interrupt":
            self.emit(ev.StopRequested(status="interrupted", reason="interrupted"))
        else:
            self.state = msgspec.json.decode(msgspec.json.encode(self.state), type=State)

    def _take_a_turn(self):
        turns = [("step", step) for step in self.executing]
        turns += [("question", question) for question in self.state.questions]
        kind, name = self.rng.choice(turns + [("own", None)] * bool(self.own))
        if kind == "question":
            self._decide(name)
        elif kind == "own":
            own, self.own = self.own, None
            self.emit(ev.AnswerWritten() if own == "answer" else self._patch())
        elif name in self.cancelled and self.rng.random() < 0.8:
            self.emit(ev.StepCancelled(step=name, attempt=self.executing.pop(name), reason="cancelled"))
        else:
            try:
                self.work.step(name, self.executing[name]).send(None)
            except StopIteration as stop:
                outcome = stop.value
            assert "Error" not in getattr(outcome, "error", ""), outcome
            del self.executing[name]
            self.emit(outcome)

    async def _call(self, scope, call, name, args, **_):
        if self.rng.random() < self.question_rate:
            scope.ask("approval", call, "may I?")
        failed = self.rng.random() < self.failure_rate
        return ev.ToolReturned(call=call, outcome="error" if failed else "ok", error="bad luck", value=1)

    def _patch(self):
        replan, rng = self.record.replans[-1], self.rng
        nodes = {step.id: step.node for step in self.record.plan_steps()}
        tops = [step_id for step_id, node in nodes.items() if node.parent is None]
        for _ in range(20):
            ids = [failure for failure in replan.started.failures if rng.random() < 0.7]
            ids += rng.sample([*nodes, f"new{replan.started.number}"], rng.randint(0, 2))
            steps = [
                random_step(rng, each, [*filter(each.__ne__, tops)], self.rich) for each in dict.fromkeys(ids)
            ]
            patch = Patch.read({"steps": steps, "drop": rng.sample(list(nodes), rng.choice([0, 0, 1]))})
            try:
                change = compile_patch(patch, Rules(), nodes, replan.statuses, replan.started.failures)
            except InputError:
                continue
            return ev.PlanPatched(cause="replan", nodes=change.nodes, drop=change.drop)
        return ev.ReplanAbandoned(reason="no idea")

    def emit(self, event):
        event.at = self.clock
        if type(event) in INPUTS:
            self._feed(event)
        else:
            fold_event(self.record, event)

    def _feed(self, event):
        is_unattended = False
        for command in apply(self.state, event):
            match command:
                case ev.Event():
                    command.at = self.clock
                    self._check(command)
                    fold_event(self.record, command)
                case cmd.RunStep(step, attempt):
                    self.executing[step] = attempt
                    self.cancelled.discard(step)
                case cmd.CancelStep(step):
                    self.cancelled.add(step)
                case cmd.RunOwnWork(kind):
                    self.own = kind
                case cmd.CancelOwnWork():
                    self.own = None
                case cmd.SetTimer(at):
                    self.timer = at
                case cmd.AwaitPeople():
                    is_unattended = self.rng.random() < 0.5
                case cmd.Finish():
                    assert not self.executing
                    self.finish = command
        self._check_limits()
        if is_unattended:
            self.emit(ev.StopRequested(status="waiting", reason="waiting for a person"))

    def _check(self, event):
        steps = self.record.steps
        if isinstance(event, ev.StepStarted):
            step = steps[event.step]
            assert step.in_plan
            assert step.status != "done", "a done step runs again"
            if step.attempt != event.attempt:
                needs = [steps[need] for need in step.node.needs]
                if event.winner is not None:
                    assert steps[event.winner].status == "done"
                elif step.node.spec.get("join") == "any" and needs:
                    assert any(map(is_usable_input, needs))
                    assert all(need.status in ("failed", "skipped", "cancelled") for need in needs)
                else:
                    assert all(map(is_usable_input, needs)), "a step starts before its inputs"
        elif isinstance(event, ev.PlanPatched) and event.cause == "replan":
            assert all(steps[node.id].status != "done" for node in event.nodes if is_in_plan(steps, node.id))
        elif isinstance(event, ev.ReplanStarted):
            paid = [r for r in self.record.replans if not isinstance(r.ended, ev.ReplanClashed)]
            assert len(paid) < self.settings.max_replans

    def _check_limits(self):
        most = 1 if self.settings.schedule == "sequential" else self.settings.max_parallel
        assert most is None or len(self.executing) <= most
        specs = [self.record.steps[step].node.spec for step in self.executing]
        held = Counter(
            lock
            for spec in specs
            if "tool" in spec and "for_each" not in spec
            for lock in spec.get("locks", ())
        )
        assert all(count <= RESOURCES[lock] for lock, count in held.items()), held


def is_in_plan(steps, step_id):
    return step_id in steps and steps[step_id].in_plan


def is_usable_input(step):
    if step.status == "failed":
        return step.node.spec.get("optional")
    return step.status == "done" or (step.status == "skipped" and step.skip_cause is None)
