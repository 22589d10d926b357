import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph.plan.references import ABSENT, BadReference, Reference, fill, literal, parse, rename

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
