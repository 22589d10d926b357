"""Tells a document from other files, and reads it once for as long as it is unchanged."""

from __future__ import annotations

import hashlib
import threading
from pathlib import PurePath

from goalgraph.plan.text import is_binary
from goalgraph.tools.builtin.documents.document import Document

MAX_DOCUMENT_BYTES = 256 * 2**20
_WORD = (".docx", ".docm", ".doc", ".odt", ".rtf")
_POWERPOINT = (".pptx", ".pptm", ".ppsx", ".ppt", ".pps", ".odp")
SUFFIXES = (".pdf", *_WORD, *_POWERPOINT)
_PDF_START = b"%PDF-"
_OFFICE_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf")
_KEPT_CHARACTERS = 32 * 2**20

_kept: dict[bytes, Document] = {}
_lock = threading.Lock()


def is_document(name: str, head: bytes) -> bool:
    """Whether the file is a document, by its name and its first bytes."""
    suffix = PurePath(name).suffix.lower()
    if suffix in (".doc", ".rtf"):  # programs often save plain text or HTML under these names
        return head.startswith(_OFFICE_STARTS) or is_binary(head)
    return suffix in SUFFIXES or head.startswith(_PDF_START)


def read_document(name: str, data: bytes) -> Document:
    """The text of a PDF or an office file. It blocks. Raises Unreadable."""
    key = hashlib.sha256(data).digest()
    if document := _kept.get(key):
        return document
    if not data.startswith(_OFFICE_STARTS) and (_PDF_START in data[:1024] or name.lower().endswith(".pdf")):
        from goalgraph.tools.builtin.documents.pdf import read_pdf

        document = read_pdf(data)
    else:
        from goalgraph.tools.builtin.documents.office import read_office

        document = read_office(data)
    with _lock:
        _kept[key] = document
        size = sum(len(page) for kept in _kept.values() for page in kept.pages)
        while size > _KEPT_CHARACTERS:
            size -= sum(map(len, _kept.pop(next(iter(_kept))).pages))
    return document
