"""Documents, memory and follow-ups as a run meets them."""

import asyncio
import json
import os
import sys
import threading
from pathlib import Path

import pytest

from goalgraph import Context, Engine, Goal, InputError, run, tool
from goalgraph.memory.run_memory import open_memory
from goalgraph.testing import ScriptedModel, call
from tests.support.documents import pdf, slides, word, write

FILES = {
    "docs/ferry.md": "# Ferry\n\nThe ferry takes 35 minutes.\n",
    "docs/train.txt": "The train takes 50 minutes.",
}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch, isolated_environment):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GOALGRAPH_EMBEDDINGS", "none")
    write(tmp_path, FILES)


def searching(query="ferry", answer=None, documents="docs", k=5, **keys):
    steps = [{"id": "s", "tool": "search_documents", "args": {"query": query, "k": k}}]
    return {"goal": "How long?", "documents": documents, "plan": {"steps": steps, "answer": answer}, **keys}


def sources(goal, **options):
    result = run(goal, **options)
    assert result.ok, result.stop_reason
    return [passage["source"] for passage in result.steps["s"].output]


def test_a_folder_is_searched_without_its_secrets_and_what_is_skipped_is_named(tmp_path):
    secrets = (".env", "docs/prod.env", "docs/.git/config", "docs/id_rsa", "docs/credentials.json")
    write(tmp_path, {**dict.fromkeys(secrets, "minutes"), "docs/a.psd": "minutes", "docs/bad.pdf": "minutes"})
    (tmp_path / "docs" / "link.txt").symlink_to(tmp_path / ".env")
    result = run(searching("minutes"))
    assert sorted(hit["source"] for hit in result.answer) == ["docs/ferry.md:3", "docs/train.txt:1"]
    other_kind, unreadable = result.warnings
    assert other_kind.endswith(": docs/a.psd")
    assert unreadable.startswith("docs/bad.pdf: skipped: it is not a readable PDF")


@pytest.mark.parametrize("documents", ["**/*.md", "docs/*.md", ["docs/ferry.md", "./docs\\ferry.md"]])
def test_patterns_and_repeated_names(documents):
    assert sources(searching("minutes", documents=documents)) == ["docs/ferry.md:3"]


def test_bad_entries_are_refused_together_before_anything_runs(tmp_path):
    write(tmp_path, {".env": "KEY=1"})
    with pytest.raises(InputError) as refusal:
        run(searching(documents=["docs/fery.md", ".env", ""]))
    missing, secret, empty = refusal.value.faults
    assert "did you mean 'docs/ferry.md'" in missing
    assert "hidden" in secret
    assert "empty" in empty


@pytest.mark.anyio
async def test_only_the_owners_goal_may_name_documents_outside_its_folder(tmp_path):
    (tmp_path / "work").mkdir()
    goal = Goal.read(searching(documents="../docs")).located(tmp_path / "work")
    async with Engine() as engine:
        assert (await (await engine.start(goal)).result()).answer[0]["source"] == "docs/ferry.md:3"
        with pytest.raises(InputError, match="outside the workspace"):
            await engine.start(goal, load_code=False)


def test_the_store_is_not_indexed_though_it_is_in_the_folder(tmp_path):
    write(tmp_path, {"store/note.txt": "ferry"})
    for _ in range(2):
        result = run(searching(documents="."), store=tmp_path / "store")
        assert ([hit["source"] for hit in result.answer], result.warnings) == (["docs/ferry.md:3"], [])


def test_without_a_store_documents_work_and_memory_is_refused():
    assert sources(searching(), store=None) == ["docs/ferry.md:3"]
    with pytest.raises(InputError, match="give it a `store`"):
        run(searching(memory="m"), store=None)
    assert not list(Path(os.environ["GOALGRAPH_HOME"]).iterdir())


def test_without_the_extra_it_says_keywords_alone_unless_a_model_was_asked_for(monkeypatch):
    monkeypatch.delenv("GOALGRAPH_EMBEDDINGS")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    result = run(searching())
    assert result.answer[0]["title"] == "Ferry"
    assert "keywords alone" in result.warnings[0]
    with pytest.raises(InputError, match="`memory` extra"):
        run(searching(embeddings="local"))


