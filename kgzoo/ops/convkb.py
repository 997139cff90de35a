"""ConvKB scores of a few chosen candidates per query, with gradients and no candidates × width × filters tensor."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from kgzoo.ops.chunks import in_chunks
from kgzoo.ops.dispatch import find_kernel


def terms(first: Tensor, second: Tensor, third: Tensor, filters: Tensor, weight: Tensor) -> Tensor:
    """Σ_f weight[f, d] · ReLU(filters[f] · (first[d], second[d], third[d], 1)) for vectors that broadcast."""
    a, b, c, bias = filters[:, :, None].unbind(1)
    features = (a * first[..., None, :] + b * second[..., None, :] + bias) + c * third[..., None, :]
    return (features.relu() * weight).sum(-2)


class Queries(NamedTuple):
    """Two known vectors per query. A candidate scores the sum of its `terms` as the third, each times `keep`."""

    first: Tensor  # [queries, width]
    second: Tensor  # [queries, width]
    keep: Tensor  # [queries, width]: a dropout mask, which gets no gradient
    filters: Tensor  # [filters, 4]
    weight: Tensor  # [filters, width]

    def rows(self, rows: slice) -> Queries:
        return self._replace(first=self.first[rows], second=self.second[rows], keep=self.keep[rows])

    def dense_scores(self, candidates: Tensor) -> Tensor:
        """The definition, coordinate by coordinate: [queries or 1, n, width] to [queries, n, width]."""
        first, second, keep = self.first[:, None], self.second[:, None], self.keep[:, None].detach()
        return terms(first, second, candidates, self.filters, self.weight) * keep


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
