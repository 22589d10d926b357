import json

from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph.planner.streaming import StepParser

seeded = settings(derandomize=True, max_examples=150, deadline=None)
awkward = st.lists(st.sampled_from([*'{}[]"\\:,\né', '"steps": [', "```", "{{a}}"]), max_size=6).map("".join)
values = st.recursive(
    st.none() | st.integers() | awkward,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(awkward | st.just("steps"), inner, max_size=3)
    ),
    max_leaves=6,
)
steps = st.lists(st.fixed_dictionaries({"id": awkward, "args": values}), min_size=1, max_size=4)
wrappers = st.sampled_from(["%s", "```json\n%s\n```", 'See [1], {{a}} and a 5" disk:\n%s\nOr [{"id": "x"}].'])
shapes = st.sampled_from(
    [
        lambda found, _: found,
        lambda found, text: {"goal": text, "notes": [{"id": "no"}], "steps": found, "answer": text},
        lambda found, _: {"plan": {"Tasks": found}},
    ]
)


@seeded
@given(steps, shapes, awkward, wrappers, st.sampled_from([None, 2, 30]), st.integers(1, 40))
def test_the_steps_are_the_same_however_the_text_is_split(found, shape, text, wrapper, indent, length):
    whole = wrapper % json.dumps(shape(found, text), indent=indent)
    parser = StepParser()
    pieces = [whole[start : start + length] for start in range(0, len(whole), length)]
    assert [step for piece in pieces for step in parser.feed(piece)] == found


@seeded
@given(steps)
def test_a_step_comes_with_its_last_character_and_not_before(found):
    parser = StepParser()
    assert parser.feed('{"steps": [') == []
    for step in found:
        text = json.dumps(step)
        assert parser.feed(text[:-1]) == []
        assert parser.feed(text[-1]) == [step]
        assert parser.feed(", ") == []


@seeded
@given(st.lists(awkward, max_size=20))
def test_any_text_gives_only_objects(pieces):
    parser = StepParser()
    assert all(isinstance(step, dict) for piece in pieces for step in parser.feed(piece))


def test_a_step_with_a_slip_is_left_for_the_whole_plan():
    assert StepParser().feed('{"steps": [{"id": "a",}, {"id": "b"}]}') == [{"id": "b"}]
