"""Runs written event by event, with exact times, for testing what is drawn from them."""

from goalgraph import events as ev
from goalgraph.record import fold

AWKWARD_IDS = [
    "end",
    "a b",
    'say "hi"',
    "x-->y",
    "</script><img src=x onerror=document.title='hit'>",
    "a\\",
    "\\N &amp; #35;",
    "`**bold**` _it_ $$x$$",
    "%%{init: {}}%%",
    "fa:fa-user",
    "[a](b)",
    "1. first",
    "- item",
    "東京 🚀",
    "__proto__",
    "subgraph",
    "style a:#f00;",
    "p[0]/q",
]


def node(step_id, *needs, parent=None, **spec):
    spec = {"id": step_id, **({"depends_on": list(needs)} if needs else {}), **spec}
    return ev.Node(step_id, list(needs), spec, parent, estimate=spec.get("estimate"))


class Story:
    def __init__(self, goal="A goal", run_id="run1", **keys):
        self.events = [ev.RunStarted(run_id=run_id, created=1.8e9, goal={"goal": goal, **keys})]

    def add(self, *events):
        self.events += events
        return self

    def plan(self, *nodes, at=0.0, **fields):
        return self.add(ev.PlanPatched(at=at, cause="plan", nodes=list(nodes), **fields))

    def work(self, step, start, end, output=None, *, error=None, attempt=1, args=None):
        """A step that makes one tool call."""
        who = {"step": step, "attempt": attempt}
        outcome = "error" if error else "ok"
        return self.add(
            ev.StepStarted(at=start, **who),
            ev.ToolCalled(at=start, call="0", tool="work", args=args or {}, **who),
            ev.ToolReturned(at=end, call="0", outcome=outcome, value=output, error=error, **who),
            ev.StepFailed(at=end, error=error, **who) if error else ev.StepDone(at=end, output=output, **who),
        )

    def finish(self, status="succeeded", answer=None, reason=""):
        at = max(event.at for event in self.events)
        self.add(ev.AnswerWritten(at=at, answer=answer), ev.RunFinished(at=at, status=status, reason=reason))
        return self.record

    @property
    def record(self):
        return fold(sorted(self.events, key=lambda event: event.at))


def diamond():
    """a -> slow, quick -> z"""
    story = Story("Diamond").plan(
        node("a"), node("quick", "a"), node("slow", "a"), node("z", "quick", "slow")
    )
    story.work("a", 0, 1, 1).work("quick", 1, 2, 2).work("slow", 1, 4, 3).work("z", 4, 5, 5)
    return story.finish(answer=5)


def replanned():
    """a -> b -> c, planned in a second; b fails and b2 takes its place after one refused patch."""
    story = Story("Route round a failure").add(ev.PlanningStarted())
    story.plan(node("a"), node("b", "a", tool="primary"), node("c", "b", args={"x": "{{b}}", "y": 1}), at=1)
    story.work("a", 1, 2, "one").work("b", 2, 3, error="503 from the source")
    story.add(
        ev.ReplanStarted(at=3, number=1, failures=["b"]),
        ev.PlanRefused(at=4, faults=["step 'b2': unknown tool 'miror'"], replan=1),
        ev.PlanPatched(
            at=5,
            cause="replan",
            reason="Use the mirror",
            nodes=[node("b2", "a", tool="mirror"), node("c", "b2", args={"x": "{{b2}}", "y": 1})],
            drop=["b"],
        ),
    )
    return story.work("b2", 5, 6, "two").work("c", 6, 7, "three").finish(answer="three")


def awkward():
    """A chain of ids that mean something in HTML, Mermaid or DOT. Each is in every other field too."""
    story = Story("</title><b>goal</b> \x1b[2J \ud800")
    story.plan(*(node(i, *AWKWARD_IDS[:n][-1:], description=i) for n, i in enumerate(AWKWARD_IDS)))
    for number, step_id in enumerate(AWKWARD_IDS):
        story.work(step_id, number, number + 1, f"{step_id}\x1b]0;title\x07", args={step_id: step_id})
    return story.finish(answer="<script>document.title='hit'</script>\x1b[31m\u202e")


def fanned_out(items):
    """source -> each (a fan-out whose item n takes n + 1 seconds) -> total"""
    story = Story("Fan out").plan(node("source"), node("each", "source"), node("total", "each"))
    children = [node(f"each[{n}]", parent="each") for n in range(items)]
    who = {"step": "each", "attempt": 1}
    story.work("source", 0, 1).add(
        ev.StepStarted(at=1, **who),
        ev.PlanPatched(at=1, cause="children", nodes=children, **who),
        ev.StepSuspended(at=1, **who),
    )
    for number, child in enumerate(children):
        story.work(child.id, 1, number + 2, number)
    story.add(ev.StepStarted(at=items + 1, **who), ev.StepDone(at=items + 1, output=[*range(items)], **who))
    return story.work("total", items + 1, items + 2).finish()
