"""A graph that is checked and sorted once, and that layers take in place of `edge_index`."""

import copy
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from kgzoo.errors import KgzooError
from kgzoo.nn.indices import as_indices, index_bound
from kgzoo.ops import Adjacency, Movable, edge_sum
from kgzoo.ops.adjacency import inverse_permutation, offsets, sort_keys
from kgzoo.ops.branches import Branches


class RelationGroups(Movable):
    """Edges grouped by their (relation, target) pair. Pairs are ordered by relation, then by target.

    Attributes:
        adjacency: One row for each distinct pair, holding the sources of its edges.
        targets: The target of each pair.
        relations: The relation of each pair.
        positions: Where each edge of the graph lies in `adjacency`.
    """

    def __init__(self, graph: PreparedGraph) -> None:
        edges = graph.adjacency
        order, _ = sort_keys(graph.edge_type, graph.num_relations)
        keys = edges.targets.add(graph.edge_type, alpha=edges.num_targets).index_select(0, order)
        keys, counts = keys.unique_consecutive(return_counts=True)
        self.adjacency = Adjacency(offsets(counts), edges.sources.index_select(0, order), edges.num_sources)
        self.targets, self.relations = keys % max(1, edges.num_targets), keys // max(1, edges.num_targets)
        self.positions = inverse_permutation(order, torch.int32 if len(order) < 2**31 else None)


class Block(NamedTuple):
    """The edges into some targets, as a bipartite graph. Its sources are `nodes`, the targets among them `own`."""

    graph: PreparedGraph
    nodes: Tensor
    own: Tensor
    edges: Tensor
    """The position of each of its edges among the sorted edges of the whole graph."""


class PreparedGraph(Movable):
    """Typed edges, checked and sorted by target. Prepare a graph once if you pass it to layers more than once.

    Args:
        edge_index: [2, edges] integers. Messages flow from the first row to the second.
        edge_type: [edges] integers, the relation of each edge.
        size: The number of nodes, or of (sources, targets) in a bipartite graph. By default the highest index + 1.
        num_relations: By default the highest relation + 1.

    Attributes:
        adjacency: The sorted edges.
        edge_type: Their relations, in sorted order.
        order: The input position of each sorted edge.
    """

    def __init__(
        self,
        edge_index: Tensor,
        edge_type: Tensor,
        size: int | tuple[int, int] | None = None,
        num_relations: int | None = None,
    ) -> None:
        edge_index, edge_type = as_indices("edge_index", edge_index), as_indices("edge_type", edge_type)
        if edge_index.dim() != 2 or len(edge_index) != 2:
            raise KgzooError(f"edge_index must have the shape [2, edges], not {list(edge_index.shape)}.")
        if edge_type.shape != edge_index.shape[1:]:
            raise KgzooError(
                f"edge_type must have the shape [{edge_index.size(1)}], one for each edge, not {list(edge_type.shape)}."
            )
        if size is None:
            size = index_bound("edge_index", edge_index, None, "nodes")
        num_sources, num_targets = (size, size) if isinstance(size, int) else size
        index_bound("edge_index[0]", edge_index[0], num_sources, "source nodes")
        index_bound("edge_index[1]", edge_index[1], num_targets, "target nodes")
        self.num_relations = index_bound("edge_type", edge_type, num_relations, "relations")
        self.adjacency, self.order = Adjacency.sort(edge_index[0], edge_index[1], num_sources, num_targets)
        self.edge_type = edge_type.index_select(0, self.order)

    @property
    def size(self) -> tuple[int, int]:
        return self.adjacency.num_sources, self.adjacency.num_targets

    @property
    def edge_index(self) -> Tensor:
        """The edges in input order."""
        return self.in_input_order(torch.stack([self.adjacency.sources, self.adjacency.targets], 1)).T

    @cached_property
    @torch.inference_mode(False)  # Kept, so it may serve training later.
    def groups(self) -> RelationGroups:
        return RelationGroups(self)

    @cached_property
    @torch.inference_mode(False)
    def by_relation(self) -> Adjacency:
        """The sorted edges, each with its relation as its source."""
        return Adjacency(self.adjacency.ptr, self.edge_type, self.num_relations)

    @cached_property
    @torch.inference_mode(False)
    def branches(self) -> Branches:
        """The edges out of each node, for a `Frontier`."""
        edges = self.adjacency
        return Branches.of(edges.sources, self.edge_type, edges.targets, max(self.size), max(1, self.num_relations))

    def in_input_order(self, values: Tensor) -> Tensor:
        """Reorder values of the sorted edges to match the `edge_index` that was given."""
        return values.index_select(0, inverse_permutation(self.order))

    def with_weights(self, weight: Tensor) -> PreparedGraph:
        """The same graph with a weight for each sorted edge. `KGATConv` then uses these in place of its attention."""
        if weight.shape != self.edge_type.shape:
            raise KgzooError(f"The weights must have the shape {list(self.edge_type.shape)}, not {list(weight.shape)}.")
        twin = copy.copy(self)
        twin.adjacency = self.adjacency.weighted(weight)
        return twin

    def block(self, targets: Tensor, neighbours: int | None = None, repeat: bool = True) -> Block:
        """All that one layer needs to update `targets`: every edge into them, or `neighbours` random ones each."""
        ptr, edges = self.adjacency.edges_into(targets, neighbours, repeat)
        sources = self.adjacency.sources.index_select(0, edges)
        needed = torch.zeros(max(self.size), dtype=torch.bool, device=ptr.device)
        needed.index_fill_(0, sources, True).index_fill_(0, targets, True)
        nodes, renumbered = needed.nonzero().flatten(), needed.cumsum(0) - 1
        part = PreparedGraph.__new__(PreparedGraph)
        part.adjacency = Adjacency(ptr, renumbered.index_select(0, sources), len(nodes))
        part.edge_type, part.num_relations = self.edge_type.index_select(0, edges), self.num_relations
        part.order = torch.arange(len(edges), device=ptr.device)
        if self.adjacency.weight is not None:
            weight = self.adjacency.weight.index_select(0, edges)
            if neighbours is not None:
                whole = edge_sum(self.adjacency, self.adjacency.weight).index_select(0, targets)
                scale = whole / edge_sum(part.adjacency, weight).clamp(min=torch.finfo(whole.dtype).eps)
                weight = weight * scale.index_select(0, part.adjacency.targets)
            part = part.with_weights(weight)
        return Block(part, nodes, renumbered.index_select(0, targets), edges)

    def __repr__(self) -> str:
        return f"PreparedGraph(size={self.size}, edges={self.adjacency.num_edges}, relations={self.num_relations})"
