"""Baseline: a factorisation machine over the user, the item and its entities."""

import torch
from torch import Tensor, nn

from kgzoo.models.mf import MF
from kgzoo.nn.networks import InteractionGraph, Query, Table, Vectors
from kgzoo.nn.networks.inputs import attribute_edges
from kgzoo.ops import aggregate


class FMNetwork(nn.Module):
    """y = Σ_f x_f w_f + Σ_{f < g} x_f x_g v_f · v_g. A table's row holds a feature's v, then its w.

    The features are the user and the item, with x = 1, and the item's n neighbours in the graph, with x = 1 / n.
    """

    def __init__(self, graph: InteractionGraph, dim: int) -> None:
        super().__init__()
        self.users = Table(graph, "users", width=dim + 1)
        self.entities = Table(graph, "entities", width=dim + 1)

    def forward(self, graph: InteractionGraph, query: Query) -> Vectors:
        features: Tensor = self.entities.weight
        edges = graph.once(attribute_edges)
        own = features[: graph.num_items] * graph.is_warm[:, None]  # An item without interactions has learned nothing.
        v, w = (own + aggregate(edges, None, features)).split(features.size(1) - 1, 1)  # Σ x v and Σ x w of each item
        squares = aggregate(edges, edges.weight.square(), _squares(features)) + _squares(own)  # type: ignore[union-attr]
        bias = w + (v.square().sum(1, keepdim=True) - squares) / 2  # With the pairs among the item's own features.
        users, items = self.users.weight.index_select(0, query.users), torch.cat([v, torch.ones_like(w), bias], 1)
        return Vectors(torch.cat([users, torch.ones_like(users[:, :1])], 1), items.index_select(0, query.items))


def _squares(features: Tensor) -> Tensor:
    return features[:, :-1].square().sum(1, keepdim=True)


class FM(MF):
    """Rendle, "Factorization Machines" (ICDM 2010), with an item's entities as features, as in the KGAT paper.

    With `temperature=null` the score is exactly the machine's.
    """

    min_triples = 2

    def build(self, graph: InteractionGraph) -> None:
        self.network = FMNetwork(graph, self.dim)
