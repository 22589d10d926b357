import warnings

import pytest

from goalgraph.tools.builtin.web.html_text import html_to_text


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("https://example.com/page", "https://example.com/page"),
        ("notes.html", "notes.html"),
        ('<?xml version="1.0"?><feed><p>News</p></feed>', "News"),
    ],
)
def test_odd_pages_are_read_without_a_warning_or_a_change_to_the_filters(page, text, monkeypatch):
    with warnings.catch_warnings(action="error"), monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")  # it is not safe in the threads in which pages are read
        assert html_to_text(page) == text
