"""KGCN's network."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.kgcn_conv import Aggregator, KGCNConv
from kgzoo.nn.networks.graphs import InteractionGraph, with_inverses
from kgzoo.nn.networks.inputs import history_means, with_attributes
from kgzoo.nn.networks.queries import Query, Scores
from kgzoo.nn.networks.tables import Table, by_id
from kgzoo.nn.propagation import is_unchanged
from kgzoo.nn.relation_summary import RelationSummary
from kgzoo.nn.user_hops import features_for_pairs, summarise
from kgzoo.ops.adjacency import distinct
from kgzoo.ops.mixture import scores_and_squares
from kgzoo.ops.unit_rows import unit_rows

_SPARSE_FROM = 2**19


class ItemNeighbourhoods:
    """The first layer's summary of all items, made when first needed."""

    def __init__(self, conv: KGCNConv, graph: InteractionGraph, entities: Tensor) -> None:
        self.conv, self.graph, self.entities = conv, graph, entities

    @cached_property
    def summary(self) -> RelationSummary:
        features = self.entities, self.entities[: self.graph.num_items]
        return RelationSummary(self.conv, features, self.graph.once(_edges_into_items))


@dataclass
class Encoded:
    """All of a pass that does not depend on the query. It stands in for the graph, so that queries can share it."""

    graph: InteractionGraph
    users: Tensor
    entities: Tensor
    items: ItemNeighbourhoods


class KGCNNetwork(nn.Module):
    """Convolution over the items' graph, weighted for each user. `kgzoo.models.KGCN` describes the arguments."""

    def __init__(
        self,
        graph: InteractionGraph,
        *,
        dim: int,
        hops: int,
        aggregator: Aggregator,
        neighbours: int | None,
        temperature: float | None,
        history_users: bool,
        attribute_items: bool,
        init_std: float,
    ) -> None:
        super().__init__()
        self.neighbours, self.temperature, self.attribute_items = neighbours, temperature, attribute_items
        self.inputs = Table(graph, "entities", width=dim, std=init_std)
        self.user_embeddings = None if history_users else Table(graph, "users", width=dim, std=init_std)
        layer = partial(KGCNConv, dim, dim, max(1, graph.num_relations), aggregator)
        self.convs: Any = nn.ModuleList(layer(activation="relu" if left else "tanh") for left in reversed(range(hops)))
        for conv in self.convs:
            by_id(conv, "relations").relation = self.convs[0].relation

    def forward(self, graph: InteractionGraph | Encoded, query: Query) -> Scores:
        encoded = self.encode(graph)  # u, and e⁰ of every entity
        asked, rows = distinct(query.users, len(encoded.users))
        users = encoded.users.index_select(0, asked)
        if query.every_item:
            return Scores(self._score_all(encoded, self.scaled(users).index_select(0, rows)))
        # Each hop is eˡ = σ(W (eˡ⁻¹ + Σ softmax(uᵀr) e_jˡ⁻¹)) over the neighbours j, and the score is uᵀ eᴸ.
        score = self._score_one_hop if self._can_summarise else self._score_hops
        scores, squares = score(encoded, self.scaled(users), rows, query.items)
        return Scores(scores, squares + users.square().sum(1).index_select(0, rows))

    def encode(self, graph: InteractionGraph | Encoded) -> Encoded:
        if isinstance(graph, Encoded):
            return graph
        entities: Tensor = self.inputs.weight
        if self.attribute_items:
            entities = torch.cat(with_attributes(graph, entities, graph.once(_has_rows)))
        users = history_means(graph, entities) if self.user_embeddings is None else self.user_embeddings.weight
        return Encoded(graph, users, entities, ItemNeighbourhoods(self.convs[0], graph, entities))

    def scaled(self, users: Tensor) -> Tensor:
        return users if self.temperature is None else unit_rows(users) / self.temperature

    @staticmethod
    def new_user(encoded: Encoded, items: Tensor) -> Encoded:
        return replace(encoded, users=encoded.entities[items].mean(0, keepdim=True))

    @property
    def _can_summarise(self) -> bool:
        return len(self.convs) == 1 and is_unchanged(self.convs[0], KGCNConv)

    @property
    def _sampled(self) -> int | None:
        return self.neighbours if self.training else None

    def _score_hops(self, encoded: Encoded, users: Tensor, rows: Tensor, items: Tensor) -> tuple[Tensor, ...]:
        layers = self.convs, encoded.entities, encoded.graph.knowledge, users
        vectors = partial(features_for_pairs, *layers, neighbours=self._sampled)
        return scores_and_squares(vectors, users, rows, items)

    def _score_one_hop(self, encoded: Encoded, users: Tensor, rows: Tensor, items: Tensor) -> tuple[Tensor, ...]:
        """The same scores without a vector for each pair, from a summary of each item's neighbours."""
        wanted, positions = distinct(items.flatten(), encoded.graph.num_items)
        if self._sampled is None and (2 * len(wanted) > encoded.graph.num_items or not self.training):
            return encoded.items.summary.pair_scores(users, rows, items)
        x = encoded.entities
        sparse = self.inputs.sparse and x is self.inputs.weight and x.numel() >= _SPARSE_FROM
        summary = summarise(self.convs[0], x, encoded.graph.knowledge, wanted, self._sampled, sparse)
        return summary.pair_scores(users, rows, positions.view_as(items))

    def _score_all(self, encoded: Encoded, users: Tensor) -> Tensor:
        if self._can_summarise:
            return encoded.items.summary.all_scores(users)
        scores = []
        for user in users:
            x = encoded.entities
            for conv in self.convs:
                x = conv(x, encoded.graph.knowledge, user=user)
            scores.append(x[: encoded.graph.num_items] @ user)
        return torch.stack(scores)


def _edges_into_items(graph: InteractionGraph) -> PreparedGraph:
    triples = with_inverses(graph.triples, 0)
    triples, size = triples[triples[:, 0] < graph.num_items], (graph.num_entities, graph.num_items)
    return PreparedGraph(triples[:, [2, 0]].T, triples[:, 1], size, max(1, graph.num_relations))


def _has_rows(graph: InteractionGraph) -> Tensor:
    """Unlike `is_warm`, this leaves out an item whose only rows are rejections that the loss does not use."""
    return torch.cat([graph.interactions, graph.rejections])[:, 1].bincount(minlength=graph.num_items) > 0
