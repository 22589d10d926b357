import pytest

from goalgraph.server import access
from goalgraph.server.access import AccessRules
from tests.support.served import TOKEN, served

NO_TOKEN = {"Authorization": ""}


@pytest.fixture
def client(tmp_path):
    with served(tmp_path, access=AccessRules([TOKEN], hosts=["Goals.example"])) as client:
        yield client


def test_every_route_with_data_needs_the_token(client):
    paths = client.get("/openapi.json", headers=NO_TOKEN).json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods if path != "/health"]
    for method, path in [*routes, ("get", "/offer"), ("get", "/runs/last/view")]:
        for given in ("", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer é".encode()):
            reply = client.request(method, path, headers={"Authorization": given})
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer"), path

    assert client.get(f"/runs?token={TOKEN}", headers=NO_TOKEN).status_code == 200
    assert client.post(f"/runs?token={TOKEN}", json={"goal": "x"}, headers=NO_TOKEN).status_code == 401
    page = client.get("/", headers=NO_TOKEN)
    assert (page.status_code, page.headers["x-frame-options"]) == (200, "DENY")
    assert TOKEN not in page.text


def test_host_and_origin(client):
    """These are only header values: every request goes to the test's own port."""
    for host, status in {
        "localhost:1": 200,
        "[::1]:1": 200,
        "goals.example": 200,
        "other.example": 403,
        "localhost.other.example": 403,
        "other.example@localhost": 403,
        "192.0.2.1": 403,
        "[": 403,
    }.items():
        assert client.get("/runs", headers={"Host": host}).status_code == status, host
    for origin, status in {
        client.url: 200,
        "https://goals.example": 200,
        "http://127.0.0.1:1": 403,
        "http://other.example": 403,
        "null": 403,
    }.items():
        reply = client.get("/runs", headers={"Origin": origin})
        assert reply.status_code == status, origin
        assert "access-control-allow-origin" not in reply.headers


def test_a_body_over_the_limit_is_refused_with_or_without_a_length(client, monkeypatch):
    monkeypatch.setattr(access, "MAX_GOAL_BYTES", 1000)
    assert client.post("/runs", content=b" " * 1001).status_code == 413
    assert client.post("/runs", content=iter([b" " * 600] * 2)).status_code == 413
