"""A run's figures for each held-out query, which a refitted run could not measure again."""

import hashlib
import json
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from kgzoo.data.dataset import Dataset, InteractionData
from kgzoo.data.row_blocks import blocks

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
        hashes = _id_hashes(held_out)
        asked = _keys(hashes if measured is held_out else _id_hashes(measured), evaluation.queries)
        sums = [sum(int(_keys(hashes, some).sum()) for some in blocks(rows)) % 2**64 for rows in held_out.splits]
        order, rules = np.argsort(asked, kind="stable"), (getattr(held_out, "repeats", False), int(asked.sum()))
        figures = {name: values[order].astype(np.float32) for name, values in evaluation.by_query.items()}
        return cls(split, hashlib.sha256(repr((sums, rules)).encode()).hexdigest(), figures)

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray]) -> Self:
        split, rows, names = json.loads(arrays["about"].tobytes())
        return cls(split, rows, {name: arrays[name] for name in names})

    def arrays(self) -> dict[str, np.ndarray]:
        about = json.dumps([self.split, self.rows, list(self.figures)])
        return self.figures | {"about": np.frombuffer(about.encode(), np.uint8)}


def _keys(hashes: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """A hash of each row's ids. All those that the data has no id for count as one."""
    keys = np.zeros(len(rows), np.uint64)
    for column, own in zip(rows.T, hashes, strict=False):
        keys = pd.util.hash_array(keys * _MIXER + own.take(column, mode="clip"))
    return keys


def _id_hashes(data: Dataset) -> list[np.ndarray]:
    if not isinstance(data, InteractionData):
        entities = _hashes(chain(data.entities, data.unseen_entities or ()))
        return [entities, _hashes(data.relations), entities]
    if data.events is None:
        return [_hashes(data.users), _hashes(data.items)]
    return [_hashes(data.events[name].chunk(0).dictionary.to_pylist()) for name in ("user", "item")]


def _hashes(ids: Iterable[str]) -> np.ndarray:
    parts, ids = [], iter(ids)
    while some := list(islice(ids, 2**20)):
        parts.append(pd.util.hash_array(np.array(some, object), categorize=False))
    return np.concatenate([*parts, np.ones(1, np.uint64)])
