"""A web service that decides refunds. Its first request is planned, and all later ones reuse that plan.

uvicorn --app-dir examples/refund_service app:app
curl -X POST http://127.0.0.1:8000/orders/A-1/refund
"""

from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException, Request
from pydantic import BaseModel, Field

from goalgraph import Engine, InputError

GOAL = Path(__file__).with_name("goal.yaml")


class Decision(BaseModel):
    refunded: float = Field(ge=0, description="The amount that was paid back; 0 if none.")
    message: str


def create_app(**engine_options) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI):
        async with Engine(**engine_options) as engine:
            yield {"engine": engine}

    app = FastAPI(lifespan=lifespan)

    @app.post("/orders/{order}/refund")
    async def request_refund(
        order: str, request: Request, idempotency_key: Annotated[str | None, Header()] = None
    ) -> Decision:
        engine: Engine = request.state.engine
        try:
            handle = await engine.start(
                GOAL, context={"order": order}, output_type=Decision, key=idempotency_key
            )
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        result = await handle.result()
        if not result.ok:
            raise HTTPException(502, f"run {result.run_id} is {result.status}: {result.stop_reason}")
        return result.output

    return app


app = create_app()
