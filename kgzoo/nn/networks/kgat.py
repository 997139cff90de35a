"""KGAT's network."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn

from kgzoo.nn.edge_weights import GATLogits, degree_weights
from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.kgat_conv import Aggregator, KGATConv
from kgzoo.nn.networks.graphs import InteractionGraph
from kgzoo.nn.networks.inputs import history_means, with_attributes
from kgzoo.nn.networks.queries import Query, Vectors
from kgzoo.nn.networks.tables import Kind, Table, by_id, count_of
from kgzoo.nn.propagation import propagate_to
from kgzoo.nn.transr import TransR
from kgzoo.ops import edge_softmax
from kgzoo.ops.adjacency import inverse_permutation
from kgzoo.ops.unit_rows import unit_rows

Attention = Literal["refreshed", "end-to-end", "gat", "gcn"]
_RELATIONS: tuple[Kind, ...] = ("interaction", "relations", "inverse interaction", "inverse relations")


class KGATNetwork(nn.Module):
    """Attentive propagation over users, items and entities. `kgzoo.models.KGAT` describes the arguments."""

    def __init__(
        self,
        graph: InteractionGraph,
        *,
        widths: Sequence[int],
        aggregator: Aggregator,
        dropout: float,
        layer_decay: float,
        attention: Attention,
        interactions: bool,
        history_users: bool,
        attribute_items: bool,
        hide_targets: bool,
        neighbours: int | None,
        shared_projection: bool,
        init_std: float,
        max_norm: float | None,
    ) -> None:
        settings = {name: value for name, value in locals().items() if name not in ("self", "graph", "__class__")}
        super().__init__()
        self.settings = settings
        self.layer_decay, self.attention, self.interactions = layer_decay, attention, interactions
        self.history_users, self.attribute_items, self.hide_targets = history_users, attribute_items, hide_targets
        self.neighbours, self.max_norm = neighbours, max_norm
        nodes: tuple[Kind, ...] = ("entities",) if history_users else ("users", "entities")
        self.inputs = Table(graph, *nodes, width=widths[0], std=init_std)
        self.transr = by_id(TransR(widths[0], count_of(graph, _RELATIONS), None, shared_projection), *_RELATIONS)
        self.gat = GATLogits(widths[0]) if attention == "gat" else None
        self.convs: Any = nn.ModuleList(KGATConv(*pair, None, aggregator, dropout=dropout) for pair in pairwise(widths))
        # Without the interactions users have no edges, so plain embeddings stand in for their layers.
        self.user_layers = None if interactions else Table(graph, "users", width=sum(widths[1:]), std=init_std)

    def forward(self, graph: InteractionGraph, query: Query) -> Vectors:
        x = self.embed(graph)  # e⁰ of every node
        edges = self.attend(graph, x)  # π(h, r, t), the softmax of (W_r e_t)ᵀ tanh(W_r e_h + e_r)
        neighbours = self.neighbours if self.training else None
        layers = propagate_to(list(self.convs), x, edges, query.nodes(graph), neighbours)  # eˡ = f(eˡ⁻¹, Σ π e_tˡ⁻¹)
        users, items = query.split(self.concatenate(layers))  # e* = e⁰ ‖ … ‖ eᴸ
        if self.user_layers is not None:
            users = torch.cat([users[:, : x.size(1)], self.user_layers.weight.index_select(0, query.users)], 1)
        return Vectors(users, items)

    def without_layers(self, graph: InteractionGraph, query: Query) -> Vectors:
        """Matrix factorisation on the same embeddings."""
        return query.rows_of(self.embed(graph), graph)

    def embed(self, graph: InteractionGraph) -> Tensor:
        x: Tensor = self.inputs.weight
        if self.max_norm is not None:
            x = x / (x.norm(dim=1, keepdim=True) / self.max_norm).clamp(min=1)
        if not self.history_users and not self.attribute_items:
            return x
        users, entities = x.split([len(x) - graph.num_entities, graph.num_entities])
        if self.attribute_items:
            items, others = with_attributes(graph, entities, graph.is_warm)
        else:
            items, others = entities.split([graph.num_items, graph.num_entities - graph.num_items])
        if self.history_users:
            users = history_means(graph if self.hide_targets else graph.hiding(None), items)
        return torch.cat([users, items, others])

    def edges(self, graph: InteractionGraph) -> PreparedGraph:
        return graph.collaborative(self.interactions, self_loops=self.gat is not None)

    def attend(self, graph: InteractionGraph, x: Tensor) -> PreparedGraph:
        """The edges with their attention, of which a hidden interaction and its inverse get none."""
        logits, weighted = graph.attention or (self._logits(graph, x), None)
        if self.hide_targets and graph.hidden is not None:
            hidden = graph.once(_edges_of_interactions, self.edges(graph)).index_select(0, graph.hidden)
            logits, weighted = logits.index_fill(0, hidden.flatten(), -torch.inf), None
        return weighted or self._weigh(graph, logits)

    def fix_attention(self, graph: InteractionGraph) -> InteractionGraph:
        """A view of the graph that keeps the present attention, unless that is trained through the layers."""
        if self.attention in ("end-to-end", "gat"):
            return graph
        view, logits = copy.copy(graph), self._logits(graph, self.embed(graph))
        view.attention = logits, self._weigh(graph, logits)
        return view

    def concatenate(self, layers: list[Tensor]) -> Tensor:
        later = (unit_rows(output) * self.layer_decay**depth for depth, output in enumerate(layers[1:], 1))
        return torch.cat([layers[0], *later], 1)

    def transr_loss(self, graph: InteractionGraph, count: int) -> Tensor:
        """The mean loss of `count` random edges, each against a random false tail."""
        edges, x = self.edges(graph), self.embed(graph)
        picked, false_tails = (torch.randint(size, (count,), device=x.device) for size in (len(edges.order), len(x)))
        ends = torch.stack([edges.adjacency.targets[picked], edges.adjacency.sources[picked], false_tails], 1)
        return self.transr.mean_loss(x, ends, edges.edge_type[picked])

    def attention_edges(self, graph: InteractionGraph) -> tuple[Tensor, ...]:
        """Source, target, relation and attention. A relation in the first half means (source, relation, target)."""
        edges = self.attend(graph, self.embed(graph))
        relations = (edges.edge_type + edges.num_relations // 2) % edges.num_relations
        columns = edges.adjacency.sources, edges.adjacency.targets, relations, edges.adjacency.weight
        return tuple(edges.in_input_order(column)[: _directed_edges(graph)] for column in columns)  # type: ignore[arg-type]

    def item_layers(self, graph: InteractionGraph) -> list[Tensor]:
        """What each layer reads from the items."""
        x = self.embed(graph)
        items = torch.arange(graph.num_items, device=x.device) + graph.num_users
        return propagate_to(list(self.convs)[:-1], x, self.attend(graph, x), items)

    def new_user(self, item_layers: list[Tensor], items: Tensor) -> Tensor:
        """The vector [1, width] of a user who has interacted with `items`, and who sends no message back to them."""
        layers = [features[items] for features in item_layers]
        outputs, zeros = [layers[0].mean(0, keepdim=True)], torch.zeros_like(items)
        star = PreparedGraph(
            torch.stack([torch.arange(len(items), device=items.device), zeros]), zeros, (len(items), 1)
        )
        star = star.with_weights(self.transr.attention_logits(layers[0], outputs[0], star).softmax(0))
        for conv, features in zip(self.convs, layers, strict=False):
            outputs.append(conv((features, outputs[-1]), star))
        return self.concatenate(outputs)

    def _logits(self, graph: InteractionGraph, x: Tensor) -> Tensor:
        edges = self.edges(graph)
        if self.attention == "gcn":
            return degree_weights(edges).log()
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.attention != "refreshed"):
            return self.gat(x, edges) if self.gat else self.transr.attention_logits(x, x, edges)

    def _weigh(self, graph: InteractionGraph, logits: Tensor) -> PreparedGraph:
        edges = self.edges(graph)
        return edges.with_weights(logits.exp() if self.attention == "gcn" else edge_softmax(edges.adjacency, logits))


def _directed_edges(graph: InteractionGraph) -> int:
    """How many edges come before any self-loops."""
    return 2 * (len(graph.interactions) + len(graph.triples))


def _edges_of_interactions(graph: InteractionGraph, edges: PreparedGraph) -> Tensor:
    """[interactions, 2], where each and its inverse lie among the sorted edges."""
    positions = inverse_permutation(edges.order)[: _directed_edges(graph)]
    return positions.view(2, -1)[:, : len(graph.interactions)].T.contiguous()
