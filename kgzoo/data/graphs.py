"""The part of the knowledge graph that a recommender propagates over."""

import numpy as np

from kgzoo.data.dataset import InteractionData


def connected_triples(data: InteractionData, min_triples: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The triples over renumbered entities, and the data's index of each of those entities. The items stay first.

    An entity that is no item is left out if it has fewer than `min_triples`. With `None`, all of those are.
    """
    if min_triples == 0:
        return data.triples, np.arange(len(data.entities))
    is_item = np.arange(len(data.entities)) < len(data.items)

    def have(count: int, triples: np.ndarray) -> np.ndarray:
        return is_item | (np.bincount(triples[:, ::2].ravel(), minlength=len(is_item)) >= count)

    triples = data.triples[:0]
    if min_triples is not None:
        triples = data.triples[have(min_triples, data.triples)[data.triples[:, ::2]].all(1)]
    kept = have(1, triples)
    triples[:, ::2] = (kept.cumsum() - 1)[triples[:, ::2]]
    return triples, np.flatnonzero(kept)
