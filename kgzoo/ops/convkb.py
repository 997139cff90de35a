"""ConvKB scores of a few chosen candidates per query, with gradients and no candidates × width × filters tensor."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from kgzoo.ops.chunks import in_chunks
from kgzoo.ops.dispatch import find_kernel


class Queries(NamedTuple):
    """Two known vectors per query, and the function that scores a candidate t as the third:

    Σ_d keep[d] Σ_f weight[f, d] · ReLU(filters[f] · (first[d], second[d], t[d], 1))
    """

    first: Tensor  # [queries, width]
    second: Tensor  # [queries, width]
    keep: Tensor  # [queries, width]: a dropout mask, which gets no gradient
    filters: Tensor  # [filters, 4]
    weight: Tensor  # [filters, width]

    def rows(self, rows: slice) -> "Queries":
        return self._replace(first=self.first[rows], second=self.second[rows], keep=self.keep[rows])

    def dense_scores(self, candidates: Tensor) -> Tensor:
        """The definition, coordinate by coordinate: [queries or 1, n, width] to [queries, n, width]."""
        a, b, c, bias = self.filters[:, :, None].unbind(1)
        known = a * self.first[:, None] + b * self.second[:, None] + bias
        features = (known[:, None] + c * candidates[:, :, None]).relu()
        return (features * self.weight).sum(2) * self.keep[:, None].detach()


def score_chosen(queries: Queries, candidates: Tensor, chosen: Tensor) -> Tensor:
    """The score of `candidates[chosen[q, k]]` for each query q: [queries, k]. Indices must be in range."""
    if kernel := find_kernel("convkb_chosen", chosen.numel(), *queries, candidates):
        return kernel.score_chosen(queries, candidates, chosen)
    return in_chunks(
        len(chosen),
        chosen.size(1) * queries.weight.numel(),
        chosen.device,
        lambda rows: queries.rows(rows).dense_scores(F.embedding(chosen[rows], candidates)).sum(2),
    )
