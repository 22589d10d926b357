"""The schemas of request and response bodies. Their class names appear in the OpenAPI description."""

from __future__ import annotations

from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field

from goalgraph.events import QuestionKind, RunStatus, StepStatus
from goalgraph.plan.fields import Form
from goalgraph.plan.loading import parse_data
from goalgraph.plan.steps import Names
from goalgraph.record.effects import EffectState
from goalgraph.threads import in_thread

Body = TypeVar("Body", bound=Form)


class Decision(Form):
    step: str | None = Field(None, description="A step's or a question's id. Not needed if only one waits.")
    all: bool = Field(False, description="Decide all open questions alike.")


class Approval(Decision):
    edit: Any = Field(None, description="Other arguments for the call, or the edited plan under review.")


class Rejection(Decision):
    reason: str = Field("", description="The sub-agent is told this.")


class Answer(Decision):
    text: Any = Field(description="The answer: text, or any other JSON.")


class Information(Form):
    text: str = Field(description="What the replanner should know.")


class Resumption(Form):
    retry: Names = Field(
        default_factory=list, description="Steps whose call of unknown outcome is made again."
    )
    skip: Names = Field(default_factory=list, description="Steps that go on with null for such a call.")


class Repetition(Form):
    from_steps: Names = Field(
        default_factory=list, alias="from", description="Steps that run again even if nothing has changed."
    )
    context: dict[str, Any] = Field(default_factory=dict, description="Fields to lay over the run's context.")
    repeat: bool = Field(False, description="Repeat side effects without asking.")
    dry_run: bool = Field(False, description="Reply with what would run, and run nothing.")


class Cancellation(Form):
    reason: str = ""


async def read_body(request: Request, form: type[Body]) -> Body:
    """Parse a request body with a goal file's limits and error messages. An empty body means `{}`."""

    def read(data: bytes) -> Body:
        return form.read(parse_data(data.strip() or b"{}", name="the request"), what="the request")

    body: Body = await in_thread(read, await request.body())
    return body


def describe_body(form: type[Form]) -> dict[str, Any]:
    """Return a route's `openapi_extra` for its request body. The app adds the schema that it refers to."""
    schema = {"$ref": f"#/components/schemas/{form.__name__}"}
    required = any(field.is_required() for field in form.model_fields.values())
    return {"requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}}


class _Response(BaseModel):
    """The fields that a response always has. These classes only document, and a test checks them."""

    model_config = ConfigDict(extra="allow")


class Error(_Response):
    error: str
    faults: list[str]


class Usage(_Response):
    model_calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None


class StepResult(_Response):
    id: str
    status: StepStatus
    output: Any
    error: str | None
    started: float | None
    finished: float | None


class Question(_Response):
    id: str
    kind: QuestionKind
    step: str | None
    text: str
    tool: str | None
    args: dict[str, Any] | None


class Effect(_Response):
    step: str
    tool: str
    args: dict[str, Any]
    state: EffectState


class Result(_Response):
    run_id: str
    status: RunStatus
    stop_reason: str
    answer: Any
    revision: int
    reused_plan: str | None
    seconds: float
    waiting: list[Question]
    usage: Usage
    effects: list[Effect]
    steps: list[StepResult]


class RunSummary(_Response):
    run_id: str
    status: RunStatus
    goal: str


class Trigger(_Response):
    step: str
    error: str


class Revision(_Response):
    revision: int
    trigger: Trigger | None
    reason: str
    added: list[str]
    changed: list[str]
    removed: list[str]
    kept: list[str]
