"""A run's figures for each held-out query, which a refitted run could not measure again."""

import hashlib
import json
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from kgzoo.data.dataset import Dataset, InteractionData

_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Outcomes(NamedTuple):
    """
    Attributes:
        split: valid or test.
        rows: A hash of the rows in each split, by their ids and in any order.
        figures: One value a query, in an order that follows from the ids alone. The main figure comes first.
    """

    split: str
    rows: str
    figures: dict[str, np.ndarray]

    @classmethod
    def of(cls, evaluation: Any, split: str, measured: Dataset, held_out: Dataset) -> Self:
        """`measured` is the data that the evaluation indexes, and `held_out` has all splits apart."""
        order = np.argsort(_keys(measured, evaluation.queries), kind="stable")
        sums = [int(_keys(held_out, rows).sum()) for rows in held_out.splits]
        rules = getattr(held_out, "repeats", False), int(_keys(measured, evaluation.queries).sum())
        figures = {name: values[order].astype(np.float32) for name, values in evaluation.by_query.items()}
        return cls(split, hashlib.sha256(repr((sums, rules)).encode()).hexdigest(), figures)

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray]) -> Self:
        split, rows, names = json.loads(arrays["about"].tobytes())
        return cls(split, rows, {name: arrays[name] for name in names})

    def arrays(self) -> dict[str, np.ndarray]:
        about = json.dumps([self.split, self.rows, list(self.figures)])
        return self.figures | {"about": np.frombuffer(about.encode(), np.uint8)}


def _keys(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """A hash of each row's ids. All those that the data has no id for count as one."""
    keys = np.zeros(len(rows), np.uint64)
    for column, ids in zip(rows.T, _ids(data), strict=False):
        hashes = np.append(pd.util.hash_array(np.array(ids, object), categorize=False), np.uint64(1))
        keys = pd.util.hash_array(keys * _MIXER + hashes.take(column, mode="clip"))
    return keys


def _ids(data: Dataset) -> list[list[str]]:
    if not isinstance(data, InteractionData):
        entities = [*data.entities, *(data.unseen_entities or ())]
        return [entities, list(data.relations), entities]
    if data.events is None:
        return [list(data.users), list(data.items)]
    return [data.events[name].chunk(0).dictionary.to_pylist() for name in ("user", "item")]
