"""The missing head, relation or tail of a triple, by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kgzoo.data.dataset import TripleData
from kgzoo.data.known import Known
from kgzoo.errors import KgzooError
from kgzoo.predictors.base import PARTS, to_numpy
from kgzoo.predictors.ranking import top_k

if TYPE_CHECKING:
    import pandas as pd


class Predictions:
    """`predictor()` is called once the ids are checked."""

    def __init__(self, data: TripleData, predictor: Callable[[], Any]) -> None:
        self.data, self.predictor, self.vocabularies = data, predictor, (data.entities, data.relations, data.entities)
        self._known: dict[int, Known] = {}

    def table(
        self, triple: tuple[Any, Any, Any], k: int = 10, candidates: list | None = None, exclude_known: bool = True
    ) -> pd.DataFrame:
        import pandas as pd

        given = [part for part, name in enumerate(triple) if name is not None]
        if len(given) != 2:
            raise KgzooError("Give exactly two of head, relation and tail. The third is predicted.")
        missing = 3 - sum(given)
        query = np.concatenate([self.vocabularies[part].indices([triple[part]]) for part in given])[None]
        allowed = None if candidates is None else np.unique(self.vocabularies[missing].indices(candidates))
        left_out = self._self_loops(query[0], missing)
        if exclude_known:
            left_out = np.concatenate([left_out, self._answers(missing).lookup(self._keys(query))[1]])
        scores = to_numpy(self.predictor().score(PARTS[missing], *query.T))
        ranked = top_k([scores], k, (np.zeros_like(left_out), left_out), allowed)
        columns = list(query.repeat(len(ranked.answers), 0).T)
        columns.insert(missing, ranked.answers)
        parts = list(zip(PARTS, self.vocabularies, columns, strict=True))
        ids: dict[str, Any] = {part: vocabulary.ids_at(rows) for part, vocabulary, rows in parts}
        names = {f"{part}_name": names.labels_at(rows) for part, names, rows in parts if names.names is not None}
        return pd.DataFrame(ids | {"rank": ranked.ranks, "score": ranked.scores} | names, copy=False)

    def _self_loops(self, query: np.ndarray, missing: int) -> np.ndarray:
        """The answers that would join an entity to itself, under a relation that never does so."""
        if missing == 1:
            return np.flatnonzero(~self._has_loops & (query[0] == query[1]))
        entity, relation = query if missing == 2 else query[::-1]
        return np.array([] if self._has_loops[relation] else [entity], np.int64)

    @cached_property
    def _has_loops(self) -> np.ndarray:
        loops = np.concatenate([rows[rows[:, 0] == rows[:, 2], 1] for rows in self.data.splits])
        return np.isin(np.arange(len(self.data.relations)), loops)

    def _keys(self, pairs: np.ndarray) -> np.ndarray:
        return pairs[:, 0] * max(map(len, self.vocabularies)) + pairs[:, 1]

    def _answers(self, missing: int) -> Known:
        if missing not in self._known:
            rows = np.concatenate([*self.data.splits, *(self.data.negatives or ())])
            rows = rows[(rows < [len(vocabulary) for vocabulary in self.vocabularies]).all(1)]
            self._known[missing] = Known(self._keys(np.delete(rows, missing, axis=1)), rows[:, missing])
        return self._known[missing]
