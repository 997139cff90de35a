"""Cells as moments. A spelling that could be read in two ways is refused."""

import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.options import flag
from kgzoo.data.tables.sheet import TEXT, Column, encode, text_column
from kgzoo.data.tables.values import as_numbers, is_missing, matching
from kgzoo.errors import KgzooError

DAY = 86_400
# Raises for the first cell of a mask, with the problem.
Reject = Callable[[np.ndarray, str], None]

CLOCK = (
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s*(?P<half>(?i:[ap]\.?m\.?))?"
    r"\s*(?:Z|UTC|Uhr|[A-Z]{2,3}T\b)?\s*(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
)
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
DATE_LIKE = (
    r"(\pL{2,9},? )?(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|"
    rf"\d{{1,2}}\w{{0,2}}[-/. ]+{_MONTH}[-/., ]+\d{{2,4}}|"
    rf"{_MONTH}\.? \d{{1,2}}\w{{0,2}},? (\d\d:.* )?\d{{4}})([ T,:].*\d\d.*)?"
)
VERSION_LIKE = r"\d+\.\d+\.\d"
# MySQL's zero date, and pandas' NaT as a whole number.
_NO_TIME = "0000-00-00.*|-9223372036854775808"
_THREE_NUMBERS = r"^(?:[^\W\d]{2,9}\.?,? )?(\d{1,4}) ?[-/. 年] ?(\d{1,2}) ?[-/., 月] ?(\d{1,4})日?$"
# The ways in which digits of each shape can be a date.
_DIGIT_FORMATS = {
    r"\d{14}": ("%Y%m%d%H%M%S", "%d%m%Y%H%M%S", "%m%d%Y%H%M%S"),
    r"\d{12}": ("%Y%m%d%H%M", "%d%m%Y%H%M", "%m%d%Y%H%M"),
    r"\d{10}": ("%Y%m%d%H",),
    r"\d{7,8}": ("%Y%m%d", "%d%m%Y", "%m%d%Y"),
    r"\d{5,6}": ("%Y%m", "%m%Y", "%y%m%d", "%d%m%y", "%m%d%y"),
    r"\d{4}\.\d\d?": ("%Y.%m",),
    r"\d\d?\.\d{4}": ("%m.%Y",),
    r"\d\d?\.\d\d": ("%d.%m", "%m.%d"),
}
_EARLIEST, _LATEST = -70 * 365.25 * DAY, 130 * 365.25 * DAY
_EXCEL_1970, _EXCEL_DAYS = 25_569, (32_874, 55_000)
_FEWEST_DAYS_TO_TELL = 20
_SET_FORMAT = f"Set {flag('time_format')}"
_NO_YEAR = (
    "has no year, so the rows cannot be put in order: the year is missing. Write dates as 2024-01-31, or if "
    f"a number there is the year, set {flag('time_format')}."
)


class Times(NamedTuple):
    """Seconds since 1970 in UTC if they `are_dates`, and else numbers that only give an order. NaN is no time."""

    values: np.ndarray
    are_dates: bool

    def spelled(self, value: float) -> str:
        if not self.are_dates:
            return f"{value:.15g}"
        return str(np.datetime64(int(value), "s")).replace("T", " ").removesuffix(" 00:00:00")


def read_times(cells: Column, reject: Reject, form: str | None = None) -> Times:
    """`reject` is called only if some cell is wrong."""
    codes, distinct = encode(cells)
    filled = ~is_missing(distinct) & ~matching(distinct, _NO_TIME)
    values, are_dates = np.full(len(distinct), np.nan), True
    if filled.any():
        position = filled.cumsum() - 1

        def reject_filled(wrong: np.ndarray, problem: str) -> None:
            if wrong.any():
                reject((wrong[position] & filled)[codes], problem)

        values[filled], are_dates = _moments(distinct.filter(filled), reject_filled, form)
    return Times(values[codes], are_dates)


