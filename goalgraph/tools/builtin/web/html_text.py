"""A web page as text for a model: its headings, paragraphs, lists, table rows and links."""

from __future__ import annotations

import re
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from bs4.element import NavigableString, PageElement, PreformattedString, Tag

_UNSEEN = {"script", "style", "noscript", "template", "svg", "iframe", "object", "select"}
_PARAGRAPHS = {"p", "title", "table", "ul", "ol", "dl", "blockquote", "section", "article", "figure", "hr"}
_LINES = {"div", "br", "tr", "dt", "dd", "header", "footer", "nav", "main", "aside", "form", "caption"}


def _around(tag: Tag, base: str) -> tuple[str, str]:
    name = tag.name
    if re.fullmatch("h[1-6]", name):
        return f"\n\n{'#' * int(name[1])} ", "\n\n"
    if name == "a" and (target := _target(str(tag.get("href", "")), base)):
        return "[", f"]({target})"
    if name == "li":
        return "\n- ", ""
    if name in ("td", "th"):
        return " | ", ""
    if name == "img":
        return str(tag.get("alt", "")), ""
    if name in _PARAGRAPHS:
        return "\n\n", "\n\n"
    return ("\n", "" if name in ("br", "tr") else "\n") if name in _LINES else ("", "")


def _target(link: str, base: str) -> str | None:
    with suppress(ValueError):
        if link and not link.startswith("#") and (url := urljoin(base, link.strip())).startswith("http"):
            return url
    return None


def parse_html(html: str) -> BeautifulSoup:
    # The opening mark keeps Beautiful Soup from warning of text that looks like XML or like an address.
    # `catch_warnings` won't do: used in two threads at once, it can silence the whole process for good.
    return BeautifulSoup("<?page>" + html.replace("\0", ""), "html.parser")


def html_to_text(html: str, base: str = "") -> str:
    page = parse_html(html)
    pieces: list[str] = []
    verbatim: list[str] = []
    # A stack, not recursion: a page with unclosed tags can nest without bound.
    pending: list[PageElement | str] = [page]
    while pending:
        node = pending.pop()
        if isinstance(node, NavigableString):
            if not isinstance(node, PreformattedString):  # comments and declarations
                pieces.append(re.sub(r"\s+", " ", node))
        elif isinstance(node, str):
            pieces.append(node)
        elif isinstance(node, Tag) and node.name not in _UNSEEN and not node.has_attr("hidden"):
            if node.name == "pre":
                verbatim.append(node.get_text().strip("\r\n"))
                pieces.append("\n\n\0\n\n")
            else:
                before, after = _around(node, base)
                pending += [after, *reversed(node.contents), before]
    lines = (" ".join(line.split()) for line in "".join(pieces).split("\n"))
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
    blocks = iter(verbatim)
    return re.sub("\0", lambda _: next(blocks, ""), text)
