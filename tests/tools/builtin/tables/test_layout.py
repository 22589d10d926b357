"""Headers, notes and totals: the table's rows are found, and what is left out is said."""

import pytest

pytestmark = pytest.mark.anyio

DETAILS = "Account holder,Jane Doe\nAccount number,12345678\nCurrency,EUR\nOpening balance,100.00\n"
PAID = "Date,Amount\n2024-01-02,-5.50\n2024-01-03,20.00\n"
PAID_ROWS = [{"Date": "2024-01-02", "Amount": -5.5}, {"Date": "2024-01-03", "Amount": 20}]


@pytest.mark.parametrize(
    "last", ["Maria de la Cruz Lopez,,", "Maria de la Cruz Lopez", "Star Wars: A New Hope,,"]
)
async def test_a_last_row_with_only_a_long_name_is_data(run, last):
    assert len(await run.query(files=f"name,city,age\nAl,Rome,30\nBo,Oslo,41\n{last}\n")) == 3
    assert "only the first cell filled, as in line 4" in run.warned()


@pytest.mark.parametrize(
    "note", ["\nAsk the office for more,,", "Source: the office,,", "(2 rows)", "* estimated,,"]
)
async def test_a_note_is_left_out_and_quoted(run, note):
    assert len(await run.query(files=f"name,city,age\nAl,Rome,30\nBo,Oslo,41\n{note}\n")) == 2
    assert note.strip("\n,") in run.warned()


@pytest.mark.parametrize(
    "rows",
    [
        "North,a,10|North,b,25|North Total,,35|South,c,7|South Total,,7|Grand Total,,42",
        "North,a,10|North,b,25|North,Subtotal,35|,,|South,c,7|South,Subtotal,7",
        "North,a,10|North,b,25|Total North,,35|South,c,7|Total South,,7",
        "Total,,42|North,a,10|North,b,25|South,c,7",
        "North Total,,35|North,a,10|North,b,25|South Total,,7|South,c,7",
        "North,a,10|North,b,25|South,c,7|,,42",
        "North,a,10|North,b,25|South,c,7|Total,,42|Average,,14",
        *(
            f"North,a,10|North,b,25|South,c,7|{word},,42"
            for word in ("Razem", "Итого", "Total général", "総計")
        ),
    ],
)
async def test_totals_are_left_out(run, rows):
    text = "region,item,amount\n" + rows.replace("|", "\n")
    assert await run.query("SELECT count(*) n, sum(amount) s FROM t", text) == [{"n": 3, "s": 42}]
    assert "left out the totals" in run.warned()


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ("a,10|b,25|c,7|Guztira,42", "line 5 ('Guztira'), which equals the sum"),
        ("a,10.5|b,25|Iomlán,35.5|c,7", "line 4 ('Iomlán'), which equals the sum"),
        ("a,10|b,25|c,7|Total,50", "labelled as a total but does not add up"),
        ("a,10|b,40|Guztira,50", "line 4 ('Guztira'), which equals the sum"),
        ("a,10|b,20|c,30", ""),
        ("a,5|Total Wine,5|b,7", ""),
    ],
)
async def test_a_doubtful_total_is_kept_with_a_warning(run, rows, warning):
    assert len(await run.query(files="shop,amount\n" + rows.replace("|", "\n"))) == rows.count("|") + 1
    assert warning in run.warned() if warning else not run.warned()


