"""Recommendations by a dot product. The same code scores tensors in training and NumPy arrays in a loaded run."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from kgzoo.predictors.base import SCORES_AT_ONCE, Array, ItemPredictor, to_numpy

# A block of this many scores stays in a CPU's cache while it is ranked.
_USERS_A_BLOCK, _SCORES_A_BLOCK = 512, 2**20


class VectorPredictor(ItemPredictor):
    """`new_user` gives the [1, width] vector for a history."""

    file = "vectors.safetensors"

    def __init__(self, users: Array, items: Array, new_user: Callable[[Array], Array] | None = None) -> None:
        super().__init__(len(items))
        self.users, self.items, self.new_user, self.takes_histories = users, items, new_user, new_user is not None
        self.users_at_once = max(self.users_at_once, _USERS_A_BLOCK)
        self._block = _SCORES_A_BLOCK if str(getattr(items, "device", "cpu")) == "cpu" else 16 * SCORES_AT_ONCE

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], data: Any) -> Self:
        return cls(arrays["users"], arrays["items"])

    def with_new_users(self, new_user: Callable[[Array], Array]) -> Self:
        return type(self)(self.users, self.items, new_user)

    def arrays(self) -> dict[str, Array]:
        return {"users": self.users, "items": self.items}

    embeddings = arrays

    def score_items(self, users: Array) -> Array:
        return self.users[users] @ self.items.T

    def score_history(self, items: Array) -> Array:
        assert self.new_user is not None
        vector = self.new_user(items)
        return (to_numpy(vector) if isinstance(self.items, np.ndarray) else vector) @ self.items.T

    def score_blocks(self, users: Array) -> Iterator[Array]:
        vectors, step = self.users[users], max(1, self._block // len(users))
        return (vectors @ self.items[start : start + step].T for start in range(0, self.num_items, step))

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        if isinstance(self.items, np.ndarray):
            return super().score_pairs(users, items)
        from kgzoo.ops.sparse import pair_dots

        return to_numpy(pair_dots(self.users, users, self.items, items))
