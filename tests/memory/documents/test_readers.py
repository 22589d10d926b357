import json
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph.errors import GoalgraphError
from goalgraph.memory.documents.chunks import Section, split_section
from goalgraph.memory.documents.readers import read_sections
from tests.support.documents import pdf


def read(name, content, complaints=None, size=800):
    data = content if isinstance(content, bytes) else content.encode()
    complain = pytest.fail if complaints is None else complaints.append
    return [
        tuple(chunk)
        for section in read_sections(name, data, complain)
        for chunk in split_section(section, size)
    ]


GUIDE = """\
# Café guide

Open daily.

## Drinks

### Tea

Green or black.

```sh
# not a heading
```

Closed on Mondays
-----------------
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_markdown_is_cut_at_its_headings_however_it_was_saved(encoding, line_end):
    assert read("guide.MD", GUIDE.replace("\n", line_end).encode(encoding)) == [
        ("Café guide", "Open daily.", "3"),
        ("Café guide", "Drinks > Tea\nGreen or black.\n\n```sh\n# not a heading\n```", "9"),
        ("Café guide", "Closed on Mondays", "17"),
    ]


def test_front_matter_gives_the_title_and_keeps_the_line_numbers():
    assert read("a.md", '---\ntitle: "Real title"\ntags: boats\n---\n# Part\nText.\n') == [
        ("Real title", "tags: boats", "3"),
        ("Real title", "Part\nText.", "6"),
    ]


def test_plain_text_takes_its_title_from_the_file_name():
    assert read("notes/ferry_times-2025.txt", "\n\nHourly.\n") == [("ferry times 2025", "Hourly.", "3")]


def test_html_gives_what_a_reader_sees():
    page = """<html><head><title>Fares &amp; times</title><style>p {color: red}</style></head>
<body><nav>Home</nav><script>alert(1)</script><!-- draft --><p>A <b>si</b>ngle
ticket.<p>Second.
<h2>Table</h2><table><tr><th>Stop<th>Price</tr><tr><td>Orrin</td><td>4&euro;</td></tr></table>"""
    assert read("page.html", page) == [
        ("Fares & times", "A single ticket.\n\nSecond.", "1"),
        ("Fares & times", "Table\nStop | Price\n\nOrrin | 4€", "4"),
    ]


def test_html_may_nest_deeper_than_python_recurses():
    assert read("deep.html", "<div>" * 3000 + "bottom") == [("deep", "bottom", "1")]


def test_a_pdf_is_cited_by_page_and_its_empty_pages_are_named():
    complaints = []
    assert read("r.pdf", pdf("First page.", "", "Third page.", title="Report"), complaints) == [
        ("Report", "First page.", "p1"),
        ("Report", "Third page.", "p3"),
    ]
    assert complaints == ["no text on page 2"]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("cut.pdf", lambda: pdf("Text.")[:200], "not a readable PDF"),
        ("locked.pdf", lambda: pdf("Text.", password="secret"), "needs a password"),
        ("scan.pdf", lambda: pdf(""), "OCR"),
        ("picture.txt", lambda: b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "not text"),
    ],
)
def test_what_cannot_be_read_says_why(name, data, cause, capsys):
    with pytest.raises(GoalgraphError, match=cause):
        read(name, data())
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('title,text,year\nFerry,"Fast, cheap",2025\n', 2),
        ("Title;Text;year\r\nFerry;Fast, cheap;2025\r\n", 2),
        ("text\t title \tyear\nFast, cheap\tFerry\t2025", 2),
        ("sep=;\ntitle;text;year\nFerry;Fast, cheap;2025\n", 3),
        ('\n,,\ntitle,text,year,\n\nFerry, "Fast, cheap",2025,\n,,\n', 5),
    ],
)
def test_a_csv_row_is_a_document(text, line):
    assert read("t.csv", text) == [("Ferry", "Fast, cheap\nyear: 2025", str(line))]


def test_a_table_without_title_and_text_keeps_its_caption_and_names_its_columns():
    assert read(
        "prices.csv", 'Prices in 2025,,\n\nstop,price,note\nOrrin,4,"two\nlines"\nKel,3,,extra\n'
    ) == [
        ("prices", "Prices in 2025", "1"),
        ("prices", "stop: Orrin\nprice: 4\nnote: two\nlines", "4"),
        ("prices", "stop: Kel\nprice: 3\nextra", "6"),
    ]


def test_small_slips_lose_no_text():
    assert read("a.txt", "One\0 stray NUL.") == [("a", "One stray NUL.", "1")]
    assert read("r.jsonl", '{"title": "A", "text": "One.",}\n') == [("A", "One.", "1")]


def test_a_bad_json_line_costs_only_itself():
    complaints = []
    lines = ['{"Title": "A", "text": "One.", "tags": ["x"]}', "", '{"title": "B", "text": "Cut', "junk"]
    lines += ['{"text": "Lone \\ud800 half."}', json.dumps({"title": "Long", "text": "word " * 2000})]
    chunks = read("r.jsonl", "\n".join(lines), complaints, size=20_000)
    assert chunks[:2] == [("A", 'One.\ntags: ["x"]', "1"), ("r", "Lone \ufffd half.", "5")]
    assert [(title, len(text)) for title, text, _ in chunks[2:]] == [("Long", 9999)]
    assert complaints == ["skipped what is not JSON on line 3, 4"]


@pytest.mark.parametrize("name", ["r.json", "r.jsonl"])
def test_records_may_stand_in_an_array_over_several_lines(name):
    text = json.dumps([{"title": "A", "text": "One."}, {"title": "B", "text": "Two."}], indent=1)
    assert read(name, text) == [("A", "One.", "2"), ("B", "Two.", "6")]


def test_long_text_is_cut_between_sentences_with_an_overlap():
    text = "\n".join(f"Sentence number {number} is here." for number in range(40))
    chunks = list(split_section(Section("t", text, 1), 300))
    for before, after in pairwise(chunks):
        first = after.text.split("\n")[0]
        assert before.text.endswith(first)
        assert first == f"Sentence number {int(after.place) - 1} is here."


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([" ", ". ", "\n", "\n\n", " " * 150, "。", "x" * 30 + " "]), max_size=120))
def test_chunks_fit_and_lose_no_word(gaps):
    text = "".join(f"w{number}w{gap}" for number, gap in enumerate(gaps))
    chunks = [chunk.text for chunk in split_section(Section("t", text, 1, ("Heading",)), 100)]
    assert all(len(chunk) <= 100 and chunk.startswith("Heading\n") for chunk in chunks)
    assert set(re.findall(r"w\d+w", " ".join(chunks))) == set(re.findall(r"w\d+w", text))
