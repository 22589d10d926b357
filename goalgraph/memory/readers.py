"""A file's bytes as sections of text, by the kind of file."""

from __future__ import annotations

import io
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath

from goalgraph.errors import GoalgraphError, missing_extra
from goalgraph.memory.chunks import Section
from goalgraph.memory.records import read_csv, read_json, read_json_lines
from goalgraph.plan.text import decode_text
from goalgraph.wording import some_of

Complain = Callable[[str], None]
# From a file's text, the title to fall back on, and a place to report the parts that were left out.
TextReader = Callable[[str, str, Complain], Iterator[Section]]

_CONTROLS = re.compile("[\0-\x07]")
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)(?:---|\.\.\.)[ \t]*\n", re.DOTALL)
_FRONT_TITLE = re.compile(r"^title:(.+)$", re.MULTILINE | re.IGNORECASE)
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_UNSEEN = ("title", "script", "style", "template", "nav", "svg")
_BLOCKS = frozenset(
    {"p", "div", "section", "article", "aside", "header", "footer", "main", "blockquote"}
    | {"pre", "table", "hr"}
)
_LINES = frozenset(("br", "li", "tr", "dt", "dd", "ul", "ol", "caption", "figcaption", "summary", "option"))


def read_sections(name: str, data: bytes, complain: Complain) -> list[Section]:
    """Raises GoalgraphError if nothing of the file can be read."""
    path = PurePath(name)
    kind, title = path.suffix.lower(), re.sub(r"[_-]+", " ", path.stem)
    if kind == ".pdf" or data.startswith(b"%PDF-"):
        return _read_pdf(data, title, complain)
    text = decode_text(data).replace("\r\n", "\n").replace("\r", "\n")
    # One stray NUL is a flaw of an export, not the sign of a picture or an archive.
    if len(_CONTROLS.findall(text, 0, 10_000)) > 1 + min(len(text), 10_000) // 200:
        raise GoalgraphError("it is not text")
    return list(_READERS.get(kind, _read_plain)(text, title, complain))


def _read_plain(text: str, title: str, complain: Complain) -> Iterator[Section]:
    yield Section(title, text, 1)


class _Outline:
    """The headings that the present place stands under."""

    def __init__(self) -> None:
        self._open: dict[int, str] = {}

    def enter(self, level: int, heading: str) -> None:
        self._open = {**{above: text for above, text in self._open.items() if above < level}, level: heading}

    def section(self, title: str, text: str, place: int | str, next_level: int) -> Section:
        headings = tuple(heading for heading in self._open.values() if heading and heading != title)
        if not text.strip() and self._open and next_level <= max(self._open):
            # No deeper section will carry this heading, so it is a passage itself.
            return Section(title, self._open[max(self._open)], place, headings[:-1])
        return Section(title, text, place, headings)


def _read_markdown(text: str, title: str, complain: Complain) -> Iterator[Section]:
    from markdown_it import MarkdownIt

    stated = None
    if front := _FRONT_MATTER.match(text):
        stated = _FRONT_TITLE.search(front[1])
        # Without its fences it stays searchable, and its last line is not taken for a heading.
        text = f"\n{_FRONT_TITLE.sub('', front[1])}\n{text[front.end() :]}"
    tokens = MarkdownIt("commonmark").disable("inline").parse(text)
    headings = [
        (int(token.tag[1]), tokens[index + 1].content, token.map)
        for index, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    if stated:
        title = stated[1].strip(" \t\"'")
    elif headings and headings[0][0] == 1:
        title = headings[0][1] or title
    lines, outline, start = text.split("\n"), _Outline(), 0
    for level, heading, (first, after) in headings:
        yield outline.section(title, "\n".join(lines[start:first]), start + 1, level)
        outline.enter(level, heading)
        start = after
    yield outline.section(title, "\n".join(lines[start:]), start + 1, 0)


def _read_html(text: str, title: str, complain: Complain) -> Iterator[Section]:
    from bs4.element import NavigableString, Tag

    from goalgraph.tools.builtin.html_text import parse_html

    page = parse_html(text)
    stated = [" ".join(tag.get_text().split()) for name in ("title", "h1") if (tag := page.find(name))]
    title = next(filter(None, stated), title)
    outline, line = _Outline(), 1
    pieces: list[str] = []
    # A stack, since pages nest deeper than Python recurses. A plain string on it is the end of a tag.
    stack: list[tuple[object, bool]] = [(page, False)]
    while stack:
        node, verbatim = stack.pop()
        if type(node) is str:
            pieces.append(node)
        elif type(node) is NavigableString:
            pieces.append(str(node) if verbatim else re.sub(r"\s+", " ", node))
        elif isinstance(node, Tag) and node.name in _HEADINGS:
            yield outline.section(title, _tidied(pieces), str(line), int(node.name[1]))
            outline.enter(int(node.name[1]), " ".join(node.get_text().split()))
            pieces, line = [], node.sourceline or line
        elif isinstance(node, Tag) and node.name not in _UNSEEN:
            edge = "\n\n" if node.name in _BLOCKS else "\n" if node.name in _LINES else ""
            pieces.append(" | " if node.name in ("td", "th") else edge)
            stack.append((edge, False))
            stack += [(child, verbatim or node.name == "pre") for child in reversed(node.contents)]
    yield outline.section(title, _tidied(pieces), str(line), 0)


def _tidied(pieces: list[str]) -> str:
    lines = (re.sub(r"^ {1,2}\| ", "", line).rstrip() for line in "".join(pieces).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines))


def _read_pdf(data: bytes, title: str, complain: Complain) -> list[Section]:
    try:
        import pypdf
    except ImportError:
        raise missing_extra("Reading PDF", "memory") from None

    log = logging.getLogger("pypdf")
    if not log.handlers:  # or Python prints each flaw that pypdf works round
        log.addHandler(logging.NullHandler())
    try:
        pdf = pypdf.PdfReader(io.BytesIO(data))
        pages = [page.extract_text() for page in pdf.pages]
        stated = str(pdf.metadata.title or "").strip() if pdf.metadata else ""
    except pypdf.errors.FileNotDecryptedError:
        raise GoalgraphError("it needs a password") from None
    except Exception as error:  # a damaged file can raise anything
        raise GoalgraphError(f"it is not a readable PDF ({error})") from None
    blank = [str(number) for number, page in enumerate(pages, 1) if not page.strip()]
    if len(blank) == len(pages):
        raise GoalgraphError("it holds no text; a scan needs OCR first")
    if blank:
        complain(f"no text on page {some_of(blank, 10)}")
    title = title if stated.lower() in ("", "untitled") else stated
    return [Section(title, page, f"p{number}") for number, page in enumerate(pages, 1)]


_READERS: dict[str, TextReader] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), _read_markdown),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _read_html),
    **dict.fromkeys((".csv", ".tsv"), read_csv),
    **dict.fromkeys((".jsonl", ".ndjson"), read_json_lines),
    ".json": read_json,
}
# What is taken from a folder. A file of another kind is read as text if the goal names it.
DOCUMENT_SUFFIXES = frozenset((*_READERS, ".pdf", "", ".txt", ".text", ".rst", ".adoc", ".org", ".log"))
