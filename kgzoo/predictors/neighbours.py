"""Recommendations as a sum over a user's items of each one's weighted neighbours."""

from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.walks import Links, strongest
from kgzoo.predictors.base import Array, ItemPredictor, row_arrays, to_numpy

_LEADERS, _PAIRS_AT_ONCE = 128, 2048


class NeighbourPredictor(ItemPredictor):
    """The items that get no weight follow all others, in the order of their `popularity`, with scores from -1 to 0.

    Args:
        histories: Each user's items, with their weights.
        neighbours: Each item's, with theirs. No weight is negative.
    """

    takes_histories = True
    file = "neighbours.safetensors"

    def __init__(self, histories: Adjacency, neighbours: Adjacency, popularity: Tensor) -> None:
        super().__init__(len(popularity))
        assert histories.weight is not None and neighbours.weight is not None
        self.histories, self.weights = histories, neighbours.weight
        self.links = Links.of(neighbours, torch.arange(neighbours.num_edges, device=popularity.device))
        self._matrix = _matrix(neighbours)
        self.unreached = popularity / (1 + popularity.max()) - 1
        self._parts = {"popularity": popularity} | row_arrays("histories", histories) | row_arrays("links", neighbours)

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], data: Any) -> Self:
        parts, size = {name: torch.from_numpy(values) for name, values in arrays.items()}, len(data.items)
        histories, neighbours = (
            Adjacency(parts[f"{name}.ptr"], parts[f"{name}.items"], size).weighted(parts[f"{name}.weights"])
            for name in ("histories", "links")
        )
        return cls(histories, neighbours, parts["popularity"])

    def arrays(self) -> dict[str, Array]:
        return self._parts

    def score_items(self, users: Array) -> Tensor:
        return self._score_all(self._rows(users))

    def score_among(self, users: Array, items: np.ndarray) -> Tensor:
        return self.score_items(users)[:, items]

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        scores = to_numpy(self.unreached)[items]
        for start in range(0, len(users), _PAIRS_AT_ONCE):
            distinct, rows = np.unique(users[part := slice(start, start + _PAIRS_AT_ONCE)], return_inverse=True)
            sums = (_matrix(self._rows(distinct)) @ self._matrix)[rows, items[part]]
            scores[part] = np.where(sums > 0, sums, scores[part])
        return scores

    def score_history(self, items: Array) -> Tensor:
        items = torch.as_tensor(items, device=self.weights.device)
        rows = Adjacency(items.new_tensor([0, len(items)]), items, self.num_items)
        return self._score_all(rows.weighted(self.weights.new_ones(len(items))))

    def score_similar(self, items: np.ndarray) -> np.ndarray:
        return self._matrix[items].toarray()

    def leaders(self, users: Array) -> tuple[Tensor, Tensor]:
        best = strongest(self._rows(users), self.links, _LEADERS, self.weights)
        return best.padded(best.sources, _LEADERS, 0), best.padded(best.weight, _LEADERS, -torch.inf)

    def _rows(self, users: Array) -> Adjacency:
        return self.histories.select_weighted(torch.as_tensor(users, device=self.weights.device))

    def _score_all(self, rows: Adjacency) -> Tensor:
        sums = torch.from_numpy((_matrix(rows) @ self._matrix).toarray()).to(self.weights.device)
        return torch.where(sums > 0, sums, self.unreached)


def _matrix(rows: Adjacency) -> csr_array:
    return csr_array(tuple(map(to_numpy, (rows.weight, rows.sources, rows.ptr))), (rows.num_targets, rows.num_sources))
