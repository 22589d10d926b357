"""Tools as people write them: with pandas, typing-only imports, shared clients and other languages."""

from __future__ import annotations

import sqlite3
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TYPE_CHECKING

import httpx
import numpy as np
import pandas as pd
import pytest

from goalgraph import Tool, run
from goalgraph.errors import InputError
from goalgraph.tools.define.values import json_form
from goalgraph.tools.find.search import ranked

if TYPE_CHECKING:
    from collections.abc import Sequence
    from decimal import Decimal

    from _typeshed import StrPath

    Amounts = Sequence[Decimal]


def one_step(tool, **args):
    goal = {"goal": "x", "plan": {"steps": [{"id": "s", "tool": tool.__name__, "args": args}]}}
    step = run(goal, tools=[tool], store=None).steps["s"]
    return step.error or step.output


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (pd.Series([1, 2], ["a", "a"]), [{"index": "a", "value": 1}, {"index": "a", "value": 2}]),
        (pd.Series([1, 2], [7, 7], name="n"), [{"index": 7, "n": 1}, {"index": 7, "n": 2}]),
        (pd.Series([1.5, None], ["a", "b"]), {"a": 1.5, "b": None}),
        (pd.Series([1.5, None]), [1.5, None]),
        (pd.DataFrame({"n": [np.nan], "d": [pd.NaT], "t": [pd.NA]}), [{"n": None, "d": None, "t": None}]),
        (pd.DataFrame([[1, 2, 3]], columns=["a", "a", "a.1"]), [{"a": 1, "a.2": 2, "a.1": 3}]),
        (pd.DataFrame({"k": [1]}, pd.Index(["x"], name="k")), [{"k": "x", "k.1": 1}]),
        (pd.DataFrame({"n": [2**60 + 1], "f": [0.5]}), [{"n": 2**60 + 1, "f": 0.5}]),
        ([pd.NaT, pd.Timestamp("2024-01-02")], [None, "2024-01-02T00:00:00"]),
    ],
)
def test_pandas_values_keep_every_value_and_label(value, data):
    assert json_form(value) == data


def test_one_tool_returns_a_frame_and_the_next_takes_it():
    def load() -> pd.DataFrame:
        return pd.DataFrame({"n": [1, None, 3]})

    def mean(frame: pd.DataFrame, more: list[pd.DataFrame] | None, weights: np.ndarray) -> float:
        return pd.concat([frame, *more])["n"].mean() * weights.sum()

    args = {"frame": "{{a}}", "more": ["{{a}}"], "weights": [1, 2]}
    steps = [{"id": "a", "tool": "load"}, {"id": "b", "tool": "mean", "args": args}]
    assert run({"goal": "x", "plan": {"steps": steps}}, tools=[load, mean]).steps["b"].output == 6
    with pytest.raises(InputError, match="a list of objects"):
        one_step(mean, frame="a.csv", more=None, weights=[])


def test_annotations_that_only_type_checkers_see():
    def total(amounts: Amounts, path: StrPath) -> Decimal:
        return f"{path}: {sum(amounts)!r}"

    def misspelt(amounts: Amuonts): ...  # noqa: F821

    assert one_step(total, amounts=["0.1", "0.2"], path="p") == "p: Decimal('0.3')"
    with pytest.raises(InputError, match="Amuonts"):
        one_step(misspelt, amounts=[])


def test_a_shared_sqlite_connection_fails_with_a_remedy_that_works():
    def ask():
        return connection.execute("SELECT 1").fetchone()

    connection = sqlite3.connect(":memory:")
    assert "check_same_thread=False" in one_step(ask)
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    assert one_step(ask) == [1]


def test_an_async_client_serves_one_run_after_another():
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    async def get():
        return (await client.get(f"http://127.0.0.1:{server.server_port}")).status_code

    async def close():
        await client.aclose()

    client = httpx.AsyncClient(trust_env=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert [one_step(get), one_step(get), one_step(close)] == [204, 204, None]
        finally:
            server.shutdown()


def test_a_run_can_be_made_from_within_an_async_tool():
    def inner():
        return 1

    async def outer():
        return one_step(inner)

    assert one_step(outer) == 1


@pytest.mark.parametrize(
    ("query", "description"),
    [
        ("東京の天気を調べたい", "指定した都市の天気予報を取得します"),
        ("ﾒｰﾙ", "顧客にメールを送信します"),
        ("税", "消費税を計算します"),
        ("查一下汇率", "查询两种货币的汇率"),
        ("pdf", "文書をPDFに変換します"),
    ],
)
def test_tools_are_found_in_scripts_without_spaces(query, description):
    tools = [Tool(lambda: 1, name=f"t{n}", description=f"在庫{n}の数量を取得します") for n in range(40)]
    wanted = Tool(lambda: 1, name="wanted", description=description)
    assert ranked([*tools, wanted], query)[0] is wanted
