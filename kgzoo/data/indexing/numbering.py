"""Numbering ids, and comparing rows of numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.tables.sheet import TEXT, Column, encode, joined, text_column

FILTER_BITS = 22
MISSING = -1
_AROUND_A_NAME = r"^.*[/#:=]((user|customer)[_-]?)?|^(user|customer|client|member|visitor)[_ -]?|^u[_-]?(\d)|\.0$"


class Numbering:
    """Gives each new id the next number, so that later ids never change the numbers of earlier ones."""

    def __init__(self) -> None:
        self.ids = pa.array([], TEXT)

    def __len__(self) -> int:
        return len(self.ids)

    def add(self, *columns: Column) -> list[np.ndarray]:
        """The numbers of each column's cells."""
        if not any(map(len, columns)):
            return [np.empty(0, np.int32) for _ in columns]
        bounds = np.cumsum([len(self), *map(len, columns)])
        codes, self.ids = encode(joined([text_column(self.ids), *columns]))
        return np.split(codes, bounds[:-1])[1:]


class Order(NamedTuple):
    """A new numbering: `old[new number]`, `new[old number]`, and how many of the first ids are `known`."""

    old: np.ndarray
    new: np.ndarray
    known: int

    @classmethod
    def of(cls, size: int, known: Sequence[np.ndarray], later: Sequence[np.ndarray] = ()) -> "Order":
        """The ids of `known` by first appearance, then those of `later`, then the rest."""
        first = pd.unique(np.concatenate(known))
        old = pd.unique(np.concatenate([first, *later, np.arange(size)]))
        new = np.empty(size, np.int32)
        new[old] = np.arange(size)
        return cls(old, new, len(first))


def positions(cells: Column | pa.Array, ids: pa.Array) -> np.ndarray:
    """The position of each cell among `ids`, or MISSING."""
    return pc.index_in(cells, ids).fill_null(MISSING).to_numpy().astype(np.int64)


def local_names(ids: pa.Array) -> pa.Array:
    """Users' ids without what another table may put round them, as in user_17, shop:ann or 17.0."""
    return pc.replace_substring_regex(pc.utf8_lower(ids), _AROUND_A_NAME, r"\4")


def names_for(ids: pa.Array, named: Column, names: Column) -> pa.Array:
    """The name of each id, or null. The first of several wins."""
    filled = pc.not_equal(names, "")
    return names.filter(filled).combine_chunks().take(pc.index_in(ids, named.filter(filled)))


def row_keys(rows: np.ndarray) -> np.ndarray:
    """One number a row, equal only for equal rows."""
    keys = rows[:, 0].astype(np.int64)
    for column in rows.T[1:]:
        size = int(column.max(initial=0)) + 1
        if (int(keys.max(initial=0)) + 1) * size >= 2**63:
            keys = pd.factorize(keys)[0]
        keys *= size
        keys += column
    return keys


def is_first(keys: np.ndarray) -> np.ndarray:
    """Whether each key appears for the first time."""
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    first = np.ones(len(keys), bool)
    if len(repeated):
        # Sorting is many times faster than hashing, so only keys that share a bucket with a repeat are hashed.
        may_repeat = np.zeros(1 << FILTER_BITS, bool)
        may_repeat[_bucket(repeated)] = True
        candidates = np.flatnonzero(may_repeat.take(_bucket(keys)))
        first[candidates] = ~pd.Series(keys[candidates]).duplicated().to_numpy()
    return first


def _bucket(keys: np.ndarray) -> np.ndarray:
    spread = keys.astype(np.int64, copy=False).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    spread >>= np.uint64(64 - FILTER_BITS)
    return spread.view(np.int64)


def rows_where(array: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """`array[keep]`, several times faster for rows, and with no copy where all are kept."""
    return array if keep.all() else array.compress(keep, axis=0)


def rows_in(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    keys = row_keys(np.concatenate([rows, others]))
    # The hash table is built of the first rows alone, as callers have few of them.
    codes, distinct = pd.factorize(keys[: len(rows)])
    met = pd.Index(distinct).get_indexer(keys[len(rows) :])
    return np.bincount(met[met >= 0], minlength=len(distinct))[codes] > 0
