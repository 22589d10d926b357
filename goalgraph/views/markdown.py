"""Markdown as a tree of elements, from which the page builds an answer without parsing any HTML.

A node is a string, or a list of a tag, its attributes and its children. Raw HTML stays text, and an image
becomes a link, since loading it would tell its host whatever a model put into the address.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

_LINKABLE = re.compile(r"(https?://|mailto:)", re.IGNORECASE)


def markdown_tree(text: str) -> list[Any] | None:
    """The text's elements, or None if it has nothing to format."""
    from markdown_it.tree import SyntaxTreeNode

    try:
        root = SyntaxTreeNode(_parser().parse(text))
        is_plain = all(
            node.type in ("root", "paragraph", "inline", "text", "softbreak") for node in root.walk()
        )
        return None if is_plain else list(_children(root))
    except RecursionError:
        return None


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    # The parser drops what is nested beyond its limit, and a line that it takes for a link's definition.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": 10_000})
    return parser.enable(["table", "strikethrough"]).disable("reference")


def _children(parent: SyntaxTreeNode) -> Iterator[Any]:
    before = ""
    for node in parent.children:
        if node.type in ("em", "strong") and before[-1:].isalnum() and before[-1].isascii():
            yield from (node.markup, *_children(node), node.markup)  # 2*3*4 must not read as 234
        else:
            yield from _nodes(node)
        before = node.content if node.type == "text" else ""


def _nodes(node: SyntaxTreeNode) -> Iterator[Any]:
    match node.type:
        case "text":
            yield node.content
        case "inline":
            yield from _children(node)
        case "paragraph" if node.hidden:
            yield from _children(node)
        case "softbreak" | "hardbreak":
            yield ["br", {}]
        case "code_inline":
            yield ["code", {}, node.content]
        case "fence" | "code_block":
            yield ["pre", {}, ["code", {}, node.content]]
        case "link":
            yield from _link(str(node.attrs["href"]), list(_children(node)))
        case "image":
            yield from _link(str(node.attrs["src"]), [f"Image: {node.content}" if node.content else "Image"])
        case "ordered_list":
            yield ["ol", {}, *map(_numbered, node.children)]
        case "th" | "td":
            align = str(node.attrs.get("style", "")).removeprefix("text-align:")
            yield [node.tag, {"data-align": align} if align else {}, *_children(node)]
        case _:
            yield [node.tag, {}, *_children(node)]


def _numbered(item: SyntaxTreeNode) -> list[Any]:
    """A list item with the number that was written, which may be a year or an order's."""
    return ["li", {"value": item.info}, *_children(item)]


def _link(address: str, children: list[Any]) -> Iterator[Any]:
    if _LINKABLE.match(address):
        yield ["a", {"href": address, "title": address, "target": "_blank", "rel": "noreferrer"}, *children]
    else:
        yield from (*children, f" ({address[:200]})")
