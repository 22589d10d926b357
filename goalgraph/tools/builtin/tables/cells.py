"""What the text of a cell looks like. The patterns are valid both in Python and in DuckDB."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal

Kind = Literal["number", "date", "text"]

PADDING = " \t\xa0\u200b\ufeff\x1a"
MISSING = (
    "",
    "na",
    "n/a",
    "#n/a",
    "n.a.",
    "nan",
    "null",
    "none",
    "nil",
    "\\n",
    "-",
    "--",
    "–",
    "—",
    "?",
    ".",
)
CURRENCY = r"(?:US|R|C|A)?[$€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł"
UNIT = (
    r"(?i:[mµkc]?[gml]|[kmgt]i?b|[km]?wh?|[kmg]?hz|t|lbs?|oz|ft|in|mi|miles?|ha|[ck]?m[²³23]|sq ?ft|km/h|mph"
    r"|ms|s|secs?|mins?|h|hrs?|hours?|days?|weeks?|months?|years?|yrs?|pcs|units?|kcal|°[cf]?|k|bn|million)"
)
DAY = r"\d{1,2}[-/]\d{1,2}[-/]\d\d|\d\d\.\d\d\.\d\d|\d{1,2}[-/.] ?\d{1,2}[-/.] ?\d{4}"
CLEAR_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?"
    r"|\d\d?\.?[- /][A-Za-z]{3,9}\.?[- /,]+\d\d(\d\d)?"
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
)
DATE = re.compile(rf"({DAY}|{CLEAR_DAY})([ T,].*)?")
NUMBER = re.compile(
    rf"[-−–+(\s]*({CURRENCY})?[-−\s]*[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s*({CURRENCY}|%)?[-)]?"
)
QUANTITY = re.compile(rf"([-−+]?[.,]?\d[\d.,'’ ]*?)\s*({UNIT})\.?")
_ERROR = re.compile(r"#[A-Z/0_]+[!?]?")
_LONGEST_VALUE = 60

_TOTAL_WORDS = (
    r"(sub|sous|grand)?[- ]?tota(l|ls|le|li|al|lt|ux|les|is)|sum|summe|(zwischen|gesamt|end|teil)summe"
    r"|(ins)?gesamt(ergebnis|betrag)?|ergebnis|somme|suma|soma|somma|summa|delsumma|eindtotaal|i alt|razem"
    r"|ogółem|łącznie|celkem|spolu|összesen|yhteensä|toplam|ukupno|skupaj|kokku|jumlah|tổng( cộng)?"
    r"|σύνολο|итого?|всего|разом|всього|общо|المجموع|الإجمالي|סה.כ|कुल|รวม|overall"
)
_AVERAGE_WORDS = "average|avg|mean|mittelwert|durchschnitt|moyenne|promedio"
_UNSPACED_WORDS = "[合总總総小集][计計]|합계|소계|총계"
_EDGE = r"[\s:*()\[\].,=_/–—-]"
SUMMARY_LABEL = rf"(?i)(^|{_EDGE})({_TOTAL_WORDS}|{_AVERAGE_WORDS})($|{_EDGE})|{_UNSPACED_WORDS}"
# A label that ends in the word, unlike a name such as Total Wine.
CLEAR_TOTAL_LABEL = re.compile(rf"(?i)((^|{_EDGE})({_TOTAL_WORDS})|{_UNSPACED_WORDS}){_EDGE}*$")
AVERAGE_LABEL = re.compile(rf"(?i)\b({_AVERAGE_WORDS})\b")


def kind_of(cell: str) -> Kind | None:
    """None for a cell without a value: an empty one, `n/a` or an error."""
    if len(cell) > _LONGEST_VALUE:
        return "text"
    if cell.lower() in MISSING or _ERROR.fullmatch(cell):
        return None
    if DATE.fullmatch(cell):
        return "date"
    return "number" if NUMBER.fullmatch(cell) or QUANTITY.fullmatch(cell) else "text"


def typed_columns(rows: Iterable[list[str]]) -> dict[int, Kind]:
    """The columns in which at least half of the values are numbers, or dates."""
    seen: defaultdict[int, Counter[Kind]] = defaultdict(Counter)
    for cells in rows:
        for number, cell in enumerate(cells):
            if kind := kind_of(cell):
                seen[number][kind] += 1
    return {
        number: kind
        for number, kinds in seen.items()
        for kind in kinds
        if kind != "text" and kinds[kind] * 2 >= kinds.total()
    }


def filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")
