"""Scorers that are linear in each part of the triple, and so run as matrix products."""

import torch
from torch import Tensor

from kgzoo.nn.triple_scorer import Part, TripleScorer, repeated
from kgzoo.ops import Adjacency, dropout, edge_dot
from kgzoo.ops.adjacency import offsets
from kgzoo.ops.convkb_rank import Candidates
from kgzoo.ops.softmax import log_sum_exp_products


class DotProductScorer(TripleScorer):
    """A subclass writes `query`, and inherits the rest. See `TripleScorer` for the methods and their shapes."""

    def query(self, part: Part, first: Tensor, second: Tensor) -> Tensor:
        """The vector whose dot product with a candidate for `part` is the score. All three are [queries, channels]."""
        raise NotImplementedError(f"{type(self).__name__} must define query(part, first, second).")

    def score(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        head, relation = torch.broadcast_tensors(head, relation)
        queries = self.query("tail", head.reshape(-1, self.channels), relation.reshape(-1, self.channels))
        return (queries.view_as(head) * tail).sum(-1)

    def pieces(self, vectors: Tensor, count: int) -> list[Tensor]:
        # A score is a product of three vectors, so this makes each member's `count` times as large.
        return super().pieces(vectors * count ** (1 / 3), count)

    def _queries(self, part: Part, first: Tensor, second: Tensor) -> Tensor:
        return dropout(self.query(part, first, second), self.dropout, self.training)

    def _score_all(self, queries: Tensor, candidates: Candidates) -> Tensor:
        return queries @ candidates.vectors.to(queries.dtype).T

    def _score_chosen(self, queries: Tensor, candidates: Tensor, chosen: Tensor) -> Tensor:
        ptr = torch.arange(len(chosen) + 1, device=chosen.device) * chosen.size(1)
        return edge_dot(Adjacency(ptr, chosen.flatten(), len(candidates)), queries, candidates).view(chosen.shape)

    def _softmax_terms(
        self, queries: Tensor, candidates: Tensor, exact: Tensor, pool: int, negatives: int
    ) -> tuple[Tensor, Tensor]:
        distinct = ~repeated(exact)
        excluded = Adjacency(offsets(distinct.sum(1)), exact[distinct], len(candidates))
        others = log_sum_exp_products(queries, candidates, excluded, -(-len(candidates) // pool))
        return self._score_chosen(queries, candidates, exact), others[:, None]
