"""The missing head, relation or tail of a triple, by name."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from kgzoo.data.dataset import TripleData
from kgzoo.data.entity_types import TypeRules
from kgzoo.data.known import Known
from kgzoo.errors import KgzooError
from kgzoo.predictors.base import PARTS, SCORES_AT_ONCE, to_numpy
from kgzoo.predictors.ranking import NO_CELLS, Cells, Ranked, joined, rank_of, top_k
from kgzoo.queries.answers import Answers, Columns, in_blocks
from kgzoo.queries.conditions import Facts
from kgzoo.queries.inputs import Rows, columns_of
from kgzoo.queries.lookups import Lookups
from kgzoo.queries.rules import NO_FILTERS, Filters

_MOST_QUERIES_A_BLOCK = 1024


class Predictions:
    """`predictor()` is called once the ids are checked."""

    def __init__(self, data: TripleData, predictor: Callable[[], Any]) -> None:
        self.data, self.predictor, self.vocabularies = data, predictor, (data.entities, data.relations, data.entities)
        self.queries_at_once = min(max(1, SCORES_AT_ONCE // len(data.entities)), _MOST_QUERIES_A_BLOCK)
        self._known: dict[int, Known] = {}

    def answer(self, queries: Rows, k: int = 10, filters: Filters = NO_FILTERS, exclude_known: bool = True) -> Answers:
        """Each query is a triple in which one part is missing."""
        lookups = Lookups()
        triples, missing = self._read(columns_of(queries, PARTS, "queries", self.data.relations), lookups)
        triples, missing, asks_relations = triples[is_known := (triples >= 0).all(1)], missing[is_known], missing == 1
        if filters.are_given and asks_relations.any() and not asks_relations.all():
            raise KgzooError("The rules cannot cover both entities and relations. Ask for the relations apart.")
        if filters.where is not None and asks_relations.any():
            raise KgzooError("where chooses among entities, and a relation is asked for. Use candidates or exclude.")
        allowed = filters.rules(self.vocabularies[int(asks_relations.any())], lambda: self.facts, lookups).allowed

        def blocks() -> Iterator[Columns]:
            for block in in_blocks(len(triples), self.queries_at_once, "queries"):
                parts = []
                for part in set(missing[block].tolist()):
                    rows = np.flatnonzero(missing[block] == part)
                    given = np.delete(triples[block][rows], part, 1)
                    ranked = self.best(part, given, k, allowed, exclude_known, filters.candidates is None)
                    parts.append(ranked._replace(queries=rows[ranked.queries]))
                ranked = parts[0] if len(parts) == 1 else joined(parts)
                found = triples[block][ranked.queries]
                found[np.arange(len(found)), missing[block][ranked.queries]] = ranked.answers
                yield self._columns(found, ranked)

        return Answers(len(triples), blocks, lookups)

    def best(
        self, missing: int, queries: np.ndarray, k: int, allowed: np.ndarray | None, exclude_known: bool, typed: bool
    ) -> Ranked:
        """With `typed`, only answers of a type that the relation takes."""
        left_out = self._left_out(queries, missing, exclude_known)
        if len(queries) == 1 and allowed is None and (ranked := self._among_leaders(queries, missing, k, left_out[1])):
            return ranked
        scores = to_numpy(self.predictor().score(PARTS[missing], *queries.T.copy()))
        if typed and self.types is not None:
            unfit = np.nonzero(~self.types.fits(PARTS[missing], *queries.T))
            left_out = np.append(left_out[0], unfit[0]), np.append(left_out[1], unfit[1])
        return top_k([scores], k, left_out, allowed)

    def _read(self, columns: list[list[Any]], lookups: Lookups) -> tuple[np.ndarray, np.ndarray]:
        """The queries, with -1 for an unknown id, and the position of each one's missing part."""
        is_given = np.array([[cell is not None for cell in column] for column in columns], bool).T
        if (wrong := is_given.sum(1) != 2).any():
            which = f" Query {wrong.argmax() + 1} does not." * (len(wrong) > 1)
            raise KgzooError(f"Give exactly two of head, relation and tail. The third is predicted.{which}")
        triples = np.zeros(is_given.shape, np.int64)
        for part, (vocabulary, column) in enumerate(zip(self.vocabularies, columns, strict=True)):
            if names := [cell for cell in column if cell is not None]:
                outcome = "Skipped the queries with"
                triples[is_given[:, part], part] = lookups.find(
                    vocabulary, names, PARTS[part], outcome, len(column) == 1
                )
        return triples, is_given.argmin(1)

    def _columns(self, triples: np.ndarray, ranked: Ranked) -> Columns:
        parts = list(zip(PARTS, self.vocabularies, triples.T, strict=True))
        ids: Columns = {part: vocabulary.ids_at(rows) for part, vocabulary, rows in parts}
        names = {f"{part}_name": names.labels_at(rows) for part, names, rows in parts if names.names is not None}
        return ids | {"rank": ranked.ranks, "score": ranked.scores} | names

    def standing(self, triple: np.ndarray, missing: int, predictor: Any) -> tuple[float, int | None]:
        """A triple's score and rank as an answer for its `missing` part, among those that `answer` would list.

        An answer of a type that the relation does not take has no rank.
        """
        query, answer = np.delete(triple, missing)[None], triple[missing]
        scores = to_numpy(predictor.score(PARTS[missing], *query.T))[0]
        fitting = None if self.types is None else np.flatnonzero(self.types.fits(PARTS[missing], *query.T))
        rank = rank_of(scores, answer, self._left_out(query, missing, True)[1], fitting)
        return float(scores[answer]), rank if fitting is None or answer in fitting else None

    def _among_leaders(self, query: np.ndarray, missing: int, k: int, left_out: np.ndarray) -> Ranked | None:
        """The best `k`, if the predictor can name enough of them without scoring all."""
        if (leaders := self.predictor().leaders(PARTS[missing], *query.T)) is None:
            return None
        columns, scores = map(to_numpy, leaders)
        keep = ~np.isin(columns, left_out)
        if self.types is not None:
            keep &= self.types.fits(PARTS[missing], query[:, 0], query[:, 1], columns)[0]
        if keep.sum() < k:
            return None
        best = np.flatnonzero(keep & (scores[0] >= np.partition(scores[0, keep], -k)[-k]))
        best = best[columns[best].argsort()]
        ranked = top_k([scores[:, best]], k)
        return ranked._replace(answers=columns[best][ranked.answers])

    def _left_out(self, queries: np.ndarray, missing: int, exclude_known: bool) -> Cells:
        loops = self._self_loops(queries, missing)
        if not exclude_known:
            return loops
        in_train = self.predictor().training_answers(PARTS[missing], *queries.T.copy())
        others = self._answers(missing, in_train is None).lookup(self._keys(queries))
        rows, answers = (
            np.concatenate([*map(to_numpy, parts)]) for parts in zip(loops, others, in_train or NO_CELLS, strict=True)
        )
        return rows, answers

    @cached_property
    def types(self) -> TypeRules | None:
        return TypeRules.of(self.data)

    @cached_property
    def facts(self) -> Facts:
        return Facts.of_entities(self.data)

    def _self_loops(self, queries: np.ndarray, missing: int) -> Cells:
        """The answers that would join an entity to itself, under a relation that never does so."""
        if missing == 1:
            rows, relations = np.nonzero(~self._has_loops & (queries[:, :1] == queries[:, 1:]))
            return rows, relations
        entities, relations = queries.T if missing == 2 else queries.T[::-1]
        return (rows := np.flatnonzero(~self._has_loops[relations])), entities[rows]

    @cached_property
    def _has_loops(self) -> np.ndarray:
        loops = np.concatenate([rows[rows[:, 0] == rows[:, 2], 1] for rows in self.data.splits])
        return np.isin(np.arange(len(self.data.relations)), loops)

    def _keys(self, pairs: np.ndarray) -> np.ndarray:
        return pairs[:, 0] * max(map(len, self.vocabularies)) + pairs[:, 1]

    def _answers(self, missing: int, with_train: bool) -> Known:
        if missing not in self._known:
            rows = np.concatenate([*self.data.splits[not with_train :], *(self.data.negatives or ())])
            rows = rows[(rows < [len(vocabulary) for vocabulary in self.vocabularies]).all(1)]
            self._known[missing] = Known(self._keys(np.delete(rows, missing, axis=1)), rows[:, missing])
        return self._known[missing]
