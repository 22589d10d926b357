"""Who reads a sub-agent's output: the user, or the conditions of later steps.

It is worked out from the plan as it stood when the attempt began, so that it holds on every re-entry.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from goalgraph.agent.prompting import to_json
from goalgraph.plan.references import as_text, references, whole_reference
from goalgraph.plan.scoping import nested
from goalgraph.plan.verdicts import is_yes_or_no, same_label, verdict_in

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.agent.task import Task
    from goalgraph.plan.node import Node
    from goalgraph.record.scope import Scope
    from goalgraph.record.types import Revision

_LONGEST_LABEL = 4  # words


@dataclass
class Audience:
    is_user: bool = False  # the output is the run's answer, as it is
    wants_verdict: bool = False
    wants_boolean: bool = False  # a condition in Python takes the output's truth
    choices: list[str] = field(default_factory=list)  # what conditions compare the output with
    takes_prose: bool = True  # whether any other text will do, as with `not_equals: "none"`
    code: list[str] = field(default_factory=list)  # the conditions that test it in Python

    @property
    def request(self) -> str:
        """What the sub-agent is told about the form of its output."""
        if self.wants_verdict:
            return 'Later steps run or not by your output, so begin it with "Yes." or "No."'
        if self.choices:
            listed = " or ".join(map(to_json, self.choices))
            other = "" if self.takes_prose else " If not, output one other word."
            return f"If {listed} applies, output exactly that and nothing else.{other}"
        return f"Later steps test your output with: {'; '.join(self.code)}" if self.code else ""

    def fitted(self, output: str) -> Any:
        """The output as conditions in Python need it, for which "No" is true and "Paid." is not "paid"."""
        if self.wants_boolean:
            return verdict_in(output)
        return next((each for each in self.choices if self.code and same_label(output, each)), output)

    def fault(self, output: Any) -> str | None:
        """Why the conditions could misread this output."""
        if not isinstance(output, str):
            return None
        if self.wants_verdict:
            return None if verdict_in(output) is not None else f"it is neither yes nor no. {self.request}"
        if not self.choices or any(same_label(output, choice) for choice in self.choices):
            return None
        words = output.split()
        opening = " ".join(words[:_LONGEST_LABEL])
        mentions = any(re.search(rf"(?<!\w){re.escape(each)}(?!\w)", opening, re.I) for each in self.choices)
        is_unclear = mentions or not (self.takes_prose or len(words) <= _LONGEST_LABEL)
        return f"it is not a clear choice. {self.request}" if is_unclear else None


def audience_of(scope: Scope, kit: Kit, task: Task) -> Audience:
    revision = _revision_at_start(scope)
    if task.failed_call or scope.step is None or revision is None:
        return Audience()
    has_schema = task.step.output_schema is not None
    audience = Audience(
        is_user=sole_source(revision.answer) == scope.step
        and not revision.patch.more
        and (has_schema or kit.goal.output_schema is None)
    )
    if not has_schema:
        for node in _possible_readers(scope, revision):
            if scope.step in node.needs:
                for spec in nested(node.spec):
                    _add_condition(audience, scope.step, spec.get("when"))
    return audience


def sole_source(template: Any) -> str | None:
    """The step whose whole output the template is."""
    reference = whole_reference(template)
    return reference.name if reference and not reference.path else None


def _revision_at_start(scope: Scope) -> Revision | None:
    revisions, spans = scope.record.revisions, scope.past.spans
    earlier = [revision for revision in revisions if spans and revision.patch.at <= spans[0][0]]
    return earlier[-1] if earlier else next(iter(revisions), None)


def _possible_readers(scope: Scope, revision: Revision) -> Iterable[Node]:
    steps = scope.record.steps
    node = steps[scope.step or ""].node
    if node.parent is None:
        return revision.nodes.values()
    parent = steps[node.parent]
    if "for_each" in parent.node.spec or not parent.attempt:  # an item can't read another
        return ()
    return (
        each for batch in (parent.attempts[parent.attempt].batches or {}).values() for each in batch.nodes
    )


def _add_condition(audience: Audience, step_id: str, when: Any) -> None:
    test = when if isinstance(when, dict) else {"ref": when}
    if isinstance(code := test.get("code"), str):
        _add_code(audience, step_id, code.strip())
    elif sole_source(test.get("ref")) == step_id:
        other = test.get("equals", test.get("not_equals", True))
        if is_yes_or_no(other):
            audience.wants_verdict = True
        elif other not in (None, "") and not isinstance(other, dict | list) and not references(other):
            audience.choices = list(dict.fromkeys([*audience.choices, as_text(other)]))
            audience.takes_prose &= "equals" not in test


def _add_code(audience: Audience, step_id: str, code: str) -> None:
    def is_output(node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id == step_id

    try:
        nodes = list(ast.walk(ast.parse(code)))
    except SyntaxError:
        return
    if not any(map(is_output, nodes)):
        return
    audience.code.append(code)
    truths = 0
    for node in nodes:
        match node:
            case ast.Expr(value=operand) | ast.UnaryOp(op=ast.Not(), operand=operand):
                truths += is_output(operand)
            case ast.BoolOp(values=operands):
                truths += sum(map(is_output, operands))
            case ast.Compare(left=left, comparators=[ast.Constant(value=bool())]):
                truths += is_output(left)
            case ast.Compare(
                left=left, ops=[ast.Eq() | ast.NotEq()], comparators=[ast.Constant(value=str(text))]
            ):
                audience.choices += (
                    [text] if text and is_output(left) and text not in audience.choices else []
                )
    if truths == sum(map(is_output, nodes)):  # in `a and "x" in a` the text itself is needed
        audience.wants_verdict = audience.wants_boolean = True
