import pytest

from tests.support.tool_run import tool_run


@pytest.fixture
async def run(tmp_path):
    (tmp_path / "work").mkdir()
    keys = {"tools": ["query_table"], "builtins": {"query_table": {"max_rows": 100}}}
    async with tool_run(workspace=tmp_path / "work", **keys) as run:

        async def query(sql="FROM 't.csv'", files=None):
            for name, data in ({"t.csv": files} if isinstance(files, str | bytes) else files or {}).items():
                path = tmp_path / "work" / name
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(data.encode() if isinstance(data, str) else data)
            returned = await run.call("query_table", sql=sql)
            return returned.value if returned.outcome == "ok" else returned.error

        run.query, run.folder = query, tmp_path / "work"
        run.warned = lambda: "\n".join(run.record.warnings())
        yield run
