"""ConvKB, and TransE as its special case."""

import math

import torch
from torch import Tensor, nn

from kgzoo.errors import KgzooError
from kgzoo.nn.triple_scorer import Part, TripleScorer
from kgzoo.ops import dropout
from kgzoo.ops.convkb import Queries, score_chosen, terms
from kgzoo.ops.convkb_rank import Candidates, score_all
from kgzoo.ops.convkb_sample import sample_negatives

# A filter's columns for the two known vectors, the candidate and the bias.
_COLUMNS = {"head": [1, 2, 0, 3], "relation": [0, 2, 1, 3], "tail": [0, 1, 2, 3]}
# ReLU(x) + ReLU(−x) = |x|, so these are |h + g − t| and |h − g + t|. The second can express a symmetric relation.
_DISTANCES = [[1.0, 1.0, -1.0, 0.0], [-1.0, -1.0, 1.0, 0.0], [1.0, -1.0, 1.0, 0.0], [-1.0, 1.0, -1.0, 0.0]]
_PART_WIDTH = 64


class _FilterScorer(TripleScorer):
    filters: Tensor
    weight: Tensor

    def score(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        one_by_one = zip(self.filters.split(1), self.weight.split(1), strict=True)  # So memory ignores their number.
        return torch.stack([terms(head, relation, tail, *each).sum(-1) for each in one_by_one]).sum(0)

    def usual_parts(self) -> int:
        return 1 if self.channels % _PART_WIDTH else self.channels // _PART_WIDTH

    def parts(self, count: int) -> list[TripleScorer]:
        parts: list[TripleScorer] = []
        for weight in self.weight.tensor_split(count, 1):
            part = _FilterScorer(weight.size(1), self.dropout).train(self.training)
            part.filters, part.weight = self.filters, weight * count
            parts.append(part)
        return parts

    def _queries(self, part: Part, first: Tensor, second: Tensor) -> Queries:
        keep = dropout(torch.ones_like(first), self.dropout, self.training)
        return Queries(first, second, keep, self.filters[:, _COLUMNS[part]].to(keep.dtype), self.weight.to(keep.dtype))

    def _score_all(self, queries: Queries, candidates: Candidates) -> Tensor:
        return score_all(queries, candidates)

    def _score_chosen(self, queries: Queries, candidates: Tensor, chosen: Tensor) -> Tensor:
        return score_chosen(queries, candidates.to(queries.first.dtype), chosen)

    def _softmax_terms(
        self, queries: Queries, candidates: Tensor, exact: Tensor, pool: int, negatives: int
    ) -> tuple[Tensor, Tensor]:
        vectors = candidates.detach().to(queries.first.dtype)
        sample = positions = torch.arange(len(vectors), device=vectors.device)
        if len(vectors) > pool:
            sample = torch.randperm(len(vectors), device=vectors.device)[:pool].sort().values
            positions = torch.full_like(positions, -1).index_copy_(0, sample, positions[:pool])
            vectors = vectors.index_select(0, sample)
        drawn, log_weight = sample_negatives(queries, vectors, positions[exact[:, 0]], negatives)
        log_weight = log_weight + math.log(len(candidates) / pool)
        return self._weighted_terms(queries, candidates, exact, sample[drawn], log_weight)


class ConvKB(_FilterScorer):
    """The scorer from Nguyen et al., "A Novel Embedding Model for Knowledge Base Completion Based on Convolutional
    Neural Network" (NAACL 2018):

        score(h, g, t) = Σ_d Σ_f w[f, d] · ReLU(a_f h_d + b_f g_d + c_f t_d + β_f)

    No method builds a candidates × channels × filters tensor. See `TripleScorer` for the methods and their shapes.

    Args:
        channels: Width of all three vectors.
        num_filters: Number of filters.
        dropout: Share of the coordinates that each query ignores in training.
        reflected: The score starts as a distance: −Σ |h − g + t| over this share of the coordinates, and −Σ |h + g − t|
            over the rest. That takes four filters, and with fewer it starts as the second alone. With `None` all
            filters and weights start at random.
        tolerance: The distances start by forgiving this much in each coordinate, as max(|x| − tolerance, 0).

    Attributes:
        filters: [num_filters, 4], the rows (a, b, c, β).
        weight: [num_filters, channels], the w above.
    """

    def __init__(
        self,
        channels: int,
        num_filters: int = 8,
        dropout: float = 0.0,
        reflected: float | None = 0.5,
        tolerance: float = 0.0,
    ) -> None:
        super().__init__(channels, dropout)
        if reflected is not None and not 0 <= reflected <= 1:
            raise KgzooError(f"reflected is a share of the coordinates, from 0 to 1, not {reflected}.")
        if num_filters < 1:
            raise KgzooError(f"ConvKB needs at least 1 filter, not {num_filters}.")
        self.reflected, self.tolerance = reflected, tolerance
        self.filters = nn.Parameter(torch.empty(num_filters, 4))
        self.weight = nn.Parameter(torch.empty(num_filters, channels))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        nn.init.uniform_(self.filters, -1, 1)
        self.filters[:, 3] *= self.channels**-0.5
        nn.init.uniform_(self.weight, -(self.weight.numel() ** -0.5), self.weight.numel() ** -0.5)
        if self.reflected is not None:
            share = self.reflected if len(self.filters) >= len(_DISTANCES) else 0
            # Evenly spread, so that any run of coordinates has its share.
            reflected = (torch.arange(self.channels + 1, device=self.weight.device) * share).floor().diff()
            self.filters[:4] = self.filters.new_tensor(_DISTANCES)[: len(self.filters)]
            self.filters[:4, 3] = -self.tolerance
            self.weight[:2] -= 1 - reflected
            self.weight[2:4] -= reflected

    def extra_repr(self) -> str:
        return f"{self.channels}, num_filters={len(self.filters)}"


class TransEScorer(_FilterScorer):
    """−‖h + g − t‖₁, from Bordes et al., "Translating Embeddings for Modeling Multi-relational Data" (NIPS 2013).

    It is ConvKB with two fixed filters, and runs on the same kernels.
    """

    def __init__(self, channels: int, dropout: float = 0.0) -> None:
        super().__init__(channels, dropout)
        self.register_buffer("filters", torch.tensor(_DISTANCES[:2]), persistent=False)
        self.register_buffer("weight", -torch.ones(2, channels), persistent=False)
