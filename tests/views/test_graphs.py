import json
import shutil
import subprocess
from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph import events as ev
from goalgraph.errors import InputError
from goalgraph.views.graph import Box, graph_at
from goalgraph.views.layout import BOX_HEIGHT, lay_out
from goalgraph.views.notebook import notebook_html
from goalgraph.views.render import FORMATS, render_graph
from tests.support.needs import need
from tests.support.stories import AWKWARD_IDS, Story, awkward, diamond, fanned_out, node, replanned

SVG = "{http://www.w3.org/2000/svg}"


def test_the_text_graph():
    assert render_graph(diamond(), "text").splitlines() == [
        "Diamond",
        "4 steps in 3 levels",
        "",
        "✓    a *     done  1.00 s",
        "├─✓  quick   done  1.00 s  ← a",
        "✓ │  slow *  done  3.00 s  ← a",
        "✓─╯  z *     done  1.00 s  ← quick, slow",
        "",
        "* critical path   ← needs",
    ]


def test_a_wide_graph_is_listed_by_level():
    sources = [f"s{n}" for n in range(20)]
    text = render_graph(Story().plan(*map(node, sources), node("all", *sources)).record, "text")
    assert "level 2\n○  all *  ← s0, s1, s2, s3, s4, s5 and 14 more" in text


def test_each_revision_has_its_own_steps_statuses_and_marks():
    first, second = graph_at(replanned(), 1), graph_at(replanned(), 2)
    assert {box.id: box.status for box in first.boxes.values()} == {
        "a": "done",
        "b": "failed",
        "c": "pending",
    }
    assert {box.id: box.mark for box in second.boxes.values()} == {
        "a": "",
        "b": "removed",
        "b2": "added",
        "c": "changed",
    }
    assert set(second.edges()) == {
        ("a", "b2", "critical"),
        ("b2", "c", "critical"),
        ("a", "b", "removed"),
        ("b", "c", "removed"),
    }


@pytest.mark.parametrize("form", FORMATS)
def test_odd_runs_can_be_drawn(form):
    turned = (
        Story().plan(node("a"), node("b", "a")).add(ev.ReplanStarted(number=1, information=["swap them"]))
    )
    turned.add(ev.PlanPatched(cause="replan", nodes=[node("a", "b"), node("b")]))
    for record in (turned.record, Story().finish("failed"), fanned_out(0), awkward()):
        drawing = render_graph(record, form)
        assert drawing.encode() and "\x1b" not in drawing and "\u202e" not in drawing
    for revision in (0, 3):
        with pytest.raises(InputError, match=f"no revision {revision}: the plan has 2 revisions"):
            render_graph(replanned(), form, revision)


def test_before_a_run_the_critical_path_goes_by_estimates():
    plan = Story().plan(node("a"), node("b", "a"), node("long", estimate=5))
    assert [box.id for box in graph_at(plan.record).boxes.values() if box.critical] == ["long"]


def test_a_few_children_are_drawn_and_many_are_counted():
    assert "each *     done  3.00 s  ← each[0], each[1], each[2]" in render_graph(fanned_out(3), "text")
    folded = render_graph(fanned_out(40), "text")
    assert "40 steps: 40 done" in folded and "each[0]" not in folded


def test_graphviz_reads_awkward_ids_as_text():
    need(shutil.which("dot"), "Graphviz is not on PATH")
    drawn = subprocess.run(
        ["dot", "-Tsvg"], input=render_graph(awkward(), "dot").encode(), capture_output=True
    )
    assert (drawn.returncode, drawn.stderr) == (0, b"")
    groups = list(ElementTree.fromstring(drawn.stdout).iter(f"{SVG}g"))
    labels = [group.find(f"{SVG}text").text for group in groups if group.get("class") == "node"]
    assert labels == [f"✓ {step_id}" for step_id in AWKWARD_IDS]
    assert sum(group.get("class") == "edge" for group in groups) == len(AWKWARD_IDS) - 1


def test_the_svg_is_well_formed_and_holds_only_shapes_and_text():
    image = ElementTree.fromstring(render_graph(awkward(), "svg"))
    assert {element.tag.removeprefix(SVG) for element in image.iter()} == {
        "svg",
        "title",
        "rect",
        "text",
        "g",
        "path",
    }
    assert [title.text.split("\n")[0] for title in image.iter(f"{SVG}title")][1:] == AWKWARD_IDS


def test_the_notebook_view_has_the_graph_and_no_markup_from_the_run():
    root = ElementTree.fromstring(notebook_html(awkward()))
    assert not {"script", "img", "b"} & {element.tag for element in root.iter()}
    assert root.find("pre").text.startswith("<script>")
    assert root.find(f"div/{SVG}svg") is not None
    assert "Use the mirror" in notebook_html(replanned())


def assert_laid_out(needs):
    layout = lay_out([Box(step, inputs, None, "", "done") for step, inputs in needs.items()])
    for (column, y), (other_column, other_y) in combinations(layout.places.values(), 2):
        assert column != other_column or abs(y - other_y) > BOX_HEIGHT
    for step, inputs in needs.items():
        column, y = layout.places[step]
        assert BOX_HEIGHT / 2 <= y <= layout.height - BOX_HEIGHT / 2
        for source in inputs:
            skipped = range(layout.places[source][0] + 1, column)
            assert layout.places[source][0] < column
            for lane in zip(skipped, layout.routes.get((source, step), []), strict=True):
                assert all(
                    c != lane[0] or abs(y - lane[1]) > BOX_HEIGHT / 2 for c, y in layout.places.values()
                )


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.sets(st.integers(0, 20), max_size=4), max_size=20))
def test_boxes_never_overlap_and_edges_go_round_them(inputs):
    assert_laid_out({str(n): [str(i) for i in sorted(each) if i < n] for n, each in enumerate(inputs)})


def test_a_real_workflow_is_laid_out(shared_data):
    tasks = json.loads((shared_data / "workflows" / "mag.json").read_text())["tasks"]
    assert_laid_out({task["id"]: task["depends_on"] for task in tasks})
