"""Splits by time. Each gives the moments at which validation and test start, so rows of one moment stay together."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from kgzoo.data.indexing.splitting import TEST, TRAIN, VALID, Plan, whole_shares
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables.sheet import text_column
from kgzoo.data.tables.times import DAY, Times, read_times
from kgzoo.errors import KgzooError

# A period is too thin to measure with fewer returning users than half of those who ever return, within these bounds.
FEWEST_RETURNING = 10, 50
# A cut moves to the nearest midnight if that changes the size of its period by no more than this share.
MIDNIGHT_SLACK = 0.25


class Cuts(NamedTuple):
    """For each user, the time at which each held-out split starts. It is infinite where there is none."""

    valid: np.ndarray
    test: np.ndarray

    def parts(self, rows: pd.DataFrame) -> np.ndarray:
        users, times = rows["user"], rows["moment"]
        return np.select([times >= self.test[users], times >= self.valid[users]], [TEST, VALID], TRAIN).astype(np.int8)


def calendar_cuts(times: Times, num_users: int, plan: Plan, options: DataOptions) -> Cuts:
    """The same two moments for all users: those that the options give, or else those for the plan's shares."""
    ordered = np.sort(times.values)
    valid, test = (_given_cut(part, times, ordered, options) for part in ("valid", "test"))
    if test is None:
        share = plan.test * len(ordered)
        if valid is not None:
            share = (len(ordered) - ordered.searchsorted(valid)) / 2 if options.test_fraction is None else share
        test = _cut_before(ordered, np.inf, share, times.are_dates)
    if valid is None:
        valid = _cut_before(ordered, test, plan.valid * len(ordered), times.are_dates)
    elif valid >= test:
        raise KgzooError(
            f"{flag('valid_from')} is {times.spelled(valid)}, and the test period starts at {times.spelled(test)}. "
            "Give an earlier date."
        )
    return Cuts(np.full(num_users, valid), np.full(num_users, test))


def _given_cut(part: str, times: Times, ordered: np.ndarray, options: DataOptions) -> float | None:
    if (given := getattr(options, f"{part}_from")) is None:
        return None

    def reject(wrong: np.ndarray, _problem: str) -> None:
        if wrong.any():
            example = times.spelled(ordered[-1])
            raise KgzooError(f"{flag(f'{part}_from')} is {str(given)!r}. Write it like the last row's time, {example}.")

    found = read_times(text_column([str(given)]), reject)
    reject(np.isnan(found.values) | (found.are_dates != times.are_dates), "")
    if not ordered[0] < found.values[0] <= ordered[-1]:
        first = ordered[np.isfinite(ordered).argmax()]
        raise KgzooError(
            f"{flag(f'{part}_from')} is {given}, and the rows run from {times.spelled(first)} to "
            f"{times.spelled(ordered[-1])}. Give a time after the first and up to the last."
        )
    return float(found.values[0])


def _cut_before(ordered: np.ndarray, end: float, rows: float, are_dates: bool) -> float:
    """The start of a period that ends at `end` and has about that many rows. The first rows stay before it."""
    earlier = ordered[: ordered.searchsorted(end)]
    first_allowed = earlier.searchsorted(earlier[0], side="right")
    if not rows or first_allowed == len(earlier):
        return end

    def miss(cut: float) -> float:
        return abs(len(earlier) - earlier.searchsorted(cut) - rows) if earlier[0] < cut <= earlier[-1] else np.inf

    at = earlier[max(len(earlier) - max(1, round(rows)), first_allowed)]
    after = earlier[min(earlier.searchsorted(at, side="right"), len(earlier) - 1)]
    exact, midnight = min(at, after, key=miss), min(at // DAY * DAY, (at // DAY + 1) * DAY, key=miss)
    return float(midnight if are_dates and miss(midnight) <= max(miss(exact), MIDNIGHT_SLACK * rows) else exact)


def latest_cuts(rows: pd.DataFrame, num_users: int, plan: Plan) -> Cuts:
    """Each user's own moments. A basket that a share reaches goes whole, and the first basket stays in train."""
    baskets = rows.groupby(["user", "moment"]).size().reset_index(name="size")
    sizes, taken = np.bincount(rows["user"], minlength=num_users), np.zeros(num_users)
    baskets["rows_after"] = sizes.cumsum()[baskets["user"]] - baskets["size"].cumsum()
    spare, cuts = baskets[baskets["user"].duplicated()], {}
    for name, fraction in (("test", plan.test), ("valid", plan.valid)):
        wanted = taken + whole_shares(sizes, np.bincount(spare["user"], spare["size"], num_users), fraction)
        is_chosen = spare["rows_after"] < wanted[spare["user"]]
        chosen, spare = spare[is_chosen], spare[~is_chosen]
        cuts[name] = chosen.groupby("user")["moment"].min().reindex(range(num_users), fill_value=np.inf).to_numpy()
        taken += np.bincount(chosen["user"], chosen["size"], num_users)
    return Cuts(**cuts)
