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
# How the letters ł, ą, ż, ź, ś, ť, ľ and ř look in Windows-1252, where they stand in a word.
_MISREAD_CENTRAL = re.compile(
    "[£¥¯³¹¾][a-zóæê]{2}|[A-Za-zó][³¹¿Ÿ¾][a-zóæê]|[a-z]{3}[³¹¿Ÿ]|[Œœ][^uiUI]|\ufffd|ø[íá]"
)
_CENTRAL_ALPHABETS = ("ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áäčďéíĺľňóôŕšťúýž")
# Compiled when it is first used, since so wide a class takes milliseconds.
_JAPANESE = "[\x00-\x7f\u3000-\u30ff\u4e00-\u9fff\uff01-\uff5e\uffe5]*"
# The scripts that put no spaces between words, or none before endings, as ranges for a character class.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"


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


def guessed_encoding(data: bytes) -> str | None:
    """The encoding that `decode_text` guesses for these bytes. None if they are Unicode."""
    if _marked_or_wide_encoding(data) is not None:
        return None
    try:
        data.decode()
    except UnicodeDecodeError:
        return _legacy_encoding(data)
    return None


def character_pairs(run: str) -> list[str]:
    """The overlapping pairs in a run of unspaced text, which stand in for its words in a search."""
    return [run[start : start + 2] for start in range(max(len(run) - 1, 1))]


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
    if b"\0" in sample:
        return "cp1252"
    western = sample.decode("cp1252", "replace")
    if _is_japanese(sample):
        return "cp932"
    if _MISREAD_CENTRAL.search(western) and _is_central_european(sample):
        return "cp1250"
    if not _NOT_WESTERN.search(western):
        return "cp1252"

    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=list(_LEGACY_ENCODINGS)).best()
    return best.encoding if best else "cp1252"


def _is_central_european(sample: bytes) -> bool:
    letters = {
        c for c in sample.decode("cp1250", "replace").lower() if not c.isascii() and c not in "€–—„”“’°\xa0"
    }
    return any(letters <= set(alphabet) for alphabet in _CENTRAL_ALPHABETS)


def _is_japanese(sample: bytes) -> bool:
    """Shift-JIS starts its common characters with bytes that Western text has only as rare punctuation."""
    text = sample.decode("cp932", "replace")
    wide = [character.encode("cp932", "replace") for character in text if not character.isascii()]
    common = sum(0x81 <= pair[0] <= 0x9F for pair in wide)
    in_words = re.search("[^\x00-\x7f]{2}", text) and not re.search("[A-Za-z][^\x00-\x7f][a-z]", text)
    return bool(in_words and re.fullmatch(_JAPANESE, text)) and common >= len(wide) * 0.9
