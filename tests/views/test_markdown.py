import pytest

from goalgraph.views.markdown import markdown_tree


def flat(nodes):
    return "".join(node if isinstance(node, str) else f"{node[0]}[{flat(node[2:])}]" for node in nodes)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("**a** `<b>`\nc", "p[strong[a] code[<b>]br[]c]"),
        ("- 2*3*4 and 2**3**4", "ul[li[2*3*4 and 2**3**4]]"),
        ("# <script>x</script>", "h1[<script>x</script>]"),
        ("# [a](javascript:alert(1)) [b](/runs/last)", "h1[[a](javascript:alert(1)) b (/runs/last)]"),
        ("![a](https://example.com/a.png)", "p[a[Image: a]]"),
        ("# a\n[1]: notes.md", "h1[a]p[[1]: notes.md]"),
    ],
)
def test_text_stays_text_and_nothing_is_lost(text, shown):
    assert flat(markdown_tree(text)) == shown


def test_a_list_keeps_the_numbers_that_were_written():
    (items,) = markdown_tree("17. a\n42. b")
    assert [item[1]["value"] for item in items[2:]] == ["17", "42"]


@pytest.mark.parametrize("text", ["", "Two lines\n  of plain text, a_b_c", ">" * 5000 + " deep"])
def test_plain_text_and_text_too_deep_to_format_are_left_as_they_are(text):
    assert markdown_tree(text) is None
