"""The text of Word and PowerPoint files, and of their OpenDocument and RTF relatives.

anydoc parses them. Its own Markdown is not used, since marks of emphasis and escapes would hide words from a
search. Headings, lists and tables are written as in Markdown, and all else is plain.
"""

from __future__ import annotations

import io
import posixpath
import re
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from goalgraph.tools.builtin.archives import check_unpacked_size, megabytes
from goalgraph.tools.builtin.documents.document import MAX_UNPACKED_BYTES, Document, Unreadable
from goalgraph.tools.define.tool import ToolError
from goalgraph.wording import count, some_of

if TYPE_CHECKING:
    from anydoc import Block, Inline, List, Table

_MAX_WITH_MEDIA_BYTES = 512 * 2**20
_TEXT_PARTS = (".xml", ".rels", "mimetype")
_MARGINS = re.compile(r"word/(header|footer|comment)(?:s|\d*)\.xml")
_TRACKED = re.compile(rb"<w:(?:ins|del|moveFrom) ")
_DECK, _DECK_LINKS = "ppt/presentation.xml", "ppt/_rels/presentation.xml.rels"
_DIVIDER_SLIDE = (
    '<sld xmlns="http://schemas.openxmlformats.org/presentationml/2006/main" '
    'xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main"><cSld><spTree><sp><txBody>'
    "<a:p><a:r><a:t>{}</a:t></a:r></a:p></txBody></sp></spTree></cSld></sld>"
)
_NUMERALS = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_NUMERALS |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


def read_office(data: bytes) -> Document:
    """Raises Unreadable."""
    try:
        import anydoc
    except ImportError:
        raise Unreadable("reading it needs firecrawl-anydoc, which has no build for this machine") from None

    divider = uuid.uuid4().hex
    writer = _Writer()
    try:
        parts = _parts(data) if data.startswith(b"PK") else {}
        hidden = _divide_slides(parts, divider) if _DECK in parts else []
        parsed = anydoc.to_document(_zipped(parts) if _DECK in parts else data)
        margins = list(_margins(parts))
    except anydoc.EncryptedError:
        raise Unreadable("it needs a password") from None
    except (anydoc.ConvertError, ElementTree.ParseError, LookupError, ValueError) as error:
        raise Unreadable(f"it is not a readable document ({error})") from None
    pages = [page.strip() for page in writer.blocks(parsed.blocks).split(divider)]
    notes = [f"[^{note.id}]: {writer.blocks(note.blocks, ' ')}" for note in parsed.notes]
    pages[-1] = "\n\n".join([pages[-1], *notes, *margins]).strip()
    if writer.pictures and not any(pages):
        raise Unreadable("it holds pictures and no text; a scan needs OCR first")
    warnings = []
    if hidden:
        warnings.append(f"hidden slides are read too: {some_of(hidden, 10)}")
    if _TRACKED.search(parts.get("word/document.xml", b"")):
        warnings.append("it has tracked changes, and is read as if all were accepted")
    remarks = [f"what is in its {count(writer.pictures, 'picture')} is not read"] * bool(writer.pictures)
    return Document(pages, "slide" * (_DECK in parts), "", tuple(warnings), tuple(remarks))


def _parts(data: bytes) -> dict[str, bytes]:
    """The parts of a zip file by name. Those that hold no text, such as pictures, are left empty."""
    file = io.BytesIO(data)
    try:
        check_unpacked_size(file, "it", _MAX_WITH_MEDIA_BYTES)
    except ToolError as error:
        raise Unreadable(str(error)) from None
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        size = sum(member.file_size for member in members if member.filename.endswith(_TEXT_PARTS))
        if size > MAX_UNPACKED_BYTES:
            limit = megabytes(MAX_UNPACKED_BYTES)
            raise Unreadable(f"its text unpacks to {megabytes(size)}, and the limit is {limit}")
        return {m.filename: archive.read(m) if m.filename.endswith(_TEXT_PARTS) else b"" for m in members}


