"""PDF, Word and PowerPoint files through `read_file` and `search_files`."""

import io
import zipfile

import docx
import pypdf
import pytest

from tests.support.documents import pdf, saved, slides, word
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio


@pytest.fixture
async def run(tmp_path):
    async with tool_run(workspace=tmp_path, tools=["read_file", "search_files"]) as run:
        yield run


async def read(run, name, data):
    (run.toolbox.workspace / name).write_bytes(data)
    returned = await run.call("read_file", path=name)
    return returned.error or returned.value


def repacked(data, name, change):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return result.getvalue()


async def test_a_pdf_is_read_by_page_and_a_page_without_text_is_named(run):
    assert await read(run, "r.pdf", pdf("One", "", "Three")) == "[page 1]\nOne\n[page 2]\n\n[page 3]\nThree"
    assert run.record.warnings() == ["r.pdf: no text on page 2"]
    (hit,) = (await run.call("search_files", pattern="three")).value["matches"]
    assert hit == {"path": "r.pdf", "line": 6, "text": "Three", "page": 3}
    assert (await run.call("read_file", path="r.pdf", start_line=6)).value == "Three"
    assert (await run.call("search_files", pattern="page")).value["matches"] == []


@pytest.mark.parametrize(
    ("printed", "wanted"),
    [
        ("an inter-\nnational firm", "international"),
        ("a well-\nknown firm", "well-known firm"),
        ("the notice\nperiod is long", "notice period"),
        ("short-\nand long-term", "short- and long-term"),
        ("a dem-\nand for it", "demand"),
    ],
)
async def test_what_a_lines_end_has_cut_is_found_once(run, tmp_path, printed, wanted):
    (tmp_path / "r.pdf").write_bytes(pdf(printed))
    assert (await run.call("search_files", pattern=wanted, count=True)).value["count"] == 1


async def test_a_compound_keeps_its_hyphen(run):
    text = await read(run, "r.pdf", pdf("Anglo-\nSaxon, an e-\nmail, an e-mail, 10-\n20"))
    assert text == "Anglo-Saxon,\nan e-mail,\nan e-mail, 10-\n20"


async def test_a_filled_form_is_read(run):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("Name:")))
    writer.add_annotation(0, {"/Subtype": "/Widget", "/T": "name", "/V": "Ada", "/Rect": [0, 0, 9, 9]})
    writer.write(data := io.BytesIO())
    assert await read(run, "form.pdf", data.getvalue()) == "Name:\n[field] name: Ada"


async def test_a_word_file_is_plain_text_with_its_tables_and_margins(run):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Contract 77"
    document.add_heading("Terms", 1)
    paragraph = document.add_paragraph("Pay with")
    paragraph.add_run("in 30").bold = True
    paragraph.add_run(" days [net*]")
    document.add_paragraph("First", style="List Number")
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ["Fee", "9"], strict=True):
        cell.text = text
    assert (await read(run, "t.docx", saved(document))).split("\n\n") == [
        *("# Terms", "Pay within 30 days [net*]", "1. First", "| Fee | 9 |", "[header] Contract 77")
    ]


async def test_tracked_changes_are_read_as_accepted_with_a_warning(run):
    changes = (
        b'<w:del w:id="1"><w:r><w:delText>30</w:delText></w:r></w:del>'
        b'<w:ins w:id="2"><w:r><w:t>60</w:t></w:r></w:ins></w:p>'
    )
    data = repacked(word("Days:"), "word/document.xml", lambda xml: xml.replace(b"</w:p>", changes, 1))
    assert await read(run, "t.docx", data) == "Days:60"
    assert "tracked changes" in run.record.warnings()[0]


async def test_slides_are_numbered_and_a_hidden_one_is_named(run):
    text = await read(run, "d.pptx", slides("One", "", "Three", hidden=[3]))
    assert text == "[slide 1]\nOne\n[slide 2]\n\n[slide 3]\nThree"
    assert run.record.warnings() == ["d.pptx: hidden slides are read too: 3"]


def swollen_pdf(pages, size):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf(*["x" * size] * pages)))
    for page in writer.pages:
        page.replace_contents(page["/Contents"].flate_encode(1))
    writer.write(data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("scan.pdf", lambda: pdf(""), "OCR"),
        ("locked.pdf", lambda: pdf("x", password="p"), "password"),
        ("cut.docx", lambda: word("x")[:900], "damaged"),
        ("error page.pptx", lambda: b"<html>x", "not a readable document"),
        ("book.xlsx", lambda: word("x"), "query_table"),
        (
            "big.docx",
            lambda: repacked(word(), "word/document.xml", lambda _: b" " * 2**26),
            "limit is 64 MiB",
        ),
        ("big.pdf", lambda: swollen_pdf(1, 17 * 2**20), "16 MiB"),
        ("long.pdf", lambda: swollen_pdf(5, 13 * 2**20), "limit of 64 MiB"),
    ],
)
async def test_a_file_that_cannot_be_read_is_named(run, name, make, cause):
    error = await read(run, name, make())
    assert name in error and cause in error
    assert (await run.call("search_files", pattern="x")).value["unread"] == [error]
    assert name in run.record.warnings()[0]


async def test_counting_has_no_limit_and_spans_all_kinds(run, tmp_path):
    (tmp_path / "a.log").write_text("error, error\nfine\n" * 150)
    (tmp_path / "b.docx").write_bytes(word("An error"))
    (tmp_path / "c.png").write_bytes(b"\x89PNG\0\0\0error")
    counted = (await run.call("search_files", pattern="error", count=True)).value
    assert counted == {"count": 151, "occurrences": 301, "by_file": {"a.log": 150, "b.docx": 1}}
    assert [(note.level, "c.png" in note.text) for note in run.record.notes] == [("info", True)]


async def test_a_guessed_encoding_is_told(run):
    assert await read(run, "a.txt", "café".encode("cp1252")) == "café"
    assert "cp1252" in run.record.warnings()[0]
