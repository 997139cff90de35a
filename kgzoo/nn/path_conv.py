"""The layer of the path models."""

from typing import Any, Literal, overload

import torch
from torch import Tensor, nn
from torch_geometric.typing import OptTensor

from kgzoo.checks import require_positive
from kgzoo.errors import KgzooError
from kgzoo.nn.frontier import Frontier, Hop
from kgzoo.nn.indices import as_indices, index_bound
from kgzoo.nn.lazy_widths import Widths
from kgzoo.nn.relational_conv import Edges, Features, Off, RelationalConv, WithAttention
from kgzoo.ops.adjacency import ranges, starts_in
from kgzoo.ops.dispatch import uncompiled
from kgzoo.ops.frontier import Selection, select, totals
from kgzoo.ops.paths import (
    LARGEST_LOGIT,
    LEAST_FLOW,
    node_update,
    normalise_weights,
    row_products,
    sum_at,
    sum_messages,
    weigh_halves,
)


class PathConv(RelationalConv):
    """Passes a query's state outward along the edges that the query attends to.

    It follows NBFNet (Zhu et al., NeurIPS 2021) in its messages, RED-GNN (Zhang and Yao, WWW 2022) in its gates, and
    A*Net (Zhu et al., NeurIPS 2023) and AdaProp (Zhang et al., KDD 2023) in keeping to a frontier.

    Each node u holds some *flow* f_u, the chance that a walk from the query stands there. For an edge from u to v,
    one of the n that leave u under the relation r, and a query q:

        k     = x_u + W_k q
        π     = softmax of k · a_r + c log n over the relations that leave u
        p     = f_u π / n                   the edge's flow, and f_v = Σ p
        g     = σ(k · b_r + c′ log n)       its gate, and G_v = Σ g
        m_v   = Σ [g / √(1 + G_v) ‖ p / f_v] ⊙ x_u ⊙ e_r
        out_v = ReLU(LayerNorm(W [m_v ‖ x_v ‖ 2 + 0.3 log f_v ‖ log(1 + G_v)] + W_q q))

    So the first half of the channels counts paths, and the second is a mean under the attention p / f_v.

    `follow` chooses edges within a budget, and returns a `Hop` to pass in place of `edge_index`. Given plain edges,
    the layer uses all of them, and each source has a flow of 1.

    Args:
        in_channels: Width of the input features, a pair for (sources, targets), or -1 for that of the first input.
        out_channels: Width of the output features.
        num_relations: Number of relations.
        query_channels: Width of a query. By default `out_channels`.
        attention: With false, all of a node's edges get the same flow, and every gate is 1.
        **kwargs: Passed to `MessagePassing`.

    Shapes:
        x [nodes, in_channels], or a pair for (sources, targets); edge_index [2, edges]; edge_type [edges];
        query [query_channels], or [queries, query_channels] with a `Hop` or with `batch` [nodes], each node's query.
        Returns [targets, out_channels], and with `return_attention_weights` also (edge_index, p / f_v [edges]).
    """

    def __init__(
        self,
        in_channels: Widths,
        out_channels: int,
        num_relations: int,
        query_channels: int | None = None,
        attention: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_positive(out_channels=out_channels, num_relations=num_relations, query_channels=query_channels)
        self.out_channels, self.num_relations, self.attention = out_channels, num_relations, attention
        self.query_channels = query_channels or out_channels
        self._set_widths(in_channels)

    def _build(self, *widths: int) -> None:
        source, target = self._by_flow(*widths)
        self.relation = nn.Parameter(torch.empty(self.num_relations, source))
        if self.attention:
            self.att = nn.Parameter(torch.empty(self.num_relations, 2, source))
            self.lin_key, self.lin_size = nn.Linear(self.query_channels, source), nn.Linear(1, 2, bias=False)
        self.lin = nn.Linear(source + target + 2, self.out_channels, bias=False)
        self.lin_query, self.norm = nn.Linear(self.query_channels, self.out_channels), nn.LayerNorm(self.out_channels)

    @torch.no_grad()
    def _initialise(self) -> None:
        for module in (self.lin, self.lin_query, self.norm):
            module.reset_parameters()
        self.relation.normal_()
        if self.attention:
            self.lin_key.reset_parameters()
            self.att.normal_(std=0.02)
            # The walk starts between equal relations and equal edges, and the gates start lower for large branches.
            self.lin_size.weight.copy_(torch.tensor([[0.3], [-0.3]]))

    def _saved_widths(self, columns: Any) -> tuple[int, int]:
        return self._by_flow(columns("relation"), columns("lin.weight") - columns("relation") - 2)

    def follow(self, x: Tensor, frontier: Frontier, query: Tensor) -> Hop:
        """Choose the edges out of a frontier, whose rows have the features `x`."""
        graph, budget = frontier.graph, frontier.budget
        self._check_frontier(x, frontier)
        starts, stops = (graph.of_nodes.ptr.gather(0, frontier.nodes + end) for end in (0, 1))
        is_sender, sizes = frontier.ranks < budget.senders, stops - starts
        count, offers = totals(is_sender, sizes * is_sender)
        senders = is_sender.nonzero_static(size=count).flatten()
        starts, sizes, batch, flow = (
            part.gather(0, senders) for part in (starts, sizes, frontier.batch, frontier.flow)
        )
        ptr, offered = ranges(starts, sizes, offers)
        rows = torch.repeat_interleave(sizes, output_size=offers)
        relations, log_sizes = graph.of_nodes.sources.gather(0, offered).long(), graph.log_sizes.gather(0, offered)
        queries = self._queries(query, frontier.num_queries)
        gates, flows = self._attend(x.index_select(0, senders), flow, queries, batch, rows, relations, log_sizes)
        ptr = ptr[starts_in(batch, frontier.num_queries)]
        edges = select(graph.edges, offered, flows, ptr, budget.edges, budget.nodes)
        flow = sum_at(flows.gather(0, edges.branches), edges.targets, len(edges.nodes))
        reached = frontier._replace(nodes=edges.nodes, batch=edges.batch, ranks=edges.ranks, flow=flow)
        return Hop(senders.gather(0, rows), relations, gates, flows, edges, reached, len(x))

    @overload
    def forward(
        self,
        x: Features,
        edge_index: Edges | Hop,
        edge_type: OptTensor = None,
        query: OptTensor = None,
        batch: OptTensor = None,
        return_attention_weights: Off = None,
    ) -> Tensor: ...

    @overload
    def forward(
        self,
        x: Features,
        edge_index: Edges | Hop,
        edge_type: OptTensor = None,
        query: OptTensor = None,
        batch: OptTensor = None,
        *,
        return_attention_weights: Literal[True],
    ) -> WithAttention: ...

    def forward(
        self,
        x: Features,
        edge_index: Edges | Hop,
        edge_type: OptTensor = None,
        query: OptTensor = None,
        batch: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Tensor | WithAttention:
        x_source, x_target, queries, hop = self._inputs(x, edge_index, edge_type, query, batch)
        edges = hop.edges
        if self.takes_readable_path or return_attention_weights:
            gates, flows = hop.gates.gather(0, edges.branches), hop.flows.gather(0, edges.branches)
            gates, alpha, masses, arrived = normalise_weights(gates, flows, edges.targets, len(x_target))
        if self.takes_readable_path:
            inputs = {"x": (x_source, x_target), "edge_type": hop.edge_type}
            alpha = self.edge_updater(hop.edge_index, share=alpha, **inputs)
            messages = self.propagate(hop.edge_index, alpha=alpha, gate=gates, **inputs)
        else:
            messages, masses, arrived = sum_messages(x_source, self.relation, *hop[:4], edges)
        features = torch.stack([2 + 0.3 * arrived.clamp(min=LEAST_FLOW).log(), masses.log1p()])
        out = node_update(
            messages, x_target, features, self.lin_query(queries), edges.batch, self.lin.weight, self.norm
        )
        if return_attention_weights:
            return out, (hop.edge_index.flip(0) if self.reverse_edges else hop.edge_index, alpha)
        return out

    def edge_update(self, share: Tensor) -> Tensor:
        """`share` is each edge's share of the flow into its target."""
        return share

    def message(self, x_j: Tensor, edge_type: Tensor, alpha: Tensor, gate: Tensor) -> Tensor:
        return weigh_halves(x_j * self.relation.index_select(0, edge_type), gate, alpha)

    def _attend(
        self, x: Tensor, flow: Tensor, queries: Tensor, batch: Tensor, rows: Tensor, relations: Tensor, sizes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The gate and the flow of each edge of each branch. It leaves one of the `rows`, and `sizes` are log n."""
        sizes = sizes.to(self.relation.dtype)
        if self.attention:
            keys = x + self.lin_key(queries).index_select(0, batch)
            walk, gates = row_products(keys, rows, self.att, relations).addcmul(self.lin_size.weight, sizes)
            # Clipping costs fewer passes than subtracting each node's largest logit.
            walk, gates = walk.clamp(-LARGEST_LOGIT, LARGEST_LOGIT).exp(), gates.sigmoid()
        else:
            walk, gates = sizes.exp(), torch.ones_like(sizes)
        sums = sum_at(walk, rows, len(x)).clamp(min=LEAST_FLOW)
        return gates, (flow / sums).gather(0, rows) * walk * sizes.neg().exp() + LEAST_FLOW

    @uncompiled
    def _inputs(
        self, x: Features, edges: Edges | Hop, edge_type: OptTensor, query: OptTensor, batch: OptTensor
    ) -> tuple[Tensor, Tensor, Tensor, Hop]:
        """The checked features of the sources and the targets, the queries, and the edges as a `Hop`."""
        if isinstance(edges, Hop):
            self._check_relations(edges.frontier)
            pair = (x, x) if isinstance(x, Tensor) else x
            self._check_features(*pair)
            if (found := tuple(map(len, pair))) != (size := (edges.num_sources, len(edges.edges.nodes))):
                raise KgzooError(f"This hop leads from {size[0]} rows to {size[1]}, so x must be such a pair: {found}.")
            return *pair, self._queries(query, edges.frontier.num_queries), edges
        x_source, x_target, graph = self.prepare(x, edges, edge_type, self.num_relations)
        queries = self._queries(query, 1 if batch is None else None)
        if batch is None:
            source_batch, batch = (graph.order.new_zeros(len(part)) for part in (x_source, x_target))
        else:
            source_batch = batch = as_indices("batch", batch)
            if not batch.shape == x_source.shape[:1] == x_target.shape[:1]:
                raise KgzooError(f"batch must give the query of each of x's {len(x_source)} rows, in both its parts.")
            index_bound("batch", batch, len(queries), "queries")
        (sources, targets), count = graph.edge_index, self.num_relations
        keys = sources * count + graph.in_input_order(graph.edge_type)
        keys, branches, sizes = keys.unique(return_inverse=True, return_counts=True)
        rows, relations, flow = keys // count, keys % count, self.relation.new_ones(len(x_source))
        weights = self._attend(x_source, flow, queries, source_batch, rows, relations, sizes.to(flow.dtype).log())
        selection = Selection(branches, targets, keys.new_tensor([0, len(targets)]), batch, batch, batch)
        return x_source, x_target, queries, Hop(rows, relations, *weights, selection, None, len(x_source))  # type: ignore[arg-type]

    def _queries(self, query: OptTensor, count: int | None) -> Tensor:
        queries = query[None] if isinstance(query, Tensor) and query.dim() == 1 else query
        if not isinstance(queries, Tensor) or queries.shape != (count or len(queries), self.query_channels):
            found = list(query.shape) if isinstance(query, Tensor) else query
            raise KgzooError(f"query must have the shape [{count or 'queries'}, {self.query_channels}], not {found}.")
        return queries

    def _check_frontier(self, x: Tensor, frontier: Frontier) -> None:
        if self.reverse_edges:
            raise KgzooError("flow='target_to_source' needs a plain edge_index. Turn the graph round instead.")
        if -1 in self.widths and x.dim() == 2:  # Unless they are given, the targets are as wide as the sources.
            self._check_features(x, x.new_empty(0, x.size(1) if self.widths[1] == -1 else self.widths[1]))
        if x.shape != (shape := (len(frontier.nodes), self.widths[0])):
            raise KgzooError(f"x must have the shape {list(shape)}, a row for each node of the frontier.")
        self._check_relations(frontier)

    def _check_relations(self, frontier: Frontier) -> None:
        if (count := frontier.graph.num_relations) > self.num_relations:
            raise KgzooError(f"The graph has {count} relations, but the layer has {self.num_relations}.")
