"""The missing head, relation or tail of a triple, by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kgzoo.data.dataset import TripleData
from kgzoo.data.entity_types import TypeRules
from kgzoo.data.known import Known
from kgzoo.errors import KgzooError
from kgzoo.predictors.base import PARTS, to_numpy
from kgzoo.predictors.ranking import Ranked, rank_of, top_k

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
        left_out = self._left_out(query, missing, exclude_known)
        ranked = self._among_leaders(query, missing, k, left_out) if allowed is None else None
        if ranked is None:
            scores = to_numpy(self.predictor().score(PARTS[missing], *query.T))
            allowed = self._fitting(query, missing) if allowed is None else allowed
            ranked = top_k([scores], k, (np.zeros_like(left_out), left_out), allowed)
        columns = list(query.repeat(len(ranked.answers), 0).T)
        columns.insert(missing, ranked.answers)
        parts = list(zip(PARTS, self.vocabularies, columns, strict=True))
        ids: dict[str, Any] = {part: vocabulary.ids_at(rows) for part, vocabulary, rows in parts}
        names = {f"{part}_name": names.labels_at(rows) for part, names, rows in parts if names.names is not None}
        return pd.DataFrame(ids | {"rank": ranked.ranks, "score": ranked.scores} | names, copy=False)

    def standing(self, triple: np.ndarray, missing: int, predictor: Any) -> tuple[float, int | None]:
        """A triple's score and rank as an answer for its `missing` part, among those that `table` would list.

        An answer of a type that the relation does not take has no rank.
        """
        query, answer = np.delete(triple, missing)[None], triple[missing]
        scores = to_numpy(predictor.score(PARTS[missing], *query.T))[0]
        fitting = self._fitting(query, missing)
        rank = rank_of(scores, answer, self._left_out(query, missing, True), fitting)
        return float(scores[answer]), rank if fitting is None or answer in fitting else None

    def _among_leaders(self, query: np.ndarray, missing: int, k: int, left_out: np.ndarray) -> Ranked | None:
        """The best `k`, if the predictor can name enough of them without scoring all."""
        if (leaders := self.predictor().leaders(PARTS[missing], *query.T)) is None:
            return None
        columns, scores = map(to_numpy, leaders)
        keep = ~np.isin(columns, left_out)
        if self._rules is not None:
            keep &= self._rules.fits(PARTS[missing], query[:, 0], query[:, 1], columns)[0]
        if keep.sum() < k:
            return None
        best = np.flatnonzero(keep & (scores[0] >= np.partition(scores[0, keep], -k)[-k]))
        best = best[columns[best].argsort()]
        ranked = top_k([scores[:, best]], k)
        return ranked._replace(answers=columns[best][ranked.answers])

    def _left_out(self, query: np.ndarray, missing: int, exclude_known: bool) -> np.ndarray:
        loops = self._self_loops(query[0], missing)
        return np.concatenate([loops, self._answers(missing).lookup(self._keys(query))[1]]) if exclude_known else loops

    def _fitting(self, query: np.ndarray, missing: int) -> np.ndarray | None:
        return None if self._rules is None else np.flatnonzero(self._rules.fits(PARTS[missing], *query.T))

    @cached_property
    def _rules(self) -> TypeRules | None:
        return TypeRules.of(self.data)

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
