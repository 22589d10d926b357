"""Text from bytes, however the file was saved."""

from __future__ import annotations

import codecs
import re

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_LEGACY_ENCODINGS = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "gb18030", "cp949", "cp950", "euc_jp", "koi8_r", "mac_roman"),
)
_SAMPLE_BYTES = 2**16
# Western text has none of these: a long run of accents, or a symbol or capital accent inside a word.
_NOT_WESTERN = re.compile(
    "[^\x00-\x7f\xa0]{4}|[a-z][¡£¥§©¬¯±³µ¶¸¹¼½¾¿ƒ†‡ˆ‰˜ŠŒŽŸÀ-ÖØ-Þ][a-z]|[\x80-\x9f\ufffd]|[a-z][¹¾¿ŠŽ]"
)


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a mark, or a legacy encoding. It never raises.

    Line ends are left as they are.
    """
    wide = _marked_or_wide_encoding(data)
    if wide is not None:
        return data.decode(wide, "replace").lstrip("\ufeff")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode(_legacy_encoding(data), "replace")


def is_binary(data: bytes) -> bool:
    """Whether the file that starts with these bytes is something other than text."""
    return "\0" in decode_text(data[:4096])


def _marked_or_wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:4096]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 8 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _legacy_encoding(data: bytes) -> str:
    """Detectors often take a few Western accents for another alphabet, so they are asked last."""
    first_odd = re.search(rb"[\x80-\xff]", data)
    start = max(first_odd.start() - 200, 0) if first_odd else 0
    sample = data[start : start + _SAMPLE_BYTES]
    if len(sample) == _SAMPLE_BYTES:
        sample = sample.rpartition(b"\n")[0] or sample

    as_utf8 = sample.decode("utf-8", "replace")
    damaged = as_utf8.count("\ufffd")
    if len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) - damaged >= 3 * damaged:
        return "utf-8"  # cut short, or with a stray byte
    if b"\0" in sample or not _NOT_WESTERN.search(sample.decode("cp1252", "replace")):
        return "cp1252"

    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=list(_LEGACY_ENCODINGS)).best()
    return best.encoding if best else "cp1252"
