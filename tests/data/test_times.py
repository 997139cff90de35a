"""Dates in every spelling, and the columns that hold them."""

from datetime import datetime, timedelta

import pandas as pd
import pytest
from hypothesis import given, strategies as st

from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from tests.data.support import notes, orders, write

# The last two tell the day from the month in any spelling.
moments = st.lists(st.datetimes(datetime(2001, 9, 10), datetime(2030, 1, 1)), max_size=6).map(
    lambda found: (
        [each.replace(second=0, microsecond=0, fold=0) for each in found]
        + [datetime(2021, 12, 31, 0, 5), datetime(2022, 1, 25, 12, 30)]
    )
)


def read(options=None, **columns):
    size = len(next(iter(columns.values())))
    data = load(pd.DataFrame({"user": "ann", "item": [f"i{n}" for n in range(size)], **columns}), **options or {})
    return data.events["time"].to_pylist()


def spelled(times, form):
    return [time.strftime(form) for time in times]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d-%b-%Y %H:%M:%S.000",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%a %b %d %H:%M:%S UTC %Y",
        "%B %d, %Y at %I:%M%p",
        "%H:%M %d/%m/%Y",
        "%Y年%m月%d日 %H:%M",
        "%Y%m%d%H%M%S",
        "%d%m%Y%H%M",
        "%Y%m%d %H:%M",
        "%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)",
        "%d-%b-%Y %I.%M.%S.000000 %p",
    ],
)
@given(times=moments)
def test_a_spelling_gives_back_its_moments(form, times):
    assert read(date=spelled(times, form)) == times


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
@given(times=moments)
def test_unix_times(per_second, times):
    assert read(ts=[int((time - datetime(1970, 1, 1)).total_seconds()) * per_second for time in times]) == times


@given(times=moments)
def test_a_date_and_a_time_of_day_are_one_moment(times):
    for date in (spelled(times, "%d/%m/%Y"), pd.to_datetime(times).normalize(), spelled(times, "%Y%m%d")):
        assert read(time=spelled(times, "%I:%M %p"), date=date) == times
    parts = {name: spelled(times, form) for name, form in {"Year": "%Y", "Month": "%m", "Day": "%d"}.items()}
    assert read(**parts, Time=spelled(times, "%H:%M")) == times


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        ([31122023, 1012024], ["2023-12-31", "2024-01-01"]),
        (["12.2023", "1.2024"], ["2023-12-01", "2024-01-01"]),
        (["2024.9", "2024.10"], ["2024-09-01", "2024-10-01"]),
        ([45291, 45292.5], ["2023-12-31", "2024-01-01 12:00"]),
        (["31-Dec-23", "01-Jan-24"], ["2023-12-31", "2024-01-01"]),
        (["12/31/23", "1/13/24"], ["2023-12-31", "2024-01-13"]),
        (["31.12.2023 23:00 -02:00", "2024-01-01T00:30Z"], ["2024-01-01 01:00", "2024-01-01 00:30"]),
    ],
)
def test_spellings_whose_text_or_number_has_another_order(cells, days):
    assert read(date=cells) == [pd.Timestamp(day) for day in days]


def test_short_years_come_last_where_the_first_number_varies_as_days_do():
    days = [datetime(2023, 12, 1) + timedelta(n) for n in range(60)]
    assert read(date=spelled(days, "%d/%m/%y")) == days
    with pytest.raises(KgzooError, match="the month or the year first"):
        read(date=spelled(days, "%y/%m/%d"))
    assert read({"time_format": "%y/%m/%d"}, date=spelled(days, "%y/%m/%d 00:00")) == days


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["22-11-28", "23-01-09"], "time_format"),
        (["22-Nov-28", "22-Dec-09", "23-Jan-05"], "day or the year first"),
        (["281122", "090123"], "several ways"),
        (["01022024", "02012024"], "several ways"),
        (["28 Nov", "9 Jan"], "year is missing"),
        (["28/11 10:00", "09/01 11:00"], "year is missing"),
        (["28.11", "09.01"], "year is missing"),
        (["10:00", "09:00"], "has no date"),
        (["2024-01-01", "", ""], "neither are most"),
        ([f"{day}012024" for day in range(13, 33)], "'32012024' .* is not a date"),
    ],
)
def test_times_that_cannot_be_put_in_order_are_refused(cells, message):
    with pytest.raises(KgzooError, match=f"{message}.*--data.time_column to none"):
        read(date=cells)


def test_a_split_that_needs_no_times_goes_on_without_unclear_ones():
    rows = pd.DataFrame({"user": "ann", "item": ["a", "b"], "date": ["28 Nov", "9 Jan"]})
    assert "The times are not kept" in notes(load(rows, split="random"))
    assert "time" not in load(rows, time_column="none").events.column_names


@pytest.mark.parametrize("name", ["t_dat", "Bestelldatum", "Paid at", "reviewed_on", "col7"])
def test_dates_are_found_under_any_name_but_that_of_a_users_own(name):
    assert read(birth_date=["1990-01-01"] * 2, **{name: ["2024-02-01", "2024-01-01"]})[0] == datetime(2024, 2, 1)


def test_a_date_wins_over_a_duration_and_needs_no_header(tmp_path):
    assert read(time=[95, 12], date=["2024-02-01", "2024-01-01"])[0] == datetime(2024, 2, 1)
    write(tmp_path, {"interactions.csv": "u1,i1,2024-02-01,09:00\nu1,i2,2024-01-01,10:00\n"})
    assert load(tmp_path).events["time"][0].as_py() == datetime(2024, 2, 1, 9)


def test_the_rows_own_date_wins_over_that_of_its_user_its_item_or_the_export():
    rows = orders(users=30)
    first = {f"{role}_date": rows.groupby(role).date.transform("min") for role in ("user", "item")}
    more = pd.DataFrame({"export_date": "2024-01-01", **first, "watch_time": rows.index * 9000})
    both = pd.concat([more, rows.rename(columns={"date": "sale_date"})], axis=1)
    assert load(both).events["time"].to_pylist() == list(rows.date)
    assert "No column of times was found" in notes(load(both[["user", "item", "item_date", "watch_time"]]))


@pytest.mark.parametrize(
    "cells", [["2024-01-01", "2024-01-02", "0000-00-00 00:00:00"], [1704067200, 1704153600, -(2**63)]]
)
def test_a_databases_value_for_no_time(cells):
    assert read(date=cells) == [datetime(2024, 1, 1), datetime(2024, 1, 2), None]
