import pytest

from goalgraph import tool
from goalgraph.server import schemas
from goalgraph.server.access import AccessRules
from goalgraph.testing import ScriptedModel
from tests.support.cli import goalgraph, write_goal
from tests.support.served import TOKEN, Gate, served

SUM = {"id": "sum", "tool": "calculator", "args": {"expression": "6*7"}}
HOLD = {"id": "hold", "tool": "hold"}
SEND = {"id": "send", "tool": "send", "args": {"to": "ann"}}


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def sent():
    return []


@pytest.fixture
def tools(gate, sent):
    @tool(idempotent=True)
    async def hold() -> str:
        """Wait for the test."""
        await gate.passed()
        return "let go"

    @tool(permission="dangerous")
    async def send(to: str) -> str:
        """Send something."""
        sent.append(to)
        return f"sent to {to}"

    return ["calculator", hold, send]


@pytest.fixture
def client(tmp_path, tools):
    with served(tmp_path, tools=tools) as client:
        yield client


def test_the_bodies_are_those_of_the_command_line(client):
    reply = client.start(SUM)
    run_id = reply.json()["run_id"]
    assert (reply.status_code, reply.headers["location"]) == (202, f"/runs/{run_id}")
    result = client.until(run_id, lambda result: result["status"] == "succeeded")

    assert result["answer"] == 42
    for path, command, shape in [
        (f"/runs/{run_id}", ["show", run_id], schemas.Result),
        (f"/runs/{run_id[:6]}/steps/sum", ["show", run_id, "sum"], schemas.StepResult),
        ("/runs/last/history", ["history", run_id], schemas.Revision),
        ("/runs", ["runs"], schemas.RunSummary),
        ("/runs/last/why", ["why", run_id], None),
    ]:
        body = client.get(path).json()
        assert body == goalgraph(*command, "--json").json
        if shape:
            shape.model_validate(body[0] if isinstance(body, list) else body)
    assert client.get("/runs/last/graph").text == goalgraph("graph", "last", "--format", "mermaid").stdout
    assert client.get("/runs/last/graph?format=svg").headers["content-type"] == "image/svg+xml"


def test_a_run_of_the_command_line_can_be_answered_but_not_rewritten(client, tmp_path):
    waiting = goalgraph("run", write_goal(tmp_path, {"id": "q", "ask": "Which?"}), "--json").json
    assert [run["run_id"] for run in client.get("/runs?status=waiting").json()] == [waiting["run_id"]]
    assert client.get("/runs?search=nothing+like+it").json() == []
    assert client.post("/runs/last/inform", json={"text": "Do something else"}).status_code == 403
    assert client.post("/runs/last/approve", json={"edit": {}}).status_code == 403
    result = client.post("/runs/last/answer?wait=true", json={"text": "This"}).json()
    assert (result["status"], result["answer"]) == ("succeeded", "This")


def test_events_arrive_live_and_go_on_from_the_last_id(client, gate):
    run_id = client.start(HOLD).json()["run_id"]
    first = []
    for event in client.events(run_id):
        first.append(event)
        if event["event"] == "tool_called":
            break
    rest = client.events(run_id, after=first[-1]["id"])
    gate.open()
    events = [*first, *rest]

    assert [int(event["id"]) for event in events] == list(range(1, len(events) + 1))
    assert [event["data"] for event in events] == [event["data"] for event in client.events(run_id)]
    assert events[-1]["data"]["type"] == "run_finished"
    assert (
        client.get(f"/runs/{run_id}/events", headers={"Last-Event-ID": events[-1]["id"]}).status_code == 204
    )


def test_a_reader_who_leaves_a_long_backlog_is_let_go(client, caplog):
    run_id = client.start(SUM | {"for_each": list(range(200))}, wait=True).json()["run_id"]
    assert next(client.events(run_id))["id"] == "1"
    assert client.get("/health").json() == {"status": "ok"}
    assert [entry.message for entry in caplog.records if entry.name == "asyncio"] == []


def test_streamed_text_has_no_id(tmp_path, gate):
    async def answer(request):
        await gate.passed()
        return "An answer that is longer than one piece."

    with served(tmp_path, model=ScriptedModel(planner={"steps": [SUM]}, synthesizer=answer)) as client:
        events = []
        for event in client.events(client.start().json()["run_id"]):
            events.append(event)
            gate.open()
    pieces = [event for event in events if event["event"] == "text_streamed"]
    assert "".join(piece["data"]["text"] for piece in pieces) == "An answer that is longer than one piece."
    assert not any("id" in piece for piece in pieces)


def test_approving_with_an_edit_and_rejecting(client, sent):
    waiting = client.start(SEND, wait=True).json()
    schemas.Result.model_validate(waiting)
    assert (waiting["status"], waiting["waiting"][0]["args"], sent) == ("waiting", {"to": "ann"}, [])
    assert client.post("/runs/last/approve", json={"edit": {"too": "bo"}}).status_code == 400
    result = client.post("/runs/last/approve?wait=true", json={"edit": {"to": "bo"}}).json()
    assert (result["answer"], sent) == ("sent to bo", ["bo"])
    assert client.post("/runs/last/approve").status_code == 409

    client.start(SEND, wait=True)
    result = client.post("/runs/last/reject?wait=true", json={"reason": "not today"}).json()
    assert (result["status"], sent) == ("failed", ["bo"])
    assert "not today" in result["steps"][0]["error"]


