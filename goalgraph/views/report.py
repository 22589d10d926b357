"""The front end as one HTML file: with a run's data it is the report, and without, the live page.

There is no build step. The browser loads the modules of `web/` itself, through an import map that holds them.
"""

from __future__ import annotations

import json
import re
from base64 import b64encode
from functools import cache
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from goalgraph.hashing import digest
from goalgraph.record import RunRecord
from goalgraph.views.details import Details
from goalgraph.views.page_data import MOST_PER_VALUE, page_data, shortened_details
from goalgraph.views.phrases import one_line
from goalgraph.views.picture import check_revision

_WEB = files("goalgraph.views") / "web"
_IMPORT = re.compile(r'(?<=from ")\./([\w-]+\.js)(?=";)')
_DETAILS_CHARACTERS = 10_000_000  # shared among the steps
_LEAST_PER_VALUE = 1_000


def report_html(record: RunRecord, revision: int | None = None) -> str:
    check_revision(record, revision)
    details = Details(record)
    most = max(_LEAST_PER_VALUE, min(MOST_PER_VALUE, _DETAILS_CHARACTERS // (5 * len(record.steps) + 1)))
    steps = [(step, shortened_details(details.of_step(step), most)) for step in record.steps]
    run = page_data(record) | {"revision": revision}
    if record.status == "running" and not run["timeline"]:
        run["status"] = "pending"  # the plan of a goal file
    data = _json_script("run", run)
    data += _json_script(
        "details", [(None, shortened_details(details.of_planning(), MOST_PER_VALUE)), *steps]
    )
    return _page("report.js", one_line(str(record.goal.get("goal", "")), 80), data, connect="'none'")


def live_html() -> str:
    return _page("live.js", "goalgraph", "", connect="'self'")


def _page(entry: str, title: str, data: str, connect: str) -> str:
    # Derived from the data, so that the same run gives the same file and the data can't hold its own nonce.
    nonce = digest(title + data, 32)
    return Template((_WEB / "page.html").read_text("utf-8")).substitute(
        title=escape(title),
        nonce=nonce,
        connect=connect,
        styles=_styles(),
        modules=_import_map(entry),
        data=data,
        entry=entry,
    )


def _json_script(name: str, data: Any) -> str:
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" id="{name}">{text}</script>\n'


@cache
def _styles() -> str:
    sheets = sorted((_WEB / "styles").iterdir(), key=lambda sheet: sheet.name)
    return "\n".join(sheet.read_text("utf-8") for sheet in sheets)


@cache
def _import_map(entry: str) -> str:
    """The entry and all that it imports. A data: URL has no `./x.js`, so that becomes a bare name."""
    imports: dict[str, str] = {}
    names = [entry]
    for name in names:
        source = (_WEB / name).read_text("utf-8")
        names += [other for other in dict.fromkeys(_IMPORT.findall(source)) if other not in names]
        source = _IMPORT.sub(r"goalgraph/\1", source) + f"\n//# sourceURL={name}"
        imports[f"goalgraph/{name}"] = f"data:text/javascript;base64,{b64encode(source.encode()).decode()}"
    return json.dumps({"imports": imports}, indent=1)
