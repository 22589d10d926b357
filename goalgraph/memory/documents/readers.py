"""Reads files into sections: plain text, Markdown, HTML, PDF, Word, PowerPoint, CSV and JSON.

In CSV files, JSON lines and JSON arrays, each record is a section of its own.
"""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import count, zip_longest
from pathlib import PurePath
from typing import Any

from goalgraph.errors import GoalgraphError
from goalgraph.memory.documents.chunks import Section
from goalgraph.plan.references import as_text
from goalgraph.plan.text import decode_text
from goalgraph.tools.builtin.documents.document import Document
from goalgraph.tools.builtin.documents.reading import SUFFIXES, is_document, read_document
from goalgraph.tools.builtin.tables.csv_files import find_delimiter, read_rows
from goalgraph.wording import some_of

Warn = Callable[[str], None]
# A reader takes a file's text, a default title, and a function to report the parts that it skips.
TextReader = Callable[[str, str, Warn], Iterator[Section]]

_CONTROLS = re.compile("[\0-\x07]")
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)(?:---|\.\.\.)[ \t]*\n", re.DOTALL)
_FRONT_TITLE = re.compile(r"^title:(.+)$", re.MULTILINE | re.IGNORECASE)
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_SKIPPED_TAGS = ("title", "script", "style", "template", "nav", "svg")
_BLOCKS = frozenset(
    {"p", "div", "section", "article", "aside", "header", "footer", "main", "blockquote"}
    | {"pre", "table", "hr"}
)
_LINES = frozenset(("br", "li", "tr", "dt", "dd", "ul", "ol", "caption", "figcaption", "summary", "option"))

_TITLE_KEYS = ("title", "name")
_TEXT_KEYS = ("text", "content", "body")
_SAMPLE_ROWS = 50
_LONGEST_REPAIRED = 4000
_JSON = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,\ufeff]*")


def read_sections(name: str, data: bytes, warn: Warn) -> list[Section]:
    """Reads a file with the reader for its type. Raises GoalgraphError if none of it can be read."""
    path = PurePath(name)
    kind, title = path.suffix.lower(), re.sub(r"[_-]+", " ", path.stem)
    if is_document(name, data):
        return _document_sections(read_document(name, data), title, warn)
    text = decode_text(data).replace("\r\n", "\n").replace("\r", "\n")
    # One stray NUL is a flaw of an export, not the sign of a picture or an archive.
    if len(_CONTROLS.findall(text, 0, 10_000)) > 1 + min(len(text), 10_000) // 200:
        raise GoalgraphError("it is not text")
    return list(_READERS.get(kind, _read_plain)(text, title, warn))


def _read_plain(text: str, title: str, warn: Warn) -> Iterator[Section]:
    yield Section(title, text, 1)


class _Outline:
    """The headings above the current position in a document."""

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


def _read_markdown(text: str, title: str, warn: Warn) -> Iterator[Section]:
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


def _read_html(text: str, title: str, warn: Warn) -> Iterator[Section]:
    from bs4.element import NavigableString, Tag

    from goalgraph.tools.builtin.web.html_text import parse_html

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
            yield outline.section(title, _join_text(pieces), str(line), int(node.name[1]))
            outline.enter(int(node.name[1]), " ".join(node.get_text().split()))
            pieces, line = [], node.sourceline or line
        elif isinstance(node, Tag) and node.name not in _SKIPPED_TAGS:
            edge = "\n\n" if node.name in _BLOCKS else "\n" if node.name in _LINES else ""
            pieces.append(" | " if node.name in ("td", "th") else edge)
            stack.append((edge, False))
            stack += [(child, verbatim or node.name == "pre") for child in reversed(node.contents)]
    yield outline.section(title, _join_text(pieces), str(line), 0)


def _join_text(pieces: list[str]) -> str:
    lines = (re.sub(r"^ {1,2}\| ", "", line).rstrip() for line in "".join(pieces).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines))


def _document_sections(document: Document, title: str, warn: Warn) -> list[Section]:
    for warning in document.warnings:
        warn(warning)
    if not document.unit:
        return list(_read_markdown(document.text, title, warn))
    return [Section(document.title or title, page, f"p{n}") for n, page in enumerate(document.pages, 1)]


