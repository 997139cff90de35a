"""What counting alone predicts. Each report shows it beside the model."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from kgzoo.data.row_blocks import blocks, rows_with
from kgzoo.predictors.base import PARTS, Array, ItemPredictor, Part, RelationScores, Side, TriplePredictor, to_numpy

_MANY_ITEMS, _LEADERS = 2**14, 256


class PopularityPredictor(ItemPredictor):
    """Scores an item by its number of interactions."""

    takes_histories = True
    file = "counts.safetensors"

    def __init__(self, counts: Array) -> None:
        super().__init__(len(counts))
        self.counts = counts
        self.users_at_once = max(self.users_at_once, 1024 * (self.num_items > _MANY_ITEMS))

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], data: Any) -> Self:
        return cls(arrays["counts"])

    def arrays(self) -> dict[str, Array]:
        return {"counts": self.counts}

    def score_items(self, users: Array) -> Array:
        return self.counts[None][np.zeros(len(users), np.int64)]

    def leaders(self, users: Array) -> tuple[np.ndarray, np.ndarray] | None:
        if self.num_items <= _MANY_ITEMS:
            return None
        return np.tile(self._best, (len(users), 1)), np.tile(to_numpy(self.counts[self._best]), (len(users), 1))

    @cached_property
    def _best(self) -> np.ndarray:
        return np.argsort(-to_numpy(self.counts), kind="stable")[:_LEADERS]

    def score_among(self, users: Array, items: np.ndarray) -> Array:
        return self.counts[items][None][np.zeros(len(users), np.int64)]

    def score_history(self, items: Array) -> Array:
        return self.score_items([0])

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return to_numpy(self.counts)[items]


class FrequencyPredictor(TriplePredictor):
    """Scores an entity by how often it is the relation's head or tail, and a relation by its number of triples."""

    def __init__(self, triples: np.ndarray, num_entities: int, num_relations: int) -> None:
        self.triples, self.num_entities = triples, num_entities
        self.relation_counts = sum(np.bincount(rows[:, 1], minlength=num_relations) for rows in blocks(triples))

    def score(self, part: Part, first: Array, second: Array) -> Array:
        if part == "relation":
            return np.tile(self.relation_counts, (len(first), 1)).astype(np.float32)
        relations, rows = np.unique(first if part == "head" else second, return_inverse=True)
        return self._counts(part, relations)[rows]

    def by_relation(self, side: Side) -> Callable[[int], RelationScores]:
        nothing = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32)
        return lambda relation: RelationScores(self._counts(side, np.array([relation]))[0], lambda _: nothing)

    def _counts(self, side: Side, relations: np.ndarray) -> np.ndarray:
        """Counted for each call, since a table of all relations by all entities may not fit in memory."""
        triples, size = rows_with([self.triples], 1, relations), self.num_entities
        cells = relations.searchsorted(triples[:, 1]) * size + triples[:, PARTS.index(side)]
        return np.bincount(cells, minlength=len(relations) * size).astype(np.float32).reshape(-1, size)
