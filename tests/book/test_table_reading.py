"""Template 61's reader: a file as people save it reads the same, or the error says why."""

import numpy as np
import pandas as pd
import pytest
from templates import cell, run_cells

CLEAN = "shop,day,sales\nNA,2024-01-13,1250.5\n007,2024-01-09,\nNA,2024-01-09,0\nÉ,2024-01-09,-2\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def dated(thirteenth, ninth):
    return CLEAN.replace("2024-01-13", thirteenth).replace("2024-01-09", ninth)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    names = run_cells(61, {}, "def read_long_table")
    path = tmp_path_factory.mktemp("tables") / "sales.csv"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return names["read_long_table"](path, "shop", "day", ["sales"], **options)

    return read


def test_both_templates_read_a_csv_with_the_same_function():
    def function(number):
        source = cell(number, "def read_csv_as_text")
        return source[source.index("def read_csv_as_text") :].split("\n\n\n")[0]

    assert function(61) == function(60)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace(",", "\t").encode("utf-16"), {}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.replace("É", "E\u0301", 1), {}),
        ("\n" + CLEAN + ",,\n \n\n", {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace(",", "|"), {}),
        (CLEAN.replace(",", ":"), {"sep": ":"}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("\n", ",\n").replace("sales,", "sales"), {}),
        (CLEAN.replace("shop,day,sales", '"Shop","DAY","Sales "'), {}),
        ("Sales by shop and day,,\n,,\n" + CLEAN, {}),
        ("sep=;\n" + EUROPEAN, {}),
        (CLEAN.partition("\n")[2], {"names": ["shop", "day", "sales"]}),
        (dated("1/13/2024", "1/9/2024"), {}),
        (dated("13/01/2024", "09/01/2024"), {}),
        (dated("13.1.2024", "9.1.2024"), {}),
        (dated("2024/01/13", "2024/1/9"), {}),
        (dated("13 Jan 2024", "9 Jan 2024"), {}),
        (dated("2024-01-13T00:00:00", "2024-01-09 00:00"), {}),
        (dated("1/13/2024 12:00:00 AM", "1/9/2024 12:00:00 AM"), {}),
        (dated("13/1/24", "9/1/24"), {"time_format": "%d/%m/%y"}),
        (EUROPEAN, {}),
        (EUROPEAN.replace("1250", "1.250"), {}),
        (EUROPEAN.replace("1250", "1\u00a0250"), {}),
        (CLEAN.replace("1250.5", '"1,250.5"'), {}),
        (CLEAN.replace("1250.5", "1.2505E+03"), {}),
        (CLEAN.replace(",\n", ",n/a\n"), {}),
    ],
)
def test_the_same_table_comes_out(read, content, options, capsys):
    table = read(content, **options)
    assert table["shop"].tolist() == ["007", "NA", "NA", "É"]
    assert table["day"].tolist() == [pd.Timestamp(2024, 1, day) for day in (9, 9, 13, 9)]
    np.testing.assert_array_equal(table["sales"], [np.nan, 0, 1250.5, -2])
    assert "{'sales': 1}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "can't decode.*encoding="),
        (dated("1/10/2024", "1/9/2024"), "line 2: day '1/10/2024' is ambiguous.*time_format"),
        (dated("13/1/2024", "1/14/2024"), "line 3: day '1/14/2024' can't be read"),
        (dated("45304", "45300"), "line 2: day '45304' can't be read"),
        (dated("2024-01-13T00:00+01:00", "2024-01-09T00:00+01:00"), "line 2.*time_zone"),
        (EUROPEAN.replace("1250,5", "1.250"), "line 2: sales '1.250' is ambiguous.*decimal"),
        (EUROPEAN.replace("-2\n", "#DIV/0!\n"), "line 5: sales '#DIV/0!'"),
        (EUROPEAN.replace("-2\n", "2.5\n"), "line [25]: sales .* can't be read"),
        *(
            (CLEAN.replace("-2\n", f"{x}\n"), "line 5: sales")
            for x in ("inf", "1e999", "5²", "-", "(2)")
        ),
        (CLEAN.replace("1250.5", "1,250"), "line 2.*double quotes"),
        (CLEAN.replace("\n", ",\n").replace("1250.5,", "1,250"), "line 2.*double quotes"),
        (CLEAN.replace("1250.5", '"1250.5'), "after line 1.*unexpected end"),
        (CLEAN + "NA,2024-01-1", "line 6"),
        (CLEAN.replace("sales", "sold"), "one column named 'sales'.*'sold'"),
        (CLEAN.replace("\n", ",1\n").replace("sales,1", "sales,SALES"), "one column named 'sales'"),
        (CLEAN.replace("007", ""), "line 3: shop '' is empty"),
        (CLEAN + "na ,2024-01-10,3\n", "line 6: shop 'na'.*letter case.*exact_ids"),
        (CLEAN + "NA,2024-01-09,3\n", "line 4: shop 'NA' has two readings.*repeats"),
        (CLEAN + "Total,,1248.5\n", "line 6: day ''"),
        ("shop,day,sales\n", "no rows"),
        ("", "Is it a table"),
    ],
)
def test_the_error_names_the_file_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=f"sales.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("spelled", "time"),
    [
        *((quarter, "2024-04-01") for quarter in ("2024Q2", "2024-Q2", "Q2 2024")),
        ("2020-W53", "2020-12-28"),
        ("March 2024", "2024-03-01"),
        ("1/13/2024 1:30:00 PM", "2024-01-13 13:30"),
    ],
)
def test_a_period_is_read_as_its_start(read, spelled, time):
    assert read(f"shop,day,sales\nA,{spelled},1\n")["day"].tolist() == [pd.Timestamp(time)]


def test_each_option_that_a_message_offers(read):
    points = "shop;day;sales\nA;1/2/2024;1.250\na;1/3/2024;980\nA;1/2/2024;0\n"
    options = {"exact_ids": True, "repeats": True}
    european = read(points, decimal=",", time_format="%d/%m/%Y", **options)
    american = read(points, decimal=".", time_format="%m/%d/%Y", **options)
    assert european["sales"].tolist() == [1250, 0, 980] and european["day"][0].month == 2
    assert american["sales"].tolist() == [1.25, 0, 980] and american["day"][0].month == 1
    summer = "shop,day,sales\nA,2024-03-31T00:00+01:00,1\nA,2024-04-01T00:00+02:00,2\n"
    assert read(summer, time_zone="Europe/Berlin")["day"].dt.day.tolist() == [31, 1]
    cycles = read("shop,day,sales\nA,10,1\nA,9,2\n", time_format="number")
    assert cycles["day"].tolist() == [9, 10]