@pytest.mark.parametrize(
    "text",
    [
        '"01/15/2024","-4.50","*","","COFFEE"\n"01/16/2024","900.00","*","","PAY"\n"01/17/2024","-1","*","","X"\n',
        "02.01.2024;Miete;-800,00\n03.01.2024;Lohn;2.000,00\n25.01.2024;Brot;-3,20\n",
        "Rent,-800\nPay,2000\nBread,-3\n",
        "Account:,123\n\n2024-01-02,Rent,-800\n2024-01-03,Pay,2000\n2024-01-04,Bread,-3\n",
        "Al,al@example.com\nBo,bo@example.com\nCy,cy@example.com\n",
    ],
)
async def test_a_file_without_a_header_keeps_its_first_row(run, text):
    assert await run.query("SELECT count(column1) AS n FROM t", text) == [{"n": 3}]
    assert "not like a header" in run.warned()


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("region,2023,2024,2025,2026", "2023|2024|2025|2026"),
        ("region,2024-01-31,2024-02-29,2024-03-31,2024-04-30", "2024-01-31|2024-02-29|2024-03-31|2024-04-30"),
        ("region,Q1,,Q2,\n,Sales,Cost,Sales,Cost", "Q1 Sales|Q1 Cost|Q2 Sales|Q2 Cost"),
        (",2023,,2024,\nregion,Sales,Cost,Sales,Cost", "2023 Sales|2023 Cost|2024 Sales|2024 Cost"),
        ("region,Sales,Sales,Cost,Cost\n,2023,2024,2023,2024", "Sales 2023|Sales 2024|Cost 2023|Cost 2024"),
        (",2024,,,\n,Q1,,Q2,\nregion,In,Out,In,Out", "2024 Q1 In|2024 Q1 Out|2024 Q2 In|2024 Q2 Out"),
        ("region,a,b,c,d\nWhere?,How old?,How tall?,How far?,How long?\nid0,id1,id2,id3,id4", "a|b|c|d"),
    ],
)
async def test_headers_of_several_rows_or_of_numbers(run, header, names):
    rows = await run.query(files=f"{header}\nNorth,9,2,3,4\nSouth,120,6,7,8\n")
    assert list(rows[0]) == ["region", *names.split("|")]
    assert [list(row.values()) for row in rows] == [["North", 9, 2, 3, 4], ["South", 120, 6, 7, 8]]
    assert bool(run.warned()) == ("\n" in header)


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize(
    "details", [DETAILS, DETAILS.replace(",", ":,"), DETAILS.replace(",", ": "), "Kunde,Jane\nNummer,123\n"]
)
async def test_details_above_a_narrow_table(run, details, gap):
    assert await run.query(files=details + gap + PAID) == PAID_ROWS
    assert "Jane" in run.warned()
    wider = "Date,Payee,Amount\n2024-01-02,Al,-5.50\n2024-01-03,Bo,20.00\n"
    assert await run.query("SELECT Date, Amount FROM t", details + gap + wider) == PAID_ROWS


async def test_details_that_look_like_the_rows_below(run):
    rows = await run.query(files=DETAILS + "Payee,Amount\nAl,5\nBo,7\n")
    assert rows == [{"Payee": "Al", "Amount": 5}, {"Payee": "Bo", "Amount": 7}]


@pytest.mark.parametrize("rows", ["a,pending|b,2|c,3", "a,1|b,pending|c,3", "a,1|b,2||c,pending|d,4"])
async def test_a_word_among_numbers_starts_no_header(run, rows):
    assert len(await run.query(files="Account,Balance\n" + rows.replace("|", "\n"))) == rows.count(",")


async def test_a_second_table_is_not_counted_as_rows(run):
    text = (
        "day,item,amount\n2024-01-02,a,1\n2024-01-03,b,5\n2024-01-04,a,9\n\nBy item\nitem,amount\na,10\nb,5\n"
    )
    assert await run.query("SELECT count(*) n, sum(amount) s FROM t", text) == [{"n": 3, "s": 15}]
    assert "a second table" in run.warned()


async def test_a_clean_file_gets_no_remark(run):
    assert await run.query(files=PAID) == PAID_ROWS
    assert run.record.notes == []


async def test_a_query_can_ask_for_a_total_by_its_label(run):
    text = "sex,people\nMale,10\nFemale,12\nTotal,22\n"
    assert await run.query("SELECT people FROM t WHERE sex = 'Total'", text) == [{"people": 22}]
    assert "kept the rows of totals" in run.warned()
    for where in ("", "WHERE sex <> 'Total'", "WHERE sex NOT IN ('Total')"):
        assert await run.query(f"SELECT sum(people) AS n FROM t {where}") == [{"n": 22}]


async def test_a_company_named_total_is_data(run):
    text = "brand,litres\nShell,30\nTotal,30\nBP,12\nTotal,45\nBP,20\nTotal,51\n"
    assert len(await run.query(files=text)) == 6


async def test_a_code_fence_is_no_row(run):
    assert (await run.query(files=f"```csv\n{PAID}```\n"), run.warned()) == (PAID_ROWS, "")