@pytest.mark.anyio
async def test_progress_arrives_on_the_loop_and_checking_a_goal_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("goalgraph.memory.run_memory._QUIET_SECONDS", 0)
    goal, reports = Goal.read(searching(memory="m")), []
    async with open_memory(goal, tmp_path / "home", prepare=False) as attached:
        names = [offered.name for offered in attached.tools]
    assert names == ["search_documents", "remember", "recall", "update_memory", "forget"]
    assert not (tmp_path / "home").exists()

    def progress(text, fraction):
        reports.append((text, fraction, threading.current_thread()))

    async with open_memory(goal, tmp_path / "home", progress=progress):
        await asyncio.sleep(0)
    assert reports == [("Reading documents", done, threading.current_thread()) for done in (0, 0.5, 1)]


def test_a_model_rewrites_the_query_and_reranks():
    def executor(request):
        if "other wordings" in request.text:
            return {"queries": ["ferry minutes", 7]}
        assert request.text.index("35 minutes") < request.text.index("50 minutes")
        return {"order": [1, 99, 1]}

    goal = searching("boat", "{{s}}", search={"rewrite": True, "rerank": True})
    assert sources(goal, model=ScriptedModel(executor=executor)) == ["docs/train.txt:1", "docs/ferry.md:3"]


@pytest.mark.parametrize("model", ["none", ScriptedModel(executor="I can't.")])
def test_the_search_stands_if_rewriting_fails(model):
    result = run(searching(answer="{{s[0].title}}", search={"rewrite": True}), model=model)
    assert result.answer == "Ferry"
    assert result.warnings[0].startswith("Searched without `rewrite`")


@pytest.mark.parametrize(
    "answer",
    [
        "35 minutes [docs/ferry.md:3].",
        "35 minutes [Source: docs/ferry.md], see x[0], [sic] and [a page](https://example.org/a.html).",
        "Not in the documents.",
    ],
)
def test_a_founded_answer_passes(answer):
    model = ScriptedModel(synthesizer=[answer])
    assert (run(searching(), model=model).answer, len(model.requests)) == (answer, 1)
    assert "square brackets" in model.requests[0].text


@pytest.mark.parametrize(
    ("draft", "fault"),
    [
        ("50 minutes [docs/train.txt:1].", "[docs/train.txt:1] is cited, but no search returned it"),
        ("35 [docs/ferry.md:3; docs/ferry.md:9].", "[docs/ferry.md:9] is cited"),
        ("35 [docs/ferry.md:3], as [made up.pdf:p2] says.", "[made up.pdf:p2] is cited"),
        ("35 [docs/ferry.md:3], or 20 (docs/plane.md:1).", "[docs/plane.md:1] is cited"),
        ("35 [docs/ferry.md:3], or 20 (Source: made up.pdf, p. 2).", "[made up.pdf:p2] is cited"),
        ("35 [docs/ferry.md:3], or 20 (terms.docx).", "[terms.docx] is cited"),
        ("35 (docs/ferry.md:9).", "[docs/ferry.md:9] is cited"),
        ("35 [docs/ferry.md:3]、20（docs/plane.md:1）", "[docs/plane.md:1] is cited"),
        ("35 [docs/ferry.md:3]. docs/plane.md:1 says 20.", "[docs/plane.md:1] is cited"),
        ("35 minutes [1].", "cites no passage"),
    ],
)
def test_an_unfounded_answer_goes_back(draft, fault):
    model = ScriptedModel(synthesizer=[draft, "35 minutes [docs/ferry.md:3]."])
    result = run(searching(), model=model)
    assert (result.status, result.answer) == ("succeeded", "35 minutes [docs/ferry.md:3].")
    assert fault in model.requests[1].messages[-1]["content"]


@pytest.mark.parametrize(
    "answer",
    ["35 (docs/ferry.md:3).", "35 (as stated in docs/ferry.md, line 3) by open('a.csv') (v1.2, 10:30)."],
)
def test_a_true_citation_in_round_brackets_passes(answer):
    assert run(searching(), model=ScriptedModel(synthesizer=[answer])).answer == answer


def test_documents_of_every_kind_are_cited_without_the_path_to_their_folder(tmp_path):
    for owner in ("anna", "ben"):
        (folder := tmp_path / "private" / owner / "papers").mkdir(parents=True)
        (folder / "a.pdf").write_bytes(pdf("Cover", "A cost-\neffective inter-\nnational toll"))
    (folder / "b.docx").write_bytes(word("Intro", "A toll"))
    (folder / "c.pptx").write_bytes(slides("Cover", "", "The toll"))
    (tmp_path / "work").mkdir()
    given = [str(tmp_path / "private" / owner / "papers") for owner in ("anna", "ben")]
    found = sources(searching("toll", documents=given), workspace=tmp_path / "work")
    assert sorted(found) == [
        "papers-2/a.pdf:p2",
        "papers-2/b.docx:1",
        "papers-2/c.pptx:p3",
        "papers/a.pdf:p2",
    ]
    for query in ("international", "cost-effective"):
        found = sources(searching(query, documents=given[0]), workspace=tmp_path / "work")
        assert found == ["papers/a.pdf:p2"]