def _zipped(parts: dict[str, bytes]) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def _divide_slides(parts: dict[str, bytes], divider: str) -> list[str]:
    """Put a slide with the divider between each two, since anydoc runs them together.

    Returns the numbers of the hidden slides.
    """
    deck, links = ElementTree.fromstring(parts[_DECK]), ElementTree.fromstring(parts[_DECK_LINKS])
    by_id = {link.get("Id"): link for link in links}
    hidden = []
    for slides in deck.findall("{*}sldIdLst"):
        for index, slide in enumerate(list(slides)):
            reference = next((name for name in slide.attrib if name.endswith("}id")), "")
            link = by_id[slide.attrib[reference]]
            target = posixpath.normpath(posixpath.join("ppt", link.attrib["Target"])).lstrip("/")
            if re.search(rb'<(?:\w+:)?sld [^>]*\bshow="(?:0|false)"', parts.get(target, b"")[:4096]):
                hidden.append(str(index + 1))
            if index:
                name = f"{divider}-{index}"
                parts[f"ppt/slides/{name}.xml"] = _DIVIDER_SLIDE.format(divider).encode()
                ElementTree.SubElement(links, link.tag, link.attrib, Id=name, Target=f"slides/{name}.xml")
                slides.insert(2 * index - 1, ElementTree.Element(slide.tag, {reference: name}))
    parts[_DECK], parts[_DECK_LINKS] = ElementTree.tostring(deck), ElementTree.tostring(links)
    return hidden


def _margins(parts: dict[str, bytes]) -> Iterable[str]:
    """The headers, footers and comments of a Word file, which anydoc leaves out."""
    lines: dict[str, None] = {}
    for name, content in parts.items():
        if kind := _MARGINS.fullmatch(name):
            for paragraph in ElementTree.fromstring(content).iterfind(".//{*}p"):
                pieces = (
                    (node.text or "") if node.tag.endswith("}t") else " " * node.tag.endswith("}tab")
                    for node in paragraph.iter()
                )
                if text := "".join(pieces).strip():
                    lines[f"[{kind[1]}] {text}"] = None
    return lines


class _Writer:
    """Writes anydoc's blocks as text, and counts the pictures among them."""

    def __init__(self) -> None:
        self.pictures = 0

    def blocks(self, blocks: Iterable[Block] | None, gap: str = "\n\n") -> str:
        return gap.join(filter(str.strip, map(self._block, blocks or ())))

    def _block(self, block: Block) -> str:
        if block.list:
            return "\n".join(self._items(block.list))
        if block.table:
            return "\n".join(self._rows(block.table))
        if block.kind == "block_quote":
            return "\n".join(f"> {line}" for line in self.blocks(block.blocks, "\n").splitlines())
        text = block.text or self._inlines(block.content)
        return f"{'#' * block.level} {' '.join(text.split())}" if block.level and text.strip() else text

    def _items(self, listing: List) -> Iterator[str]:
        for number, item in enumerate(listing.items, listing.start):
            text = self.blocks(item.blocks, "\n").replace("\n", "\n  ")
            yield f"{item.marker_label or _marker(listing.marker, number)} {text}"

    def _rows(self, table: Table) -> Iterator[str]:
        for row in table.grid:
            cells = [self.blocks(slot.cell.blocks, "\n") if slot.cell else "" for slot in row]
            if table.kind == "layout":
                yield from filter(None, cells)
            else:
                yield f"| {' | '.join(' '.join(cell.split()) for cell in cells)} |"

    def _inlines(self, inlines: Iterable[Inline] | None) -> str:
        return "".join(map(self._inline, inlines or ()))

    def _inline(self, inline: Inline) -> str:
        match inline.kind:
            case "link":
                text, target = self._inlines(inline.content), inline.target
                is_new = target is not None and target.kind == "external" and target.value != text
                return f"{text} ({target.value})" if target and is_new else text
            case "image":
                self.pictures += 1
                return f"[picture: {inline.alt}]" if inline.alt else ""
            case "note_ref":
                return f"[^{inline.note_id}]"
            case "line_break":
                return "\n"
            case "checkbox":
                return "[x]" if inline.checked else "[ ]"
        text = (inline.text or "").replace("\u00ad", "")
        return f"~~{text}~~" if inline.style and inline.style.strike and text.strip() else text


def _marker(kind: str, number: int) -> str:
    """An item's number as the document shows it, since its text may refer to "clause (b)"."""
    label = str(number)
    if kind.endswith("alpha") and 0 < number < 1000:
        label = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif kind.endswith("roman") and 0 < number < 4000:
        label = ""
        for numeral, value in _NUMERALS.items():
            label, number = label + numeral * (number // value), number % value
    return "-" if kind == "bullet" else f"{label.upper() if kind.startswith('upper') else label}."
