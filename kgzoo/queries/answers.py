"""A query's table, made block by block so that a long one needs little memory."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from kgzoo.errors import SkippedWarning
from kgzoo.queries.lookups import Lookups

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, Any]
"""Lists or arrays of one length, by name."""
ROWS_A_BLOCK = 2**16
_SECONDS_WITHOUT_BAR = 1.0


@dataclass(frozen=True)
class Answers:
    """Its ids have been looked up, and nothing has been scored yet. Iterating gives DataFrames.

    Attributes:
        queries: The size of the job.
        blocks: Makes at least one block, and all have the same columns.
    """

    queries: int
    blocks: Callable[[], Iterable[Columns]]
    lookups: Lookups

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return map(self._frame, self.blocks())

    def table(self) -> pd.DataFrame:
        first, *others = self.blocks()
        return self._frame({name: _joined([each[name] for each in (first, *others)]) for name in first})

    def warn(self, stacklevel: int) -> None:
        for note in self.lookups.notes:
            warnings.warn(note, SkippedWarning, stacklevel=stacklevel + 1)

    def _frame(self, columns: Columns) -> pd.DataFrame:
        import pandas as pd

        table = pd.DataFrame(columns, copy=False)
        if self.lookups.counts:
            table.attrs["unknown"] = dict(self.lookups.counts)
        return table


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else list(chain.from_iterable(parts))


def in_blocks(count: int, step: int, unit: str) -> Iterator[slice]:
    """At least one range. A terminal shows a bar once they have taken a second."""
    if count <= step:
        yield slice(0, count)
        return
    from tqdm import tqdm

    with tqdm(total=count, unit=f" {unit}", delay=_SECONDS_WITHOUT_BAR, disable=None, file=sys.stderr) as bar:
        for start in range(0, count, step):
            yield slice(start, min(start + step, count))
            bar.update(min(step, count - start))


def plain_rows(columns: Columns) -> Iterator[tuple[Any, ...]]:
    """As Python's own values. A float32 gets its shortest digits, and a missing number is None."""
    return zip(*map(_plain, columns.values()), strict=True)


def _plain(values: Any) -> list[Any]:
    if isinstance(values, list):
        return values
    values = np.asarray(values)
    if values.dtype == np.float32:
        values = values.astype(str).astype(float)
    if values.dtype == float and np.isnan(values).any():
        return [None if math.isnan(value) else value for value in values.tolist()]
    return values.tolist()
