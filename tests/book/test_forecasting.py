"""Template 61, on tables that it wasn't written with."""

import datetime

import numpy as np
import pandas as pd
import pytest
from templates import run, run_cells

pytestmark = pytest.mark.more
STEPS = ["def read_long_table", "def on_calendar", "is_count = ", "def examples_of"]
STEPS += ["def make_forecaster", "changes, sizes = ", "def forecast(", "forecasts = pd"]


def forecasts_for(table, tmp_path, steps=STEPS, **data):
    table.to_csv(tmp_path / "table.csv", index=False)
    key, time, target, *others = table.columns
    columns = {"id_column": key, "time_column": time, "target_column": target}
    data |= columns | {"other_columns": others, "path": str(tmp_path / "table.csv"), "horizon": 2}
    return run_cells(61, data, *steps)


def test_daily_sales_from_a_european_spreadsheet(tmp_path):
    """Sales that rise by 10 a day, a shop that sells nothing, and one that has just opened."""
    sales = {"Zürich": [1000 + 10 * day for day in range(60)], "NA": [0] * 60, "$007$": [1250]}
    lines = ["Umsatz 2024;;;", ";;;", "FILIALE;Tag;Umsatz;Fläche;"]
    for shop, values in sales.items():
        for days_ago, value in enumerate(reversed(values)):
            day = datetime.date(2024, 2, 29) - datetime.timedelta(days_ago)
            area = "9000,5" if shop == "$007$" else "120,5"  # constant in training
            lines.append(f"{shop} ;{day:%d.%m.%Y};{value:_};{area};".replace("_", "."))
    (tmp_path / "umsatz.csv").write_bytes("\r\n".join([*lines, ";;;;"]).encode("cp1252"))
    data = {"path": str(tmp_path / "umsatz.csv"), "csv_options": {"encoding": "cp1252"}}
    data |= {"id_column": "filiale", "time_column": "tag", "target_column": "umsatz"}
    data |= {"other_columns": ["fläche"], "interval": "D", "horizon": 2}
    forecasts, errors = run(61, data, "(forecasts, errors)", tmp_path)

    assert forecasts["id"].tolist() == ["$007$"] * 2 + ["NA"] * 2 + ["Zürich"] * 2
    assert forecasts["date"].astype(str).tolist() == ["2024-03-01", "2024-03-02"] * 3
    assert forecasts["naive"].tolist() == [1250, 1250, 0, 0, 1590, 1590]
    np.testing.assert_allclose(forecasts["forecast"][2:], [0, 0, 1600, 1610], atol=8)
    np.testing.assert_allclose(forecasts["forecast"][:2], 1250, atol=60)
    assert errors["naive"].tolist() == [5, 10]  # the shop that sells nothing counts, with no error
    assert (errors["model"] < errors["naive"] / 2).all()


@pytest.mark.parametrize(
    ("interval", "times", "options", "next_times"),
    [
        (
            "MS",
            pd.date_range("2021-01", "2023-12", freq="MS").strftime("%b %Y"),
            {},
            "2024-01-01 2024-02-01",
        ),
        ("ME", pd.date_range("2021-01", "2024-01", freq="ME"), {}, "2024-01-31 2024-02-29"),
        ("B", pd.bdate_range("2024-01-01", "2024-02-29"), {}, "2024-03-01 2024-03-04"),
        (1, range(1, 41), {"time_format": "number"}, "41 42"),
    ],
)
def test_a_calendar_has_no_gaps(interval, times, options, next_times, tmp_path):
    table = pd.DataFrame({"id": "A", "time": times, "value": np.arange(len(times)) - 100.0})
    found = forecasts_for(table, tmp_path, interval=interval, csv_options=options)
    assert found["lengths"] == [len(times)] and found["measured"].tolist() == [1]
    assert " ".join(found["forecasts"]["date"].astype(str)) == next_times
    np.testing.assert_allclose(
        found["forecasts"]["forecast"], len(times) + np.array([-100, -99]), atol=0.7
    )


def test_irregular_readings_of_two_channels(tmp_path):
    rows = [("P", f"2024-01-{day:02} 08:10", 60 + day, None) for day in range(1, 31) if day != 29]
    rows += [("P", "2024-01-30 08:10", None, 37.5), ("P", "2024-01-30 21:45", 0, None)]
    rows += [("new", "2024-01-31 10:00", None, 39.0)]
    table = pd.DataFrame(rows, columns=["patient", "time", "pulse", "fever"])
    found = forecasts_for(table, tmp_path, interval="D")
    assert found["left_out"] == ["new"]
    wanted = [[88, np.nan], [np.nan, np.nan], [45, 37.5]]
    np.testing.assert_array_equal(found["all_series"]["P"][-3:], wanted)
    forecasts = found["forecasts"]
    assert forecasts["date"].dt.day.tolist() == [31, 1] and forecasts["naive"][0] == 45
    assert forecasts["forecast"].between(30, 100).all()


def test_a_sum_leaves_out_the_months_that_the_file_covers_in_part(tmp_path):
    table = pd.DataFrame({"id": "A", "day": pd.date_range("2023-01-30", "2023-04-29"), "sold": 10})
    found = forecasts_for(table, tmp_path, STEPS[:3], interval="MS", combine="sum")
    assert found["all_series"]["A"]["sold"].tolist() == [280, 310]
    found = forecasts_for(table[2:-29], tmp_path, STEPS[:3], interval="MS", combine="sum")
    assert found["all_series"]["A"]["sold"].tolist() == [280, 310]


def test_sales_that_have_no_row_on_most_days(tmp_path):
    days = pd.date_range("2023-01-01", periods=1000)
    sold = days[np.random.default_rng(0).random(1000) < 0.2]
    table = pd.DataFrame({"id": "A", "day": sold, "sold": 5})
    table.loc[len(table)] = "B", days[-1], 1
    with pytest.raises(ValueError, match=r"table\.csv.*no_row_means_zero"):
        forecasts_for(table, tmp_path, interval="D")
    found = forecasts_for(table, tmp_path, interval="D", no_row_means_zero=True)
    series = found["all_series"]["A"]["sold"]
    assert series.tolist() == [5 * (day in sold) for day in days[days >= sold[0]]]
    assert found["forecast"](found["test"]).mean() == pytest.approx(1, abs=0.4)  # not the median, 0


def test_one_series_with_empty_rows_for_the_future(tmp_path):
    values = [*range(40), None, None]
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=42), "value": values})
    table.to_csv(tmp_path / "one.csv", index=False)
    data = {"path": tmp_path / "one.csv", "id_column": None, "time_column": "day", "interval": "D"}
    found = run_cells(61, data | {"target_column": "value", "other_columns": []}, *STEPS[:3])
    assert found["all_series"]["all"]["value"].tolist() == list(range(40))


def test_an_interval_that_does_not_fit_is_refused(tmp_path):
    table = pd.DataFrame({"id": "A", "day": pd.date_range("2024-01-01", periods=40), "value": 1})
    with pytest.raises(ValueError, match=r"table\.csv.*interval='12h'"):
        forecasts_for(table, tmp_path, STEPS[:4], interval="12h", no_row_means_zero=False)
