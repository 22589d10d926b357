"""Parses a query with DuckDB's parser, and finds what it does with which columns."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from goalgraph.tools.builtin.tables.connection import Scratch
from goalgraph.tools.builtin.tables.sql_quoting import quoted
from goalgraph.tools.define.tool import ToolError

Node = dict[str, Any]

_RANKING = re.compile(
    r"min|max|median|quantile\w*|greatest|least|COMPARE_(LESS|GREATER|BETWEEN|NOT_BETWEEN)\w*"
)
_RANKING_BY_SECOND = re.compile(r"arg_?(min|max)\w*|(min|max)_by")
_ARITHMETIC = re.compile(r"f?sum|avg|mean|product|stddev\w*|var\w*|corr|round|abs|floor|ceil\w*|[-+*/%]|//")
_OPAQUE = ("CAST", "FUNCTION", "SUBQUERY", "CASE", "WINDOW", "COMPARISON", "BETWEEN")


def _nodes(tree: Any, stop_at: tuple[str, ...] = ()) -> Iterator[Node]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            if node.get("class") in stop_at:
                continue
            yield node
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node


def _bare_columns(tree: Any) -> set[str]:
    """The columns in an expression that no function or cast has changed."""
    return {name.lower() for node in _nodes(tree, _OPAQUE) for name in node.get("column_names") or ()}


class ParsedQuery:
    """One SELECT. All names of columns are in lower case."""

    def __init__(self, scratch: Scratch, sql: str) -> None:
        parsed = json.loads(scratch.row(f"SELECT json_serialize_sql({quoted(sql)})")[0])
        if parsed["error"] and parsed["error_type"] == "parser":
            hint = '; a sheet or table is written book.Sales or "data/book.xlsx".Sales' if "'." in sql else ""
            hint += (
                '; a name with spaces goes in double quotes, as in "unit price"'
                if re.search(r"`|\[\w+ ", sql)
                else ""
            )
            raise ToolError(f"the SQL can't be read: {parsed['error_message']}{hint}")
        if parsed["error"] or len(parsed["statements"]) != 1:
            hint = "; a PIVOT needs its IN list" if "pivot" in sql.lower() else ""
            raise ToolError(f"only one SELECT, DESCRIBE or SUMMARIZE is run, and nothing is written{hint}")
        self.nodes = list(_nodes(parsed["statements"]))
        self.columns = {name.lower() for node in self.nodes for name in node.get("column_names") or ()}
        self.has_star = any(node.get("class") == "STAR" for node in self.nodes)
        self.own_tables = {
            entry["key"].lower()
            for node in self.nodes
            for entry in (node.get("cte_map") or {}).get("map", ())
        }
        self.sought = {  # the texts in comparisons such as region = 'Total'
            str(inner["literal"].get("text"))
            for node in self.nodes
            if node.get("type") in ("COMPARE_EQUAL", "COMPARE_IN")
            for inner in _nodes(node)
            if "literal" in inner
        }
        self.ranked: set[str] = set()  # sorted or compared as they are
        self.computed: set[str] = set()  # added up or multiplied as they are
        self.cast: set[str] = set()  # cast to something other than text
        self.ranks_unnamed = False  # as in SELECT * … ORDER BY 2
        for node in self.nodes:
            self._add_uses(node)
        renamed = [node for node in self.nodes if node.get("alias") and node.get("class") == "COLUMN_REF"]
        for uses in (self.ranked, self.computed) * 2:
            uses |= {node["column_names"][-1].lower() for node in renamed if node["alias"].lower() in uses}

    def _add_uses(self, node: Node) -> None:
        name = node.get("function_name") or str(node.get("type"))
        inner = [value for key, value in node.items() if key not in ("filter", "filter_expr", "partitions")]
        if _RANKING.fullmatch(name):
            self.ranked |= _bare_columns(inner)
        elif _RANKING_BY_SECOND.fullmatch(name):
            self.ranked |= _bare_columns((node.get("arguments") or node.get("children") or [])[1:2])
        elif _ARITHMETIC.fullmatch(name):
            self.computed |= _bare_columns(node.get("arguments") or node.get("children"))
        elif node.get("class") == "CAST" and not re.search(
            "VARCHAR|TEXT", json.dumps([v for k, v in node.items() if k != "child"]).upper()
        ):
            self.cast |= _bare_columns(node["child"])
        elif node.get("show_type") == "SUMMARY":
            self.ranks_unnamed = True
        if node.get("class") in ("WINDOW", "FUNCTION"):
            self.ranked |= _bare_columns([node.get("orders"), node.get("order_bys")])
        for modifier in node.get("modifiers") or ():
            for order in modifier.get("orders") or ():
                self._add_order(order["expression"], node.get("select_list") or [])

    def _add_order(self, key: Node, selected: list[Node]) -> None:
        """An ORDER BY may give a selected expression's alias or its position, or ALL."""
        aliases = {each["alias"].lower(): each for each in selected if each.get("alias")}
        names = key.get("column_names") or []
        keys = [aliases.get(names[0].lower(), key)] if len(names) == 1 else [key]
        if key.get("class") in ("CONSTANT", "STAR"):
            position = str(key.get("literal", {}).get("text", ""))
            keys = selected[int(position) - 1 : int(position)] if position.isdecimal() else selected
            self.ranks_unnamed |= not selected or any(each.get("class") == "STAR" for each in selected)
        self.ranked |= _bare_columns(keys)
