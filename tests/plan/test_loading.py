import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph.errors import InputError
from goalgraph.plan.bounds import MAX_GOAL_BYTES
from goalgraph.plan.loading import load_batch, load_goal, parse_data, parse_goal

CLEAN = {"goal": "Café // #1, ]", "tools": ["calculator"], "limits": {"total_timeout": 30.0}}
SAVED = {
    "comments.json": '// top\n{"goal": "Café // #1, ]", /* it\'s "x" */ "tools": ["calculator"], # why\n'
    '"limits": {"total_timeout": 30}}',
    "commas.json": '{"goal": "Café // #1, ]", "tools": ["calculator",], '
    '"limits": {"total_timeout": 30, // c\n},}',
    "javascript.json": "{goal: 'Café // #1, ]', tools: ['calculator'], limits: {totalTimeout: '30s'}}",
    "fenced.json": f"```json\n{json.dumps(CLEAN)}\n```\n",
    "spaces.json": json.dumps(CLEAN).replace("{", "{\xa0") + "\x1a",
    "plain.yaml": "goal: 'Café // #1, ]'\ntools:\n  - calculator\nLimits:\n  total_timeout: 30s\n",
    "documents.YML": "---\n" + yaml.safe_dump(CLEAN) + "---\n",
    "no suffix": yaml.safe_dump(CLEAN),
    "json without suffix": "# note\n" + json.dumps(CLEAN),
}

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def refusal(text, name="goal.json"):
    with pytest.raises(InputError) as caught:
        parse_goal(text, name=name)
    return str(caught.value)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("cp1252", "\r")])
@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_the_same_goal_however_it_was_saved(tmp_path, name, encoding, newline):
    path = tmp_path / "mes données" / name
    path.parent.mkdir()
    path.write_text(SAVED[name], encoding=encoding, newline=newline)
    goal = load_goal(path)
    assert goal.to_dict() == CLEAN
    assert (goal.workspace, goal.source) == (path.parent.resolve(), path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{\n "goal": "a"\n "tools": []}', "line 3, column 2: a comma"),
        ('/* one\ntwo */ {"goal": "a",\n "x": oops}', "line 3, column 7: expected a value"),
        ('{"goal": "a,\n "tools": []}', "line 1, column 13: a closing quote is missing"),
        ('{"goal": "a", "tools": [\n\n', "line 1, column 25: the text ends too soon"),
        ('{"goal": "C:\\data"}', "line 1, column 13: a backslash must be doubled"),
        ("{“goal”: “a”}", "line 1, column 2: “ is a typographic quote"),
        ('{"goal": "a"}\n{"goal": "b"}', "line 2, column 1: there is more after the end"),
        (
            '{"a": {"goal": 1}, "goal": "a",\n  "go\\u0061l": "b"}',
            "line 2, column 3: the key 'goal' is given twice",
        ),
        ("{goal: 'a', goal: 'b'}", "the key 'goal' is given twice"),
        ('{"goal": "a", "Goal": "b"}', "the key 'goal' is given twice"),
        ('{"goal": "a", "context": NaN}', "NaN is not a number"),
        ('{"goal": "a", "context": 1e999}', "1e999 is not a number"),
        ('{"goal": "a", "context": ' + "9" * 5000 + "}", "too many digits"),
        ('{"goal": "a", "modle": "x"}', "did you mean 'model'"),
        ('"only text"', 'should hold an object with the key "goal"'),
        ('{"steps": []}', 'belong under the key "plan"'),
        (" \n", "is empty"),
        (b"PK\x03\x04\x14\0\0\0\x08\0", "not a text file"),
    ],
)
def test_a_json_fault_is_named_with_its_place(text, expected):
    assert expected in refusal(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("goal: a\ntools: []\ngoal: b", "line 3, column 1: the key 'goal' is given twice"),
        ("goal: a\ncontext: {{x}}", "line 2, column 11: a key must be text (a value that starts with {{"),
        ("goal: a\n\ttools: []", "line 2, column 1: YAML is indented with spaces"),
        ("goal:\xa0a\nmodel: none", "a no-break space"),
        ("goal: !!python/object/apply:os.getcwd []", "is not supported"),
        ("goal: a\ncontext: &loop [*loop]", "the alias *loop"),
        ("goal: a\n---\ngoal: b", "one document"),
        ("goal: a\x07", "unacceptable character"),
    ],
)
def test_a_yaml_fault_is_named_with_its_place(text, expected):
    assert expected in refusal(text, "goal.yaml")


