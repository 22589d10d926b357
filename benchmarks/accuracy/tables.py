"""Model-written questions over the CSV files in the PyPI package vega-datasets 0.9.0.

No question names a file or a column. The right answers are computed here with the standard library alone.
"""

from __future__ import annotations

import csv
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby, pairwise
from pathlib import Path
from statistics import correlation, mean, median
from typing import Any

from benchmarks.accuracy.questions import Question, with_final_line

TOOLS = ["query_table", "list_files", "read_file", "calculator"]
Row = dict[str, Any]


def _read(path: Path) -> list[Row]:
    def value(name: str, text: str) -> Any:
        try:
            return text if name == "iata" else float(text)  # 0E0 is an airport
        except ValueError:
            return text

    with path.open(encoding="utf-8", newline="") as file:
        return [{name: value(name, text) for name, text in row.items()} for row in csv.DictReader(file)]


def _grouped(rows: Iterable[Row], key: Callable[[Row], Any], column: str, fold: Any) -> dict[Any, float]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row[column])
    return {name: fold(values) for name, values in groups.items()}


def _top(values: dict[Any, float]) -> Any:
    first, second = sorted(values, key=values.__getitem__, reverse=True)[:2]
    if values[first] == values[second]:
        raise ValueError(f"{first} and {second} tie, so a question has no one answer")
    return first


def tables(folder: Path) -> list[Question]:
    weather, airports, stocks, power, jobs, deaths, seattle, sf = (
        _read(folder / f"{name}.csv")
        for name in (
            *("seattle-weather", "airports", "stocks", "iowa-electricity"),
            *("us-employment", "la-riots", "seattle-temps", "sf-temps"),
        )
    )
    rain = _grouped(weather, lambda day: day["date"][:4], "precipitation", sum)
    dry_spells = [len(list(days)) for dry, days in groupby(weather, lambda d: not d["precipitation"]) if dry]
    price = {(row["symbol"], row["date"]): row["price"] for row in stocks}
    gain = {name: price[name, "Dec 1 2009"] / price[name, "Jan 1 2009"] for name, _ in price}
    ibm = [row["price"] for row in stocks if row["symbol"] == "IBM"]
    made = {(row["year"][:4], row["source"]): row["net_generation"] for row in power}
    yearly = _grouped(power, lambda row: row["year"][:4], "net_generation", sum)
    month = {row["month"][:7]: row for row in jobs}
    sf_at = {row["date"][:16]: row["temp"] for row in sf}
    july = [row for row in seattle if row["date"].startswith("2010/07")]
    ages = [row["age"] for row in deaths if row["age"] != ""]
    asked = {
        "In which year did Seattle get the most precipitation?": int(_top(rain)),
        "On how many days of 2014 was Seattle's weather recorded as fog?": sum(
            day["weather"] == "fog" and day["date"] < "2015" for day in weather if day["date"] > "2014"
        ),
        "What was Seattle's mean daily high in August 2015, in the data's unit, to two decimals?": mean(
            day["temp_max"] for day in weather if day["date"].startswith("2015/08")
        ),
        "How many days long was Seattle's longest run of days without precipitation?": max(dry_spells),
        "Which kind of weather has the highest mean wind speed in Seattle?": _top(
            _grouped(weather, lambda day: day["weather"], "wind", mean)
        ),
        "What is the correlation of Seattle's daily high and daily low, to two decimals?": correlation(
            [day["temp_max"] for day in weather], [day["temp_min"] for day in weather]
        ),
        "How many more airports are listed in Texas than in California?": sum(
            (row["state"] == "TX") - (row["state"] == "CA") for row in airports
        ),
        "What is the code of the northernmost airport in Montana?": _top(
            {row["iata"]: row["latitude"] for row in airports if row["state"] == "MT"}
        ),
        "How many of the listed airports are outside the USA?": sum(r["country"] != "USA" for r in airports),
        "How many airports have the word Municipal in their name and lie north of 45 degrees?": sum(
            "Municipal" in row["name"] and row["latitude"] > 45 for row in airports
        ),
        "Which stock gained most, in percent, from January to December 2009? Give its symbol.": _top(gain),
        "What was Microsoft's mean monthly share price in 2005, to two decimals?": mean(
            value for (name, date), value in price.items() if name == "MSFT" and date.endswith("2005")
        ),
        "In how many months was IBM's share price lower than in the month before?": sum(
            later < earlier for earlier, later in pairwise(ibm)
        ),
        "In how many months was Apple's share price above Amazon's?": sum(
            value > price["AMZN", date] for (name, date), value in price.items() if name == "AAPL"
        ),
        "What percentage of Iowa's electricity came from renewables in 2016, to two decimals?": 100
        * made["2016", "Renewables"]
        / yearly["2016"],
        "In which year did Iowa first make more electricity from renewables than from nuclear energy?": min(
            int(year) for year in yearly if made[year, "Renewables"] > made[year, "Nuclear Energy"]
        ),
        "In which year was Iowa's total electricity generation highest?": int(_top(yearly)),
        "In how many months did US nonfarm employment fall?": sum(r["nonfarm_change"] < 0 for r in jobs),
        "By what percentage did US construction employment fall from January 2007 to January 2011, "
        "as a positive number with two decimals?": 100
        - 100 * month["2011-01"]["construction"] / month["2007-01"]["construction"],
        "In which year was mean US government employment highest?": int(
            _top(_grouped(jobs, lambda row: row["month"][:4], "government", mean))
        ),
        "What was the median age of those who died in the Los Angeles riots, where it is known?": median(
            ages
        ),
        "How many of the deaths in the Los Angeles riots fell on the deadliest day?": max(
            Counter(row["death_date"] for row in deaths).values()
        ),
        "In how many hours of July 2010 was Seattle warmer than San Francisco?": sum(
            row["temp"] > sf_at[row["date"]] for row in july
        ),
        "Which month of 2010 had San Francisco's highest mean temperature? Give the month's number.": int(
            _top(_grouped(sf, lambda row: row["date"][5:7], "temp", mean))
        ),
    }
    return [
        with_final_line(
            f"tables-{number}", f"Answer from the data files in this folder. {text}", TOOLS, right
        )
        for number, (text, right) in enumerate(asked.items(), 1)
    ]
