"""From the log to distinct pairs, each in one split."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from kgzoo.data.indexing import periods, splitting
from kgzoo.data.indexing.log import Log
from kgzoo.data.indexing.numbering import rows_in
from kgzoo.data.indexing.positives import NEGATIVE, NEITHER, POSITIVE
from kgzoo.data.indexing.splitting import TEST, TRAIN, VALID, Plan, into_train, whole_shares, without_repeats
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables.times import Times
from kgzoo.data.wording import count
from kgzoo.errors import KgzooError

PAIR = ["user", "item"]
METHODS = {
    "time": "by time, with each user's latest rows held out",
    "random": "at random within each user",
    "rows": "at random over all rows",
}


class HeldOut(NamedTuple):
    """Those of the log's rows that stand for their pairs, and any sampled negatives, each with the `part` it is in."""

    rows: pd.DataFrame
    kind: str
    method: str
    repeats: bool = False
    """A pair then stands once in each split that it has a row in."""

    def rows_for(self, log: Log, learned: tuple[str, ...]) -> pd.DataFrame:
        """The rows for a model that also learns from these splits. Before a cut by date, no later verdict is known."""
        if self.repeats:
            return distinct_pairs(
                log.rows.assign(part=into_train(log.rows["part"], learned)), log.is_click, True, [], True
            )
        if self.kind != "calendar" or not log.has_negatives or self.rows.index.has_duplicates:
            return self.rows
        return distinct_pairs(log.rows.assign(part=into_train(log.rows["part"], learned)), log.is_click, True, [])


def hold_out(log: Log, plan: Plan, options: DataOptions, notes: list[str]) -> HeldOut:
    """Split the pairs, and set the `part` of every row of the log, repeats and returns too."""
    random = np.random.default_rng(options.split_seed)
    if options.repeats:
        rows = log.rows[log.rows["verdict"] != NEITHER].copy()
        notes.append("An item may be chosen again, so a pair counts in each split that it has a row in.")
    else:
        rows = distinct_pairs(log.rows, log.is_click, plan.kind not in ("random", "rows") or log.has_negatives, notes)
    if options.sample_negatives:
        rows = pd.concat([rows, _sampled_negatives(rows, log, plan, random, notes)])
    own = rows["part"] == TRAIN  # Only train is split.
    kind, cuts = "rows" if plan.kind == "rows" else "random", None
    may_use_times = plan.kind == "calendar" or (plan.kind in ("auto", "given", "time") and plan.holds_out)
    if "moment" in rows and may_use_times:
        kind, cuts = _by_time(rows[own], log, plan, options, notes)
    if options.split_seed and not options.sample_negatives and (cuts or not plan.holds_out):
        notes.append(splitting.UNUSED_SEED)

    if cuts:
        for each in (rows, log.rows):
            each["part"] = each["part"].mask(each["part"] == TRAIN, cuts.parts(each))
    elif plan.holds_out:
        rows.loc[own, "part"] = _at_random(rows[own], kind, plan, random)
        # A repeat or a return goes where its pair has gone.
        for part in (VALID, TEST):
            is_held_out = rows_in(log.rows[PAIR], rows.loc[rows["part"] == part, PAIR])
            if options.repeats:
                is_held_out &= rows["part"].reindex(log.rows.index, fill_value=part).to_numpy() == part
            log.rows.loc[is_held_out & (log.rows["part"] == TRAIN), "part"] = part
    if not ((rows["verdict"] == POSITIVE) & (rows["part"] == TRAIN)).any():
        raise KgzooError(
            f"Every positive is among the latest rows, so none is left for training. Change {flag('split')}."
        )
    method = _calendar_method(cuts, log) if cuts and kind == "calendar" else METHODS[kind]
    return HeldOut(rows, kind, method, options.repeats)


def distinct_pairs(
    logged: pd.DataFrame, is_click: bool, by_time: bool, notes: list[str], by_part: bool = False
) -> pd.DataFrame:
    """One row for each pair, in the log's order: its earliest, of those that no later verdict has replaced."""
    rows = logged.loc[logged["verdict"] != NEITHER, [*PAIR, "verdict", "part"]]
    if by_time and "time" in logged:
        rows = rows.iloc[np.lexsort((logged["time"][rows.index].fillna(-np.inf), rows["part"]))]
    if (rows["verdict"] == NEGATIVE).any():
        backwards = rows[::-1].groupby([*PAIR, "part"], sort=False)["verdict"]
        if is_click:
            replaced, why = backwards.transform("max")[::-1] > rows["verdict"], "has a positive too"
        else:
            replaced = (backwards.cummin() != backwards.cummax())[::-1]
            why = "was judged otherwise later, and the latest row counts"
        if replaced.any():
            notes.append(f"Set aside {count(replaced.sum(), 'row')} whose pair {why}.")
        rows = rows[~replaced]
    return logged.take(np.sort(without_repeats(rows, PAIR + ["part"] * by_part, "interaction", notes).index))


