"""KGCN with label smoothness."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from kgzoo.checks import require_not_negative, require_positive
from kgzoo.models.kgcn import KGCN
from kgzoo.nn.networks import InteractionGraph
from kgzoo.nn.user_hops import propagate_labels
from kgzoo.ops.adjacency import Adjacency, distinct
from kgzoo.training.ranking import TrainingRows
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Losses

# A walk that meets only zeros would make the logarithm infinite.
_SMOOTHING = 1e-3


class KGNNLS(KGCN):
    """Wang et al., "Knowledge-aware Graph Neural Networks with Label Smoothness Regularization" (KDD 2019).

    A user's training items have the label 1 and other items 0. One item's label is hidden, and the others spread to it
    along the user's edge weights. The loss gains the cross-entropy between what arrives and the true label.

    Args:
        smoothness: Weight of that loss. With 0 the model is KGCN.
        label_hops: Steps of label propagation. It takes two to get from an item over an attribute to another item.
        label_neighbours: In each step an entity reads this many sampled edges. With `null` it reads all.
        label_rows: The most rows of a batch whose labels are propagated.
    """

    search_space: ClassVar[SearchSpace] = KGCN.search_space | {"smoothness": Range(0.05, 2.0)}

    def __init__(
        self,
        smoothness: float = 0.5,
        label_hops: int = 2,
        label_neighbours: int | None = 8,
        label_rows: int = 1024,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_positive(label_hops=label_hops, label_neighbours=label_neighbours, label_rows=label_rows)
        require_not_negative(smoothness=smoothness)
        self.smoothness, self.label_hops = smoothness, label_hops
        self.label_neighbours, self.label_rows = label_neighbours, label_rows

    def loss(self, rows: Tensor) -> Losses:
        parts = super().loss(rows)
        if self.smoothness:
            parts["smoothness"] = self.smoothness * self.smoothness_loss(self.graph, rows[: self.label_rows])
        return parts

    def smoothness_loss(self, graph: InteractionGraph, rows: Tensor) -> Tensor:
        training, is_chosen = graph.once(TrainingRows), rows < len(graph.interactions)
        users, items = training.pairs.index_select(0, rows).T
        graph = graph.hiding(rows[is_chosen])
        if not len(graph.rejections):
            negatives, possible = training.negatives(users)
            users, items = torch.cat([users, users[possible]]), torch.cat([items, negatives[possible]])
            is_chosen = torch.arange(len(users), device=graph.device) < len(rows)
        arrived = _SMOOTHING + (1 - 2 * _SMOOTHING) * self.propagated_labels(graph, users, items)
        return -torch.where(is_chosen, arrived, 1 - arrived).log().mean()

    def propagated_labels(self, graph: InteractionGraph, users: Tensor, items: Tensor) -> Tensor:
        """The label that reaches each item when it is hidden from its user."""
        asked, rows = distinct(users, graph.num_users)
        vectors = self.network.scaled(self.encode(graph).users.index_select(0, asked))
        logits = (vectors @ self.network.convs[0].relation.T).index_select(0, rows)  # uᵀr
        chosen = graph.once(_rising_histories)
        return propagate_labels(graph.knowledge, chosen, logits, users, items, self.label_hops, self.label_neighbours)


def _rising_histories(graph: InteractionGraph) -> Adjacency:
    users, items = graph.interactions[graph.interactions[:, 1].argsort()].T
    return Adjacency.sort(items, users, graph.num_items, graph.num_users)[0]
