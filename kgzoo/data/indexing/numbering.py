"""Numbering ids, and comparing rows of numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from kgzoo.data.row_blocks import BLOCK, blocks, rows_with
from kgzoo.data.tables.sheet import TEXT, Column, encode, joined, text_column

MISSING = -1
_AROUND_A_NAME = r"^.*[/#:=]((user|customer)[_-]?)?|^(user|customer|client|member|visitor)[_ -]?|^u[_-]?(\d)|\.0$"


class Numbering:
    """Gives each new id the next number, so that later ids never change the numbers of earlier ones."""

    def __init__(self, ids: pa.Array | None = None) -> None:
        self.ids = pa.array([], TEXT) if ids is None else ids

    def add(self, cells: Column) -> np.ndarray:
        """The number of each cell."""
        earlier = len(self.ids)
        codes, self.ids = encode(joined([text_column(self.ids), cells]))
        return codes[earlier:]


class Order(NamedTuple):
    """A new numbering: the `ids` in their new order, `new[old number]`, and the first ids, which are `known`."""

    ids: pa.Array
    new: np.ndarray
    known: pa.Array

    @classmethod
    def of(cls, ids: pa.Array, known: Sequence[ArrayLike], later: Sequence[ArrayLike] = ()) -> Order:
        """The numbers in `known` by first appearance, then those in `later`, then the rest."""
        first = pd.unique(np.concatenate(known))
        old = pd.unique(np.concatenate([first, *later, np.arange(len(ids))]))
        return cls(ids.take(old), np.argsort(old).astype(np.int32), ids.take(first))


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
    if len(keys) <= BLOCK:
        return ~pd.Series(keys).duplicated().to_numpy()
    # A sort shows the few keys that repeat, without a hash table of them all.
    rising = np.sort(keys)
    repeated, first = pd.Index(pd.unique(rising[1:][rising[1:] == rising[:-1]])), np.ones(len(keys), bool)
    del rising
    doubtful = np.flatnonzero(np.concatenate([repeated.get_indexer(some) >= 0 for some in blocks(keys)]))
    first[doubtful] = ~pd.Series(keys[doubtful]).duplicated().to_numpy()
    return first


def rows_in(rows: np.ndarray | pd.DataFrame, others: np.ndarray | pd.DataFrame) -> np.ndarray:
    if len(others) > max(BLOCK, len(rows)):
        others = rows_with([np.asarray(others)], 0, np.asarray(rows)[:, 0])
    keys = pd.Index(row_keys(np.concatenate([rows, others])))
    return keys[: len(rows)].isin(keys[len(rows) :])
