"""The users who are likeliest to choose an item."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from kgzoo.data.known import Known
from kgzoo.predictors.ranking import top_k
from kgzoo.queries.answers import Answers, Columns, in_blocks
from kgzoo.queries.conditions import Facts
from kgzoo.queries.inputs import ids_of
from kgzoo.queries.lookups import Lookups
from kgzoo.queries.recommend import Recommendations
from kgzoo.queries.rules import Filters

_USERS_A_BLOCK, _ITEMS_A_BLOCK = 4096, 16


class Audiences:
    """A pair has the score that it has in the user's own list. Users of whom the model knows nothing are left out."""

    def __init__(self, recommendations: Recommendations) -> None:
        self.data, self.recommendations = recommendations.data, recommendations

    def answer(self, items: Any, k: int, filters: Filters, exclude_known: bool | None) -> Answers:
        data, lookups = self.data, Lookups()
        asked = lookups.known(data.items, list(ids_of(items, data.items, "item")), "item")
        allowed = filters.rules(data.users, lambda: self._facts, lookups).allowed
        predictor, users = (
            self.recommendations.predictor(False),
            np.arange(len(data.users)) if allowed is None else allowed,
        )
        users = users[np.logical_or(*predictor.knows(users)) if predictor.serves_everyone else data.has_history[users]]
        known = self.recommendations.known(exclude_known)

        def blocks() -> Iterator[Columns]:
            for some in np.split(asked, range(_ITEMS_A_BLOCK, len(asked), _ITEMS_A_BLOCK)):
                scores = np.zeros((len(some), len(data.users)), np.float32)
                for block in in_blocks(len(users), _USERS_A_BLOCK, "users"):
                    pairs = users[block].repeat(len(some)), np.tile(some, len(users[block]))
                    scores[:, users[block]] = predictor.score_pairs(*pairs).reshape(len(users[block]), len(some)).T
                ranked = top_k([scores], k, self._owners(known, some), users)
                columns: Columns = {"item": data.items.ids_at(some[ranked.queries]), "rank": ranked.ranks}
                columns |= {"user": data.users.ids_at(ranked.answers), "score": ranked.scores}
                yield columns | ({} if data.users.names is None else {"name": data.users.labels_at(ranked.answers)})

        return Answers(len(asked), blocks, lookups)

    @staticmethod
    def _owners(known: Known | None, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if known is None:
            return items[:0], items[:0]
        is_wanted = np.isin(known.answers, items)
        return Known(known.answers[is_wanted], known.keys[is_wanted]).lookup(items)

    @cached_property
    def _facts(self) -> Facts:
        return Facts.of_users(self.data)
