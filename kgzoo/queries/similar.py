"""The items or entities that are most like a given one."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from kgzoo.data.dataset import InteractionData
from kgzoo.data.entity_types import UNTYPED
from kgzoo.errors import KgzooError
from kgzoo.predictors.base import SCORES_AT_ONCE, to_numpy
from kgzoo.predictors.counts import PopularityPredictor
from kgzoo.predictors.ranking import Ranked, top_k
from kgzoo.queries.answers import Answers, Columns, in_blocks
from kgzoo.queries.conditions import Facts
from kgzoo.queries.inputs import ids_of
from kgzoo.queries.lookups import Lookups
from kgzoo.queries.rules import Filters


class Similarities:
    """By the cosine of the model's vectors, or else by its own links between items, or by neighbours in the graph."""

    def __init__(self, data: Any, predictor: Callable[[], Any]) -> None:
        self.data, self.predictor, self.has_items = data, predictor, isinstance(data, InteractionData)

    def answer(self, kind: str, names: Any, k: int, filters: Filters) -> Answers:
        """`kind` is item or entity."""
        data, lookups = self.data, Lookups()
        if kind == "item" and not self.has_items:
            raise KgzooError("This run has entities and no items. Ask for an entity.")
        vocabulary = data.items if kind == "item" else data.entities
        asked = lookups.known(vocabulary, list(ids_of(names, vocabulary, kind)), kind)
        allowed = filters.rules(vocabulary, lambda: self._facts[kind], lookups).allowed
        score = self._item_scores() if kind == "item" else self._entity_scores

        def blocks() -> Iterator[Columns]:
            for block in in_blocks(len(asked), max(1, SCORES_AT_ONCE // len(vocabulary)), "queries"):
                some = asked[block]
                scores = score(some) if len(some) else np.zeros((0, len(vocabulary)), np.float32)
                ranked = top_k([scores], k, (np.arange(len(some)), some), allowed)
                ranked = Ranked(*(part[ranked.scores > 0] for part in ranked))
                columns: Columns = {"query": vocabulary.ids_at(some[ranked.queries]), "rank": ranked.ranks}
                columns |= {kind: vocabulary.ids_at(ranked.answers), "score": ranked.scores}
                yield columns | ({} if vocabulary.names is None else {"name": vocabulary.labels_at(ranked.answers)})

        return Answers(len(asked), blocks, lookups)

    def _item_scores(self) -> Callable[[np.ndarray], np.ndarray]:
        predictor, vectors = self.predictor(), self._vectors
        if vectors is not None:
            return lambda items: vectors[items] @ vectors.T
        if isinstance(predictor, PopularityPredictor) or not predictor.takes_histories:
            raise KgzooError("This model does not relate items to each other. PathRanker, KGAT and EASE do.")
        return lambda items: to_numpy(predictor.score_similar(items))

    def _entity_scores(self, entities: np.ndarray) -> np.ndarray:
        vectors = None if self.has_items else self._vectors
        if vectors is None:
            scores = self._shared_neighbours(entities)
        else:
            scores = vectors[entities] @ vectors.T
            if (is_new := ~vectors[entities].any(1)).any():
                scores[is_new] = self._shared_neighbours(entities[is_new])
        if (types := getattr(self.data, "entity_types", None)) is not None:
            own = types[entities, None]
            scores *= (types == own) | (types == UNTYPED) | (own == UNTYPED)
        return scores

    def _shared_neighbours(self, entities: np.ndarray) -> np.ndarray:
        return (self._profiles[0][entities] @ self._profiles[1]).toarray()

    @cached_property
    def _vectors(self) -> np.ndarray | None:
        """Of length 1, or 0."""
        vectors = self.predictor().embeddings().get("items" if self.has_items else "entities")
        if vectors is None:
            return None
        return (vectors := to_numpy(vectors)) / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)

    @cached_property
    def _profiles(self) -> tuple[Any, Any]:
        """Each entity's (relation, neighbour) pairs under TF-IDF, with length 1, and their transpose."""
        from scipy.sparse import csr_array

        data, size = self.data, len(self.data.entities)
        heads, relations, tails = (data.impersonal().triples if self.has_items else data.splits.train).T
        keys = np.concatenate([2 * relations * size + tails, (2 * relations + 1) * size + heads])
        (_, columns, sizes), rows = np.unique(keys, return_inverse=True, return_counts=True), np.append(heads, tails)
        weights = np.log1p(size / sizes)[columns]
        weights /= np.sqrt(np.bincount(rows, weights**2, size))[rows]
        profiles = csr_array((weights.astype(np.float32), (rows, columns)), (size, len(sizes)))
        return profiles, profiles.T.tocsr()

    @cached_property
    def _facts(self) -> dict[str, Facts]:
        data = self.data
        if not self.has_items:
            return {"entity": Facts.of_entities(data)}
        of_entities = Facts(len(data.entities), data.relations, data.entities, data.impersonal().triples)
        return {"item": Facts.of_items(data), "entity": of_entities}
