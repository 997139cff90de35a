"""Passes over many rows of indices that make no copy of them all."""

from collections.abc import Iterable, Iterator

import numpy as np

BLOCK = 2**22


def blocks(*tables: np.ndarray) -> Iterator[np.ndarray]:
    """Views of each table's rows, and one of an empty table."""
    return (rows[start : start + BLOCK] for rows in tables for start in range(0, max(1, len(rows)), BLOCK))


def rows_with(tables: Iterable[np.ndarray], column: int, values: np.ndarray) -> np.ndarray:
    """The rows that have one of these values in this column, in their order."""
    is_wanted = np.zeros(int(np.max(values, initial=-1)) + 2, bool)
    is_wanted[values] = True
    return np.concatenate([rows.compress(is_wanted.take(rows[:, column], mode="clip"), 0) for rows in blocks(*tables)])
