from goalgraph import events
from goalgraph.tools.define.tool import Options
from scripts.api_reference import described, event_reference, members, parameters, prose, public_objects
from scripts.write_reference import pages


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in pages() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run: python scripts/write_reference.py"


def test_all_that_is_public_says_what_it_is_and_explains_its_arguments():
    private = {"Case": {"place", "fault"}, "Tool.from_schema": {"returns"}}
    private["ScriptedModel"] = {"name", "native_tools", "context_tokens", "small", "vision"}
    objects = [(name, value) for _, name, value in public_objects()]
    for name, value in [*objects, *(member for each in objects for member in members(*each))]:
        assert prose(value), f"{name} has no docstring"
        explained = set(described(value, "param"))
        if name == "tool":
            assert explained == {"function", *Options.__annotations__} - {"joiners"}  # for built-in tools
        elif explained or not isinstance(value, type):
            assert explained == set(parameters(value)) - private.get(name, set()), name


def test_every_event_is_described():
    headings = {part.lstrip("# ") for part in event_reference() if part.startswith("#")}
    assert set(events.__all__) <= headings
    assert [name for name in events.__all__ if not getattr(events, name).__doc__] == []
