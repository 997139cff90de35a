"""The attention layer of KBGAT."""

from collections.abc import Callable
from typing import Any, Literal, overload

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, leaky_relu, linear
from torch_geometric.typing import OptTensor
from torch_geometric.utils import softmax

from kgzoo.errors import KgzooError
from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.lazy_widths import Widths
from kgzoo.nn.relational_conv import SLOPE, Edges, Features, Off, RelationalConv, WithAttention
from kgzoo.ops import aggregate, dropout, edge_softmax, edge_sum


class KBGATConv(RelationalConv):
    """The layer from Nathani et al., "Learning Attention-based Embeddings for Relation Prediction in Knowledge Graphs"
    (ACL 2019). For an edge from j to i under relation k, each head computes

        c    = W₁ [h_i ‖ h_j ‖ g_k]
        α    = softmax of LeakyReLU(w₂ᵀ c) over the edges into i
        h′_i = ELU(Σ α c)

    A node without edges gets zeros. For a two-hop edge, add a row to `relation_embeddings` with the sum of its two.

    Args:
        in_channels: Width of the node features, or a pair for (sources, targets). -1 takes it from the first input.
        out_channels: Width of each head.
        relation_channels: Width of the relation embeddings.
        heads: Number of attention heads.
        concat: Concatenate the heads. Otherwise they are averaged before the ELU.
        dropout: Share of the attention weights to drop in training.
        **kwargs: Passed to `MessagePassing`.

    Shapes:
        x [nodes, in_channels], or a pair for (sources, targets); edge_index [2, edges]; edge_type [edges];
        relation_embeddings [relations, relation_channels]; hidden [edges], True for edges to treat as absent.
        Returns [targets, heads · out_channels], or [targets, out_channels] without `concat`, and with
        `return_attention_weights` also (edge_index, α [edges, heads]).
    """

    def __init__(
        self,
        in_channels: Widths,
        out_channels: int,
        relation_channels: int,
        heads: int = 2,
        concat: bool = True,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if min(out_channels, relation_channels, heads) < 1:
            raise KgzooError("out_channels, relation_channels and heads must each be at least 1.")
        self.out_channels, self.relation_channels = out_channels, relation_channels
        self.heads, self.concat, self.dropout = heads, concat, dropout
        self._set_widths(in_channels)

    def _build(self, *widths: int) -> None:
        (source, target), rows = self._by_flow(*widths), self.heads * self.out_channels
        # The three blocks of W₁'s columns, with the heads stacked.
        self.target_weight = nn.Parameter(torch.empty(rows, target))
        self.source_weight = nn.Parameter(torch.empty(rows, source))
        self.relation_weight = nn.Parameter(torch.empty(rows, self.relation_channels))
        self.att = nn.Parameter(torch.empty(self.heads, self.out_channels))

    def _initialise(self) -> None:
        bound = (6 / (sum(self.widths) + self.relation_channels + self.out_channels)) ** 0.5
        for block in (self.target_weight, self.source_weight, self.relation_weight):
            nn.init.uniform_(block, -bound, bound)
        nn.init.xavier_uniform_(self.att)

    def _saved_widths(self, columns: Callable[[str], int]) -> tuple[int, int]:
        return self._by_flow(columns("source_weight"), columns("target_weight"))

    @overload
    def forward(
        self,
        x: Features,
        edge_index: Edges,
        edge_type: OptTensor = None,
        relation_embeddings: OptTensor = None,
        return_attention_weights: Off = None,
        hidden: OptTensor = None,
    ) -> Tensor: ...

    @overload
    def forward(
        self,
        x: Features,
        edge_index: Edges,
        edge_type: OptTensor = None,
        relation_embeddings: OptTensor = None,
        *,
        return_attention_weights: Literal[True],
        hidden: OptTensor = None,
    ) -> WithAttention: ...

    def forward(
        self,
        x: Features,
        edge_index: Edges,
        edge_type: OptTensor = None,
        relation_embeddings: OptTensor = None,
        return_attention_weights: bool | None = None,
        hidden: OptTensor = None,
    ) -> Tensor | WithAttention:
        relations = relation_embeddings
        if relations is None or relations.dim() != 2 or relations.size(1) != self.relation_channels:
            found = None if relations is None else list(relations.shape)
            raise KgzooError(
                f"relation_embeddings must have the shape [relations, {self.relation_channels}], not {found}."
            )
        x_source, x_target, graph = self.prepare(x, edge_index, edge_type, len(relations))
        if hidden is not None and (hidden.shape != graph.edge_type.shape or hidden.dtype != torch.bool):
            raise KgzooError(f"hidden must hold one boolean for each of the {len(graph.edge_type)} edges.")
        if self.takes_readable_path:
            g = relations.index_select(0, graph.in_input_order(graph.edge_type))
            hidden = torch.zeros_like(graph.edge_type, dtype=torch.bool) if hidden is None else hidden
            out, alpha = self._readable(graph, x=(x_source, x_target), g=g, hidden=hidden)
        else:
            out, alpha = self._fused(x_source, x_target, relations, graph, hidden)
        out = elu(out.flatten(1) if self.concat or self.heads == 1 else out.mean(1))
        return self._with_attention(out, graph, alpha) if return_attention_weights else out

    def edge_update(self, x_i: Tensor, x_j: Tensor, g: Tensor, hidden: Tensor, index: Tensor, size_i: int) -> Tensor:
        logits = leaky_relu((self._contents(x_i, x_j, g) * self.att).sum(-1), SLOPE)
        logits = logits.masked_fill(hidden[:, None], torch.finfo(logits.dtype).min)
        return dropout(softmax(logits, index, num_nodes=size_i) * ~hidden[:, None], self.dropout, self.training)

    def message(self, x_i: Tensor, x_j: Tensor, g: Tensor, alpha: Tensor) -> Tensor:
        return alpha[:, :, None] * self._contents(x_i, x_j, g)

    def _contents(self, x_i: Tensor, x_j: Tensor, g: Tensor) -> Tensor:
        weight = torch.cat([self.target_weight, self.source_weight, self.relation_weight], 1)
        return linear(torch.cat([x_i, x_j, g], 1), weight).unflatten(1, (self.heads, self.out_channels))

    def _fused(
        self, x_source: Tensor, x_target: Tensor, relations: Tensor, graph: PreparedGraph, hidden: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """c is a sum of a target's, a source's and a relation's part, each projected once and not once an edge."""
        inputs = (x_target, self.target_weight), (x_source, self.source_weight), (relations, self.relation_weight)
        of_target, of_source, of_relation = (
            linear(rows, (self.att[:, :, None] * weight.view(*self.att.shape, -1)).sum(1)) for rows, weight in inputs
        )
        edges = graph.adjacency
        logits = of_target.index_select(0, edges.targets) + of_source.index_select(0, edges.sources)
        logits = leaky_relu(logits + of_relation.index_select(0, graph.edge_type), SLOPE)
        if hidden is not None:
            logits = logits.masked_fill(hidden.index_select(0, graph.order)[:, None], -torch.inf)
        alpha = dropout(edge_softmax(edges, logits), self.dropout, self.training)
        # Without dropout a target's weights add up to a constant, whose gradient can be spared.
        totals = edge_sum(edges, alpha if self.training and self.dropout else alpha.detach())
        relations, heads = relations[: graph.num_relations], []
        by_head = (weight.chunk(self.heads) for _, weight in inputs)
        for weight, total, to_target, to_source, to_relation in zip(alpha.T, totals.T, *by_head, strict=True):
            sums = aggregate(edges, weight, sources := linear(x_source, to_source))
            sums = sums + aggregate(graph.by_relation, weight, linear(relations, to_relation))
            heads.append(torch.addcmul(sums, total[:, None], linear(x_target, to_target)).to(sources.dtype))
        return torch.stack(heads, 1), alpha

    def __repr__(self) -> str:
        widths = f"{self.in_channels}, {self.out_channels}, {self.relation_channels}"
        return f"{type(self).__name__}({widths}, heads={self.heads})"
