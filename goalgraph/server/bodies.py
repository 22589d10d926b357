"""The bodies of requests, and how requests and replies are described in OpenAPI."""

from __future__ import annotations

from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field

from goalgraph.events import QuestionKind, RunStatus, StepStatus
from goalgraph.plan.fields import Form
from goalgraph.plan.loading import parse_data
from goalgraph.plan.steps import Names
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


class Cancellation(Form):
    reason: str = ""


async def read_body(request: Request, form: type[Body]) -> Body:
    """Read as a goal file is, with the same limits and messages. No body stands for `{}`."""

    def read(data: bytes) -> Body:
        return form.read(parse_data(data.strip() or b"{}", name="the request"), what="the request")

    body: Body = await in_thread(read, await request.body())
    return body


def takes(form: type[Form]) -> dict[str, Any]:
    """A route's `openapi_extra`. The app adds the schemas that these refer to."""
    schema = {"$ref": f"#/components/schemas/{form.__name__}"}
    required = any(field.is_required() for field in form.model_fields.values())
    return {"requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}}


class _Reply(BaseModel):
    """The fields that are always there. The replies are built elsewhere; a test holds them to these."""

    model_config = ConfigDict(extra="allow")


class Error(_Reply):
    error: str
    faults: list[str]


class Usage(_Reply):
    model_calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None


class StepResult(_Reply):
    id: str
    status: StepStatus
    output: Any
    error: str | None
    started: float | None
    finished: float | None


class Question(_Reply):
    id: str
    kind: QuestionKind
    step: str | None
    text: str
    tool: str | None
    args: dict[str, Any] | None


class Result(_Reply):
    run_id: str
    status: RunStatus
    stop_reason: str
    answer: Any
    revision: int
    seconds: float
    waiting: list[Question]
    usage: Usage
    steps: list[StepResult]


class RunSummary(_Reply):
    run_id: str
    status: RunStatus
    goal: str


class Trigger(_Reply):
    step: str
    error: str


class Revision(_Reply):
    revision: int
    trigger: Trigger | None
    reason: str
    added: list[str]
    changed: list[str]
    removed: list[str]
    kept: list[str]