def test_an_answer_that_stays_unfounded_is_no_success():
    result = run(searching(), model=ScriptedModel(synthesizer="Two hours [docs/plane.md:1]."))
    assert result.status == "partial"
    assert "[docs/plane.md:1] is cited" in result.stop_reason


def test_a_sub_agents_invented_citation_does_not_pass_through_a_template():
    goal = {"goal": "How long?", "documents": "docs"}
    goal["plan"] = {"steps": [{"id": "a", "description": "Find out."}], "answer": "{{a}}"}
    model = ScriptedModel(
        steps={"a": [call("search_documents", query="ferry"), "35 [docs/train.txt:1]"]},
        synthesizer="35 [docs/ferry.md:3]",
    )
    assert run(goal, model=model).answer == "35 [docs/ferry.md:3]"


def test_sources_in_a_structured_answer_are_checked():
    good = {"minutes": 35, "sources": ["docs/ferry.md:3"]}
    model = ScriptedModel(synthesizer=[{**good, "sources": ["docs/train.txt:1"]}, good])
    assert run(searching(output_schema={"type": "object"}), model=model).answer == good


def test_file_names_with_commas_and_brackets_are_cited_whole(tmp_path):
    write(tmp_path, {"docs/fares, old [v2].txt": "A zone costs 4."})
    good = "4 [docs/fares, old [v2].txt:1]"
    model = ScriptedModel(synthesizer=["4 [docs/fares, old [v2].txt:8]", good])
    assert run(searching("zone"), model=model).answer == good


def calling(name, space="shop", **args):
    return run({"goal": "Chore", "memory": space, "plan": [{"id": "s", "tool": name, "args": args}]})


def test_facts_through_the_tools_outlive_the_run():
    fact = calling("remember", text="Prices are in euros.").answer
    assert calling("remember", text="prices are in euros").answer["merged"]
    assert calling("recall", "other", query="prices").answer == []
    assert "has no fact" in calling("forget", "other", id=fact["id"]).steps["s"].error
    calling("update_memory", id=fact["id"], text="Prices are in francs.")
    assert [found["text"] for found in calling("recall", query="prices").answer] == ["Prices are in francs."]
    calling("forget", id=fact["id"])
    assert calling("recall", query="prices").answer == []


def test_memory_is_off_unless_the_goal_names_a_space():
    assert run(searching()).ok
    assert not (Path(os.environ["GOALGRAPH_HOME"]) / "memory.db").exists()
    with pytest.raises(InputError, match="remember"):
        calling("remember", None, text="A fact.")


@tool
def main_feed() -> int:
    """The price of tea."""
    raise RuntimeError("503 feed retired")


@tool
def old_feed() -> int:
    """The price of tea."""
    raise RuntimeError("410 gone")


@tool
def mirror() -> int:
    """The price of tea."""
    return 7


def price_step(name):
    return {"id": "price", "tool": name, "on_error": "fail"}


def pricing(first, *patches, goal="What is the price of tea today?", memory="shop", **options):
    """A run that plans the tool `first` and replans to each of `patches`. Also what its planner was told."""
    model = ScriptedModel(
        planner={"steps": [price_step(first)], "answer": "{{price}}"},
        replanner=[{"reason": f"Try {name}.", "steps": [price_step(name)]} for name in patches],
    )
    result = run(
        {"goal": goal, "memory": memory, **options}, tools=[main_feed, old_feed, mirror], model=model
    )
    return result, model.asked("planner")[0].text


def test_the_second_runs_planner_is_told_of_the_first_runs_failure_and_its_cure():
    first, told = pricing("main_feed", "mirror")
    assert (first.answer, first.revision) == (7, 2)
    assert "503" not in told

    second, told = pricing("mirror", goal="Find the price of green tea")
    assert "Failed: price: main_feed {}\n  Error: RuntimeError: 503 feed retired\n" in told
    assert "  Cure: Try mirror.\n    price: mirror {}\n" in told
    (recalled,) = [note.data for note in second.record.notes if note.topic == "recalled"]
    assert [episode["run_id"] for episode in recalled["episodes"]] == [first.run_id]
    assert recalled["brief"] in told

    assert "503" not in pricing("mirror", memory="another")[1]
    assert "503" not in pricing("mirror", goal="Translate a poem")[1]


