"""Baseline: graph convolution over the interactions, with products of neighbours."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from kgzoo.checks import require_positive, require_share
from kgzoo.models.lightgcn import normalised_edges
from kgzoo.models.mf import MF, MFNetwork
from kgzoo.nn.networks import InteractionGraph, Query, Vectors
from kgzoo.ops import aggregate, dropout
from kgzoo.ops.unit_rows import unit_rows
from kgzoo.training.search_space import Range, SearchSpace


class NGCFNetwork(MFNetwork):
    def __init__(self, graph: InteractionGraph, widths: Sequence[int], dropout: float) -> None:
        super().__init__(graph, widths[0])
        self.sums = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.products = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.dropout = dropout

    def forward(self, graph: InteractionGraph, query: Query) -> Vectors:
        x: Tensor = self.embeddings.weight
        layers = [x]
        for w1, w2 in zip(self.sums, self.products, strict=True):
            neighbours = aggregate(graph.once(normalised_edges), None, x)  # Σ e_j / √(d_i d_j)
            x = dropout(leaky_relu(w1(x + neighbours) + w2(x * neighbours), 0.2), self.dropout, self.training)
            layers.append(unit_rows(x))
        return query.rows_of(torch.cat(layers, 1), graph)


class NGCF(MF):
    """Wang et al., "Neural Graph Collaborative Filtering" (SIGIR 2019).

    Args:
        layers: Width of each propagation layer.
        dropout: Share of each layer's output to drop.
        layer_lr: The learning rate of the layers, as a share of `lr`.
    """

    search_space: ClassVar[SearchSpace] = MF.search_space | {"dropout": (0.0, 0.1, 0.3), "layer_lr": Range(0.03, 0.5)}

    def __init__(
        self, layers: Sequence[int] = (64, 64), dropout: float = 0.1, layer_lr: float = 0.15, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        require_positive(layers=min(layers, default=1), layer_lr=layer_lr)
        require_share(dropout=dropout)
        self.layers, self.dropout, self.layer_lr = layers, dropout, layer_lr

    def build(self, graph: InteractionGraph) -> None:
        self.network = NGCFNetwork(graph, [self.dim, *self.layers], self.dropout)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.with_other_parameters([{"params": [self.network.embeddings.weight]}], lr_scale=self.layer_lr)
