"""Exact ConvKB scores of every candidate."""

import numpy as np
import torch
from torch import Tensor

from kgzoo.ops.chunks import in_chunks
from kgzoo.ops.convkb import Queries
from kgzoo.ops.dispatch import find_kernel


class Candidates:
    """Candidate vectors, [candidates, width]. Keep the object while they stay the same, to sort them only once."""

    def __init__(self, vectors: Tensor) -> None:
        self.vectors = vectors
        self.sorted_tiles: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
        """What the `convkb_walk` kernel keeps, by the size of its tiles."""


def score_all(queries: Queries, candidates: Candidates) -> Tensor:
    """The score of every candidate for every query: [queries, candidates]."""
    vectors, count = candidates.vectors.to(queries.first.dtype), len(queries.first)
    needs_gradient = torch.is_grad_enabled() and any(part.requires_grad for part in (*queries, vectors))
    walk = None if needs_gradient else find_kernel("convkb_walk", count * len(queries.filters), *queries, vectors)
    # The walk would turn a value that is not finite into a plausible score.
    if walk and all(part.isfinite().all() for part in queries):
        return walk.score_all(queries, candidates)
    if kernel := find_kernel("convkb_chosen", count * len(vectors), *queries, vectors):
        return kernel.score_chosen(queries, vectors, torch.arange(len(vectors)).expand(count, -1))

    def score_rows(rows: slice) -> Tensor:
        some = queries.rows(rows)
        each = len(some.first) * queries.weight.numel()
        return in_chunks(
            len(vectors), each, vectors.device, lambda part: some.dense_scores(vectors[None, part]).sum(2), dim=1
        )

    return in_chunks(count, len(vectors) * queries.weight.numel(), vectors.device, score_rows)
