"""Recommendations: the lists that are served and evaluated, and their table by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kgzoo.data.dataset import InteractionData
from kgzoo.data.known import Known
from kgzoo.errors import KgzooError
from kgzoo.predictors.base import ItemPredictor
from kgzoo.predictors.counts import PopularityPredictor
from kgzoo.predictors.ranking import NO_CELLS, Ranked, best_items, joined, top_k
from kgzoo.queries.user_attributes import user_facts

if TYPE_CHECKING:
    import pandas as pd

NEW_USER = "new user"
_BASES = np.array(["history", "attributes", "bestsellers"], object)


def for_users(
    predictor: ItemPredictor,
    data: InteractionData,
    users: np.ndarray,
    k: int,
    known: Known | None = None,
    allowed: np.ndarray | None = None,
) -> Ranked:
    """Each user's best items but those `known`. One of whom the predictor knows nothing gets the bestsellers."""
    is_served = has_history(data, users) | predictor.serves_everyone
    parts = []
    for source, asked in ((predictor, is_served), (PopularityPredictor(data.bestsellers), ~is_served)):
        positions = np.flatnonzero(asked)
        for start in range(0, len(positions), source.users_at_once):
            rows = positions[start : start + source.users_at_once]
            ranked = best_items(source, users[rows], k, known.lookup(users[rows]) if known else NO_CELLS, allowed)
            parts.append(ranked._replace(queries=rows[ranked.queries]))
    return joined(parts, in_order=is_served.all())


def has_history(data: InteractionData, users: np.ndarray) -> np.ndarray:
    return (users < len(data.users)) & data.has_history.take(users, mode="clip")


def for_history(
    predictor: ItemPredictor,
    items: np.ndarray,
    k: int,
    allowed: np.ndarray | None = None,
    exclude_known: bool = True,
    facts: np.ndarray | None = None,
) -> Ranked:
    """`facts` are the user's attributes, as (relation, value) rows."""
    masked = (np.zeros_like(items), items) if exclude_known else NO_CELLS
    if predictor.serves_everyone:
        return best_items(predictor.for_visitor(items, facts), np.zeros(1, np.int64), k, masked, allowed)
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
        exclude_known: bool | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        import pandas as pd

        data = self.data
        allowed = None if candidates is None else np.unique(data.items.indices(candidates))
        if history is None and attributes is None:
            asked = np.arange(len(data.users)) if users is None else data.users.indices(users)
            predictor = self.predictor(False)
            ranked = for_users(predictor, data, asked, k, self.known(exclude_known), allowed)
            who = data.users.ids_at(asked[ranked.queries])
            knows = predictor.knows(asked) if predictor.serves_everyone else (has_history(data, asked), False)
        elif users is None:
            # In the order of their last mention, since a later item may count more.
            items = pd.unique(data.items.indices(history or [])[::-1])[::-1].copy()
            facts, predictor = user_facts(data, attributes or {}), self.predictor(bool(len(items)))
            if len(facts) and not predictor.reads_attributes:
                raise KgzooError("This model reads no attributes of users. PathRanker does, with its default paths.")
            if not len(items) and not predictor.serves_everyone:
                predictor = PopularityPredictor(data.bestsellers)
            excludes = not data.repeats if exclude_known is None else exclude_known
            ranked = for_history(predictor, items, k, allowed, excludes, facts)
            who, knows = [NEW_USER] * len(ranked.queries), (np.array([len(items) > 0]), len(facts) > 0)
        else:
            raise KgzooError("A history or attributes describe a new user. Give either those or users, not both.")
        columns = {"user": who, "rank": ranked.ranks, "item": data.items.ids_at(ranked.answers), "score": ranked.scores}
        columns |= {} if data.items.names is None else {"name": data.items.labels_at(ranked.answers)}
        if predictor.serves_everyone or not knows[0].all():
            columns["basis"] = _BASES[np.where(knows[0], 0, 2 - knows[1])[ranked.queries]].tolist()
        return pd.DataFrame(columns, copy=False)

    def known(self, exclude_known: bool | None = None) -> Known | None:
        """What the lists leave out. With repeats that is by default only what a user has rejected."""
        if exclude_known is None and self.data.repeats:
            return self._rejected
        return self._known if exclude_known in (None, True) else None

    @cached_property
    def _known(self) -> Known:
        return self._as_known([*self.data.splits, *(self.data.negatives or ())])

    @cached_property
    def _rejected(self) -> Known | None:
        return self.data.negatives and self._as_known(self.data.negatives)

    def _as_known(self, splits: Sequence[np.ndarray]) -> Known:
        rows = np.concatenate(splits)
        return Known(*rows[rows[:, 1] < len(self.data.items)].T)