def _record_section(fields: Iterable[tuple[str, Any]], title: str, line: int) -> Section:
    """A record as a section: its text, then its other fields with their names."""
    rest = [(key.strip(), as_text(value).strip()) for key, value in fields if value is not None]
    rest = [(key, value) for key, value in rest if value]

    def take(keys: tuple[str, ...]) -> str:
        found = next((field for key in keys for field in rest if field[0].lower() == key), None)
        if found is None:
            return ""
        rest.remove(found)
        return found[1]

    own_title, text = take(_TITLE_KEYS), take(_TEXT_KEYS)
    body = "\n".join([text, *(f"{key}: {value}" if key else value for key, value in rest)]).strip()
    return Section(own_title or title, body or own_title, str(line))


def _read_json_lines(text: str, title: str, warn: Warn) -> Iterator[Section]:
    """Reads JSON records, which may also span lines or be in an array. A bad line is skipped."""
    position = counted_to = 0
    line = 1
    bad: list[str] = []
    if text.lstrip().startswith("[") and text.rstrip().endswith("]") and _is_json(text):
        position, text = text.index("[") + 1, text.rstrip()[:-1]
    while (gap := _GAP.match(text, position)) and (position := gap.end()) < len(text):
        line, counted_to = line + text.count("\n", counted_to, position), position
        try:
            record, position = _record_at(text, position)
            yield _record_section(record.items() if isinstance(record, dict) else [("", record)], title, line)
        except (ValueError, RecursionError):
            bad.append(str(line))
            position = text.find("\n", position) + 1 or len(text)
    if bad:
        warn(f"skipped what is not JSON on line {some_of(bad, 10)}")


def _record_at(text: str, start: int) -> tuple[Any, int]:
    if text[start] not in '{["':
        raise ValueError
    # An error's position is counted from the top, so the decoder gets a window and not the whole file.
    for doubling in count():
        window = text[start : start + (4096 << doubling)]
        try:
            record, length = _JSON.raw_decode(window)
        except json.JSONDecodeError as error:
            cut_off = error.pos > len(window) - 10 or error.msg.startswith("Unterminated")
            if not cut_off or start + len(window) == len(text):
                break
        else:
            return record, start + length
    import json5  # it is slow, so it gets only single short lines, for slips such as a trailing comma

    line = text[start : start + _LONGEST_REPAIRED].partition("\n")[0]
    return json5.loads(line.rstrip(", ")), start + len(line)


def _is_json(text: str) -> bool:
    try:
        _JSON.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _read_json(text: str, title: str, warn: Warn) -> Iterator[Section]:
    if _is_json(text):
        yield from _read_json_lines(text, title, warn)
    else:  # JSON with comments, for example, is still searchable as text
        yield Section(title, text, 1)


def _read_csv(text: str, title: str, warn: Warn) -> Iterator[Section]:
    delimiter, text = find_delimiter(text)
    rows = [row for row in read_rows(io.StringIO(text), delimiter) if any(row[1])]
    # The header is the first row that is more than half as full as rows get; above it may be captions.
    filled = [sum(map(bool, cells)) for _, cells in rows[:_SAMPLE_ROWS]]
    header_at = next((index for index, cells in enumerate(filled) if 2 * cells > max(filled)), 0)
    for index, (line, cells) in enumerate(rows):
        if index < header_at or len(rows) == 1:
            yield Section(title, " ".join(filter(None, cells)), str(line))
        elif index > header_at and cells != rows[header_at][1]:
            yield _record_section(zip_longest(rows[header_at][1], cells, fillvalue=""), title, line)


_READERS: dict[str, TextReader] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), _read_markdown),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _read_html),
    **dict.fromkeys((".csv", ".tsv"), _read_csv),
    **dict.fromkeys((".jsonl", ".ndjson"), _read_json_lines),
    ".json": _read_json,
}
# The file types that are taken from a folder. Any other file is read as text if the goal names it.
DOCUMENT_SUFFIXES = frozenset((*_READERS, *SUFFIXES, "", ".txt", ".text", ".rst", ".adoc", ".org", ".log"))
