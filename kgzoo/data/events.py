"""The training rows of a log as arrays, for the models that read more than its distinct pairs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    from kgzoo.data.dataset import InteractionData

POSITIVE, EVENT = "positive", "event "
_MOST_KINDS = 8
# The share of the rows that make a period.
PERIOD = 1 / 8


class Events(NamedTuple):
    """One split's rows about known users and items, repeats and returns too.

    Attributes:
        times: Days, or the numbers that the data gives. A row with none is as old as the oldest.
        marks: What else the rows say, by name. Those that say the same of all rows are left out, but for `POSITIVE`.
    """

    pairs: np.ndarray
    times: np.ndarray | None
    marks: dict[str, np.ndarray]

    @classmethod
    def of(cls, data: InteractionData, split: str = "train") -> Events:
        if data.events is None:
            pairs = getattr(data.splits, split)
            return cls(pairs, None, {POSITIVE: np.ones(len(pairs), bool)})
        users, items = (_codes(data.events[name]) for name in ("user", "item"))
        inside = _codes(data.events["split"]) == data.splits._fields.index(split)
        inside &= (users < len(data.users)) & (items < len(data.items))
        table = data.events.filter(inside)
        marks = {name: values for name, values in _marks(table).items() if name == POSITIVE or _varies(values)}
        return cls(np.column_stack([users[inside], items[inside]]).astype(np.int64), _times(table), marks)

    @property
    def period(self) -> float:
        """The time that the latest eighth of the rows took. It is what "recent" means for this data."""
        if self.times is None or not _varies(self.times):
            return 1.0
        last = self.times.max()
        return float(last - min(np.quantile(self.times, 1 - PERIOD), self.times[self.times < last].max()))

    def decayed(self, num_items: int, half_life: float, every_row: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The distinct positive pairs, and the weight of each one's latest row, or the sum over `every_row`.

        A row's weight halves with each `half_life` of its age.
        """
        chosen = self.marks[POSITIVE]
        keys, pairs = np.unique(self.pairs[chosen] @ [num_items, 1], return_inverse=True)
        ages = np.zeros(len(pairs)) if self.times is None else self.times.max() - self.times[chosen]
        weights = np.zeros(len(keys))
        (np.add if every_row else np.maximum).at(weights, pairs, np.exp2(-np.minimum(ages / (half_life or 1), 40)))
        return np.column_stack(np.divmod(keys, num_items)), weights.astype(np.float32)

    def sales(self, num_items: int, half_life: float) -> np.ndarray:
        """Each item's users, the recent ones counting more."""
        pairs, weights = self.decayed(num_items, half_life)
        return np.bincount(pairs[:, 1], weights, num_items).astype(np.float32)


def recent_sales(data: InteractionData) -> np.ndarray | None:
    """What sells now, if the training rows have times."""
    events = Events.of(data)
    return None if events.times is None else events.sales(len(data.items), events.period / 2)


def _codes(column: pa.ChunkedArray) -> np.ndarray:
    return column.combine_chunks().indices.to_numpy()


def _varies(values: np.ndarray) -> bool:
    return bool((values != values[:1]).any())


def _times(table: pa.Table) -> np.ndarray | None:
    if "time" not in table.column_names or not len(table):
        return None
    column = table["time"]
    times = column.cast(pa.int64()).to_numpy() / 86_400e6 if pa.types.is_timestamp(column.type) else column.to_numpy()
    is_dated = np.isfinite(times)
    return np.where(is_dated, times, times[is_dated].min()) if is_dated.any() else None


def _marks(table: pa.Table) -> dict[str, np.ndarray]:
    verdicts, names = table["positive"], table.column_names
    marks = {POSITIVE: verdicts.fill_null(False), "negative": pc.invert(verdicts).fill_null(False)}
    marks |= {"returned": table["returned"]} if "returned" in names else {}
    marks = {name: values.to_numpy() for name, values in marks.items()}
    if "quantity" in names:
        marks["quantity"] = np.nan_to_num(table["quantity"].to_numpy(), nan=1, posinf=1, neginf=1).clip(0, 1e6)
    if "rating" in names and (rated := np.isfinite(ratings := table["rating"].to_numpy().astype(float))).any():
        marks["rating"] = np.where(rated, (ratings - ratings[rated].mean()) / (ratings[rated].std() or 1), 0)
    if "event" in names and len(table):
        codes, kinds = _codes(table["event"]), table["event"].chunk(0).dictionary.to_pylist()
        frequent = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_KINDS]
        marks |= {EVENT + kinds[code]: codes == code for code in frequent}
    return marks
