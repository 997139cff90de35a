"""Recognising the columns that interactions can do without, where a name alone does not settle it."""

import re

import numpy as np
import pyarrow as pa

from kgzoo.data.tables import values
from kgzoo.data.tables.headers import SPELLINGS, closeness, folded, words_of
from kgzoo.data.tables.sheet import Column, Sheet, encode, text_column
from kgzoo.data.tables.times import CLOCK, DATE_LIKE, DAY, VERSION_LIKE, read_times
from kgzoo.data.tables.values import DISLIKE, INTEREST, as_amounts, as_labels, is_missing, matching
from kgzoo.errors import KgzooError

EXTRAS = ("time", "month", "day", "clock", "quantity", "event", "return", "cancellation", "basket")
SAMPLE_ROWS = 1000
FIRST_ROWS = 20_000
MOST_KINDS = 30
MOST_RATING = 100
# A column that would make more of the rows returns is about something else, as a library's is.
MOST_RETURNS = 0.5
_USUAL_SECONDS = 20 * 365.25 * DAY, 100 * 365.25 * DAY
# Dates that belong to the user or the item, and not to the row.
_OTHER_DATES = re.compile(r"birth|^dob$|releas|publi|signup|signedup|regist|join|expir|launch|since")
_MONEY = re.compile(r".*(amount|total|price|revenue|sales).*")
_UNDONE = {"return", "returned", "refund", "refunded", "cancelled", "canceled", "cancellation"}
_OF_PEOPLE = {"customer", "cust", "user", "visitor", "member", "account", "subscription"}


def find_extras(sheet: Sheet, free: list[int], wanted: set[str], ids: dict[str, int]) -> dict[str, int]:
    """The `wanted` roles that are among the `free` columns. `ids` has those of the user and the item, if known."""
    samples = {n: sample for n in free if len(sample := _sample(sheet, n))}
    found: dict[str, int] = {}

    def take(role: str, scores: dict[int, float]) -> None:
        scores = {n: score for n, score in scores.items() if score > 0 and n not in found.values()}
        if role in wanted and scores:
            found[role] = max(scores, key=scores.__getitem__)

    clocks = {n: float(matching(sample, CLOCK).all()) for n, sample in samples.items()}
    if sheet.header is None:
        take("time", {n: _are_dates(sample, is_named=True) for n, sample in samples.items()})
        take("event", {n: _has_kinds(sample) for n, sample in samples.items()})
        # Past the fourth column, or beside kinds of event, a number could be anything.
        if "event" not in found:
            take("rating", {n: _has_ratings(samples[n]) for n in free[:2] if n in samples})
    else:
        names = {n: sheet.header[n] for n in samples}
        parts = _date_parts(names)
        timed = [n for n in samples if n not in parts.values()]
        take("time", {n: _time_score(sheet, n, samples[n], bool(clocks[n]), ids) for n in timed})
        if parts and "time" in wanted and ("time" not in found or clocks[found["time"]]):
            found |= {"time": parts["year"], "month": parts["month"], "day": parts["day"]}
        take("event", {n: _event_score(names[n], samples[n]) for n in samples})
        take("quantity", {n: closeness(names[n], "quantity") and _has_numbers(samples[n]) for n in samples})
        take("basket", {n: is_basket(names[n]) for n in samples})
        by_sign = "quantity" in wanted and "quantity" not in found
        marks = {n: _return_score(names[n], sheet.columns[n], by_sign) for n in samples}
        take("return", marks)
        take("cancellation", marks if "return" in found else {})
        clocks = {n: is_clock and closeness(names[n], "clock") + _is_timed(names[n]) for n, is_clock in clocks.items()}
    if "time" in found or "time" not in wanted:
        take("clock", clocks)
    return found


def is_basket(name: str) -> bool:
    return closeness(name, "basket") > 1 or folded(name) in ("invoice", "order")


def follows_from(cells: Column, keys: Column) -> bool:
    """Whether, in the first rows, cells with the same key are the same."""
    (codes, _), (owners, distinct) = encode(cells[:FIRST_ROWS]), encode(keys[:FIRST_ROWS])
    any_of = np.zeros(len(distinct), codes.dtype)
    any_of[owners] = codes
    return bool((any_of[owners] == codes).all())


