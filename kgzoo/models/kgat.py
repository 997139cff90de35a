"""Attention over users, items and their graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
from torch import Tensor

from kgzoo.checks import require_choice, require_not_negative, require_positive, require_share
from kgzoo.nn.kgat_conv import Aggregator, KGATConv
from kgzoo.nn.networks import InteractionGraph
from kgzoo.nn.networks.inputs import attribute_edges
from kgzoo.nn.networks.kgat import Attention, KGATNetwork
from kgzoo.nn.propagation import is_plain_layer
from kgzoo.ops.ridge import ridge_predictions
from kgzoo.predictors.new_users import KGATUsers
from kgzoo.training.model import attention_arrays
from kgzoo.training.recommenders import VectorRecommender
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Losses, Stage

Graph = Literal["collaborative", "interactions", "kg"]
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

    search_space: ClassVar[SearchSpace] = VectorRecommender.search_space | {
        "dim": (32, 64, 128),
        "layer_decay": Range(0.25, 1.0),
        "layer_lr": Range(0.03, 0.5),
    }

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
        self.min_triples = None if graph == "interactions" else max(1, min_triples)
        self.layer_lr, self.warm_start_epochs, self.warm_start_lr = layer_lr, warm_start_epochs, warm_start_lr
        self.transr_steps, self.transr_batch_size = transr_steps, transr_batch_size
        self.widths = [dim, *layers]
        self.new_network = partial(
            KGATNetwork,
            widths=self.widths,
            aggregator=aggregator,
            dropout=dropout,
            layer_decay=layer_decay,
            attention=attention,
            interactions=graph != "kg",
            history_users=history_users and graph != "kg",
            attribute_items=attribute_items and graph != "interactions",
            hide_targets=hide_targets and graph != "kg",
            neighbours=neighbours,
            shared_projection=shared_projection,
            init_std=init_std,
            max_norm=max_norm,
        )

    def build(self, graph: InteractionGraph) -> None:
        self.network = self.new_network(graph)

    def stages(self) -> list[Stage]:
        (usual,), network = super().stages(), self.network
        warm_start = replace(usual, name="warm start", epochs=self.warm_start_epochs, lr=self.warm_start_lr)
        transr = self.transr_loss if network.interactions or len(self.graph.triples) or network.gat else None
        return [
            replace(warm_start, network=network.without_layers),
            replace(usual, prepare=network.fix_attention, closing_loss=transr, closing_steps=self.transr_steps),
        ]

    def transr_loss(self) -> Losses:
        return {"transr": self.network.transr_loss(self.graph, -(-self.transr_batch_size // self.processes.size))}

    def parameter_groups(self) -> list[dict[str, Any]]:
        tables = [table.weight for table in (self.network.user_layers, self.network.inputs) if table is not None]
        return self.with_other_parameters([{"params": tables}], lr_scale=self.layer_lr)

    def guess_items(self, graph: InteractionGraph, items: Tensor) -> Tensor | None:
        edges = graph.once(attribute_edges)
        if not self.network.attribute_items or not edges.num_edges:
            return None
        features = edges.weighted(edges.degrees[edges.targets].to(items.dtype).rsqrt())
        return ridge_predictions(features, items, graph.is_warm, _RIDGE_PENALTY)

    def new_user(self, graph: InteractionGraph) -> Callable[[Tensor], Tensor] | None:
        if not self.network.history_users or self.network.attention in ("gat", "gcn"):
            return None
        is_plain = type(self.network) is KGATNetwork and all(
            is_plain_layer(conv, KGATConv) for conv in self.network.convs
        )
        return KGATUsers(self.snapshot(self.network), graph, is_plain)

    def attention(self) -> dict[str, np.ndarray] | None:
        if not self.network.interactions or not self.network.convs:  # No path leaves a user.
            return None
        edges = self.keep("attention", lambda: self.network.attention_edges(self.prepared_graph))
        return attention_arrays(edges, len(self.network.convs), self.graph.entities)