def test_an_edited_plan_is_held_to_the_limits(client):
    client.start(SUM, review=True, wait=True)
    reply = client.post("/runs/last/approve", json={"edit": {"steps": [SUM | {"timeout": "1h"}]}})
    assert (reply.status_code, reply.json()["faults"]) == (
        403,
        ["step 'sum': timeout: the operator allows at most 120"],
    )
    assert client.post("/runs/last/approve?wait=true").json()["answer"] == 42


def test_an_idempotency_key_starts_one_run(client):
    key = {"Idempotency-Key": "order-17"}
    first, second = client.start(SUM, headers=key), client.start(SUM, headers=key)
    assert (first.status_code, second.status_code) == (202, 200)
    assert first.json()["run_id"] == second.json()["run_id"]
    assert client.start(HOLD, headers=key).status_code == 409
    assert len(client.get("/runs").json()) == 1


def test_runs_queue_and_then_are_refused(tmp_path, tools, gate):
    with served(tmp_path, tools=tools, max_runs=1, capacity=3) as client:
        running = client.start(HOLD).json()["run_id"]
        queued = client.start(SUM, headers={"Idempotency-Key": "k"}).json()["run_id"]
        doomed = client.start(SUM).json()["run_id"]
        refused = client.start(SUM)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
        assert client.start(SUM, headers={"Idempotency-Key": "k"}).json()["run_id"] == queued

        client.until(running, lambda result: result["steps"][0]["status"] == "running")
        assert client.get(f"/runs/{queued}").json()["steps"][0]["status"] == "pending"
        assert client.post(f"/runs/{doomed}/cancel").json()["status"] == "cancelled"
        gate.open()
        assert client.until(queued, lambda result: result["status"] != "running")["answer"] == 42
        assert client.start(SUM).status_code == 202


def test_each_token_has_its_own_rate_and_can_always_cancel(tmp_path, tools):
    with served(tmp_path, tools=tools, access=AccessRules([TOKEN, "other"], rate=(2, 3600))) as client:
        replies = [client.start(HOLD) for _ in range(3)]
        assert [reply.status_code for reply in replies] == [202, 202, 429]
        assert 0 < int(replies[2].headers["retry-after"]) <= 3600
        assert client.post("/runs/last/cancel").json()["status"] == "cancelled"
        assert client.start(SUM, headers={"Authorization": "Bearer other"}).status_code == 202


def test_mistakes_get_an_error_that_names_the_cause(client):
    client.start(SUM, wait=True)
    for reply, status, words in [
        (client.post("/runs", content=b'{"goal": '), 400, "line 1"),
        (client.post("/runs", content=b"[" * 5000), 400, "100"),
        (client.post("/runs"), 400, "'goal' is missing"),
        (client.start(gaol=1), 400, "did you mean 'goal'"),
        (client.start(SUM | {"depends_on": ["sum"]}), 400, "sum"),
        (client.start(SUM, allow=["send"]), 403, "only the operator"),
        (client.get("/runs/nothing"), 404, "no run 'nothing'"),
        (client.get("/runs/nothing/events"), 404, "no run 'nothing'"),
        (client.get("/runs/last/steps/sun"), 400, "did you mean 'sum'"),
        (client.get("/runs/last/graph?format=png"), 400, "mermaid"),
        (client.get("/runs/last/graph?revision=2"), 400, "no revision 2"),
        (client.get("/runs/last/events", headers={"Last-Event-ID": "x"}), 400, "last-event-id"),
        (client.get("/runs?limit=-1"), 400, "limit"),
        (client.post("/runs/last/approve", json={"stepp": "a"}), 400, "did you mean 'step'"),
        (client.post("/runs/last/cancel"), 409, "already ended"),
        (client.get("/nowhere"), 404, "Not Found"),
    ]:
        error = schemas.Error.model_validate(reply.json())
        assert reply.status_code == status, error
        assert words in " ".join([error.error, *error.faults])
    assert len(client.get("/runs").json()) == 1


def test_the_openapi_document_is_whole(client):
    document = client.get("/openapi.json").json()

    def references(part):
        if isinstance(part, dict) and "$ref" in part:
            yield part["$ref"].removeprefix("#/components/schemas/")
        for child in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
            yield from references(child)

    assert (
        {"Goal", "Step", "Result", "Approval"}
        <= set(references(document))
        <= set(document["components"]["schemas"])
    )
    actions = [
        "history",
        "graph",
        "events",
        "why",
        "cancel",
        "approve",
        "reject",
        "answer",
        "inform",
        "resume",
    ]
    assert {"/runs", "/runs/{run}", *(f"/runs/{{run}}/{name}" for name in actions)} <= set(document["paths"])
