"""What counting alone predicts. Each report shows it beside the model."""

from typing import Any, Self

import numpy as np

from kgzoo.data.known import Known
from kgzoo.predictors.base import Array, ItemPredictor, Part, TriplePredictor, to_numpy


class PopularityPredictor(ItemPredictor):
    """Scores an item by its number of interactions."""

    takes_histories = True
    file = "counts.safetensors"

    def __init__(self, counts: Array) -> None:
        super().__init__(len(counts))
        self.counts = counts

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], data: Any) -> Self:
        return cls(arrays["counts"])

    def arrays(self) -> dict[str, Array]:
        return {"counts": self.counts}

    def score_items(self, users: Array) -> Array:
        return self.counts[None][np.zeros(len(users), np.int64)]

    def score_history(self, items: Array) -> Array:
        return self.score_items([0])

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return to_numpy(self.counts)[items]


class FrequencyPredictor(TriplePredictor):
    """Scores an entity by how often it is the relation's head or tail, and a relation by its number of triples."""

    def __init__(self, triples: np.ndarray, num_entities: int, num_relations: int) -> None:
        heads, relations, tails = triples.T
        self.num_entities, self.ends = num_entities, {"head": Known(relations, heads), "tail": Known(relations, tails)}
        self.relation_counts = np.bincount(relations, minlength=num_relations).astype(np.float32)

    def score(self, part: Part, first: Array, second: Array) -> Array:
        if part == "relation":
            return np.tile(self.relation_counts, (len(first), 1))
        # Counted for each call, since a table of all relations by all entities may not fit in memory.
        relations, rows = np.unique(first if part == "head" else second, return_inverse=True)
        counts = np.zeros((len(relations), self.num_entities), np.float32)
        np.add.at(counts, self.ends[part].lookup(relations), 1)
        return counts[rows]
