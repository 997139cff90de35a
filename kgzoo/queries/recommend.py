"""Recommendations: the lists that are served and evaluated, and their table by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kgzoo.data.dataset import InteractionData
from kgzoo.data.known import Known
from kgzoo.errors import KgzooError
from kgzoo.predictors.base import ItemPredictor
from kgzoo.predictors.counts import PopularityPredictor
from kgzoo.predictors.ranking import NO_CELLS, Ranked, top_k

if TYPE_CHECKING:
    import pandas as pd

NEW_USER = "new user"


def for_users(
    predictor: ItemPredictor,
    data: InteractionData,
    users: np.ndarray,
    k: int,
    known: Known | None = None,
    allowed: np.ndarray | None = None,
) -> Ranked:
    """Each user's best items but those `known`. A user without a history gets the most popular ones."""
    has_history = (users < len(data.users)) & data.has_history.take(users, mode="clip")
    parts = [Ranked(*NO_CELLS, NO_CELLS[0], np.zeros(0, np.float32))]
    for source, asked in ((predictor, has_history), (PopularityPredictor(data.popularity), ~has_history)):
        positions = np.flatnonzero(asked)
        for start in range(0, len(positions), source.users_at_once):
            rows = positions[start : start + source.users_at_once]
            ranked = top_k(
                source.score_blocks(users[rows]), k, known.lookup(users[rows]) if known else NO_CELLS, allowed
            )
            parts.append(ranked._replace(queries=rows[ranked.queries]))
    ranked = Ranked(*map(np.concatenate, zip(*parts, strict=True)))
    return ranked if has_history.all() else Ranked(*(part[ranked.queries.argsort(kind="stable")] for part in ranked))


def for_history(
    predictor: ItemPredictor, items: np.ndarray, k: int, allowed: np.ndarray | None = None, exclude_known: bool = True
) -> Ranked:
    masked = (np.zeros_like(items), items) if exclude_known else NO_CELLS
    return top_k([predictor.score_history(items)], k, masked, allowed)


class Recommendations:
    """`predictor(histories)` gives a predictor, if asked one that takes histories. Ids are checked before that."""

    def __init__(self, data: InteractionData, predictor: Callable[[bool], Any]) -> None:
        self.data, self.predictor = data, predictor

    def table(
        self,
        users: list | None,
        k: int = 10,
        history: list | None = None,
        candidates: list | None = None,
        exclude_known: bool = True,
    ) -> pd.DataFrame:
        import pandas as pd

        data = self.data
        allowed = None if candidates is None else np.unique(data.items.indices(candidates))
        if history is None:
            asked = np.arange(len(data.users)) if users is None else data.users.indices(users)
            ranked = for_users(self.predictor(False), data, asked, k, self._known if exclude_known else None, allowed)
            who = data.users.ids_at(asked[ranked.queries])
        elif users is None:
            items = np.unique(data.items.indices(history))
            predictor = self.predictor(True) if len(items) else PopularityPredictor(data.popularity)
            ranked = for_history(predictor, items, k, allowed, exclude_known)
            who = [NEW_USER] * len(ranked.queries)
        else:
            raise KgzooError("A history describes a new user. Give either users or a history, not both.")
        columns = {"user": who, "rank": ranked.ranks, "item": data.items.ids_at(ranked.answers), "score": ranked.scores}
        names = {} if data.items.names is None else {"name": data.items.labels_at(ranked.answers)}
        return pd.DataFrame(columns | names, copy=False)

    @cached_property
    def _known(self) -> Known:
        rows = np.concatenate([*self.data.splits, *(self.data.negatives or ())])
        return Known(*rows[rows[:, 1] < len(self.data.items)].T)
