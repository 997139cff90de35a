"""What every predictor offers. It never changes once it is made, takes batches of indices, and is safe in threads."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A tensor on the predictor's device, or a NumPy array where the predictor runs without torch."""
Part = Literal["head", "relation", "tail"]
PARTS: tuple[Part, ...] = ("head", "relation", "tail")
Side = Literal["head", "tail"]
SIDES: tuple[Side, Side] = ("head", "tail")
SCORES_AT_ONCE = 2**22


def to_numpy(values: Array) -> np.ndarray:
    """Floats that come from torch become float32, as the weights do when a run is loaded."""
    if isinstance(values, np.ndarray):
        return values
    return (values.float() if values.is_floating_point() else values).contiguous().numpy(force=True)


class Predictor:
    file: str | None = None
    """The file of a run folder that holds `arrays`. Without one, a loaded run gets its predictor from its model."""

    def arrays(self) -> dict[str, Array]:
        """All that `load` needs."""
        raise NotImplementedError

    def embeddings(self) -> dict[str, Array]:
        """The vectors to export, by the name of their table."""
        return {}


class ItemPredictor(Predictor):
    """A recommender's scores. A subclass gives `score_items`."""

    takes_histories = False
    serves_everyone = False
    """Whether it scores a user with no history, or an index past the last user, and has `for_visitor` and `knows`."""
    reads_attributes = False

    def __init__(self, num_items: int) -> None:
        self.num_items, self.users_at_once = num_items, max(16, SCORES_AT_ONCE // num_items)

    def score_items(self, users: Array) -> Array:
        """A new [users, items] array."""
        raise NotImplementedError

    def score_history(self, items: Array) -> Array:
        """A new [1, items] array, for a new user who has interacted with `items`. Only with `takes_histories`."""
        raise NotImplementedError

    def for_visitor(self, items: np.ndarray, facts: np.ndarray | None = None) -> "ItemPredictor":
        """A predictor whose user 0 has this history and these (relation, value) rows."""
        raise NotImplementedError

    def knows(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether it reads a history for each user, and whether it reads attributes."""
        raise NotImplementedError

    def leaders(self, users: Array) -> tuple[Array, Array] | None:
        """[users, n] items and their scores, which are above those of all others. A score of -inf marks no item.

        A predictor gives them if that is cheaper than scoring all. It then has `score_among` too.
        """
        return None

    def score_among(self, users: Array, items: np.ndarray) -> Array:
        """A new [users, items] array for these distinct items."""
        raise NotImplementedError

    def score_blocks(self, users: Array) -> Iterator[Array]:
        """`score_items` of at most `users_at_once` users, in ranges of items."""
        yield self.score_items(users)

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The score of each (user, item) pair. A subclass that can do without scoring all items overrides this."""
        distinct, rows = np.unique(users, return_inverse=True)
        scores = np.empty(len(users), np.float32)
        for start in range(0, len(distinct), self.users_at_once):
            inside = (rows >= start) & (rows < start + self.users_at_once)
            block = self.score_items(distinct[start : start + self.users_at_once])
            scores[inside] = to_numpy(block[rows[inside] - start, items[inside]])
        return scores


class TriplePredictor(Predictor):
    """A link predictor's scores. A subclass gives `score`."""

    device: Any = "cpu"

    def score(self, part: Part, first: Array, second: Array) -> Array:
        """A new [queries, candidates] array for the missing `part`. The other two come in the triple's order."""
        raise NotImplementedError

    def leaders(self, part: Part, first: Array, second: Array) -> tuple[Array, Array] | None:
        """For one query, some candidates and their [1, n] scores, which are above those of all others.

        A predictor gives them if that is cheaper than scoring all.
        """
        return None

    def score_triples(self, triples: np.ndarray) -> np.ndarray:
        """The mean of each triple's score as a tail and as a head."""
        scores = np.zeros(len(triples), np.float32)
        for part, query, answers in (("tail", triples[:, :2], triples[:, 2]), ("head", triples[:, 1:], triples[:, 0])):
            distinct, rows = np.unique(query, axis=0, return_inverse=True)
            order, start, at_once = np.argsort(rows, kind="stable"), 0, 1
            while start < len(distinct):
                block = self.score(part, *distinct[start : start + at_once].T.copy())  # type: ignore[arg-type]
                inside = order[slice(*np.searchsorted(rows, [start, start + at_once], sorter=order))]
                scores[inside] += to_numpy(block[rows[inside] - start, answers[inside]]) / 2
                start, at_once = start + at_once, max(16, SCORES_AT_ONCE // block.shape[1])
        return scores
