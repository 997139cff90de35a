"""What every predictor offers. It never changes once it is made, takes batches of indices, and is safe in threads."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

type Array = Any
"""A tensor on the predictor's device, or a NumPy array where the predictor runs without torch."""
Part = Literal["head", "relation", "tail"]
PARTS: tuple[Part, ...] = ("head", "relation", "tail")
Side = Literal["head", "tail"]
SIDES: tuple[Side, Side] = ("head", "tail")
SCORES_AT_ONCE = 2**22
MANY_ENTITIES = 2**17
"""Past so many, a pass over all entities costs a query more than its paths do."""
NOBODY = 2**31
"""An index past the end of any vocabulary."""


def to_numpy(values: Array) -> np.ndarray:
    """Floats that come from torch become float32, as the weights do when a run is loaded."""
    if isinstance(values, np.ndarray):
        return values
    return (values.float() if values.is_floating_point() else values).contiguous().numpy(force=True)


def row_arrays(name: str, rows: Any) -> dict[str, Array]:
    """An `Adjacency` of weighted items, for a file."""
    return {f"{name}.ptr": rows.ptr, f"{name}.items": rows.sources, f"{name}.weights": rows.weight}


class Visits(NamedTuple):
    """Users as they are just now, numbered by their position.

    Attributes:
        users: The index of each among the known users, or one past their end.
        added: (position, item) rows of what they have just chosen. The positions rise, and each one's items are
            distinct, with the latest last.
        facts: (position, relation, value) rows of further attributes.
    """

    users: np.ndarray
    added: np.ndarray
    facts: np.ndarray = np.zeros((0, 3), np.int64)

    @classmethod
    def of_history(cls, items: Array) -> Visits:
        """One new user."""
        items = np.array(items.tolist() if hasattr(items, "tolist") else items, np.int64)
        return cls(np.array([NOBODY]), np.column_stack([np.zeros_like(items), items]))


class Predictor:
    file: str | None = None
    """The file of a run folder that holds `arrays`. Without one, a loaded run gets its predictor from its model."""

    shares_weights = False
    """Whether `load` is also given the model's weights, which then need no second copy."""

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
    """Whether it scores a user with no history, or an index past the last user, and has `for_visits` and `knows`."""
    reads_attributes = False

    def __init__(self, num_items: int) -> None:
        self.num_items, self.users_at_once = num_items, max(16, SCORES_AT_ONCE // num_items)

    def score_items(self, users: Array) -> Array:
        """A new [users, items] array."""
        raise NotImplementedError

    def score_history(self, items: Array) -> Array:
        """A new [1, items] array, for a new user who has interacted with `items`. Only with `takes_histories`."""
        raise NotImplementedError

    def for_visits(self, visits: Visits) -> ItemPredictor:
        """A predictor whose users are these."""
        raise NotImplementedError

    def score_similar(self, items: np.ndarray) -> Array:
        """A new [given items, items] array, above 0 for those that are alike. It serves models without vectors."""
        scores = np.concatenate([to_numpy(self.score_history(items[n : n + 1])) for n in range(len(items))])
        return scores - scores.mean(1, keepdims=True)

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
        return _scores_at(self.score_items, users, items, self.users_at_once)

    def score_unseen_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """`score_pairs`, with each item taken out of its user's history if the model can do that."""
        return self.score_pairs(users, items)


class RelationScores(NamedTuple):
    """Scores for the queries of one relation and side, without a row of all entities for each.

    Attributes:
        common: Each entity's score, unless a query gives it another.
        own: From the queries' given entities to the query, the entity and the score of each such exception.
    """

    common: Array
    own: Callable[[Array], tuple[Array, Array, Array]]


class TriplePredictor(Predictor):
    """A link predictor's scores. A subclass gives `score`."""

    device: Any = "cpu"
    hides_own_edge = False
    """Whether `score_answers` scores a triple of the graph as if the graph lacked it."""

    def score(self, part: Part, first: Array, second: Array) -> Array:
        """A new [queries, candidates] array for the missing `part`. The other two come in the triple's order."""
        raise NotImplementedError

    def leaders(self, part: Part, first: Array, second: Array) -> tuple[Array, Array] | None:
        """For one query, some candidates and their [1, n] scores, which are above those of all others.

        A predictor gives them if that is cheaper than scoring all.
        """
        return None

    def by_relation(self, side: Side) -> Callable[[int], RelationScores] | None:
        """Scores that put the unknown answers in the order that `score` does, if the predictor has them."""
        return None

    def training_answers(self, part: Part, first: Array, second: Array) -> tuple[Array, Array] | None:
        """The query and the answer of each training triple that matches, if the predictor has an index of them."""
        return None

    def score_answers(self, side: Side, triples: np.ndarray) -> np.ndarray:
        """Each triple's score as the answer for one side. A subclass that can do without scoring all overrides this."""
        first, second = np.delete(triples, PARTS.index(side), 1).T
        stride = int(second.max(initial=0)) + 1
        return _scores_at(
            lambda keys: self.score(side, *np.divmod(keys, stride)),
            first * stride + second,
            triples[:, PARTS.index(side)],
        )

    def score_triples(self, triples: np.ndarray) -> np.ndarray:
        """The mean of each triple's score as a tail and as a head."""
        return (self.score_answers("tail", triples) + self.score_answers("head", triples)) / 2


def _scores_at(
    score: Callable[[np.ndarray], Array], queries: np.ndarray, answers: np.ndarray, at_once: int | None = None
) -> np.ndarray:
    """Each answer's entry in its query's row of scores. Without `at_once`, a first row shows how many fit."""
    distinct, rows = np.unique(queries, return_inverse=True)
    order, scores = np.argsort(rows, kind="stable"), np.empty(len(queries), np.float32)
    start, step = 0, at_once or 1
    while start < len(distinct):
        block = score(distinct[start : start + step])
        inside = order[slice(*np.searchsorted(rows, [start, start + step], sorter=order))]
        scores[inside] = to_numpy(block[rows[inside] - start, answers[inside]])
        start, step = start + step, at_once or max(1, SCORES_AT_ONCE // block.shape[1])
    return scores