@pytest.mark.anyio
async def test_a_resumed_run_is_told_what_it_was_told_before():
    def remembering(text):
        return {
            "goal": "Chore",
            "memory": "shop",
            "plan": [{"id": "s", "tool": "remember", "args": {"text": text}}],
        }

    model = ScriptedModel(planner=[{"steps": [price_step("mirror")]}], synthesizer="7")
    async with Engine(tools=[mirror], model=model) as engine:
        await (await engine.start(remembering("Tea is sold loose."), model="none")).result()
        waiting = await (
            await engine.start({"goal": "Price of tea", "memory": "shop", "review": True})
        ).result()
        assert waiting.status == "waiting"
        await (await engine.start(remembering("Tea comes in bags now."), model="none")).result()
        assert (await (await engine.approve(waiting.run_id)).result()).ok
    told = model.asked("synthesizer")[0].text
    assert "sold loose" in told
    assert "in bags" not in told


def test_a_secret_reaches_neither_a_fact_nor_an_episode():
    secret = "sk-not-a-real-key-0123456789"
    steps = [{"id": "s", "tool": "remember", "args": {"text": f"The key is {secret}."}}]
    model = ScriptedModel(
        planner={"steps": steps, "answer": "Done."}, synthesizer={"facts": [f"Use {secret}."]}
    )
    goal = {"goal": f"Keep {secret}", "memory": {"space": "shop", "learn": True}}
    result = run(goal, model=model, deps={"api_key": secret})
    assert result.ok and "memory never keeps a secret" in result.warnings[0]
    kept = (Path(os.environ["GOALGRAPH_HOME"]) / "memory.db").read_bytes()
    assert b"The key is" in kept
    assert b"0123456789" not in kept


def test_a_patch_that_failed_too_is_no_cure():
    pricing("main_feed", "old_feed", "mirror")
    told = pricing("mirror")[1]
    assert told.count("Cure: Try mirror.") == 2
    assert "Try old_feed" not in told


def test_a_failure_without_a_cure_is_told_as_such():
    assert pricing("main_feed", replan="never")[0].status == "failed"
    assert "503 feed retired\n  No cure was found." in pricing("mirror")[1]


def test_smooth_runs_do_not_push_the_lesson_out():
    pricing("main_feed", "mirror", goal="Find the going price of a pot of tea")
    for day in range(15):
        pricing("mirror", goal=f"What is the price of tea today? ({day})")
    told = pricing("mirror")[1]
    assert told.count("Ended: succeeded") == 3
    assert "503 feed retired" in told


def test_a_sub_agents_way_round_a_failed_call_is_a_cure():
    model = ScriptedModel(steps={"a": [call("main_feed"), call("mirror"), "7"]})
    plan = {"steps": [{"id": "a", "description": "Get it."}], "answer": "{{a}}"}
    run({"goal": "Price of tea", "memory": "shop", "plan": plan}, tools=[main_feed, mirror], model=model)
    assert "503 feed retired\n  Cure:\n    mirror {}" in pricing("mirror")[1]


def test_facts_are_drawn_from_a_run_on_request_and_shown_to_later_planners():
    model = ScriptedModel(synthesizer={"facts": ["Tea is priced by the kilo.", "", 3]})
    goal = {"goal": "Look", "memory": {"space": "shop", "learn": True, "expire": "30d"}}
    result = run(
        {**goal, "plan": {"steps": [price_step("mirror")], "answer": "{{price}}"}},
        tools=[mirror],
        model=model,
    )
    assert result.record.notes[-1].text == "Remembered 1 fact in 'shop'"
    assert "Tea is priced by the kilo." in pricing("mirror")[1]


@tool
def echo(text: str) -> str:
    """The text."""
    return text


def echoing(goal, outputs, after=None, summary="", **keys):
    steps = [{"id": name, "tool": "echo", "args": {"text": text}} for name, text in outputs.items()]
    model = ScriptedModel(planner={"steps": steps, "answer": f"Answer to {goal}"}, synthesizer=summary)
    return run({"goal": goal, **keys}, tools=[echo], model=model, after=after), model


