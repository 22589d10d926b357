"""A finished run as text that fits a budget."""

from __future__ import annotations

from collections.abc import Mapping

from goalgraph.agent.excerpts import excerpt
from goalgraph.agent.prompting import as_data, paragraphs
from goalgraph.plan.references import as_text
from goalgraph.record.shapes import RunRecord
from goalgraph.wording import clipped

_LEAST_SHARE = 200
_FRAME = 110  # the tags round an output, and the mark where it was cut


def outputs_of(record: RunRecord) -> dict[str, str]:
    """What each step gave, or why it gave nothing. A parent's output stands for its children's."""
    outputs = {}
    for step in record.plan_steps():
        if step.node.parent is None or record.steps[step.node.parent].status != "done":
            if step.status == "done":
                outputs[f"step {step.id}"] = as_text(step.output)
            elif step.status == "failed":
                outputs[f"step {step.id} (failed)"] = step.error or ""
    return outputs


def goal_and_answer(record: RunRecord, most: int) -> str:
    """The goal and the answer, in about this many characters."""
    goal = excerpt(record.goal.get("goal", ""), most // 3)
    answer = "(none)" if record.answer is None else excerpt(as_text(record.answer), most - len(goal))
    return paragraphs(f"Its goal: {goal}", f"It ended: {record.status}", as_data("its answer", answer))


def fits(texts: Mapping[str, str], most: int) -> bool:
    return sum(len(name) + len(text) + _FRAME for name, text in texts.items()) <= most


def trimmed(texts: Mapping[str, str], most: int) -> str:
    """Short texts whole, and long ones cut to an equal share. If there are too many, the last ones."""
    names = list(texts)
    if not fits(texts, most):
        names = names[-max(most // (_LEAST_SHARE + _FRAME), 1) :]
    left_out = f"({len(texts) - len(names)} earlier outputs are left out.)" * (len(names) < len(texts))
    most -= len(left_out) + 4
    shown = {}
    for left, name in zip(range(len(names), 0, -1), sorted(names, key=lambda n: len(texts[n])), strict=True):
        label = clipped(name, 60)
        shown[name] = as_data(label, excerpt(texts[name], max(most // left - _FRAME - len(label), 40)))
        most -= len(shown[name]) + 2
    return paragraphs(left_out, *(shown[name] for name in names))