def _sample(sheet: Sheet, column: int) -> pa.Array:
    """Distinct values from all over the column, or from all of it where most cells are empty."""
    cells = sheet.columns[column]
    distinct = cells.take(np.arange(0, len(cells), max(1, len(cells) // SAMPLE_ROWS))).unique()
    distinct = cells.unique()[:SAMPLE_ROWS] if is_missing(distinct).all() else distinct
    return distinct.filter(~is_missing(distinct))


def _date_parts(names: dict[int, str]) -> dict[str, int]:
    """The columns of the year, the month and the day, if there are all three."""
    found = {"".join(words_of(name) - {"date", "order", "event"}): n for n, name in names.items()}
    parts: dict[str, int] = {part: found[part] for part in ("year", "month", "day") if part in found}
    return parts if len(parts) == 3 else {}


def _is_timed(name: str) -> bool:
    has_word = bool(words_of(name).intersection(SPELLINGS["time_word"]))
    return has_word or folded(name).endswith(("date", "time", "stamp", "datum", "zeit"))


def _are_dates(sample: pa.Array, is_named: bool) -> bool:
    """Dates that are unclear count too, and get their message later. Numbers need a name to be taken for dates."""
    if matching(sample, DATE_LIKE).mean() > 0.5:
        return not matching(sample, VERSION_LIKE).any()

    def reject(_wrong: np.ndarray, problem: str) -> None:
        raise KgzooError(problem)

    if not is_named:
        return False
    try:
        times = read_times(text_column(sample[:100]), reject)
    except KgzooError as error:
        return "several ways" in str(error)
    return times.are_dates and bool(_USUAL_SECONDS[0] < np.nanmedian(times.values) < _USUAL_SECONDS[1])


def _time_score(sheet: Sheet, column: int, sample: pa.Array, is_clock: bool, ids: dict[str, int]) -> float:
    """Dates come before other numbers, and those before times of day, which only earn a message."""
    name, cells = (sheet.header or [])[column], sheet.columns[column]
    if _OTHER_DATES.search(folded(name)) or words_of(name) & (_UNDONE | {"dob"}):
        return 0
    named = closeness(name, "time")
    if not _are_dates(sample, bool(named) or _is_timed(name)):
        return named and (0.5 if is_clock else 1 + folded(name).endswith("date"))
    fixed_by = {role for role, n in ids.items() if follows_from(cells, sheet.columns[n])}
    items = sheet.columns[ids.get("item", column)][:FIRST_ROWS]
    if "item" in fixed_by and not named and len(items) >= 2 * len(items.unique()):
        return 0
    return 10 + named + _is_timed(name) / 2 - 2 * len(fixed_by) - 2 * bool(fixed_by)


def _has_kinds(sample: pa.Array) -> bool:
    if len(sample) > MOST_KINDS:
        return False
    interest = matching(sample, INTEREST)
    return bool(interest.any() and (interest | values.is_undoing(sample) | matching(sample, DISLIKE)).mean() >= 0.5)


def _has_numbers(sample: pa.Array) -> bool:
    return bool(np.isfinite(as_amounts(sample)).mean() >= 0.5)


def _has_ratings(sample: pa.Array) -> bool:
    return bool((np.abs(as_amounts(sample)) <= MOST_RATING).all() or np.isfinite(as_labels(sample)).all())


def _event_score(name: str, sample: pa.Array) -> float:
    named = len(sample) <= MOST_KINDS and closeness(name, "event") > 0 and not folded(name).endswith("id")
    typed = words_of(name) & {"type", "kind", "typ"} and not words_of(name) & _OF_PEOPLE
    return named + 2 * bool((named or typed) and _has_kinds(sample))


def _return_score(name: str, cells: Column, by_sign: bool) -> float:
    """A mark or a status shows a return. So does a negative sum, among positive ones, where there is no quantity."""
    words = words_of(name)
    if words & (_OF_PEOPLE | {"policy", "rate", "allowed", "eligible", "window"}):
        return 0
    if closeness(name, "return") or words & _UNDONE:
        score = 3
    elif words & {"status", "state"}:
        score = 2 * bool(values.is_undoing(cells.unique()).any())
    elif by_sign and _MONEY.fullmatch(folded(name)) and "discount" not in words:
        score = bool((as_amounts(cells.unique()) < 0).any())
    else:
        return 0
    return score and score * bool(values.returns(cells).mean() <= MOST_RETURNS)
