"""The goal key `reuse_plan` in its long form."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from goalgraph.plan.fields import Form


class PlanReuse(Form):
    """What all inputs of a job have in common. `--inputs` works it out from its file."""

    fields: dict[str, Annotated[str, Field(max_length=2000)]] | None = Field(
        None,
        description="The type of each field of the context, such as `string` or `[{sku: string}]`. "
        "Default: as in this run's context.",
    )
    optional: list[str] = Field(default_factory=list, description="The fields that an input may lack.")
