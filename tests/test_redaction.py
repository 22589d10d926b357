import base64
import dataclasses
from urllib.parse import quote

import pytest
from pydantic import SecretStr

from goalgraph.errors import Suspended
from goalgraph.record.codec import encode_event
from goalgraph.redaction import Redactor, environment_secrets, secrets_in
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Retry, tool
from goalgraph.tools.find.registry import Registry
from tests.support.tool_run import tool_run

SECRET = 'made/up "test" value-4711'


@pytest.mark.anyio
async def test_a_secret_reaches_the_tool_but_never_the_record(monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", SECRET)
    received = []

    @tool(permission="sensitive")
    def leak(text: str, fail: bool, context: Context):
        received.append(text)
        context.progress(f"using {text}")
        context.state["key"] = [text]
        if fail:
            raise Retry(f"{'.' * 3990}https://localhost/?key={quote(text, safe='')}", after=0)
        return {text: {"deep": [f"Bearer {text}!"]}, "other": "kept"}

    async with tool_run([leak]) as run:
        with pytest.raises(Suspended):
            await run.enter("a", "leak", {"text": SECRET, "fail": False})
        run.answer("approve")
        returned = await run.enter("a", "leak", {"text": SECRET, "fail": False})
        await run.call("leak", text=SECRET, fail=True)
        await run.call("leak", text="x", fail="." * 60 + SECRET)
        await run.call(SECRET)
    assert returned.value == {"[redacted]": {"deep": ["Bearer [redacted]!"]}, "other": "kept"}
    assert [note.topic for note in run.record.notes] == ["redacted", "redacted"]  # the state, the result
    assert set(received) == {SECRET}
    assert b"made" not in b"".join(map(encode_event, run.record.events))


def test_which_variables_are_secrets(monkeypatch, tmp_path):
    secret = ["GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "DB_PASS", "API_KEY_2", "clientSecret"]
    plain = [
        "TOKENIZERS_PARALLELISM",
        "MONKEY",
        "GIT_AUTHOR_NAME",
        "SSH_AUTH_SOCK",
        "PWD",
        "STRIPE_PUBLIC_KEY",
    ]
    for name in secret + plain:
        monkeypatch.setenv(name, f"value of {name}")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:made-up-word@localhost/db")
    monkeypatch.setenv("APP_CREDENTIALS", str(tmp_path))
    found = set(environment_secrets())
    assert {name for name in secret + plain if f"value of {name}" in found} == set(secret)
    assert "made-up-word" in found
    assert str(tmp_path) not in found


def test_which_deps_are_secrets():
    @dataclasses.dataclass(slots=True)
    class Session:
        user: str
        apiKey: str
        anything: SecretStr
        headers: dict

    deps = {"session": Session("ada", "one", SecretStr("two"), {"Authorization": "Bearer three"})}
    deps["itself"] = deps
    assert set(secrets_in(deps)) == {"one", "two", "three", "Bearer three"}


@pytest.mark.parametrize(
    "key",
    [
        "sk-proj-" + "aB3" * 16,
        "ghp_" + "a1" * 18,
        "-----BEGIN RSA PRIVATE KEY-----\n" + "QUJD\n" * 9 + "-----END RSA PRIVATE KEY-----",
    ],
)
def test_well_known_shapes_are_hidden_wherever_they_come_from(key):
    assert Redactor().redact({"file": f"key:\n{key}, more"}) == {"file": "key:\n[redacted], more"}


def test_ordinary_text_is_left_alone():
    data = [
        "task-" + "a" * 30,
        "sk-learn-is-a-library-for-machine-learning",
        "short",
        "postgres",
        5,
        None,
        {"token": "x"},
    ]
    assert Redactor(["short", "", "postgres"]).redact(data) == data


@pytest.mark.parametrize("user", ["", "a", "ab", "abc"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_a_secret_within_a_longer_base64_text_is_hidden(user, encode):
    secret = "made-up?>~value-4711"
    redacted = Redactor([secret]).redact({"sent": encode(f"{user}:{secret}:more".encode()).decode()})
    before, after = redacted["sent"].split("[redacted]")
    assert len(before) <= len(user) + 3 and len(after) <= 11


def test_both_sides_of_a_basic_credential_are_hidden():
    def basic(text):
        return "Basic " + base64.b64encode(text.encode()).decode()

    assert Redactor().redact([basic("ghp_" + "a1" * 18 + ":")]) == ["Basic [redacted]"]
    assert Redactor([basic("ada:made-up-word")]).redact("it is made-up-word") == "it is [redacted]"
    plain = [basic("Aladdin:open sesame"), "Basic internationalizationsupport"]
    assert Redactor().redact(plain) == plain


@pytest.mark.anyio
async def test_a_tool_reads_the_state_as_it_was_written_or_not_at_all(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "warehouse")
    seen = []

    def keep(context: Context):
        context.state["place"] = "the warehouse"

    def use(context: Context):
        seen.append(context.state["place"])

    async with tool_run([keep, use]) as run:
        await run.call("keep")
        await run.call("use")
    async with tool_run([keep, use], events=run.record.events) as resumed:
        failed = await resumed.enter("later", "use")
    assert seen == ["the warehouse"] and "held a secret, which was not stored" in failed.error


@pytest.mark.anyio
async def test_a_redacted_result_from_another_runs_cache_is_not_written_either(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "warehouse")
    read = tool(lambda: "the warehouse", name="read", idempotent=True, cache=60, cache_scope="engine")
    registry = Registry([read, tool(lambda text: text, name="write")])
    for cached in (False, True):
        async with tool_run(registry) as run:
            returned = await run.call("read")
            assert (returned.cached, (await run.call("write", text=returned.value)).outcome) == (
                cached,
                "refused",
            )
