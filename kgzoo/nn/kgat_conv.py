"""The attentive propagation layer of KGAT."""

from typing import Any, Literal, overload

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_
from torch_geometric.typing import OptTensor
from torch_geometric.utils import softmax

from kgzoo.checks import require_choice
from kgzoo.errors import KgzooError
from kgzoo.nn.lazy_widths import Widths
from kgzoo.nn.relational_conv import SLOPE, Edges, Features, Off, WithAttention
from kgzoo.nn.transr import TransR
from kgzoo.nn.weighted_sum_conv import WeightedSumConv
from kgzoo.ops import aggregate, dropout, edge_softmax, in_row_blocks

Aggregator = Literal["bi-interaction", "gcn", "graphsage"]


class KGATConv(WeightedSumConv):
    """The layer from Wang et al., "KGAT: Knowledge Graph Attention Network for Recommendation" (KDD 2019).

    An edge from t to h under relation r stands for the triple (h, r, t):

        π(h, r, t) = softmax of (W_r e_t)ᵀ tanh(W_r e_h + e_r) over the edges into h
        n_h        = Σ π(h, r, t) e_t

        gcn             LeakyReLU(W (e_h + n_h))
        graphsage       LeakyReLU(W (e_h ‖ n_h))
        bi-interaction  LeakyReLU(W₁ (e_h + n_h)) + LeakyReLU(W₂ (e_h ⊙ n_h))

    Args:
        in_channels: Width of the input features, or -1 to take it from the first input. With a pair of widths, a
            linear map first takes the sources to the targets' width.
        out_channels: Width of the output features.
        num_relations: Number of relations. With `None` the layer has no attention of its own, and takes its weights
            from `PreparedGraph.with_weights`.
        aggregator: How a node is combined with its neighbourhood.
        relation_channels: Width of the relation space. By default that of the targets.
        shared_projection: Use one W_r for all relations.
        dropout: Share of the output features to drop in training.
        bias: Add a bias after each W.
        **kwargs: Passed to `MessagePassing`.

    Shapes:
        x [nodes, in_channels], or a pair for (sources, targets); edge_index [2, edges]; edge_type [edges].
        Returns [targets, out_channels], and with `return_attention_weights` also (edge_index, π [edges]).
    """

    def __init__(
        self,
        in_channels: Widths,
        out_channels: int,
        num_relations: int | None,
        aggregator: Aggregator = "bi-interaction",
        relation_channels: int | None = None,
        shared_projection: bool = False,
        dropout: float = 0.0,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_choice(Aggregator, aggregator=aggregator)
        self.out_channels, self.num_relations, self.aggregator = out_channels, num_relations, aggregator
        self.relation_channels, self.shared_projection = relation_channels, shared_projection
        self.dropout, self.has_bias = dropout, bias
        self._set_widths(in_channels)

    def _build(self, *widths: int) -> None:
        width, out = self._build_lin_source(*widths), self.out_channels
        self.transr = None
        if self.num_relations is not None:
            self.transr = TransR(width, self.num_relations, self.relation_channels, self.shared_projection)
        self.lin = nn.Linear(width * self._joined_vectors, out, self.has_bias)
        self.lin_product = nn.Linear(width, out, self.has_bias) if self.aggregator == "bi-interaction" else None

    def _initialise(self) -> None:
        if self.transr is not None:
            self.transr.reset_parameters()
        self._initialise_linear(self.lin_product)

    @overload
    def forward(
        self, x: Features, edge_index: Edges, edge_type: OptTensor = None, return_attention_weights: Off = None
    ) -> Tensor: ...

    @overload
    def forward(
        self, x: Features, edge_index: Edges, edge_type: OptTensor = None, *, return_attention_weights: Literal[True]
    ) -> WithAttention: ...

    def forward(
        self, x: Features, edge_index: Edges, edge_type: OptTensor = None, return_attention_weights: bool | None = None
    ) -> Tensor | WithAttention:
        x_source, x_target, graph = self.prepare(x, edge_index, edge_type, self.num_relations)
        alpha = graph.adjacency.weight
        if self.takes_readable_path:
            given = None if alpha is None else graph.in_input_order(alpha)
            neighbourhood, alpha = self._readable(graph, x=(x_source, x_target), edge_weight=given)
        else:
            if alpha is None:
                alpha = edge_softmax(graph.adjacency, self._attention().attention_logits(x_source, x_target, graph))
            neighbourhood = aggregate(graph.adjacency, alpha, x_source).to(x_target.dtype)
        out = in_row_blocks(self.combine, x_target, neighbourhood)
        return self._with_attention(out, graph, alpha) if return_attention_weights else out

    def edge_update(
        self, x_i: Tensor, x_j: Tensor, edge_type: Tensor, index: Tensor, size_i: int, edge_weight: OptTensor = None
    ) -> Tensor:
        if edge_weight is not None:
            return edge_weight
        transr = self._attention()
        query = torch.tanh(transr.project(x_i, edge_type) + transr.relation.index_select(0, edge_type))
        return softmax((transr.project(x_j, edge_type) * query).sum(-1), index, num_nodes=size_i)

    def combine(self, x: Tensor, neighbourhood: Tensor) -> Tensor:
        joined = torch.cat([x, neighbourhood], 1) if self.aggregator == "graphsage" else x + neighbourhood
        out = leaky_relu_(self.lin(joined), SLOPE)
        if self.lin_product is not None:
            out = out + leaky_relu_(self.lin_product(x * neighbourhood), SLOPE)
        return dropout(out, self.dropout, self.training)

    def _attention(self) -> TransR:
        if self.transr is None:
            raise KgzooError("This layer has no attention. Give it num_relations, or pass graph.with_weights(...).")
        return self.transr
