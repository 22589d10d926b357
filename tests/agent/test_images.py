"""What a model is sent for an image, and what the journal keeps."""

import json
from io import BytesIO

import pytest
from PIL import Image

from goalgraph import arun, tool
from goalgraph.models.protocol import request_tokens
from goalgraph.testing import ScriptedModel, call
from goalgraph.tools.define.values import json_form
from tests.support.cli import goalgraph, goalgraph_process, write_goal
from tests.support.model_server import ModelServer
from tests.support.pictures import images_in, noise, opened, picture, uri

pytestmark = pytest.mark.anyio

PLAN = {"steps": [{"id": "look", "description": "Look"}], "answer": "{{look}}"}


@tool(idempotent=True)
def screenshot(n: int) -> bytes:
    """Takes a screenshot."""
    return picture((n, 0, 0))


async def look(model, context=None, tools=(), **keys):
    goal = {"goal": "Look", "plan": PLAN, "context": context, "replan": "never", **keys}
    return await arun(goal, model=model, tools=list(tools), store=None)


@pytest.mark.parametrize("traits", [{}, {"small": True, "native_tools": False}])
async def test_a_model_that_cannot_see_is_told_so_and_so_is_the_user(traits):
    model = ScriptedModel("I can't tell", **traits)
    result = await look(model, {"photo": picture()})
    [request], [warning] = model.requests, result.warnings
    assert "PNG, 8x6. Not shown: you can't see images" in request.text and "base64" not in repr(
        request.messages
    )
    assert '"vision": true' in warning


async def test_a_planner_that_cannot_see_is_told_who_can():
    planner, executor = ScriptedModel(PLAN), ScriptedModel("A cat", vision=True)
    planner.stands_in_for_all = executor.stands_in_for_all = False
    result = await look({"default": planner, "executor": executor}, uri(), plan=None)
    assert "a sub-agent can" in planner.requests[0].text and images_in(executor.requests[0]) == [uri()]
    assert (result.answer, result.warnings) == ("A cat", [])


@pytest.mark.parametrize("native_tools", [True, False])
async def test_old_screenshots_make_way_for_new_ones(native_tools):
    shots = range(1, 13)
    turns = [
        call("screenshot", n=n) if native_tools else {"tool": "screenshot", "args": {"n": n}} for n in shots
    ]
    model = ScriptedModel([*turns, "done"], vision=True, context_tokens=24_000, native_tools=native_tools)
    result = await look(model, uri("blue"), [screenshot], limits={"max_turns": 20})
    assert (result.answer, result.warnings) == ("done", [])
    for n, request in zip(shots, model.requests[1:], strict=True):
        first, *_, last = images_in(request)
        assert (first, last) == (uri("blue"), uri((n, 0, 0))) and request_tokens(request) < 18_000
    assert "Not shown: a request holds only 5" in model.requests[-1].text


async def test_too_many_images_at_once_are_not_dropped_in_silence():
    model = ScriptedModel("done", vision=True)
    result = await look(model, [uri((n, 0, 0)) for n in range(23)])
    assert len(images_in(model.requests[0])) == 20 and model.requests[0].text.count("Not shown") == 3
    assert "only 20 of 23" in result.warnings[0]


async def test_images_are_brought_into_a_form_that_providers_take():
    sideways = Image.Exif()
    sideways[0x0112] = 6
    given = [
        picture(size=(4000, 1000)),
        picture(kind="jpeg", exif=sideways),
        picture(kind="bmp"),
        noise(600),
        {"type": "image", "mime_type": "image/png", "base64": uri(kind="webp").partition(",")[2]},
        "data:image/svg+xml;base64,PHN2Zy8+",
        noise(600)[:800_000],
    ]
    model = ScriptedModel("done", vision=True)
    result = await look(model, given)
    [request] = model.requests
    sent = images_in(request)
    assert [(url[11 : url.index(";")], opened(url).size) for url in sent] == [
        ("png", (2000, 500)),
        ("jpeg", (6, 8)),
        ("png", (8, 6)),
        ("jpeg", (600, 600)),
        ("webp", (8, 6)),
    ]
    assert "4000x1000, scaled to 50%" in request.text and "SVG+XML. Not shown" in request.text
    assert "It is damaged" in request.text and len(result.warnings) == 2


async def test_a_model_passes_an_image_on_by_its_mark():
    @tool(idempotent=True)
    def width(image: bytes) -> int:
        """Measures an image."""
        return Image.open(BytesIO(image)).width

    def mark(request):
        return request.text[(start := request.text.index("[image ")) : request.text.index("]", start) + 1]

    model = ScriptedModel([lambda request: call("width", image=mark(request)), mark])
    result = await look(model, uri(), [width])
    assert "\n8\n" in model.requests[1].messages[-1]["content"] and result.answer == uri()


def test_a_tool_may_return_a_pillow_image():
    assert opened(json_form({"chart": Image.new("CMYK", (3, 2))})["chart"]).size == (3, 2)


def test_the_terminal_names_an_image_but_prints_an_answer_whole(tmp_path):
    (tmp_path / "a.png").write_bytes(picture())
    plan = {"steps": [{"id": "a", "tool": "read_file", "args": {"path": "a.png"}}], "answer": "{{a}}"}
    assert uri() in goalgraph("run", write_goal(tmp_path, plan=plan, model="none")).stdout
    shown = goalgraph("show", "last", "a").stdout
    assert "(a PNG image, 1 kB)" in shown and "base64" not in shown


@pytest.mark.slow
def test_the_command_line_takes_an_image_file(tmp_path):
    (tmp_path / "my cat.JPG").write_bytes(picture(kind="jpeg"))
    with ModelServer("A cat") as server:
        goal = {"goal": "Look", "plan": PLAN, "model": {**server.model, "vision": True}}
        (tmp_path / "goal.json").write_text(json.dumps(goal))
        flags = ["--context", f"photo=@{tmp_path / 'my cat.JPG'}", "--context", "user=@ada"]
        done = goalgraph_process("run", str(tmp_path / "goal.json"), *flags)
    assert done.code == 0
    assert uri(kind="jpeg") in json.dumps(server.requests[0].body) and "@ada" in server.requests[0].text
