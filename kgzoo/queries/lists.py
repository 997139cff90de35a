"""Each user's best items, by index. Evaluation measures just these lists."""

from collections.abc import Callable

import numpy as np

from kgzoo.data.dataset import InteractionData
from kgzoo.data.known import Known
from kgzoo.predictors.base import Array, ItemPredictor, Visits, to_numpy
from kgzoo.predictors.counts import PopularityPredictor
from kgzoo.predictors.ranking import Ranked, best_cells, best_items, joined, require_finite
from kgzoo.queries.rules import Rules

_NO_RULES = Rules()


def has_history(data: InteractionData, users: np.ndarray) -> np.ndarray:
    return (users < len(data.users)) & data.has_history.take(users, mode="clip")


def for_users(
    predictor: ItemPredictor, data: InteractionData, users: np.ndarray, k: int, rules: Rules = _NO_RULES
) -> Ranked:
    """One of whom the predictor knows nothing gets the bestsellers."""
    is_served = has_history(data, users) | predictor.serves_everyone
    parts = []
    for source, asked in ((predictor, is_served), (PopularityPredictor(data.bestsellers), ~is_served)):
        parts += _in_batches(source, np.flatnonzero(asked), users, users, k, rules)
    return joined(parts, in_order=is_served.all())


def for_visits(
    predictor: ItemPredictor, data: InteractionData, visits: Visits, k: int, rules: Rules = _NO_RULES
) -> Ranked:
    """Each user's own history counts too."""
    source = predictor.for_visits(visits) if predictor.serves_everyone else _Visitors(predictor, data, visits)
    positions = np.arange(len(visits.users))
    return joined(_in_batches(source, positions, positions, visits.users, k, rules), in_order=True)


def _in_batches(
    source: ItemPredictor, positions: np.ndarray, rows: np.ndarray, users: np.ndarray, k: int, rules: Rules
) -> list[Ranked]:
    """`rows` number the users as `source` does, and `users` as the rules do."""
    parts = []
    for start in range(0, len(positions), source.users_at_once):
        some = positions[start : start + source.users_at_once]
        if rules.candidates is None:
            ranked = best_items(source, rows[some], k, rules.masked(users[some]), rules.allowed)
        else:
            ranked = _among_candidates(source, rows[some], users[some], k, rules)
        parts.append(ranked._replace(queries=some[ranked.queries]))
    return parts


def _among_candidates(source: ItemPredictor, rows: np.ndarray, users: np.ndarray, k: int, rules: Rules) -> Ranked:
    assert rules.candidates is not None
    size, cells = source.num_items, (rules.candidates.lookup(users), rules.masked(users))
    queries, items = np.divmod(np.setdiff1d(*(owners * size + items for owners, items in cells)), size)
    if rules.allowed is not None:
        queries, items = queries[is_allowed := np.isin(items, rules.allowed)], items[is_allowed]
    scores = source.score_pairs(rows[queries], items)
    require_finite(scores)
    return best_cells(queries, items, scores, k)


class _Visitors(ItemPredictor):
    """For a predictor that takes one history at a time."""

    def __init__(self, predictor: ItemPredictor, data: InteractionData, visits: Visits) -> None:
        super().__init__(predictor.num_items)
        self.score_one: Callable[[Array], Array] = predictor.score_history
        own = Known(*data.histories.lookup(visits.users)) if has_history(data, visits.users).any() else None
        self.sources, self.bestsellers = list(filter(None, [own, Known(*visits.added.T)])), data.bestsellers

    def score_items(self, users: Array) -> np.ndarray:
        histories = (
            np.unique(np.concatenate([each.lookup(row)[1] for each in self.sources])) for row in users[:, None]
        )
        return np.stack([to_numpy(self.score_one(items))[0] if len(items) else self.bestsellers for items in histories])