def test_yaml_keeps_words_dates_and_codes_as_text():
    text = "[no, on, 2024-01-02, '1', 007, 1:30, 1e3, 1.5, -2, True, ~, {1: x}]"
    expected = ["no", "on", "2024-01-02", "1", "007", "1:30", 1000.0, 1.5, -2, True, None, {"1": "x"}]
    assert parse_data(text, name="x.yaml") == expected


def test_yaml_aliases_and_merges_are_written_out():
    data = parse_data("a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}\nc: *base", name="x.yaml")
    assert data == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}, "c": {"x": 1, "y": 2}}


def test_a_yaml_alias_bomb_is_refused():
    lines = ["a0: &a0 [x]"] + [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    assert "limit of 64 MiB" in refusal("\n".join(lines), "goal.yaml")


def test_yaml_aliases_count_towards_the_nesting():
    lines = ["a0: &a0 [x]"] + [f"a{n}: &a{n} [*a{n - 1}]" for n in range(1, 101)]
    assert "limit of 100 levels" in refusal("\n".join(lines), "goal.yaml")


@pytest.mark.parametrize("name", ["x.json", "x.yaml"])
def test_nesting_is_allowed_up_to_its_limit(name):
    assert json.dumps(parse_data("[" * 100 + "]" * 100, name=name)).count("[") == 100
    for depth in (101, 200_000):
        assert "limit of 100 levels" in refusal("[" * depth + "]" * depth, name)


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    path = tmp_path / "big.json"
    with path.open("wb") as file:
        file.truncate(MAX_GOAL_BYTES + 1)
    with pytest.raises(InputError, match="limit of 64 MiB"):
        load_goal(path)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "goal.json").touch()
    with pytest.raises(InputError, match=r"no such file \(did you mean 'goal.json'"):
        load_goal(tmp_path / "gaol.json")
    with pytest.raises(InputError, match="it is a folder"):
        load_goal(tmp_path)


@pytest.mark.parametrize(
    "plan", ['[{"id": 1}]', '{"tasks": [{"id": 1}]}', '{"goal": "g", "steps": [{"id": 1}]}']
)
def test_a_bare_plan_is_read_on_request(plan):
    assert [step.id for step in parse_goal(plan, bare_plan=True).plan.steps] == ["1"]


def test_one_bad_line_of_a_batch_leaves_the_others(tmp_path):
    path = tmp_path / "goals.jsonl"
    lines = ['{"goal": "a\u2028b"}', "", "# note", '{"goal": oops}', '{"gaol": "c"}', '\ufeff{"goal": "d"},']
    path.write_text("\r\n".join(lines), encoding="utf-16", newline="")
    batch = dict(load_batch(path))
    assert list(batch) == [1, 4, 5, 6]
    assert (batch[1].goal, batch[6].goal, batch[6].workspace) == ("a\u2028b", "d", tmp_path.resolve())
    assert "line 4, column 10" in str(batch[4])
    assert "line 5" in str(batch[5]) and "did you mean 'goal'" in str(batch[5])


def test_a_batch_may_be_fenced_but_is_not_a_list(tmp_path):
    path = tmp_path / "goals.jsonl"
    path.write_text('```jsonl\n{"goal": "a"}\n```\n')
    assert [(line, goal.goal) for line, goal in load_batch(path)] == [(2, "a")]
    path.write_text(json.dumps([{"goal": "a"}], indent=2))
    with pytest.raises(InputError, match="holds a JSON list"):
        load_batch(path)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(json_values)
def test_comments_and_commas_never_change_a_value(value):
    lines = json.dumps([value, 0], indent=0, ensure_ascii=False).split("\n")
    lines[-2] += ","
    assert parse_data(" // \"\n/* ' */".join(lines), name="x.json") == [value, 0]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("{}[]\"':,/*#\\\n -&!<|>a1e.", max_size=25), st.sampled_from(["x.json", "x.yaml"]))
def test_any_text_gives_json_data_or_an_input_error(text, name):
    try:
        data = parse_data(text, name=name)
    except InputError as error:
        assert name in error.message
    else:
        assert json.loads(json.dumps(data, allow_nan=False)) == data


@pytest.mark.parametrize(("key", "place"), [("maxParallel", "limits"), ("answer", "plan")])
def test_a_key_written_one_level_too_high_is_told_its_place(key, place):
    with pytest.raises(InputError, match=rf"unknown key '{key}' \(it belongs in '{place}'\)"):
        parse_goal(f'{{"goal": "x", "{key}": 1}}')
