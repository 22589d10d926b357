import pytest

from goalgraph.cli.inputs import goal_from
from goalgraph.errors import InputError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "data.json").write_text('{"goal": "from the file"}')
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "words",
    [
        "hello",
        "10/4",
        "2.5*3.5",
        "Summarise data.json",
        "What is in the file old.json",
        "{a} or {b}?",
        "x" * 5000,
    ],
)
def test_words_are_a_goal(words):
    assert goal_from(words).goal == words


@pytest.mark.parametrize(
    "name", ["x.json", "x.yaml", "x.jsonl", "x.jsno", "./x", "../x", "data", "my goal.json", "./a b c d.json"]
)
def test_a_missing_file_is_never_taken_for_a_goal(name):
    with pytest.raises(InputError, match="no such file"):
        goal_from(name)


def test_a_file_that_exists_is_read():
    assert goal_from("data.json").goal == "from the file"
