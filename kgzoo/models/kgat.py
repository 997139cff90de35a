"""KGAT: attentive propagation over the collaborative knowledge graph."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn

from kgzoo.data.dataset import InteractionData
from kgzoo.data.graphs import collaborative_graph
from kgzoo.errors import KgzooError
from kgzoo.nn import KGATConv, PreparedGraph, TransR
from kgzoo.nn.edge_weights import GATLogits, degree_weights
from kgzoo.nn.kgat_conv import Aggregator
from kgzoo.nn.node_inputs import NodeInputs, mean_of_attributes, mean_of_histories
from kgzoo.nn.propagation import propagate_to
from kgzoo.ops import edge_softmax
from kgzoo.ops.adjacency import inverse_permutation
from kgzoo.ops.ridge import ridge_predictions
from kgzoo.ops.unit_rows import unit_rows
from kgzoo.tasks.schedule import Stage
from kgzoo.tasks.settings import require_choice, require_not_negative, require_positive, require_share
from kgzoo.tasks.trained_recommender import Batch
from kgzoo.tasks.vector_recommender import VectorRecommender, Vectors

Attention = Literal["refreshed", "end-to-end", "gat", "gcn"]
Graph = Literal["collaborative", "interactions", "kg"]
_WARM_START = "warm start"
_RIDGE_PENALTY = 3.0


class KGAT(VectorRecommender):
    """Wang et al., "KGAT: Knowledge Graph Attention Network for Recommendation" (KDD 2019).

    Args:
        dim: Width of the embeddings.
        layers: Width of each propagation layer.
        aggregator: How a node is combined with its neighbourhood.
        dropout: Share of each layer's output to drop.
        layer_decay: Layer l enters the final vector with the length `layer_decay` to the power l.
        layer_lr: The learning rate of all but the embeddings, as a share of `lr`.
        attention: `refreshed` once an epoch without gradient, trained `end-to-end`, or relation-blind `gat` or `gcn`.
        graph: Propagate over the `collaborative` graph, the `interactions` alone or the `kg` alone.
        min_triples: Entities that are not items and have fewer triples stay out of the graph.
        history_users: A user's embedding is the mean of their items', so a new user needs only a history.
        attribute_items: An item's embedding includes the mean of its neighbours', so a new item needs only triples.
        hide_targets: Hide a batch's own interactions from the graph, so that the layers learn to predict them.
        neighbours: In training, each node reads this many sampled edges. By default it reads all.
        shared_projection: Use one W_r for all relations.
        init_std: Standard deviation of the embeddings at the start.
        max_norm: Scale longer embeddings down to this length.
        transr_steps: Steps on the TransR loss at the end of each epoch. With `null`, as many as the ranking loss has.
        transr_batch_size: Triples in each of them.
        warm_start_epochs: Epochs of matrix factorisation before KGAT.
        warm_start_lr: Their learning rate.
    """

    def __init__(
        self,
        dim: int = 64,
        layers: Sequence[int] = (32, 16),
        aggregator: Aggregator = "bi-interaction",
        dropout: float = 0.0,
        layer_decay: float = 0.5,
        layer_lr: float = 0.15,
        attention: Attention = "refreshed",
        graph: Graph = "collaborative",
        min_triples: int = 2,
        history_users: bool = True,
        attribute_items: bool = True,
        hide_targets: bool = True,
        neighbours: int | None = None,
        shared_projection: bool = False,
        init_std: float = 0.1,
        max_norm: float | None = None,
        transr_steps: int | None = 1,
        transr_batch_size: int = 2048,
        warm_start_epochs: int = 0,
        warm_start_lr: float = 0.003,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_choice(Attention, attention=attention)
        require_choice(Graph, graph=graph)
        require_positive(dim=dim, layers=min(layers, default=1), neighbours=neighbours, max_norm=max_norm)
        require_positive(transr_batch_size=transr_batch_size, warm_start_lr=warm_start_lr)
        require_positive(layer_decay=layer_decay, layer_lr=layer_lr, init_std=init_std)
        require_not_negative(transr_steps=transr_steps, warm_start_epochs=warm_start_epochs)
        require_share(dropout=dropout)
        self.widths, self.aggregator, self.dropout = [dim, *layers], aggregator, dropout
        self.attention, self.graph_kind, self.min_triples = attention, graph, min_triples
        self.layer_decay, self.layer_lr, self.neighbours = layer_decay, layer_lr, neighbours
        self.history_users, self.hide_targets = history_users and graph != "kg", hide_targets and graph != "kg"
        self.attribute_items = attribute_items and graph != "interactions"
        self.shared_projection, self.init_std, self.max_norm = shared_projection, init_std, max_norm
        self.transr_steps, self.transr_batch_size = transr_steps, transr_batch_size
        self.warm_start = replace(self.main_stage, name=_WARM_START, epochs=warm_start_epochs, lr=warm_start_lr)

    def build(self, data: InteractionData) -> None:
        super().build(data)
        min_triples = None if self.graph_kind == "interactions" else self.min_triples
        whole = collaborative_graph(data, self.graph_kind != "kg", min_triples)
        self.node_entities, triples = whole.entities, torch.from_numpy(whole.triples).to(self.device)
        self.num_directed_triples = len(triples)
        if self.attention == "gat":
            loops = torch.arange(whole.num_nodes, device=self.device)
            triples = torch.cat([triples, torch.stack([loops, torch.zeros_like(loops), loops], 1)])
        self.graph = PreparedGraph(triples[:, [2, 0]].T, triples[:, 1], whole.num_nodes, whole.num_relations)
        if self.hide_targets:
            places = inverse_permutation(self.graph.order)[: self.num_directed_triples]
            self.edges_of_row = places.view(2, -1)[:, : self.num_positives].T.contiguous()
        self._build_inputs(triples[: self.num_directed_triples], len(whole.entities))
        self.transr = TransR(self.widths[0], whole.num_relations, shared_projection=self.shared_projection)
        self.gat = GATLogits(self.widths[0]) if self.attention == "gat" else None
        self.convs = nn.ModuleList(
            KGATConv(before, after, None, self.aggregator, dropout=self.dropout)
            for before, after in pairwise(self.widths)
        )
        if self.graph_kind == "kg":
            # Users have no edges, so plain embeddings stand in for their layers.
            self.user_layers = nn.Parameter(self.init_std * torch.randn(self.num_users, sum(self.widths[1:])))

    def _build_inputs(self, triples: Tensor, num_entities: int) -> None:
        self.inputs = NodeInputs(
            self.num_users, num_entities, self.widths[0], not self.history_users, self.max_norm, self.init_std
        )
        self.history_mean = self.attribute_mean = None
        if self.history_users:
            self.history_mean = mean_of_histories(self.pairs[: self.num_positives], self.num_users, self.num_items)
        if self.attribute_items:
            self.attribute_mean = mean_of_attributes(triples, self.num_users, self.num_items, num_entities)

    def parameter_groups(self) -> list[dict[str, Any]]:
        layers = [value for name, value in self.named_parameters() if name not in ("inputs.weight", "user_layers")]
        tables = [value for name, value in self.named_parameters() if name in ("inputs.weight", "user_layers")]
        return [{"params": tables}, {"params": layers, "lr_scale": self.layer_lr}]

    def stages(self) -> list[Stage]:
        return [self.warm_start, self.main_stage]

    def batches(self, generator: torch.Generator) -> Iterator[Any]:
        yield from super().batches(generator)
        yield from self._transr_batches(-(-len(self.pairs) // self.batch_size))

    def first_batches(self, generator: torch.Generator, count: int) -> Iterator[Any]:
        ranking = list(islice((batch for batch in self.batches(generator) if not isinstance(batch, str)), count))
        return iter([*ranking, *self._transr_batches(len(ranking))])

    def _transr_batches(self, ranking_steps: int) -> list[str]:
        if self.stage.name == _WARM_START or not self.graph.adjacency.num_edges:
            return []
        return ["transr"] * (ranking_steps if self.transr_steps is None else self.transr_steps)

    def loss(self, batch: Any) -> dict[str, Tensor]:
        return {"transr": self.transr_loss()} if isinstance(batch, str) else self.ranking_loss(batch)

    def on_train_epoch_start(self) -> None:
        if self.attention in ("refreshed", "gcn") and self.stage.name != _WARM_START:
            # An epoch that follows a validation takes over its attention, since the weights are the same.
            self.logits, self.weighted_graph = self._scoring_attention

    def refresh_attention(self) -> None:
        """For a training loop of your own: fix the attention of the present weights for the steps that follow."""
        self.kept.clear()
        self.logits, self.weighted_graph = self._scoring_attention

    @property
    def _scoring_attention(self) -> tuple[Tensor, PreparedGraph]:
        """The logits of the present weights without gradient, and the graph weighted by them."""

        def compute() -> tuple[Tensor, PreparedGraph]:
            logits = self._logits(self._scoring_features)
            return logits, self._weigh(logits)

        return self.keep("attention", compute)

    @property
    def _scoring_features(self) -> Tensor:
        return self.keep("features", self.features)

    def transr_loss(self) -> Tensor:
        edges, size = self.graph.adjacency, (-(-self.transr_batch_size // self.place[1]),)
        picked = torch.randint(edges.num_edges, size, device=self.device)
        false_tails = torch.randint(edges.num_sources, size, device=self.device)
        ends = torch.stack([edges.targets[picked], edges.sources[picked], false_tails], 1)
        return self.transr.mean_loss(self.features(), ends, self.graph.edge_type[picked])

    def embed(self, users: Tensor, items: Tensor, batch: Batch | None) -> Vectors:
        x = self._scoring_features if batch is None else self.features(batch)
        nodes = torch.cat([users, items + self.num_users])
        if self.stage.name == _WARM_START:
            return Vectors(*x.index_select(0, nodes).split([len(users), len(items)]))
        graph = self._scoring_attention[1] if batch is None else self.weighted(x, batch)
        user_vectors, item_vectors = self.propagate(x, graph, nodes).split([len(users), len(items)])
        if self.graph_kind == "kg":
            user_vectors = torch.cat([x.index_select(0, users), self.user_layers.index_select(0, users)], 1)
        return Vectors(user_vectors, item_vectors)

    def guess_items(self, items: Tensor) -> Tensor | None:
        if self.attribute_mean is None or not self.attribute_mean.edges.num_edges:
            return None
        edges = self.attribute_mean.edges
        features = edges.weighted(edges.degrees[edges.targets].to(items.dtype).rsqrt())
        return ridge_predictions(features, items, self.is_warm, _RIDGE_PENALTY)

    @torch.no_grad()
    def score_history(self, items: Tensor) -> Tensor:
        if not self.history_users or self.attention in ("gat", "gcn"):
            raise KgzooError(
                "This KGAT cannot serve a user it was not trained on. That takes history_users, the interactions in "
                "its graph and its own attention, which are the defaults."
            )
        layers = [features[items] for features in self.keep("item layers", self._item_layers)]
        outputs = [layers[0].mean(0, keepdim=True)]
        # The new user is the one target of a graph whose sources are their items.
        ends = torch.stack([torch.arange(len(items), device=items.device), torch.zeros_like(items)])
        star = PreparedGraph(ends, torch.zeros_like(items), (len(items), 1), self.graph.num_relations)
        star = star.with_weights(self.transr.attention_logits(layers[0], outputs[0], star).softmax(0))
        for conv, features in zip(self.convs, layers, strict=False):
            outputs.append(conv((features, outputs[-1]), star))
        return self.encoded.items @ self.scaled(Vectors(self.joined(outputs), outputs[0][:0])).users[0]

    def _item_layers(self) -> list[Tensor]:
        """What each layer reads from the items."""
        x, items = self._scoring_features, torch.arange(self.num_items, device=self.device) + self.num_users
        return propagate_to(list(self.convs)[:-1], x, self._scoring_attention[1], items)  # type: ignore[arg-type]

    @property
    def attention_depth(self) -> int:
        """How many hops from a user or an item the score reads. Without the interactions no path leaves a user."""
        return 0 if self.graph_kind == "kg" else len(self.convs)

    @torch.no_grad()
    def attention_edges(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Source, target, relation and attention. A relation in the first half means (source, relation, target)."""
        edges, relations = self._scoring_attention[1].adjacency, self.graph.num_relations
        columns = edges.sources, edges.targets, (self.graph.edge_type + relations // 2) % relations, edges.weight
        places = inverse_permutation(self.graph.order)[: self.num_directed_triples]
        return tuple(column[places] for column in columns)  # type: ignore[index,return-value]

    def propagate(self, x: Tensor, graph: PreparedGraph, nodes: Tensor) -> Tensor:
        neighbours = self.neighbours if self.training else None
        return self.joined(propagate_to(list(self.convs), x, graph, nodes, neighbours))  # type: ignore[arg-type]

    def joined(self, layers: list[Tensor]) -> Tensor:
        later = (unit_rows(output) * self.layer_decay**depth for depth, output in enumerate(layers[1:], 1))
        return torch.cat([layers[0], *later], 1)

    def weighted(self, x: Tensor, batch: Batch) -> PreparedGraph:
        """The graph with its attention, as a training batch sees it."""
        fixed = self.attention in ("refreshed", "gcn")
        if fixed and not self.hide_targets:
            return self.weighted_graph
        logits = self.logits if fixed else self._logits(x)
        if (hidden := self._hidden(batch)) is not None:
            logits = logits.index_fill(0, self.edges_of_row.index_select(0, hidden).flatten(), -torch.inf)
        return self._weigh(logits)

    def features(self, batch: Batch | None = None) -> Tensor:
        """Layer 0 of all nodes."""
        return self.inputs(self.history_mean, self.attribute_mean, self.is_warm, self._hidden(batch))

    def _hidden(self, batch: Batch | None) -> Tensor | None:
        return batch.targets if batch is not None and self.hide_targets else None

    def _logits(self, x: Tensor) -> Tensor:
        if self.attention == "gcn":
            return degree_weights(self.graph).log()
        return self.gat(x, self.graph) if self.gat else self.transr.attention_logits(x, x, self.graph)

    def _weigh(self, logits: Tensor) -> PreparedGraph:
        weights = logits.exp() if self.attention == "gcn" else edge_softmax(self.graph.adjacency, logits)
        return self.graph.with_weights(weights)