def follow_up_brief(result):
    return next(note.data["brief"] for note in result.record.notes if note.topic == "follow_up" and note.data)


def test_a_follow_up_sees_the_earlier_goal_answer_and_outputs_and_the_thread_before():
    first, _ = echoing("Count boats", {"boats": "41 boats"})
    second, model = echoing("And cars?", {"cars": "12 cars"}, first.run_id)
    (request,) = model.requests
    assert all(
        part in request.text for part in ("Its goal: Count boats", "Answer to Count boats", "41 boats")
    )
    (request,) = echoing("Add them", {"sum": "53"}, second.run_id)[1].requests
    assert all(part in request.text for part in ("Answer to Count boats", "Answer to And cars?", "12 cars"))


def test_a_follow_up_inherits_the_state_that_tools_wrote():
    @tool
    def count(context: Context) -> int:
        """How often it has been called."""
        context.state["calls"] = context.state.get("calls", 0) + 1
        return context.state["calls"]

    goal = {"goal": "Count", "plan": [{"id": "a", "tool": "count"}]}
    first = run(goal, tools=[count])
    assert [run(goal, tools=[count], after=after).answer for after in (first.run_id, None)] == [2, 1]


def test_long_outputs_are_summarised_within_the_budget():
    first, _ = echoing("Read", {"log": "noise " * 20_000, "total": "41 boats"})
    second, model = echoing("More", {"a": "x"}, first.run_id, "There were 41 boats.", follow_up_tokens=500)
    assert "41 boats" in model.asked("synthesizer")[0].text
    assert "There were 41 boats." in model.asked("planner")[0].text
    assert len(follow_up_brief(second)) <= 1500


@pytest.mark.parametrize("count", [1, 24])
def test_without_a_summary_they_are_cut_and_short_ones_stay_whole(count):
    outputs = {f"log{n}": "noise " * 2000 for n in range(count)}
    first, _ = echoing("Read " * 900, {**outputs, "total": "41 boats"})
    brief = follow_up_brief(echoing("More", {"a": "x"}, first.run_id, follow_up_tokens=600)[0])
    assert "41 boats" in brief
    assert len(brief) <= 1800


def test_a_follow_up_may_repeat_the_earlier_answers_citation():
    cited = "35 minutes [docs/ferry.md:3]."
    first = run(searching(), model=ScriptedModel(synthesizer=cited))
    second = run(searching("train"), model=ScriptedModel(synthesizer=[cited]), after=first.run_id)
    assert (second.status, second.answer) == ("succeeded", cited), second.stop_reason


@pytest.mark.slow
def test_a_provider_embeds_through_litellm(monkeypatch):
    from tests.support.documents import word_vectors
    from tests.support.model_server import ModelServer, Raw, error

    def embeddings(request):
        if request.body["model"] == "wrong" or request.body["input"] == ["train"]:
            return error(404, "no such model")
        vectors = word_vectors(request.body["input"], 32, {"boat": "ferry"}).tolist()
        data = [{"object": "embedding", "index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        usage = {"prompt_tokens": 1, "total_tokens": 1}
        return Raw(json.dumps({"object": "list", "model": "e", "data": data[::-1], "usage": usage}))

    with ModelServer(embeddings) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "loopback-key")
        assert sources(searching("boat", k=1, embeddings="openai/e", model="none")) == ["docs/ferry.md:3"]
        midway = run(searching("train", embeddings="openai/e", model="none"))
        assert midway.answer[0]["title"] == "train"
        assert midway.warnings[0].startswith("Searched by keywords alone")
        with pytest.raises(InputError, match=r"openai/wrong failed.*no such model"):
            run(searching(embeddings="openai/wrong"))
    assert server.requests[0].path == "/v1/embeddings"


def test_a_local_cross_encoder_reranks(tmp_path):
    """Its score is the sum of the token ids, and only "train" has an id other than 0."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    write(tmp_path, {"ranker/model.onnx": (Path(__file__).parent / "sum-of-token-ids.onnx").read_bytes()})
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "train": 1}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("ranker/tokenizer.json")
    found = run(searching("ferry minutes", search={"rerank": "local/ranker"})).answer
    assert [(hit["title"], hit["score"]) for hit in found] == [("train", 0.8808), ("Ferry", 0.5)]
    with pytest.raises(InputError, match="holds neither"):
        run(searching(search={"rerank": "local/docs"}))
