"""Steps, plans and patches, as people and models write them."""

from __future__ import annotations

from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from goalgraph.plan.bounds import MAX_RUN_STEPS
from goalgraph.plan.fields import Count, Form, PositiveCount, PositiveSeconds, Seconds, listed
from goalgraph.plan.json_syntax import SyntaxFault, parse_json
from goalgraph.plan.output_type import OutputSchema
from goalgraph.plan.references import as_text

# Keys that mean something only beside one of some others.
ONLY_WITH = {
    "args": ("tool",),
    "answer": ("steps",),
    "max_failures": ("for_each",),
    "max_parallel": ("for_each", "steps", "subgoal"),
}


def _id_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _decoded(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return parse_json(value.strip() or "{}")
    except SyntaxFault as error:
        raise ValueError(f"expected an object, or a string that holds one in JSON ({error})") from None


def _needs_by_id(value: Any) -> Any:
    if isinstance(value, dict):
        return {step_id: need or "" for step_id, need in value.items()}
    ids = listed(value)
    if isinstance(ids, list) and all(type(step_id) in (str, int) for step_id in ids):
        return dict.fromkeys(map(str, ids), "")
    return value


def _steps_key(data: Any) -> Any:
    if isinstance(data, list):
        return {"steps": data}
    if isinstance(data, dict) and "tasks" in data and "steps" not in data:
        return {("steps" if key == "tasks" else key): value for key, value in data.items()}
    return data


def _one_text(value: Any) -> Any:
    return ", ".join(value) if isinstance(value, list) and all(type(each) is str for each in value) else value


def _not_too_many(steps: Any) -> Any:
    """Refuse too many steps before parsing them, which for a million takes seconds and gigabytes."""
    if isinstance(steps, list) and len(steps) > MAX_RUN_STEPS:
        raise ValueError(f"{len(steps):,} steps are over the limit of {MAX_RUN_STEPS:,} in a run")
    return steps


StepId = Annotated[str, Field(min_length=1), BeforeValidator(_id_as_text)]
StepIds = Annotated[list[StepId], BeforeValidator(listed)]
Names = Annotated[list[str], BeforeValidator(listed)]


class Step(Form):
    """One node of the task graph."""

    id: StepId = Field(description="Any non-empty text, unique in the plan.")
    description: str = Field("", description="What the sub-agent is asked. Optional where `tool` is given.")
    expected_output: str = Field("", description="What a good output looks like.")
    tool_hint: Annotated[str, BeforeValidator(_one_text)] = Field(
        "", description="A tool that is likely to help."
    )
    depends_on: StepIds = Field(default_factory=list, description="Steps that must be done first.")
    input_from: Annotated[dict[StepId, str], BeforeValidator(_needs_by_id)] = Field(
        default_factory=dict, description="Steps that must be done first, each with what is needed from it."
    )
    tool: str | None = Field(None, description="The first action. If it succeeds, no model is called.")
    args: Annotated[dict[str, Any], BeforeValidator(_decoded)] = Field(
        default_factory=dict, description="The arguments of `tool`. They may hold references."
    )
    code: str | None = Field(
        None, description="Python whose last expression is the output. Other steps' outputs are variables."
    )
    expect: str | None = Field(
        None, description="A Python expression over `output`. If it is false, the step fails."
    )
    on_error: Literal["agent", "fail"] = Field(
        "agent", description="Whether the sub-agent takes over when `tool` fails, or the step fails."
    )
    tools: Names | None = Field(None, description="The only tools that this step may call.")
    skills: Names = Field(
        default_factory=list, description="The goal's skills whose text its sub-agent gets."
    )
    output_schema: OutputSchema = Field(None, description="JSON Schema that the output must fit.")
    timeout: PositiveSeconds | None = Field(None, description="This step's own `step_timeout`.")
    retries: Count | None = Field(None, description="This step's own `retries`.")
    estimate: Seconds | None = Field(None, description="Expected seconds. The longest path starts first.")
    optional: bool = Field(False, description="If it fails, its output is null and nothing is replanned.")
    for_each: list[Any] | str | None = Field(
        None, description="A list or a reference to one. The step runs once per `{{item}}` and `{{index}}`."
    )
    steps: list[Step] | None = Field(None, description="A small plan that this step runs as its children.")
    answer: Any = Field(None, description="The template for the output of `steps`. Default: the last step.")
    max_failures: Count = Field(0, description="How many `for_each` items may fail and leave null.")
    max_parallel: PositiveCount | None = Field(None, description="How many `for_each` items run at once.")
    when: str | bool | dict[str, Any] | None = Field(
        None, description="A reference, `{ref, equals}`, `{ref, not_equals}` or `{code}`. False skips it."
    )
    locks: Names = Field(default_factory=list, description="Resources that the step takes, all at once.")
    join: Literal["all", "any"] = Field("all", description="Wait for all dependencies, or for the first.")
    agent: str | None = Field(None, description="The specialist, from `agents`, that runs the step.")
    subgoal: str | bool | None = Field(
        None, description="A goal to plan as a graph of its own, or true for the description."
    )
    ask: str | bool | None = Field(None, description="A question for a person, or true for the description.")

    _count_steps = field_validator("steps", mode="before")(_not_too_many)

    @model_validator(mode="after")
    def _without_idle_keys(self, info: ValidationInfo) -> Self:
        """Drop keys without effect from a model's step, since a rerun reads the plan strictly."""
        if info.context and info.context.get("lenient"):
            spec = self.to_spec()
            if "args" in spec and "tool" not in spec and self.description:  # with their references
                suggested = (f"{name}: {as_text(value)}" for name, value in self.args.items())
                self.description += f"\nSuggested arguments: {'; '.join(suggested)}"
            for key, owners in ONLY_WITH.items():
                if key in spec and spec.keys().isdisjoint(owners):
                    setattr(self, key, Step.model_fields[key].get_default(call_default_factory=True))
        return self

    def to_spec(self) -> dict[str, Any]:
        """The keys that are not at their default. Like `to_dict`, but quick enough for 100,000 steps."""
        given, values = self.__pydantic_fields_set__, self.__dict__
        spec = {
            key: values[key] for key, silent in _silent_values(frozenset(given)) if values[key] not in silent
        }
        if "steps" in spec:
            spec["steps"] = [step.to_spec() for step in spec["steps"]]
        return spec


@lru_cache(maxsize=256)
def _silent_values(keys: frozenset[str]) -> list[tuple[str, tuple[Any, ...]]]:
    """For each of these keys, in the order of the fields, the values that mean the same as leaving it out."""
    also = {"tool": ("",), "agent": ("",), "subgoal": ("", False), "ask": ("", False)}
    return [
        (key, (field.get_default(call_default_factory=True), *also.get(key, ())))
        for key, field in Step.model_fields.items()
        if key in keys
    ]


class Plan(Form):
    """A task graph, and optionally a template for the answer."""

    steps: list[Step] = Field(description="The steps, in any order. Also read as `tasks`.")
    answer: Any = Field(None, description="A template for the answer. Without one, a model writes it.")
    more: bool = Field(False, description="The planner is shown the results, and may add steps.")
    unmet: str = Field("", description="Why the goal can't be reached in full. The run won't succeed.")
    goal: str = Field("", description="The goal that the plan was made for. It is only a remark.")

    _accept_other_shapes = model_validator(mode="before")(_steps_key)
    _count_steps = field_validator("steps", mode="before")(_not_too_many)


class Patch(Form):
    """A change to a running plan. What it doesn't name is kept."""

    reason: str = ""
    steps: list[Step] = Field(default_factory=list)
    drop: StepIds = Field(default_factory=list)
    answer: Any = None
    more: bool = False
    unmet: str = ""
    # A bare array stands for all the steps not yet started.
    replaces_unstarted: bool = Field(False, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _accept_other_shapes(cls, data: Any) -> Any:
        return {"steps": data, "replaces_unstarted": True} if isinstance(data, list) else _steps_key(data)

    @property
    def gives_up(self) -> bool:
        return not (self.steps or self.drop or self.answer is not None)
