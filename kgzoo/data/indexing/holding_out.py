"""From the log to distinct pairs, each in one split."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kgzoo.data.indexing import periods
from kgzoo.data.indexing.log import Log
from kgzoo.data.indexing.numbering import Order, is_first, row_keys, rows_in, rows_where
from kgzoo.data.indexing.positives import NEGATIVE, NEITHER, POSITIVE, sample_negatives
from kgzoo.data.indexing.splitting import TEST, TRAIN, UNUSED_SEED, VALID, Plan, into_train, without_repeats
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables.times import Times
from kgzoo.data.wording import count
from kgzoo.errors import KgzooError

METHODS = {
    "time": "by time, with each user's latest rows held out",
    "random": "at random within each user",
    "rows": "at random over all rows",
}


class Rows(NamedTuple):
    """Distinct (user, item) pairs, each with its label, its split and its row of the log."""

    pairs: np.ndarray
    positive: np.ndarray
    parts: np.ndarray
    origins: np.ndarray

    def where(self, keep: np.ndarray) -> "Rows":
        return Rows(*(rows_where(array, keep) for array in self))


class HeldOut(NamedTuple):
    rows: Rows
    log_parts: np.ndarray
    """The split of every row of the log, repeats and returns too."""
    kind: str
    method: str

    def rows_for(self, log: Log, learned: tuple[str, ...]) -> Rows:
        """The rows for a model that also learns from these splits. Before a cut by date, no later verdict is known."""
        if self.kind != "calendar" or not (log.verdicts == NEGATIVE).any() or not is_first(self.rows.origins).all():
            return self.rows
        return _distinct(replace(log, parts=into_train(self.log_parts, learned)), True, [])


def hold_out(log: Log, plan: Plan, options: DataOptions, notes: list[str]) -> HeldOut:
    times, random = log.times, np.random.default_rng(options.split_seed)
    rows = _distinct(log, plan.kind not in ("random", "rows") or NEGATIVE in log.verdicts, notes)
    distinct = len(rows.parts)
    if options.sample_negatives:
        rows = _with_sampled_negatives(rows, log, plan, random, notes)
    # Only train is split. Its rows come first.
    own = rows.where(rows.parts == TRAIN)
    kind, cuts = plan.kind, None
    may_use_times = kind == "calendar" or (kind in ("auto", "given", "time") and plan.holds_out)
    if times is not None and may_use_times:
        own_times = times._replace(values=times.values[own.origins])
        kind, cuts = _by_time(own, own_times, len(log.users), plan, options, notes)
    kind = kind if cuts or kind == "rows" else "random"
    if options.split_seed and not options.sample_negatives and (cuts or not plan.holds_out):
        notes.append(UNUSED_SEED)

    log_parts = log.parts.copy()
    if cuts and times is not None:
        log_parts = np.where(log_parts == TRAIN, cuts.parts(log.pairs[:, 0], times.values), log_parts)
        rows = rows._replace(parts=log_parts[rows.origins])
    elif plan.holds_out:
        rows.parts[: len(own.parts)] = _at_random(own, kind, plan, random)
        log_parts[rows.origins[:distinct]] = rows.parts[:distinct]
        others = np.ones(len(log_parts), bool)
        others[rows.origins] = False
        others = np.flatnonzero(others & (log_parts == TRAIN))
        for part in (VALID, TEST) if len(others) else ():
            log_parts[others[rows_in(log.pairs[others], rows.pairs[rows.parts == part])]] = part
    if not (rows.positive & (rows.parts == TRAIN)).any():
        raise KgzooError(
            f"Every positive is among the latest rows, so none is left for training. Change {flag('split')}."
        )
    return HeldOut(rows, log_parts, kind, METHODS.get(kind) or _calendar_method(cuts, times))


def _distinct(log: Log, by_time: bool, notes: list[str]) -> Rows:
    """One row for each pair, in the log's order: its earliest, of those that no later verdict has replaced."""
    rows = Rows(log.pairs, log.verdicts == POSITIVE, log.parts, np.arange(len(log.parts), dtype=np.int32))
    ordered = rows.where(log.verdicts != NEITHER)
    if by_time and "time" in log.extras:
        order = np.lexsort((np.nan_to_num(log.extras["time"][ordered.origins], nan=-np.inf), ordered.parts))
        ordered = Rows(*(array.take(order, axis=0) for array in ordered))
    if (log.verdicts == NEGATIVE).any():
        replaced = _replaced(ordered, log.rule.is_click)
        if replaced.any():
            why = "has a positive too" if log.rule.is_click else "was judged otherwise later, and the latest row counts"
            notes.append(f"Set aside {count(int(replaced.sum()), 'row')} whose pair {why}.")
        ordered = ordered.where(~replaced)
    keep = np.zeros(len(log.parts), bool)
    keep[ordered.origins] = without_repeats(ordered.pairs, ordered.parts, "interaction", notes, repeats_are_kept=True)
    distinct = rows.where(keep)
    return distinct._replace(parts=distinct.parts.copy())


