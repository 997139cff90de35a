"""Baseline: embeddings smoothed over the interactions."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from kgzoo.checks import require_positive
from kgzoo.models.mf import MF, MFNetwork
from kgzoo.nn.edge_weights import degree_weights
from kgzoo.nn.networks import InteractionGraph, Query, Vectors
from kgzoo.ops import Adjacency, aggregate
from kgzoo.training.search_space import SearchSpace


class LightGCNNetwork(MFNetwork):
    def __init__(self, graph: InteractionGraph, dim: int, hops: int) -> None:
        super().__init__(graph, dim)
        self.hops = hops

    def forward(self, graph: InteractionGraph, query: Query) -> Vectors:
        layers: list[Tensor] = [self.embeddings.weight]
        for _ in range(self.hops):
            layers.append(aggregate(graph.once(normalised_edges), None, layers[-1]))  # e′_i = Σ e_j / √(d_i d_j)
        return query.rows_of(torch.stack(layers).mean(0), graph)


def normalised_edges(graph: InteractionGraph) -> Adjacency:
    edges = graph.collaborative()
    return edges.adjacency.weighted(degree_weights(edges))


class LightGCN(MF):
    """He et al., "LightGCN: Simplifying and Powering Graph Convolution Network for Recommendation" (SIGIR 2020).

    Args:
        hops: Number of layers.
    """

    search_space: ClassVar[SearchSpace] = MF.search_space | {"hops": (1, 2, 3, 4)}

    def __init__(self, hops: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(hops=hops)
        self.hops = hops

    def build(self, graph: InteractionGraph) -> None:
        self.network = LightGCNNetwork(graph, self.dim, self.hops)
