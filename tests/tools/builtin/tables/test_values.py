"""Values that would rank or read wrongly as they are written."""

import json

import pytest

from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

WEIGHTS = "name,weight\na,9 kg\nb,120 kg\nc,30.5 kg\n"
POLISH = ["Łukasz Wałęsa", "Michał", "Świątek", "Paweł Żak"]


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("SELECT max(weight) FROM t", 120),
        ("SELECT sum(weight) FROM t", 159.5),
        ("SELECT name FROM t ORDER BY weight DESC", "b"),
        ("SELECT name, weight AS w FROM t ORDER BY w DESC", "b"),
        ("SELECT name, weight FROM t ORDER BY 2 DESC", "b"),
        ("SELECT arg_max(name, weight) FROM t", "b"),
        ("SELECT name FROM t WHERE weight > 100", "b"),
        ("SELECT name FROM t QUALIFY rank() OVER (ORDER BY weight DESC) = 1", "b"),
        ("SELECT max(TRY_CAST(weight AS DOUBLE)) FROM t", 120),
    ],
)
async def test_numbers_with_a_unit_rank_as_numbers(run, sql, value):
    assert next(iter((await run.query(sql, WEIGHTS))[0].values())) == value
    assert "read as numbers in kg" in run.warned()


async def test_numbers_with_a_unit_are_otherwise_as_written(run):
    assert await run.query("FROM t WHERE weight = '9 kg'", WEIGHTS) == [{"name": "a", "weight": "9 kg"}]
    sql = "SELECT replace(weight, ' kg', '')::DOUBLE AS weight FROM t ORDER BY weight DESC LIMIT 1"
    assert (await run.query(sql), run.warned()) == ([{"weight": 120}], "")


async def test_what_has_no_one_scale_is_not_ranked_in_silence(run):
    assert "mixes the units g, kg" in await run.query("SELECT max(w) FROM t", "id,w\na,900 g\nb,2 kg\n")
    await run.query("SELECT max(w) FROM t", "id,w\na,9 crates\nb,120 crates\n")
    await run.query("SELECT max(at_time) FROM t", "id,at_time\na,9:30\nb,10:15\n")
    assert run.warned().count("ranks as text") == 2


@pytest.mark.parametrize("values", [[1234.5, "n/a", 9.75], ["1234.5", "n/a", "9.75"], [1234.5, None, "9.75"]])
async def test_json_numbers_among_text(run, values):
    files = {"j.json": json.dumps([{"v": value} for value in values])}
    assert await run.query("SELECT max(v) AS m, count(v) AS n FROM j", files) == [{"m": 1234.5, "n": 2}]
    assert ("'n/a', read as null" in run.warned()) == ("n/a" in values)


async def test_json_keeps_its_own_types(run):
    record = {"id": "7", "big": 2**64 - 1, "tags": ["a"], "at": {"x": 1}, "pad": " a ", "none": ""}
    assert await run.query("FROM j", {"j.json": json.dumps([record])}) == [record]
    odd = {"j.json": '[{"v": 12}, {"v": "ask"}, {"v": 9}]'}
    assert "record 2 has 'ask'" in await run.query("SELECT max(v) FROM j", odd)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["+15555550100", "+442071838750"], ["+15555550100", "+442071838750"]),
        (["5555550100", "+1 555 555 010"], ["5555550100", "+1 555 555 010"]),
        (["+5", "-3"], [5, -3]),
        (["+15000000", "-3"], [15000000, -3]),
    ],
)
async def test_a_phone_number_keeps_its_plus(run, cells, values):
    rows = await run.query(files="id,v\n" + "".join(f"x{n},{cell}\n" for n, cell in enumerate(cells)))
    assert [row["v"] for row in rows] == values


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("shift_jis", ["田中", "鈴木"]),
        ("shift_jis", ["さくら"]),
        ("cp1250", POLISH),
        *(("cp1250", [name]) for name in POLISH[::2]),
        ("cp1250", ["Dvořák", "Šťastný"]),
        ("cp1252", ["Søren", "cœur", "¿qué?", "“Zoë’s”", "5 m³"]),
    ],
)
async def test_a_guessed_encoding_is_named(run, encoding, names):
    text = "name,n\n" + "".join(f"{name},1\n" for name in names)
    assert [row["name"] for row in await run.query(files=text.encode(encoding))] == names
    assert "is not valid UTF-8" in run.warned()


async def test_the_goal_can_name_the_encoding(tmp_path):
    (tmp_path / "t.csv").write_bytes("name,n\nGęsior,1\n".encode("cp1250"))
    builtins = {"query_table": {"encoding": "cp1250"}}
    async with tool_run(workspace=tmp_path, tools=["query_table"], builtins=builtins) as run:
        assert (await run.call("query_table", sql="SELECT name FROM t")).value == [{"name": "Gęsior"}]
    assert run.record.warnings() == []


async def test_a_conversion_is_told_only_to_the_queries_that_use_it(run):
    await run.query("SELECT id FROM t", "id,v,day\na,n/a,01.02.2024\nb,2,03.04.2024\n")
    assert run.record.notes == []
    await run.query("SELECT avg(v), min(day) FROM t")
    assert "read as null" in run.warned()
    assert "'01.02.2024', which was read with the day first" in run.warned()


async def test_excels_day_numbers_are_pointed_out(run):
    assert await run.query("SELECT min(day) AS d FROM t", "id,day\na,45293\nb,45376\n") == [{"d": 45293}]
    assert "Excel's day numbers" in run.warned()
