"""A secret that is also an ordinary word changes neither an approved call nor what a side effect writes."""

import pytest

from goalgraph import InputError
from tests.support.runs import ended
from tests.support.stage import step

pytestmark = pytest.mark.anyio

# A client refuses to send its own secrets to Temporal, so the word is put together in the run.
WORD = {"id": "word", "code": "'the ware' + 'house'"}
READ = step("read", "{{word}}")


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "warehouse")


def goal_of(*steps):
    return {"goal": "a test", "plan": {"steps": [WORD, *steps]}}


async def test_an_approval_never_sends_a_new_password_in_place_of_the_old(open_engine, stage, monkeypatch):
    async with open_engine() as engine:
        waiting = await ended(engine.start(goal_of(step("{{word}}", 1, tool="risky") | {"id": "send"})))
        assert waiting.waiting[0]["args"]["name"] == "the [redacted]"
        monkeypatch.setenv("DB_PASSWORD", "a-new-password")
        with pytest.raises(InputError, match="DB_PASSWORD has changed"):
            await engine.approve("last")
        monkeypatch.setenv("OLD_SECRET", "warehouse")
        assert (await ended(engine.approve("last"))).ok
    assert stage.calls == {"the warehouse": 1}


async def test_a_forced_resume_makes_no_call_that_lacks_its_secret(open_engine, stage, monkeypatch):
    steps = [{"id": "go", "ask": "Go?"}, step("send", "{{word}} {{go}}", tool="effect")]
    async with open_engine() as engine:
        await ended(engine.start(goal_of(*steps)))
        monkeypatch.setenv("DB_PASSWORD", "a-new-password")
        result = await ended(engine.answer("last", "yes", force=True))
    assert "could not be put back" in result.steps["send"].error and not stage.calls


async def test_an_edit_keeps_the_hidden_values_that_it_leaves_alone(open_engine, stage):
    async with open_engine() as engine:
        waiting = await ended(engine.start(goal_of(step("{{word}}", 1, tool="risky") | {"id": "send"})))
        shown = waiting.waiting[0]["args"]
        with pytest.raises(InputError, match="write it in full"):
            await engine.approve("last", edit={**shown, "name": "the big [redacted]"})
        result = await ended(engine.approve("last", edit={**shown, "value": 2}))
    assert result.steps["send"].output == 2 and stage.calls == {"the warehouse": 1}


@pytest.mark.parametrize(
    "write",
    [
        step("write", "To {{read}}", tool="effect"),
        {
            "id": "write",
            "tools": ["effect"],
            "code": "await call('effect', name='write', value=read.upper())",
        },
    ],
)
async def test_a_side_effect_is_not_given_a_redacted_result(drive, stage, write):
    result = await drive([WORD, READ, write])
    assert "hides a secret" in result.steps["write"].error and "write" not in stage.calls


@pytest.mark.parametrize(
    "steps",
    [
        [{"id": "back", "code": "read[::-1]"}, step("write", "{{back}}", tool="effect")],
        [{"id": "cut", "code": "[read[:7]]"}, step("write", "{{item}}", tool="effect", for_each="{{cut}}")],
        [
            {
                "id": "write",
                "tools": ["effect"],
                "code": "await call('effect', name='write', value=read[::-1])",
            }
        ],
        [
            {"id": "both", "steps": [{"id": "back", "code": "read[::-1]"}], "answer": "{{back}}"},
            step("write", "{{both}}", tool="effect"),
        ],
    ],
)
async def test_a_side_effect_waits_if_code_has_reworked_a_redacted_result(drive, stage, steps):
    result = await drive([WORD, READ, *steps, step("unrelated", tool="effect", depends_on=["read"])])
    assert result.status == "waiting" and "replaced by [redacted]" in result.waiting[0]["text"]
    assert stage.calls == {"read": 1, "unrelated": 1}
