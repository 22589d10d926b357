"""The goal file."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, field_validator

from goalgraph.plan.fields import Count, Form, PositiveCount, PositiveSeconds
from goalgraph.plan.memory_settings import MemoryKeys
from goalgraph.plan.model_settings import ModelChoice
from goalgraph.plan.output_type import OutputSchema
from goalgraph.plan.reuse_settings import PlanReuse
from goalgraph.plan.steps import Names, Plan
from goalgraph.plan.tool_settings import ToolKeys
from goalgraph.plan.untrusted import Sources

if TYPE_CHECKING:
    from goalgraph.events import RunStarted

Schedule = Literal["eager", "levels", "sequential"]
TimeLimit = Annotated[PositiveSeconds | None, "null_lifts"]
CountLimit = Annotated[PositiveCount | None, "null_lifts"]


class Limits(Form):
    """Null lifts a limit."""

    total_timeout: TimeLimit = Field(600, description="Seconds for the run, less the waits for people.")
    step_timeout: TimeLimit = Field(
        120, description="Seconds for a step, less the waits for slots or people."
    )
    tool_timeout: TimeLimit = Field(30, description="Seconds for a call of a tool that sets none itself.")
    max_parallel: CountLimit = Field(32, description="Steps that execute at once.")
    max_replans: Annotated[Count | None, "null_lifts"] = Field(3, description="Replans in the whole run.")
    max_rounds: CountLimit = Field(8, description="Rounds of steps that the planner adds under `more`.")
    max_turns: CountLimit = Field(10, description="Model turns of one step's sub-agent.")
    excerpt_chars: PositiveCount | None = Field(
        None, description="Characters of one output that a model is shown. Default: by its context window."
    )
    max_steps: CountLimit = Field(25, description="Steps in a plan or patch that a model writes.")
    retries: Annotated[Count | None, "null_lifts"] = Field(
        2, description="Further tries of a model or tool call after a transient fault."
    )
    max_tokens: CountLimit = Field(None, description="Input and output tokens of the whole run.")
    max_cost: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="US dollars for the whole run."
    )

    def chosen_timeouts(self) -> dict[str, float | None]:
        """`total_timeout` and `step_timeout`, if they were set, even to their defaults."""
        return self.model_dump(include={"total_timeout", "step_timeout"}, exclude_unset=True)


class Specialist(Form):
    """A named agent to which steps can be assigned."""

    instructions: str = Field("", description="What it is good at and how it works. The planner reads this.")
    tools: Names | None = Field(None, description="The only tools that it may call. Default: all.")
    model: ModelChoice = Field(None, description="Its own model. Default: the executor's.")
    max_turns: PositiveCount | None = Field(None, description="Its own `limits.max_turns`.")
    choose_tools: str | None = Field(
        None, description="A tool that is called before each turn, and names the tools allowed in that turn."
    )


class Reflection(Form):
    """Checks by a model, each of which costs calls. `true` turns all three on."""

    plan: bool = Field(False, description="A critic reviews the plan before it runs.")
    steps: bool = Field(False, description="A verifier checks each output against its `expected_output`.")
    answer: bool = Field(False, description="The answer is checked against the goal, which may add steps.")
    rounds: PositiveCount = Field(3, le=50, description="Rounds of each check at most.")


def _all_or_none(value: Any) -> Any:
    return dict.fromkeys(("plan", "steps", "answer"), value) if isinstance(value, bool) else value


def _as_lines(value: Any) -> Any:
    return "\n".join(value) if isinstance(value, list) and all(type(line) is str for line in value) else value


class Goal(ToolKeys, MemoryKeys):
    """What to achieve, with which tools and models, and within which limits."""

    schema_url: str | None = Field(None, alias="$schema", exclude=True, description="For editors; not used.")
    goal: str = Field(description="What to achieve.")
    context: Any = Field(None, description="Any JSON. Models see it, and `{{context.x}}` refers to it.")
    instructions: Annotated[str, BeforeValidator(_as_lines, str | list[str])] = Field(
        "", description="Standing rules for every model of the run: a text, or a list of lines."
    )
    skills: Names = Field(
        default_factory=list, description="Folders with a SKILL.md, or folders of such folders."
    )
    now: str | None = Field(
        None,
        description="The date that models and code take as today, such as `2024-03-01T09:00`. For tests.",
    )
    model: ModelChoice = Field(None, description="A model's name, its settings, or either of these by role.")
    limits: Limits = Field(default_factory=Limits, description="Timeouts, counts and budgets.")
    schedule: Schedule = Field("eager", description="When a step may start.")
    replan: Literal["dependents", "always", "never"] = Field(
        "dependents", description="Which failed steps go to the replanner."
    )
    atomic: bool = Field(False, description="All or nothing: a run that falls short undoes its effects.")
    output_schema: OutputSchema = Field(None, description="JSON Schema that the answer must fit.")
    expect: str | None = Field(
        None, description="A Python expression over the answer, as `output`. If false, the run is partial."
    )
    untrusted: Sources = Field(
        False,
        description="Where strangers' text comes from: tools, and `context.FIELD`. "
        "`true` means the web, file, table, document and MCP tools.",
    )
    survey: bool | Literal["values"] = Field(
        True,
        description="Show the planner the workspace's files and its tables' columns. "
        '`"values"` adds a few values of each column.',
    )
    survey_omits: Names = Field(
        default_factory=list, description="Files that the survey leaves out. `--inputs` adds its own."
    )
    plan: Plan | None = Field(None, description="A ready plan. The planner is not called.")
    reuse_plan: bool | PlanReuse = Field(
        False, description="Plan from the context's types, not its values, and keep the plan for later runs."
    )
    resources: dict[str, PositiveCount] = Field(
        default_factory=dict, description="Slots of the resources that steps name in `locks`. Default: one."
    )
    agents: dict[str, Specialist] = Field(default_factory=dict, description="Named specialists.")
    review: bool = Field(False, description="A person approves, edits or rejects the plan and each replan.")
    reflect: Annotated[Reflection, BeforeValidator(_all_or_none)] = Field(
        default_factory=Reflection, description="Checks of the plan, the outputs and the answer by a model."
    )

    _workspace: Path | None = PrivateAttr(None)
    _source: Path | None = PrivateAttr(None)

    @field_validator("goal")
    @classmethod
    def _not_blank(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("the goal is empty")
        return text

    @field_validator("now")
    @classmethod
    def _a_moment(cls, text: str | None) -> str | None:
        try:
            if text is not None:
                datetime.fromisoformat(text).astimezone()
        except (ValueError, OverflowError, OSError):
            raise ValueError(
                f"expected a date such as 2024-03-01 or 2024-03-01T09:00, not {text!r:.60}"
            ) from None
        return text

    def clock(self, started: RunStarted | None) -> datetime:
        """The moment that a run's models and code take as the present: `now`, else the run's start."""
        if self.now is None:
            return (datetime.fromtimestamp(started.created) if started else datetime.now()).astimezone()
        moment = datetime.fromisoformat(self.now)
        return moment if moment.tzinfo else moment.astimezone()

    @property
    def workspace(self) -> Path:
        """Where relative paths start and tools work: the goal file's folder, else the current one."""
        return self._workspace or Path.cwd()

    @property
    def open_agents(self) -> dict[str, Specialist]:
        """Those to which a model may assign steps. A name like `review/writer` belongs to a pattern."""
        return {name: agent for name, agent in self.agents.items() if "/" not in name}

    @property
    def source(self) -> Path | None:
        return self._source

    def to_stored(self) -> dict[str, Any]:
        """`to_dict`, with each timeout that was set: one that was not is lifted for a local model."""
        data = self.to_dict()
        if chosen := self.limits.chosen_timeouts():
            data["limits"] = {**data.get("limits", {}), **chosen}
        return data

    def located(self, workspace: Path, source: Path | None = None) -> Self:
        """A copy that works in another folder."""
        goal = self.model_copy()
        goal._workspace, goal._source = workspace.resolve(), source
        return goal
