"""The missing head, relation or tail of a triple, by name."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kgzoo.data.known import Known
from kgzoo.errors import KgzooError
from kgzoo.runs.folder import TRIPLES
from kgzoo.runs.frames import frame_of
from kgzoo.runs.ranking import best_answers
from kgzoo.runs.scorers import LinkScorer

if TYPE_CHECKING:
    import pandas as pd

PARTS = ("head", "relation", "tail")


def model_scores(model: Any, query: np.ndarray, missing: int) -> np.ndarray:
    """The scores of all candidates for the place `missing`. Each row of `query` holds the other two, in order."""
    first, second = model.tensor(query).T
    if missing == 1:
        scores = model.score_relations(first, second)
    elif missing == 0:
        scores = model.score_entities(second, first, "head")
    else:
        scores = model.score_entities(first, second, "tail")
    return scores.detach().cpu().numpy()


class Predictions:
    def __init__(self, run: Any) -> None:
        self.run = run
        self.vocabularies = (run.data.entities, run.data.relations, run.data.entities)
        self._known: dict[int, Known] = {}

    def table(self, triple: tuple[Any, Any, Any], k: int, candidates: list | None, exclude_known: bool) -> pd.DataFrame:
        given = [part for part, name in enumerate(triple) if name is not None]
        if len(given) != 2:
            raise KgzooError("Give exactly two of head, relation and tail. The third is predicted.")
        missing = 3 - sum(given)
        query = np.concatenate([self.vocabularies[part].indices([triple[part]]) for part in given])[None]
        allowed = None if candidates is None else np.unique(self.vocabularies[missing].indices(candidates))
        left_out = self._self_loops(query[0], missing)
        if exclude_known:
            left_out = np.concatenate([left_out, self._answers(missing).lookup(self._keys(query))[1]])
        ranked = best_answers(self._scores(query, missing), k, (np.zeros_like(left_out), left_out), allowed)
        columns = list(query.repeat(len(ranked.answers), 0).T)
        columns.insert(missing, ranked.answers)
        parts = list(zip(PARTS, self.vocabularies, columns, strict=True))
        ids = {part: vocabulary.ids_at(rows) for part, vocabulary, rows in parts}
        names = {f"{part}_name": names.labels_at(rows) for part, names, rows in parts if names.names is not None}
        return frame_of(ids | {"rank": ranked.ranks, "score": ranked.scores} | names)

    def _self_loops(self, query: np.ndarray, missing: int) -> np.ndarray:
        """The answers that would join an entity to itself, under a relation that never does so."""
        if missing == 1:
            return np.flatnonzero(~self._has_loops & (query[0] == query[1]))
        entity, relation = query if missing == 2 else query[::-1]
        return np.array([] if self._has_loops[relation] else [entity], np.int64)

    @cached_property
    def _has_loops(self) -> np.ndarray:
        loops = np.concatenate([rows[rows[:, 0] == rows[:, 2], 1] for rows in self.run.data.splits])
        return np.isin(np.arange(len(self.run.data.relations)), loops)

    def _scores(self, query: np.ndarray, missing: int) -> np.ndarray:
        if self._scorer is None:
            return model_scores(self.run.model, query, missing)
        return self._scorer.score(query[0], missing)[None]

    @cached_property
    def _scorer(self) -> LinkScorer | None:
        arrays = self.run.folder.arrays(TRIPLES)
        # The model's kernels pass over ConvKB's filters many times faster than NumPy.
        if arrays is None or ("filters" in arrays and not self.run.few_queries):
            return None
        return LinkScorer(arrays, len(self.run.data.relations))

    def _keys(self, pairs: np.ndarray) -> np.ndarray:
        return pairs[:, 0] * max(map(len, self.vocabularies)) + pairs[:, 1]

    def _answers(self, missing: int) -> Known:
        if missing not in self._known:
            rows = np.concatenate([*self.run.data.splits, *(self.run.data.negatives or ())])
            rows = rows[(rows < [len(vocabulary) for vocabulary in self.vocabularies]).all(1)]
            self._known[missing] = Known(self._keys(np.delete(rows, missing, axis=1)), rows[:, missing])
        return self._known[missing]
