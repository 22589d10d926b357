"""Whatever is public is kept for good. `python -m tests.test_public_surface` adds new names to public.txt."""

import os
import tempfile
from pathlib import Path

import pytest

from tests.support.surface import surface

LIST = Path(__file__).with_name("public.txt")


def listed():
    lines = (line.partition(":") for line in LIST.read_text().splitlines())
    return {name: set(parts.split()) for name, _, parts in lines}


def lacking(these, among):
    return {
        name: sorted(parts - among.get(name, set()))
        for name, parts in these.items()
        if name not in among or parts - among[name]
    }


def test_nothing_public_is_gone_and_all_that_is_new_is_listed(tmp_path):
    present = surface(tmp_path)
    assert lacking(listed(), present) == {}, "these are public, and must stay"
    assert lacking(present, listed()) == {}, f"these are new. If they are meant to be public: {__doc__}"


@pytest.mark.parametrize("now", [{}, {"run": set()}, {"run": {"other"}}])
def test_a_loss_is_noticed(now):
    assert lacking({"run": {"goal"}}, now) == {"run": ["goal"]}


if __name__ == "__main__":
    names = listed()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GOALGRAPH_HOME"] = os.path.join(folder, "home")
        for name, parts in surface(Path(folder)).items():
            names[name] = names.get(name, set()) | parts
    LIST.write_text("".join(" ".join([f"{name}:", *sorted(names[name])]) + "\n" for name in sorted(names)))
