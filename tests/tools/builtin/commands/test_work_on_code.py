"""What `shell` and `python` tell of their errors, their time and the files that they write."""

import pytest

from goalgraph.tools.builtin.commands.output import failure_text
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

TOOLS = ["shell", "python", "show_changes"]
RELEASED_DIGESTS = {"shell": "69c9e5b344be4eea", "search_files": "b992802a51912d28"}
NOISE = "a line of no interest\n" * 1000


@pytest.fixture
async def run(tmp_path):
    async with tool_run(workspace=tmp_path, tools=TOOLS, allow=TOOLS) as run:
        yield run


@pytest.mark.parametrize("cause", ["E   assert 1 == 2", "a.c:3:1: error: expected ';'", "KeyError: 'x'"])
@pytest.mark.parametrize("layout", ["{0}{1}\n{0}|{0}", "{0}|{0}{1}", "|{1}\n{0}", "{0}|{0}{1}\n{0}"])
def test_the_cause_survives_wherever_it_stands(cause, layout):
    text = failure_text(2, *layout.format(NOISE, cause).split("|"))
    assert text.startswith(f"exit status 2: {cause}\n") and text.count(cause) == 2 and len(text) < 3600


async def test_the_last_line_of_a_noisy_failure_is_kept(run):
    error = (await run.call("shell", command="seq 9000; seq 9000 >&2; echo disk full >&2; false")).error
    assert error.endswith("9000\ndisk full")


async def test_stderr_of_a_command_that_succeeds_is_a_remark(run):
    assert (await run.call("shell", command="echo 5; echo skipped 3 rows >&2")).value == "5"
    assert ["skipped 3 rows" in note.text for note in run.record.remarks["s"]] == [True]


async def test_a_timeout_stops_the_command_and_keeps_what_it_did(run):
    stopped = await run.call("shell", command="echo begun | tee made.txt; sleep 100", timeout=3)
    assert stopped.error.startswith("timed out after 3 s. It had printed:\nbegun\n")
    assert run.record.files.paths() == ["made.txt"]


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        ({"limits": {"tool_timeout": 0.05}}, "ok"),
        ({"tool_settings": {"shell": {"timeout": 0.05}}}, "timeout"),
    ],
)
async def test_a_timeout_lifts_the_default_but_not_the_tools_own(tmp_path, keys, outcome):
    async with tool_run(workspace=tmp_path, tools=TOOLS, allow=TOOLS, **keys) as run:
        assert (await run.call("shell", command="sleep 0.3", timeout=60)).outcome == outcome


async def test_what_commands_write_is_listed_and_compared(run, tmp_path):
    for name in ("a.txt", "gone.txt", "same.txt"):
        (tmp_path / name).write_text("one\n")
    await run.call("shell", command="echo two >> a.txt; rm gone.txt; touch brief; echo k > new.key; exit 1")
    await run.call("python", code="import os; os.remove('brief'); open('b.bin', 'wb').write(b'\\1\\0\\0\\1')")
    assert run.record.files.paths() == ["a.txt", "b.bin"]
    assert (await run.call("show_changes")).value == (
        "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1,2 @@\n one\n+two\n"
        "b.bin was added; it is binary or too large to compare\n"
        "--- a/gone.txt\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n"
    )


async def test_the_temporary_file_of_a_parallel_write_is_no_change(run, tmp_path):
    (tmp_path / f".{'a' * 32}.tmp").write_text("half")
    await run.call("shell", command=f"mv .{'a' * 32}.tmp .{'b' * 32}.tmp")
    assert run.record.files.by_path == {}


async def test_python_names_its_packages(run):
    assert "It has the standard library, numpy, pandas" in run.toolbox.tools["python"].description
    error = (await run.call("python", code="import no_such_package")).error
    assert "No module named 'no_such_package'" in error and " pypdf," in error


async def test_python_keeps_the_labels_of_pandas(run):
    code = (
        "import pandas as pd\nf = pd.DataFrame({'d': pd.to_datetime(['2024-01-02']), 'n': [float('nan')]})\n"
        "[f.set_index('d'), f.groupby('d').size()]"
    )
    day = "2024-01-02T00:00:00"
    assert (await run.call("python", code=code)).value == [[{"d": day, "n": None}], {day: 1}]


async def test_new_arguments_leave_the_released_digests_so_that_stored_runs_resume(tmp_path):
    async with tool_run(workspace=tmp_path, tools=["shell", "search_files"]) as run:
        assert {name: tool.digests["schema"] for name, tool in run.toolbox.tools.items()} == RELEASED_DIGESTS