def _sampled_negatives(
    rows: pd.DataFrame, log: Log, plan: Plan, random: np.random.Generator, notes: list[str]
) -> pd.DataFrame:
    """A copy of each positive with another item. A user's are distinct, and among those that it has no row with."""
    if plan.kind == "given":
        raise KgzooError(
            f"{flag('sample_negatives')} draws on all positives, so given test rows would shape the training "
            f"rows. Turn it off, or set {flag('split')} to rows."
        )
    codes, items = pd.factorize(np.concatenate([rows["item"], log.listed["item"]]))
    positive = rows["verdict"].to_numpy() == POSITIVE
    beside, drawn = [], []
    for _, own in sorted(rows.groupby("user").indices.items()):
        met = np.sort(codes[own])
        free = len(items) - len(met)
        beside.append(own[positive[own]][:free])
        ranks = random.choice(free, len(beside[-1]), replace=False)
        # The item of each rank among the free ones, found without listing them.
        drawn.append(items[ranks + np.searchsorted(met - np.arange(len(met)), ranks, side="right")])
    negatives = rows.iloc[np.concatenate(beside)].assign(item=np.concatenate(drawn), verdict=NEGATIVE)
    notes.append(f"Sampled {count(len(negatives), 'fixed negative')}, one for each positive, before splitting.")
    return negatives


def _by_time(
    rows: pd.DataFrame, log: Log, plan: Plan, options: DataOptions, notes: list[str]
) -> tuple[str, periods.Cuts | None]:
    """The split by time that was asked for, or else the strictest one that leaves enough to measure."""
    positives = rows[rows["verdict"] == POSITIVE]
    moments = positives.groupby("user")["moment"]
    ever = (moments.min() < moments.max()).sum()
    if not ever and plan.kind in ("auto", "given"):
        notes.append(
            "No user has positives at two different times, so a split by time would measure nothing. The split is "
            "random, and its figures say how well a basket is completed, not how well the next one is foreseen."
        )
        return "random", None
    if plan.kind in ("auto", "calendar"):
        cuts = periods.calendar_cuts(Times(rows["moment"].to_numpy(), log.are_dates), len(log.users), plan, options)
        users, parts = positives["user"], cuts.parts(positives)
        wanted = [part for part, share in ((VALID, plan.valid), (TEST, plan.test)) if share]
        returning = [len(np.intersect1d(users[parts == part], users[parts < part])) for part in wanted]
        if not wanted or min(returning) >= np.clip(ever / 2, *periods.FEWEST_RETURNING):
            return "calendar", cuts
        few = f"only {count(min(returning), 'returning user')} in a held-out period"
        if plan.kind == "calendar":
            notes.append(f"The cut by date leaves {few}, so the figures say little about the model.")
            return "calendar", cuts
        notes.append(
            f"A cut by date would leave {few}, too few to measure. Each user's latest rows are held out instead, so "
            f"the model learns from other users' later rows. {flag('split')} calendar cuts by date all the same."
        )
    return "time", periods.latest_cuts(rows, len(log.users), plan)


def _calendar_method(cuts: periods.Cuts, log: Log) -> str:
    valid, test, spelled = cuts.valid[0], cuts.test[0], Times(cuts.test, log.are_dates).spelled
    starts = [f"valid from {spelled(valid)}"] if valid < test else []
    starts += [f"test from {spelled(test)}"] if test < np.inf else []
    return f"by date (calendar){', with ' * bool(starts)}{' and '.join(starts)}"


def _at_random(rows: pd.DataFrame, kind: str, plan: Plan, random: np.random.Generator) -> np.ndarray:
    # A user's positives and negatives are shared out separately, so that a positive stays in train.
    users, order = rows["user"], random.permutation(len(rows))
    groups = np.where(rows["verdict"] == POSITIVE, users, users + (users.max() + 1))
    if kind == "rows":
        return plan.hold_out_rows(order, [groups], np.arange(len(rows)))
    sizes = np.bincount(groups)
    test = whole_shares(sizes, sizes - 1, plan.test)
    valid = whole_shares(sizes, sizes - 1 - test, plan.valid)
    # One sort of packed numbers is several times faster than a stable sort of the groups.
    by_group = np.sort(groups[order].astype(np.int64) * len(rows) + np.arange(len(rows))) % len(rows)
    lengths = np.column_stack([sizes - valid - test, valid, test])
    parts = np.empty(len(rows), np.int8)
    parts[order[by_group]] = np.tile([TRAIN, VALID, TEST], len(sizes)).repeat(lengths.ravel())
    return parts
