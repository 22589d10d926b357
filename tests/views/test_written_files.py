import json

import pytest
from playwright.sync_api import expect

from goalgraph import run
from goalgraph.views.files import changes_text
from goalgraph.views.render import render_graph
from goalgraph.views.terminal import result_text

CHART = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="20"><script>top.document.title="hit"</script>'
    '<rect width="9" height="9"/></svg>'
)
GOAL = {
    "goal": "Write.",
    "tools": ["write_file", "edit_file"],
    "allow": ["write_file", "edit_file"],
    "plan": {
        "steps": [
            {"id": "chart", "tool": "write_file", "args": {"path": "chart.svg", "content": CHART}},
            {"id": "fix", "tool": "edit_file", "args": {"path": "a.html", "old": "one", "new": "two"}},
        ]
    },
}


@pytest.fixture
def result(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789abcdefghij")
    (tmp_path / "a.html").write_text("<b>one</b>\nsk-0123456789abcdefghij\n")
    return run(GOAL, workspace=tmp_path)


def test_the_report_shows_pictures_and_diffs_without_the_files(page, result, tmp_path):
    (tmp_path / "chart.svg").unlink()
    (tmp_path / "report.html").write_text(render_graph(result.record, "html"), "utf-8")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_alt_text("chart.svg")).to_have_js_property("naturalWidth", 40)
    page.get_by_text("Changes").click()
    expect(page.locator(".file ins")).to_have_text("+<b>two</b>")
    assert page.title() != "hit"


def test_the_terminal_names_the_files_and_no_secret_is_kept(result):
    assert "chart.svg" in result_text(result.record).partition("Wrote ")[2]
    assert "a.html was changed\n--- a/a.html" in changes_text(result.record)
    assert "sk-0123" not in json.dumps([event.to_dict() for event in result.record.events])
