"""Recommendations as a user's history times an items × items matrix. A loaded run needs no torch for them."""

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from kgzoo.predictors.base import Array, ItemPredictor, row_arrays


class MatrixPredictor(ItemPredictor):
    """`histories` are an `Adjacency` beside a tensor, or SciPy's rows beside a NumPy array."""

    takes_histories = shares_weights = True
    file = "matrix.safetensors"

    def __init__(self, histories: Any, matrix: Array) -> None:
        super().__init__(len(matrix))
        self.histories, self.matrix = histories, matrix

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], data: Any) -> Self:
        rows = tuple(arrays[f"histories.{part}"] for part in ("weights", "items", "ptr"))
        return cls(
            csr_array(rows, (len(data.users), len(data.items))), arrays["weights"].astype(np.float32, copy=False)
        )

    def arrays(self) -> dict[str, Array]:
        return row_arrays("histories", self.histories)

    def score_items(self, users: Array) -> Array:
        if isinstance(self.matrix, np.ndarray):
            return self.histories[users] @ self.matrix
        import torch

        from kgzoo.ops import aggregate

        rows = self.histories.select_weighted(torch.as_tensor(users, device=self.matrix.device))
        return aggregate(rows, None, self.matrix)

    def score_history(self, items: Array) -> Array:
        return self.matrix[items].sum(0)[None]
