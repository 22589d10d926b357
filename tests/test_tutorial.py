"""The tutorial, followed in a shell: its files are saved, its commands run, and their output is as shown."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from tests.support.cli import COMMAND
from tests.support.manual import ROOT, TUTORIAL, captioned_blocks, shows

EXAMPLE = ROOT / "examples" / "reminders"
SAVED_AS = re.compile(r"\bas `([\w.]+)`:$")


def shell(line, folder):
    script = f'goalgraph() {{ {shlex.join(COMMAND)} "$@"; }}\n{line}'
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    return subprocess.run(["bash", "-c", script], cwd=folder, env=environment, encoding="utf-8", **streams)


@pytest.mark.slow
def test_the_tutorial_can_be_followed(tmp_path):
    (_, _, setup), *blocks = captioned_blocks(TUTORIAL)
    assert "examples/reminders/replies.jsonl ." in setup  # installing is left to test_install.py
    shutil.copy(EXAMPLE / "replies.jsonl", tmp_path)
    for caption, language, text in blocks:
        if saved := SAVED_AS.search(caption):
            (tmp_path / saved[1]).write_text(text, encoding="utf-8")
            continue
        assert language == "console", f"this block would go unchecked:\n{text}"
        for line, quoted in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            done, status = shell(line, tmp_path), re.search(r"# exits (\d+)", line)
            assert done.returncode == (int(status[1]) if status else 0), f"{line}\n{done.stdout}"
            assert shows(quoted, done.stdout), f"{line}\n{done.stdout}"


def test_the_example_holds_the_tutorials_files():
    saved = {
        name[1]: text for caption, _, text in captioned_blocks(TUTORIAL) if (name := SAVED_AS.search(caption))
    }
    assert saved and saved == {name: (EXAMPLE / name).read_text(encoding="utf-8") for name in saved}
