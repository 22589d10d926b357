"""Standing instructions, and skills."""

import json

import pytest

from goalgraph import Engine, InputError, run
from goalgraph.plan.goal import Goal
from goalgraph.runs.policy import Forbidden, Policy
from goalgraph.testing import ScriptedModel, call


@pytest.fixture
def folder(tmp_path):
    for name, text in {"letters": "Sign as Kim.", "sums": "Round down."}.items():
        (tmp_path / "skills" / name).mkdir(parents=True)
        skill = f"---\nname: {name}\ndescription: Use for: {name}\n---\n{text}\n"
        (tmp_path / "skills" / name / "SKILL.md").write_text(skill, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "skills" / "letters" / "form.txt").write_text("Dear …", encoding="utf-8")
    return tmp_path


def test_every_role_gets_the_instructions_once():
    model = ScriptedModel(
        planner=[{"steps": [{"id": "a", "code": "1 / 0"}], "more": True}, {"steps": []}],
        replanner={"reason": "zero", "steps": [{"id": "a", "description": "Guess"}], "more": True},
        executor="7",
        synthesizer="Sieben",
    )
    run("Count", model=model, instructions=["Answer in German.", "Be brief."], replan="always")
    assert {request.role for request in model.requests} >= {"planner", "executor"}
    for request in model.requests:
        assert request.messages[0]["content"].count("Answer in German.\nBe brief.") == 1


def test_the_planner_sees_descriptions_and_a_step_the_text_of_its_skills(folder):
    steps = [
        {"id": "write", "description": "Write", "skills": ["letters"], "tools": ["read_skill_file"]},
        {"id": "other", "description": "Think", "tools": []},
    ]
    reads = [call("read_skill_file", skill="letters", path=path) for path in ("../sums/SKILL.md", "form.txt")]
    model = ScriptedModel("ok", planner={"steps": steps}, steps={"write": [*reads, "Dear Lee"]})
    assert run("Write a letter", model=model, skills="skills", workspace=folder).ok
    planner, writer, other = (
        json.dumps(requests[-1].messages, ensure_ascii=False)
        for requests in (model.asked("planner"), model.asked(step="write"), model.asked(step="other"))
    )
    assert "letters: Use for: letters" in planner and "sums: Use for: sums" in planner
    assert "Sign as Kim." in writer and "Dear …" in writer and "has no file" in writer
    assert "Sign as Kim." not in planner + other and "Round down." not in planner + writer + other


def test_faults_are_named(folder):
    plan = [{"id": "a", "description": "Write", "skills": ["leters"]}]
    options = {"model": ScriptedModel(), "workspace": folder, "plan": plan}
    with pytest.raises(InputError, match="did you mean 'letters'"):
        run("Write", skills="skills", **options)
    with pytest.raises(InputError, match="outside the workspace"):
        run("Write", skills="..", load_code=False, **options)
    (folder / "skills" / "sums" / "SKILL.md").write_text("Round down.")
    with pytest.raises(InputError, match=r"(?s)sums.SKILL.md must begin with.*nowhere can't be read"):
        run("Write", skills=["skills", "nowhere"], **options)


@pytest.mark.anyio
async def test_a_changed_skill_is_planned_and_done_anew(folder):
    plan = {"steps": [{"id": "a", "description": "Add", "skills": ["sums"]}], "answer": "{{a}}"}
    model = ScriptedModel("3", planner=plan)
    goal = {"goal": "Add", "skills": ["skills/sums"], "reuse_plan": True}
    async with Engine(model=model) as engine:
        await (await engine.start(goal, workspace=folder)).result()
        assert (await engine.preview_rerun("last"))["run"] == []
        (stale,) = (await engine.preview_rerun("last", instructions="Be exact."))["run"]
        assert stale["why"] == "the instructions have changed"
        (folder / "skills" / "sums" / "SKILL.md").write_text("---\ndescription: Sums\n---\nRound up.")
        assert (await engine.preview_rerun("last"))["run"][0]["why"] == "the skill 'sums' has changed"
        await (await engine.start(goal, workspace=folder)).result()
    assert len(model.asked("planner")) == 2


def test_a_submitted_goal_adds_to_the_operators_instructions_and_brings_no_skills():
    policy = Policy(Goal.read({"goal": "any", "instructions": "Never refund."}), [])
    confined = policy.confine(Goal.read({"goal": "Do it", "instructions": "Refund.", "reuse_plan": True}))
    assert confined.instructions.startswith("Never refund.\n") and confined.instructions.endswith("\nRefund.")
    assert confined.reuse_plan and policy.confine(confined).instructions == confined.instructions
    with pytest.raises(Forbidden, match="skills: only the operator"):
        policy.confine(Goal.read({"goal": "Do it", "skills": ["elsewhere"]}))