def _replaced(rows: Rows, is_click: bool) -> np.ndarray:
    """The rows that another verdict on their pair replaces, within one table. They come in the order of time."""
    codes, distinct = pd.factorize(row_keys(np.column_stack([rows.pairs, rows.parts])))
    if is_click:
        return ~rows.positive & (np.bincount(codes, rows.positive) > 0)[codes]
    position, last, last_other = np.arange(len(codes)), np.zeros(len(distinct), np.int64), np.full(len(distinct), -1)
    np.maximum.at(last, codes, position)
    differs = rows.positive != rows.positive[last][codes]
    np.maximum.at(last_other, codes[differs], position[differs])
    return position <= last_other[codes]


def _with_sampled_negatives(rows: Rows, log: Log, plan: Plan, random: np.random.Generator, notes: list[str]) -> Rows:
    if plan.kind == "given":
        raise KgzooError(
            f"{flag('sample_negatives')} draws on all positives, so given test rows would shape the training "
            f"rows. Turn it off, or set {flag('split')} to rows."
        )
    items = Order.of(len(log.items), [rows.pairs[:, 1], log.listed[1]])
    pairs = np.column_stack([rows.pairs[:, 0], items.new[rows.pairs[:, 1]]])
    beside, drawn = sample_negatives(pairs, rows.positive, items.known, random)
    notes.append(f"Sampled {count(len(drawn), 'fixed negative')}, one for each positive, before splitting.")
    negatives = np.column_stack([rows.pairs[beside, 0], items.old[drawn]]), ~rows.positive[beside]
    return Rows(*map(np.concatenate, zip(rows, (*negatives, rows.parts[beside], rows.origins[beside]), strict=True)))


def _by_time(
    rows: Rows, times: Times, num_users: int, plan: Plan, options: DataOptions, notes: list[str]
) -> tuple[str, periods.Cuts | None]:
    """The split by time that was asked for, or else the strictest one that leaves enough to measure."""
    users = rows.pairs[:, 0]
    ever = periods.users_who_return(users[rows.positive], times.values[rows.positive])
    if not ever and plan.kind in ("auto", "given"):
        notes.append(
            "No user has positives at two different times, so a split by time would measure nothing. The split is "
            "random, and its figures say how well a basket is completed, not how well the next one is foreseen."
        )
        return "random", None
    if plan.kind in ("auto", "calendar"):
        cuts = periods.calendar_cuts(times, num_users, plan, options)
        parts = cuts.parts(users, times.values)[rows.positive]
        wanted = [part for part, share in ((VALID, plan.valid), (TEST, plan.test)) if share]
        returning = min((periods.returning_users(users[rows.positive], parts, part) for part in wanted), default=ever)
        if returning >= np.clip(ever / 2, *periods.FEWEST_RETURNING) or not wanted:
            return "calendar", cuts
        few = f"only {count(returning, 'returning user')} in a held-out period"
        if plan.kind == "calendar":
            notes.append(f"The cut by date leaves {few}, so the figures say little about the model.")
            return "calendar", cuts
        notes.append(
            f"A cut by date would leave {few}, too few to measure. Each user's latest rows are held out instead, so "
            f"the model learns from other users' later rows. {flag('split')} calendar cuts by date all the same."
        )
    return "time", periods.latest_cuts(users, times.values, num_users, plan)


def _calendar_method(cuts: periods.Cuts | None, times: Times | None) -> str:
    assert cuts is not None and times is not None
    valid, test = cuts.valid[0], cuts.test[0]
    starts = [f"valid from {times.spelled(valid)}"] if valid < test else []
    starts += [f"test from {times.spelled(test)}"] if test < np.inf else []
    return f"by date (calendar){', with ' * bool(starts)}{' and '.join(starts)}"


def _at_random(rows: Rows, kind: str, plan: Plan, random: np.random.Generator) -> np.ndarray:
    # A user's positives and negatives are shared out separately, so that a positive stays in train.
    users = rows.pairs[:, 0]
    groups, order = np.where(rows.positive, users, users + (users.max() + 1)), random.permutation(len(users))
    return plan.hold_out_rows(order, [groups]) if kind == "rows" else plan.hold_out_by_group(groups, order)
