"""Baseline: matrix factorisation joined with TransR."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from kgzoo.checks import require_positive
from kgzoo.models.mf import MF, MFNetwork
from kgzoo.nn.networks import InteractionGraph, Query, Table, Vectors, by_id
from kgzoo.nn.transr import TransR
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Losses


class CKENetwork(MFNetwork):
    def __init__(self, graph: InteractionGraph, dim: int) -> None:
        super().__init__(graph, dim)
        self.entities = Table(graph, "entities", width=dim)
        self.transr = by_id(TransR(dim, max(1, graph.num_relations)), "relations")

    def forward(self, graph: InteractionGraph, query: Query) -> Vectors:
        users, offsets = super().forward(graph, query)
        # An item without interactions has nothing to learn its offset from.
        offsets = offsets * graph.is_warm.index_select(0, query.items)[:, None]
        return Vectors(users, offsets + self.entities.weight.index_select(0, query.items))

    def transr_loss(self, graph: InteractionGraph, count: int) -> Tensor:
        """The mean loss of `count` random triples, each against a random false tail."""
        heads, relations, tails = graph.triples[torch.randint(len(graph.triples), (count,), device=graph.device)].T
        ends = torch.stack([heads, tails, torch.randint_like(tails, graph.num_entities)], 1)
        return self.transr.mean_loss(self.entities.weight, ends, relations)


class CKE(MF):
    """Zhang et al., "Collaborative Knowledge Base Embedding for Recommender Systems" (KDD 2016), its structural part.

    An item's vector is a free offset plus its entity's embedding, which TransR trains on the triples in the same step.

    Args:
        transr_weight: Weight of the TransR loss.
        transr_batch_size: Triples in a step.
    """

    min_triples = 0

    search_space: ClassVar[SearchSpace] = MF.search_space | {"transr_weight": Range(0.03, 3.0)}

    def __init__(self, transr_weight: float = 1.0, transr_batch_size: int = 4096, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(transr_weight=transr_weight, transr_batch_size=transr_batch_size)
        self.transr_weight, self.transr_batch_size = transr_weight, transr_batch_size

    def build(self, graph: InteractionGraph) -> None:
        self.network = CKENetwork(graph, self.dim)

    def loss(self, rows: Tensor) -> Losses:
        parts, count = super().loss(rows), -(-self.transr_batch_size // self.processes.size)
        if len(self.graph.triples):
            parts["transr"] = self.transr_weight * self.network.transr_loss(self.graph, count)
        return parts
