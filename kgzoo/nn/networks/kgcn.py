"""KGCN's network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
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


@dataclass
class Encoded:
    """All of a pass that does not depend on the query. It stands in for the graph, so that queries can share it."""

    graph: InteractionGraph
    users: Tensor
    entities: Tensor
    item_summary: Callable[[], RelationSummary]
    """The first layer's summary of all items, made when first needed."""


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
        settings = {name: value for name, value in locals().items() if name not in ("self", "graph", "__class__")}
        super().__init__()
        self.settings = settings
        self.neighbours, self.temperature, self.attribute_items = neighbours, temperature, attribute_items
        self.inputs = Table(graph, "entities", width=dim, std=init_std)
        self.user_embeddings = None if history_users else Table(graph, "users", width=dim, std=init_std)
        layer = partial(KGCNConv, dim, dim, max(1, graph.num_relations), aggregator)
        self.convs: Any = nn.ModuleList(layer(activation="relu" if left else "tanh") for left in reversed(range(hops)))
        for conv in self.convs:
            by_id(conv, "relations").relation = self.convs[0].relation

    def forward(self, graph: InteractionGraph | Encoded, query: Query) -> Scores:
        encoded = self.encode(graph)  # u of every user, and e⁰ of every entity
        if self._can_summarise or not query.every_item:
            return self._score_directly(encoded, query)
        scores = []
        for user in self.scaled(encoded.users.index_select(0, query.users)):
            x = encoded.entities
            for conv in self.convs:
                x = conv(x, encoded.graph.knowledge, user=user)  # eˡ = σ(W (eˡ⁻¹ + Σ_j softmax(uᵀr_j) e_jˡ⁻¹))
            scores.append(x[query.items[0]] @ user)  # uᵀ eᴸ
        return Scores(torch.stack(scores))

    def encode(self, graph: InteractionGraph | Encoded) -> Encoded:
        if isinstance(graph, Encoded):
            return graph
        entities: Tensor = self.inputs.weight
        if self.attribute_items:
            entities = torch.cat(with_attributes(graph, entities, graph.once(_has_rows)))
        users = history_means(graph, entities) if self.user_embeddings is None else self.user_embeddings.weight
        features = entities, entities[: graph.num_items]
        summary = cache(lambda: RelationSummary(self.convs[0], features, graph.once(_edges_into_items)))
        return Encoded(graph, users, entities, summary)

    def scaled(self, users: Tensor) -> Tensor:
        return users if self.temperature is None else unit_rows(users) / self.temperature

    @staticmethod
    def new_user(encoded: Encoded, items: Tensor) -> Encoded:
        return replace(encoded, users=encoded.entities[items].mean(0, keepdim=True))

    @property
    def _can_summarise(self) -> bool:
        return len(self.convs) == 1 and self.convs[0].fuse and is_unchanged(self.convs[0], KGCNConv)

    def _score_directly(self, encoded: Encoded, query: Query) -> Scores:
        """The same scores without a pass over the graph for each user."""
        asked, rows = distinct(query.users, len(encoded.users))
        raw, neighbours = encoded.users.index_select(0, asked), self.neighbours if self.training else None
        users = self.scaled(raw)
        if query.every_item:
            return Scores(encoded.item_summary().all_scores(users.index_select(0, rows)))
        if self._can_summarise:
            summary, items = self._summary(encoded, query.items, neighbours)
            scores, squares = summary.pair_scores(users, rows, items)
        else:
            layers = self.convs, encoded.entities, encoded.graph.knowledge, users
            vectors = partial(features_for_pairs, *layers, neighbours=neighbours)
            scores, squares = scores_and_squares(vectors, users, rows, query.items)
        return Scores(scores, squares + raw.square().sum(1).index_select(0, rows))

    def _summary(self, encoded: Encoded, items: Tensor, neighbours: int | None) -> tuple[RelationSummary, Tensor]:
        """A summary of at least these items, and the position of each in it."""
        wanted, positions = distinct(items.flatten(), encoded.graph.num_items)
        if neighbours is None and (2 * len(wanted) > encoded.graph.num_items or not self.training):
            return encoded.item_summary(), items
        x = encoded.entities
        sparse = self.inputs.sparse and x is self.inputs.weight and x.numel() >= _SPARSE_FROM
        summary = summarise(self.convs[0], x, encoded.graph.knowledge, wanted, neighbours, sparse)
        return summary, positions.view_as(items)


def _edges_into_items(graph: InteractionGraph) -> PreparedGraph:
    triples = with_inverses(graph.triples, 0)
    triples, size = triples[triples[:, 0] < graph.num_items], (graph.num_entities, graph.num_items)
    return PreparedGraph(triples[:, [2, 0]].T, triples[:, 1], size, max(1, graph.num_relations))


def _has_rows(graph: InteractionGraph) -> Tensor:
    """Unlike `is_warm`, this leaves out an item whose only rows are rejections that the loss does not use."""
    return torch.cat([graph.interactions, graph.rejections])[:, 1].bincount(minlength=graph.num_items) > 0
