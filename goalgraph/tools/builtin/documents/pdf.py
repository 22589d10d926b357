"""The text of a PDF, page by page."""

from __future__ import annotations

import io
import logging
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import pypdf

from goalgraph.tools.builtin.archives import megabytes
from goalgraph.tools.builtin.documents.document import MAX_UNPACKED_BYTES, Document, Unreadable
from goalgraph.wording import some_of

_MAX_STREAM_BYTES = 16 * 2**20
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_BROKEN_WORD = re.compile(r"\b([^\W\d_]+)([-\u00ad\u2010]) *\n *([^\W\d_]+)(\S*) *\n?")
_WORD = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*")
_CONJUNCTIONS = frozenset({"and", "or", "und", "oder"})  # as in "short- and long-term"

# Without a handler, Python prints each flaw that pypdf works round.
if not logging.getLogger("pypdf").handlers:
    logging.getLogger("pypdf").addHandler(logging.NullHandler())


def read_pdf(data: bytes) -> Document:
    """Raises Unreadable."""
    try:
        with pypdf.apply_configuration(
            zlib_maximum_output_length=_MAX_STREAM_BYTES,
            lzw_maximum_output_length=_MAX_STREAM_BYTES,
            run_length_maximum_output_length=_MAX_STREAM_BYTES,
            brotli_maximum_output_length=_MAX_STREAM_BYTES,
            array_based_stream_maximum_output_length=_MAX_STREAM_BYTES,
        ):
            pdf = pypdf.PdfReader(io.BytesIO(data))
            _check_size(pdf)
            pages = ["\n".join([page.extract_text(), *_annotations(page)]) for page in pdf.pages]
            title = str(pdf.metadata.title or "").strip() if pdf.metadata else ""
    except Unreadable:
        raise
    except pypdf.errors.FileNotDecryptedError:
        raise Unreadable("it needs a password") from None
    except pypdf.errors.LimitReachedError as error:
        limit = f"the limit for one part is {megabytes(_MAX_STREAM_BYTES)}"
        raise Unreadable(f"it unpacks to too much; {limit} ({error})") from None
    except Exception as error:  # a damaged file can raise anything
        raise Unreadable(f"it is not a readable PDF ({error})") from None
    blank = [str(number) for number, page in enumerate(pages, 1) if not page.strip()]
    if len(blank) == len(pages):
        raise Unreadable("it holds no text; a scan needs OCR first")
    pages = [_LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), page) for page in pages]
    mended = _with_whole_words([re.sub("\r\n?", "\n", page).strip() for page in pages])
    return Document(
        mended,
        "page",
        "" if title.lower() == "untitled" else title,
        (f"no text on page {some_of(blank, 10)}",) if blank else (),
        ("words that were hyphenated at a line's end are joined",) * any(map(_BROKEN_WORD.search, pages)),
    )


def _check_size(pdf: pypdf.PdfReader) -> None:
    """Unpacking is far quicker than finding the text, so all pages are measured first."""
    size = 0
    for page in pdf.pages:
        for stream in _drawings(page):
            size += len(stream.get_data())
            if size > MAX_UNPACKED_BYTES:
                raise Unreadable(f"it unpacks to more than the limit of {megabytes(MAX_UNPACKED_BYTES)}")


def _drawings(page: Any) -> Iterator[Any]:
    """The streams that draw a page: its own, and those of the forms that it includes."""
    contents = page["/Contents"] if "/Contents" in page else []  # noqa: SIM401 - `get` leaves references
    streams = [each.get_object() for each in (contents if isinstance(contents, list) else [contents])]
    holders, seen = [page], set()
    for holder in holders:
        for entry in _child(_child(holder, "/Resources"), "/XObject").values():
            form = entry.get_object()
            if isinstance(form, dict) and form.get("/Subtype") == "/Form" and id(form) not in seen:
                seen.add(id(form))
                holders.append(form)
    return (stream for stream in [*streams, *holders[1:]] if hasattr(stream, "get_data"))


def _child(holder: Any, key: str) -> Any:
    return holder[key] if key in holder and isinstance(holder[key], dict) else {}


def _annotations(page: Any) -> Iterator[str]:
    """What was typed into a form, and comments. Neither is a part of the page's own text."""
    annotations = page.annotations
    lines: dict[str, None] = {}
    for entry in annotations if isinstance(annotations, list) else ():
        note = entry.get_object()
        if not isinstance(note, dict):
            continue
        field = note if "/T" in note else _child(note, "/Parent")
        if note.get("/Subtype") == "/Widget" and "/V" in field and isinstance(field["/V"], str | list):
            value = field["/V"]
            value = ", ".join(map(str, value)) if isinstance(value, list) else value
            if value := value[1:] if isinstance(value, pypdf.generic.NameObject) else value:
                lines[f"[field] {field.get('/T', '')}: {value}"] = None
        elif note.get("/Subtype") not in ("/Link", "/Popup") and "/Contents" in note and note["/Contents"]:
            lines[f"[comment] {note['/Contents']}"] = None
    return iter(lines)


def _with_whole_words(pages: list[str]) -> list[str]:
    """Join each word that a line's end has cut. It keeps its hyphen if the document suggests a compound."""
    known = {word.casefold() for page in pages for word in _WORD.findall(_BROKEN_WORD.sub(" ", page))}

    def joined(found: re.Match[str]) -> str:
        first, hyphen, second, rest = found.groups()
        if second in _CONJUNCTIONS and "-" in found.string[found.end() :].partition(" ")[0]:
            return found[0]
        is_compound = (
            hyphen != "\u00ad"
            and (first + second).casefold() not in known
            and (
                f"{first}-{second}".casefold() in known
                or (second[0].isupper() and not (first + second).isupper())
                or all(len(part) > 3 and part.casefold() in known for part in (first, second))
            )
        )
        return f"{first}{'-' * is_compound}{second}{rest}\n"

    return [_BROKEN_WORD.sub(joined, page).rstrip().replace("\u00ad", "") for page in pages]
