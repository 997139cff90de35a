"""Recognising the columns that a table can do without, where a name alone does not settle it."""

import re

import numpy as np
import pyarrow as pa

from kgzoo.data.tables.headers import closeness, folded, words_of
from kgzoo.data.tables.sheet import Sheet
from kgzoo.data.tables.times import CLOCK, DATE_LIKE
from kgzoo.data.tables.values import (
    DISLIKE,
    INTEREST,
    NO,
    UNDOING,
    YES,
    as_amounts,
    is_binary,
    is_missing,
    matching,
)

SAMPLE_ROWS = 1000
MOST_KINDS = 30
MOST_RATING = 100
# A date, or a number too large to be a rating.
TIME_LIKE = r"\d{8,}(\.\d+)?|.*\d[-/.: ]\w+[-/.:, ]+\d.*"
_UNIX_TIME = r"(9\d{8}|1\d{9})(\d{3}){0,3}(\.\d+)?"
_TIME_WORDS = {"date", "time", "timestamp", "datetime", "ts", "dt", "at", "on", "day", "when", "created", "epoch"}
# Dates that belong to the user or the item, and not to the row.
_OTHER_DATES = re.compile(r"birth|dob|releas|publi|signup|signedup|regist|join|expir|launch|since")
_MONEY = re.compile(r".*(amount|total|price|revenue|sales).*")


def find_extras(sheet: Sheet, free: list[int], wanted: set[str]) -> dict[str, int]:
    """The `wanted` roles of interactions that are among the `free` columns."""
    samples = {n: sample for n in free if len(sample := _sample(sheet, n))}
    found: dict[str, int] = {}

    def take(role: str, merits: dict[int, float]) -> None:
        merits = {n: merit for n, merit in merits.items() if merit and n not in found.values()}
        if role in wanted and merits:
            found[role] = max(merits, key=merits.__getitem__)

    clocks: dict[int, float] = {n: float(matching(sample, CLOCK).all()) for n, sample in samples.items()}
    if sheet.header is None:
        take("time", {n: bool(matching(sample, TIME_LIKE).all()) and not clocks[n] for n, sample in samples.items()})
        take("event", {n: _has_kinds(sample) for n, sample in samples.items()})
        # Past the fourth column, or beside kinds of event, a number could be anything.
        if "event" not in found:
            take("rating", {n: _has_ratings(samples[n]) for n in free[:2] if n in samples})
    else:
        names = {n: sheet.header[n] for n in samples}
        parts = {part: n for n, name in names.items() if (part := folded(name)) in ("year", "month", "day")}
        timed = samples.keys() - parts.values() if len(parts) == 3 else samples
        take("time", {n: _time_merit(names[n], samples[n], bool(clocks[n])) for n in sorted(timed)})
        if len(parts) == 3 and "time" in wanted and ("time" not in found or clocks[found["time"]]):
            found |= {"time": parts["year"], "month": parts["month"], "day": parts["day"]}
        take("event", {n: _event_merit(names[n], samples[n]) for n in samples})
        take("quantity", {n: closeness(names[n], "quantity") for n in samples})
        take("basket", {n: closeness(names[n], "basket") > 1 or folded(names[n]) == "invoice" for n in samples})
        by_sign = "quantity" in wanted and "quantity" not in found
        take("return", {n: _return_merit(names[n], sheet, n, by_sign) for n in samples})
        clocks = {n: is_clock and closeness(names[n], "clock") + _is_timed(names[n]) for n, is_clock in clocks.items()}
    if "time" in found or "time" not in wanted:
        take("clock", clocks)
    return found


def _sample(sheet: Sheet, column: int) -> pa.Array:
    """Distinct values from all over the column."""
    cells = sheet.columns[column]
    distinct = cells.take(np.arange(0, len(cells), max(1, len(cells) // SAMPLE_ROWS))).unique()
    return distinct.filter(~is_missing(distinct))


def _is_timed(name: str) -> bool:
    return bool(words_of(name) & _TIME_WORDS) or folded(name).endswith(("date", "time", "timestamp", "datum", "zeit"))


def _time_merit(name: str, sample: pa.Array, is_clock: bool) -> float:
    """Dates come before other numbers, and those before times of day, which only earn a message."""
    if _OTHER_DATES.search(folded(name)):
        return 0
    named = closeness(name, "time")
    dated = matching(sample, DATE_LIKE).mean() > 0.5
    if dated or ((named or _is_timed(name)) and matching(sample, rf"{_UNIX_TIME}|\d{{7,8}}|\d{{12}}|\d{{14}}").all()):
        return 10 + named + _is_timed(name) / 2
    return named and (0.5 if is_clock else 1 + folded(name).endswith("date"))


def _has_kinds(sample: pa.Array) -> bool:
    return len(sample) <= MOST_KINDS and bool(matching(sample, f"{INTEREST}|{UNDOING}|{DISLIKE}").mean() >= 0.5)


def _has_ratings(sample: pa.Array) -> bool:
    return bool((np.abs(as_amounts(sample)) <= MOST_RATING).all() or matching(sample, f"{YES}|{NO}").all())


def _event_merit(name: str, sample: pa.Array) -> float:
    if closeness(name, "return"):
        return 0
    named = len(sample) <= MOST_KINDS and closeness(name, "event") > 0 and not folded(name).endswith("id")
    return named + 2 * (_has_kinds(sample) and (named or bool(words_of(name) & {"type", "kind", "typ"})))


def _return_merit(name: str, sheet: Sheet, column: int, by_sign: bool) -> float:
    """A yes or a status marks a return. So does a negative sum, among positive ones, where there is no quantity."""
    if closeness(name, "return"):
        cells = sheet.columns[column]
        return 2 * bool(matching(cells.unique(), UNDOING).any() if "status" in folded(name) else is_binary(cells))
    if by_sign and _MONEY.fullmatch(folded(name)) and "discount" not in folded(name):
        amounts = as_amounts(sheet.columns[column].unique())
        return bool(0 < (amounts < 0).sum() <= (amounts > 0).sum())
    return 0
