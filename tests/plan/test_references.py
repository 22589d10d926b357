import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph.plan.references import (
    ABSENT,
    BadReference,
    Reference,
    fill,
    fill_arguments,
    literal,
    parse,
    rename,
)

OUTPUTS = {"a": {"rows": [{"name": "x"}, 2], "odd key": None}, "odd.id": {"n": 1}, "gone": ABSENT}
AWKWARD = st.text(st.sampled_from(list("{{}}\\.\"[]' a0-\né")), max_size=30)
fuzz = settings(max_examples=500, derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{a.rows[0].name}}", "x"),
        ("{{ a.rows[-1] }}", 2),
        ("{{a.rows.1}} of {{a.rows}}", '2 of [{"name": "x"}, 2]'),
        ('{{"odd.id".n}}', 1),
        ("{{a['odd key']}}", None),
        ("{{gone.any[3]}}", None),
        ("\\{{a}}", "{{a}}"),
        ('{"n": {{"odd.id".n}}}', '{"n": 1}'),
        ({"{{a}}": ["{{a.rows[1]}}"]}, {"{{a}}": [2]}),
    ],
)
def test_filling(template, value):
    assert fill(template, OUTPUTS.__getitem__) == value


@fuzz
@given(AWKWARD)
def test_any_text_parses_or_is_refused_clearly(text):
    try:
        parts = parse(text)
    except BadReference as error:
        assert "can't read the reference" in str(error)
    else:
        assert parse(rename(text, {})) == parts


@fuzz
@given(AWKWARD)
def test_any_text_can_be_written_as_a_literal(text):
    assert fill(literal(text), OUTPUTS.__getitem__) == text


@fuzz
@given(AWKWARD.filter(bool), st.lists(AWKWARD | st.integers(-9, 9), max_size=3))
def test_any_id_and_path_can_be_written_as_a_reference(name, path):
    reference = Reference(name, tuple(path))
    assert parse(str(reference)) == (reference,)


@pytest.mark.parametrize("text", ['{"rows": [1, {"n": 2}]}', '```json\n{"rows": [1, {"n": 2}]}\n```\n'])
def test_text_that_is_json_has_fields_and_is_otherwise_left_as_it_is(text):
    assert fill(["{{a.rows[1].n}}", "{{a}}"], lambda _: text) == [2, text]
    with pytest.raises(BadReference, match="has the fields rows"):
        fill("{{a.row}}", lambda _: text)


@pytest.mark.parametrize("text", ['It is {"n": 2}', '{"n": ', "[" * 5000 + "]" * 5000])
def test_other_text_has_no_fields(text):
    with pytest.raises(BadReference, match="has no fields"):
        fill("{{a.n}}", lambda _: text)


def test_repeats_of_an_output_are_bounded_and_distinct_outputs_are_not():
    large = "x" * 2**20
    assert len(fill([f"{{{{s{n}}}}}" for n in range(100)], lambda _: large)) == 100
    for template in ("{{a}}" * 100_000, ["{{a}}"] * 100_000):
        with pytest.raises(BadReference, match="limit of 64 MiB"):
            fill(template, lambda _: large)
    with pytest.raises(BadReference, match="limit of 64 MiB"):
        fill_arguments({str(n): "{{a}}" for n in range(100)}, lambda _: large, {})