def _moments(texts: pa.Array, reject: Reject, form: str | None) -> Times:
    if form is None and not np.isnan(numbers := as_numbers(texts)).all():
        reject(np.isnan(numbers), "is not a number, as other times are. Write all times in one way.")
        return _from_numbers(texts, numbers, reject)
    seconds = _parse(texts, form or "ISO8601")
    if np.isnan(seconds).any():
        days, clock = _without_clock(texts)
        reject(matching(days, ""), f"has no date. Name the column of dates with {flag('time_column')}.")
        codes, distinct = encode(text_column(days))
        starts = _parse(distinct, form) if form else _from_days(distinct, lambda wrong, why: reject(wrong[codes], why))
        seconds = np.where(np.isnan(seconds), starts[codes] + clock, seconds)
    reject(np.isnan(seconds), f"is not a time. Write it as 2024-01-31 09:30, or set {flag('time_format')}.")
    return Times(seconds, True)


def _parse(texts: pa.Array | pd.Series, form: str) -> np.ndarray:
    series = texts if isinstance(texts, pd.Series) else pd.Series(texts.to_pandas())
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(series, format=form, utc=True, errors="coerce").dt.as_unit("us")
    except (ValueError, re.error) as error:
        raise KgzooError(f"{flag('time_format')} cannot be used: {error}.") from error
    return (parsed.dt.tz_localize(None).to_numpy() - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _without_clock(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Each cell's date, and its time of day in seconds. Dates repeat, so each is then parsed only once."""
    # Oracle writes a time of day with points, and JavaScript adds the name of the zone.
    texts = pc.replace_substring_regex(texts, r"( \d\d?)\.(\d\d)\.(\d\d(\.\d+)? ?[AP]M)", r"\1:\2:\3")
    texts = pc.replace_substring_regex(texts, r" \([A-Za-z ]+\)$", "")
    parts = pc.extract_regex(texts, rf"^(?P<before>|.*?\D){CLOCK}(?P<after>.*)$")

    def number(name: str) -> np.ndarray:
        return np.nan_to_num(as_numbers(pc.replace_substring(text(name), ",", ".")))

    def text(name: str) -> pa.Array:
        return pc.struct_field(parts, name).fill_null("")

    hour, minute = number("hour"), number("minute")
    on_dial = np.where(matching(text("half"), ".+"), hour % 12 + 12 * matching(text("half"), "p.*"), hour)
    zone = np.where(matching(text("sign"), "-"), -1, 1) * (60 * number("zone_hour") + number("zone_minute"))
    clock = np.where((hour > 24) | (minute > 59), np.nan, 60 * (60 * on_dial + minute - zone) + number("second"))
    before = pc.replace_substring_regex(text("before"), r"(\d)(T| at |, at )$", r"\1")
    days = pc.if_else(parts.is_valid(), pc.binary_join_element_wise(before, text("after"), pa.scalar(" ", TEXT)), texts)
    return pc.utf8_trim(days, " ,.:-_@"), clock


def _from_days(days: pa.Array, reject: Reject) -> np.ndarray:
    texts = pd.Series(days.to_pylist(), dtype=object)
    if texts.str.fullmatch(r"\d{5,8}").all():
        found = _from_numbers(days, as_numbers(days), reject)
        return np.where(found.are_dates, found.values, np.nan)
    fields = texts.str.extract(_THREE_NUMBERS)
    numeric, numbers = fields[0].notna().to_numpy(), texts.str.count(r"\d+").to_numpy()
    has_year = texts.str.contains(r"\d{4}").to_numpy(bool) | (
        (numbers == 2) & texts.str.contains(_MONTH).to_numpy(bool)
    )
    reject(~numeric & ~has_year & matching(days, rf"\d\d?[-/. ]\d\d?|.*\d.*{_MONTH}.*|.*{_MONTH}.*\d.*"), _NO_YEAR)
    # 15-Jan-24 has its day first, unless its last number varies as only days do.
    short = texts.str.extract(rf"^(\d\d)[-/. ]{_MONTH}[-/. ](\d\d)$")
    if short[1].nunique() > short[0].nunique() and short[1].dropna().astype(int).between(1, 31).all():
        reject(short[0].notna().to_numpy(), f"may have the day or the year first. {_SET_FORMAT}, such as %y-%b-%d.")
    seconds = _parse(texts.where(has_year & ~numeric), "mixed")
    year_first = numeric & (fields[0].str.len() == 4).to_numpy(bool)
    seconds[year_first] = _from_fields(fields[year_first], (0, 1, 2))
    if (others := numeric & ~year_first).any():
        position = others.cumsum() - 1
        seconds[others] = _in_some_order(fields[others], lambda wrong, why: reject(wrong[position] & others, why))
    return seconds


def _from_fields(fields: pd.DataFrame, order: tuple[int, int, int]) -> np.ndarray:
    """`order` gives the columns of the year, the month and the day."""
    year, month, day = (fields[column].astype(object) for column in order)
    texts = year + "-" + month + "-" + day
    return np.where(year.str.len() == 2, _parse(texts, "%y-%m-%d"), _parse(texts, "%Y-%m-%d"))


def _in_some_order(fields: pd.DataFrame, reject: Reject) -> np.ndarray:
    """Dates such as 01/02/24, in the one order that fits all of them."""
    orders = {"%d/%m/%Y": (2, 1, 0), "%m/%d/%Y": (2, 0, 1)}
    firsts, lasts = fields[0].nunique(), fields[2].nunique()
    # A first number that takes many values, where the last takes few, is no year.
    if (fields[2].str.len() <= 2).all() and firsts < max(_FEWEST_DAYS_TO_TELL, 3 * lasts):
        orders["%y/%m/%d"] = (0, 1, 2)
    day_first, month_first, *_ = readings = [_from_fields(fields, order) for order in orders.values()]
    fitting = [reading for reading in readings if not np.isnan(reading).any()]
    if not fitting:
        if (np.isnan(month_first) & ~np.isnan(day_first)).any():
            only_month_first = np.isnan(day_first) & ~np.isnan(month_first)
            reject(only_month_first, "has the month first, and other rows the day. Write all in one way.")
        return min(readings, key=lambda reading: np.isnan(reading).sum())
    what = "the day or the month" if len(readings) == 2 else "the day, the month or the year"
    forms = ", ".join(orders).replace("%Y", "%Y" if len(readings) == 2 else "%y")
    reject(np.ptp(fitting, axis=0) > 0, f"may have {what} first. {_SET_FORMAT}, such as {forms}.")
    return fitting[0]


def _from_numbers(texts: pa.Array, numbers: np.ndarray, reject: Reject) -> Times:
    """Numbers may be dates without separators, Unix times, a spreadsheet's days, or just an order."""
    texts = pc.replace_substring_regex(texts, r"^(\d{5,})\.0$", r"\1")
    width = pc.max(pc.utf8_length(texts)).as_py()
    forms = next((forms for shape, forms in _DIGIT_FORMATS.items() if matching(texts[:100], shape).all()), ())
    if width != 5 or "." in "".join(forms):  # Five digits are a spreadsheet's days.
        if forms and "." not in forms[0]:  # A spreadsheet drops the zero of 01022024.
            texts = pc.utf8_lpad(texts, width + width % 2, "0")
        readings = {form: _plausible(texts, form) for form in forms if np.isfinite(_plausible(texts[:100], form)).any()}
        fitting = {form: reading for form, reading in readings.items() if not np.isnan(reading).any()}
        if any("y" not in form.lower() for form in fitting):
            reject(np.ones(len(texts), bool), _NO_YEAR)
        if len(fitting) == 1:
            return Times(next(iter(fitting.values())), True)
        order = np.argsort(numbers, kind="stable")
        if any((np.diff(reading[order]) < 0).any() for reading in fitting.values()):
            reject(np.ones(len(texts), bool), f"can be read in several ways. {_SET_FORMAT} to {' or '.join(fitting)}.")
        if fitting:
            return Times(numbers, False)
        for form, reading in readings.items():
            if np.isnan(reading).mean() < 0.1:
                reject(np.isnan(reading), f"is not a date, as the other rows are when read as {form}. Correct it.")
    if _EXCEL_DAYS[0] <= numbers.min() and numbers.max() < _EXCEL_DAYS[1]:
        return Times(((numbers - _EXCEL_1970) * DAY).round(), True)
    if np.median(numbers) >= 1e8 and numbers.max() < 1e19:
        reject(numbers < -1e11, "is too small to be a Unix time, as the others are. Correct it.")
        return Times(numbers / np.select([numbers >= 1e17, numbers >= 1e14, numbers >= 1e11], [1e9, 1e6, 1e3], 1), True)
    reject(~np.isfinite(numbers), "is too large to be a time. Correct it.")
    return Times(numbers, False)


def _plausible(texts: pa.Array, form: str) -> np.ndarray:
    seconds = _parse(texts, form)
    return np.where((seconds >= _EARLIEST) & (seconds < _LATEST), seconds, np.nan)
