"""Deciding which rows are for training, validation and testing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kgzoo.data.dataset import Splits
from kgzoo.data.indexing.numbering import is_first, row_keys
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import SPLIT_TABLES, DataOptions, flag
from kgzoo.data.row_blocks import blocks
from kgzoo.data.wording import count
from kgzoo.errors import KgzooError

TRAIN, VALID, TEST = range(3)
UNUSED_SEED = f"{flag('split_seed')} is not used, as nothing in this split is random."


@dataclass(frozen=True)
class Plan:
    """Which tables hold the rows, which split each starts in, and what shares are then held out of train.

    The kind is "auto" where the rows must show which split suits them.
    """

    tables: dict[str, int]
    kind: str
    valid: float
    test: float

    @classmethod
    def of(cls, source: Source, whole: str, options: DataOptions) -> Plan:
        given = [name for name in SPLIT_TABLES if name in source.tables]
        kind = options.split or ("calendar" if options.has_cut_dates else "given" if given else "auto")
        if kind != "given":
            if len(given) > 1:
                source.notes.append(f"The given splits are joined and split again, as {flag('split')} is {kind}.")
            return cls(dict.fromkeys(given or [whole], TRAIN), kind, *options.fractions)
        if not given:
            raise KgzooError(f"{flag('split')} is given, but there is no train table. Add one, or choose random.")
        for split in given[1:]:
            if getattr(options, f"{split}_fraction") is not None:
                source.notes.append(f"{flag(f'{split}_fraction')} is not used, as there is a {split} table.")
        valid = 0.0 if "valid" in given else options.fractions[0]
        test = 0.0 if "test" in given else options.test_fraction or 0.0
        return cls({name: SPLIT_TABLES.index(name) for name in given}, kind, valid, test)

    @property
    def holds_out(self) -> bool:
        return bool(self.valid or self.test)

    @property
    def own_splits(self) -> tuple[str, ...]:
        """The held-out splits that no table gives."""
        return tuple(name for part, name in enumerate(SPLIT_TABLES) if part and part not in self.tables.values())

    def describe(self, method: str, splits: Splits, noun: str) -> str:
        if self.kind == "given":
            taken = " and ".join(name for name, share in (("valid", self.valid), ("test", self.test)) if share)
            method = f"as given, with {taken} taken from train {method}" if taken else "as given"
        total = max(1, sum(map(len, splits)))
        sizes = (f"{len(rows):,} {name} ({len(rows) / total:.0%})" for name, rows in splits._asdict().items())
        empty = " or ".join(name for name, rows in splits._asdict().items() if not len(rows))
        untested = f" A run will have no {empty} figures." if empty else ""
        return f"Split {method}: {', '.join(sizes)} {noun}s.{untested}"

    def hold_out_rows(
        self, order: np.ndarray, covered: Sequence[np.ndarray], groups: np.ndarray, counted: np.ndarray | None = None
    ) -> np.ndarray:
        """Hold out the last rows in `order`, keeping in train a row for each id in each array of `covered`.

        The rows of one of the `groups` stay together, and must follow each other in `order`. The shares are those of
        the `counted` rows, by default all.
        """
        counted = np.ones(len(order), bool) if counted is None else counted
        needed = np.zeros(len(order), bool)
        for ids in covered:
            shuffled = ids[order].reshape(len(order), -1)
            needed[groups[order[is_first(shuffled.ravel()).reshape(shuffled.shape).any(axis=1)]]] = True
        spare = order[~needed[groups[order]]][::-1]
        valid, test = (max(round(counted.sum() * share), share > 0) for share in (self.valid, self.test))
        bounds = np.append(np.flatnonzero(np.diff(groups[spare], prepend=-1)), len(spare))
        before = np.append(0, counted[spare].cumsum())[bounds]
        if valid + test > before[-1]:
            test = before[-1] * test // (valid + test)
        cut = before.searchsorted(test)
        test, end = bounds[cut], bounds[before.searchsorted(min(before[cut] + valid, before[-1]))]
        parts = np.full(len(order), TRAIN, np.int8)
        parts[spare[:test]] = TEST
        parts[spare[test:end]] = VALID
        return parts


def without_repeats(rows: pd.DataFrame, ids: list[str], noun: str, notes: list[str]) -> pd.DataFrame:
    """The first of the rows that are equal in the columns `ids`. They come in the order train, valid, test."""
    keys, parts = row_keys(rows[ids].to_numpy()), rows["part"].to_numpy()
    keep = is_first(keys)
    for part, name in enumerate(SPLIT_TABLES):
        inside = parts == part
        if keep[inside].all():
            continue
        distinct = int((is_first(keys[inside]) if part else keep[inside]).sum())
        if repeats := int(inside.sum()) - distinct:
            what, where = count(repeats, f"repeated {noun}"), f" from {name}" if parts.any() else ""
            kept = f"Kept {what}{where} in the run. A split counts each pair once, at its first row."
            notes.append(kept if noun == "interaction" else f"Removed {what}{where}.")
        if overlap := distinct - int(keep[inside].sum()):
            earlier = " or ".join(SPLIT_TABLES[:part])
            notes.append(f"Removed {count(overlap, noun)} from {name} for being in {earlier} too.")
    return rows if keep.all() else rows.take(np.flatnonzero(keep))


def whole_shares(sizes: np.ndarray, spare: np.ndarray, fraction: float) -> np.ndarray:
    """Whole numbers near `fraction` of each size. Remainders carry over, so that small groups give their share too."""
    running = np.ceil(np.cumsum(np.where(spare > 0, sizes, 0)) * fraction - 1e-6).astype(np.int64)
    return np.minimum(np.diff(running, prepend=0), spare.clip(0))


def into_train(parts: pd.Series, learned: Sequence[str]) -> pd.Series:
    """Each row's split, once the splits `learned` have joined train."""
    return parts.replace([SPLIT_TABLES.index(name) for name in learned], TRAIN)


def as_splits(rows: np.ndarray, parts: pd.Series, positive: pd.Series) -> tuple[Splits, Splits | None]:
    """The positive rows of each split, and the negative ones if there are any."""

    def splits_of(keep: pd.Series) -> Splits:
        return Splits(*(_rows_where(rows, (keep & (parts == part)).to_numpy()) for part in (TRAIN, VALID, TEST)))

    return splits_of(positive), None if positive.all() else splits_of(~positive)


def _rows_where(rows: np.ndarray, keep: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    out, filled = np.empty((keep.sum(), rows.shape[1]), np.int64) if out is None else out, 0
    for some, kept in zip(blocks(rows), blocks(keep), strict=True):
        out[filled : (filled := filled + kept.sum())] = some.compress(kept, 0)
    return out


def in_order_of_splits(rows: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One table of train, valid and test, and where the first two end."""
    table, ends = np.empty(rows.shape, np.int64), np.cumsum([(parts == part).sum() for part in (TRAIN, VALID)])
    for part, out in enumerate(np.split(table, ends)):
        _rows_where(rows, parts == part, out)
    return table, ends


def note_unseen(splits: Splits, sizes: Sequence[int], what: str, notes: list[str]) -> None:
    """Count the held-out rows that have an index past the end of its vocabulary."""
    for name, rows in (("valid", splits.valid), ("test", splits.test)):
        if unseen := int((rows >= np.array(sizes)).any(axis=1).sum()):
            notes.append(f"{name.capitalize()} has {count(unseen, 'row')} with {what}.")
