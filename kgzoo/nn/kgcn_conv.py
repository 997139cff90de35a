"""The layer of KGCN and KGNN-LS, whose attention depends on the user."""

from typing import Any, Literal, overload

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch_geometric.typing import OptTensor
from torch_geometric.utils import softmax

from kgzoo.checks import require_choice
from kgzoo.errors import KgzooError
from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.lazy_widths import Widths
from kgzoo.nn.relational_conv import Edges, Features, Off, WithAttention
from kgzoo.nn.weighted_sum_conv import WeightedSumConv
from kgzoo.ops import aggregate, edge_dot, edge_softmax
from kgzoo.ops.tanh import tanh

Aggregator = Literal["sum", "concat", "neighbor"]
Activation = Literal["relu", "tanh", "none"]


class KGCNConv(WeightedSumConv):
    """The layer from Wang et al., "Knowledge Graph Convolutional Networks for Recommender Systems" (WWW 2019).

    For a user u, an edge from j to i under relation r weighs by how much u cares about r:

        π(j → i) = softmax of uᵀr over the edges into i
        n_i      = Σ π(j → i) e_j

        sum       σ(W (e_i + n_i))
        concat    σ(W (e_i ‖ n_i))
        neighbor  σ(W n_i)

    A node without edges has n = 0. To run many users over one graph, use `kgzoo.nn.RelationSummary`.

    Args:
        in_channels: Width of the input features, or -1 to take it from the first input. With a pair of widths, a
            linear map first takes the sources to the targets' width.
        out_channels: Width of the output features.
        num_relations: Number of relations.
        aggregator: How a node is combined with its neighbourhood.
        user_channels: Width of the user and relation vectors. By default that of the targets.
        activation: σ. The paper has `relu` between hops and `tanh` after the last.
        bias: Add a bias after W.
        **kwargs: Passed to `MessagePassing`.

    Shapes:
        x [nodes, in_channels], or a pair for (sources, targets); edge_index [2, edges]; edge_type [edges];
        user [user_channels] for the whole graph, or [targets, user_channels] for a batch of users' subgraphs.
        Returns [targets, out_channels], and with `return_attention_weights` also (edge_index, π [edges]).
    """

    num_relations: int

    def __init__(
        self,
        in_channels: Widths,
        out_channels: int,
        num_relations: int,
        aggregator: Aggregator = "sum",
        user_channels: int | None = None,
        activation: Activation = "relu",
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_choice(Aggregator, aggregator=aggregator)
        require_choice(Activation, activation=activation)
        self.out_channels, self.num_relations, self.aggregator = out_channels, num_relations, aggregator
        self.activation, self._user_channels, self.has_bias = activation, user_channels, bias
        self._set_widths(in_channels)

    def _build(self, *widths: int) -> None:
        width = self._build_lin_source(*widths)
        self.user_channels = self._user_channels or width
        self.relation = nn.Parameter(torch.empty(self.num_relations, self.user_channels))
        self.lin = nn.Linear(width * self._joined_vectors, self.out_channels, self.has_bias)

    def _initialise(self) -> None:
        nn.init.xavier_uniform_(self.relation)
        self._initialise_linear()

    @overload
    def forward(
        self,
        x: Features,
        edge_index: Edges,
        edge_type: OptTensor = None,
        user: OptTensor = None,
        return_attention_weights: Off = None,
    ) -> Tensor: ...

    @overload
    def forward(
        self,
        x: Features,
        edge_index: Edges,
        edge_type: OptTensor = None,
        user: OptTensor = None,
        *,
        return_attention_weights: Literal[True],
    ) -> WithAttention: ...

    def forward(
        self,
        x: Features,
        edge_index: Edges,
        edge_type: OptTensor = None,
        user: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Tensor | WithAttention:
        x_source, x_target, graph = self.prepare(x, edge_index, edge_type, self.num_relations)
        shapes = [self.user_channels], [len(x_target), self.user_channels]
        if user is None or list(user.shape) not in shapes:
            found = None if user is None else list(user.shape)
            raise KgzooError(f"user must have the shape {shapes[0]}, or {shapes[1]} for one a target, not {found}.")
        if self.takes_readable_path:
            neighbourhood, alpha = self._readable(graph, x=(x_source, x_target), user=(None, user.expand(shapes[1])))
        else:
            alpha = edge_softmax(graph.adjacency, self._logits(user, graph))
            neighbourhood = aggregate(graph.adjacency, alpha, x_source).to(x_target.dtype)
        out = self.activate(self.combine(x_target, neighbourhood))
        return self._with_attention(out, graph, alpha) if return_attention_weights else out

    def edge_update(self, user_i: Tensor, edge_type: Tensor, index: Tensor, size_i: int) -> Tensor:
        return softmax((user_i * self.relation.index_select(0, edge_type)).sum(-1), index, num_nodes=size_i)

    def combine(self, x: Tensor, neighbourhood: Tensor) -> Tensor:
        if self.aggregator == "concat":
            return self.lin(torch.cat([x, neighbourhood], 1))
        return self.lin(x + neighbourhood if self.aggregator == "sum" else neighbourhood)

    def own_part(self, x: Tensor) -> Tensor:
        """`combine` is linear: it equals this part plus `neighbour_part`."""
        kept = torch.zeros_like(x) if self.aggregator == "neighbor" else x
        return linear(kept, self.lin.weight[:, : x.size(-1)], self.lin.bias)

    def neighbour_part(self, neighbourhood: Tensor) -> Tensor:
        return linear(neighbourhood, self.lin.weight[:, -neighbourhood.size(-1) :])

    def activate(self, x: Tensor) -> Tensor:
        if self.activation == "none":
            return x
        return x.relu() if self.activation == "relu" else tanh(x)

    def _logits(self, user: Tensor, graph: PreparedGraph) -> Tensor:
        if user.dim() == 1:
            return (self.relation @ user).index_select(0, graph.edge_type)
        return edge_dot(graph.by_relation, user, self.relation[: graph.num_relations])
