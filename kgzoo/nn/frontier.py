"""Where a batch of queries stands in a graph, and one step from there."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from kgzoo.checks import require_positive
from kgzoo.errors import KgzooError
from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.indices import as_indices, index_bound
from kgzoo.ops.branches import Branches
from kgzoo.ops.frontier import Selection


class Budget(NamedTuple):
    """What one query may spend in one layer.

    Attributes:
        senders: The nodes with the most flow, whose edges are considered.
        edges: The edges with the most flow among those, which are followed.
        nodes: The nodes that get the most flow along them. Only these get messages, and make the next frontier.
    """

    senders: int = 128
    edges: int = 4096
    nodes: int = 256


class Frontier(NamedTuple):
    """The nodes that each query of a batch has just reached. Make the first with `start`.

    Attributes:
        nodes: Nodes of the graph, query after query.
        batch: The query of each.
        ranks: Its position among that query's nodes, which are ordered by flow.
        flow: The chance that the query's walk stands there.
    """

    graph: Branches
    budget: Budget
    nodes: Tensor
    batch: Tensor
    ranks: Tensor
    flow: Tensor
    num_queries: int

    @classmethod
    def start(cls, graph: PreparedGraph | Branches, anchors: Tensor, budget: Budget | None = None) -> Self:
        """One query for each of the `anchors`, with all its flow at that node."""
        if isinstance(graph, PreparedGraph):
            graph = graph.branches
        anchors, budget = as_indices("anchors", anchors), budget or Budget()
        if anchors.dim() != 1:
            raise KgzooError(f"anchors must have the shape [queries], not {list(anchors.shape)}.")
        index_bound("anchors", anchors, graph.num_nodes, "nodes")
        require_positive(**budget._asdict())
        batch, flow = torch.arange(len(anchors), device=anchors.device), graph.log_degrees.new_ones(len(anchors))
        return cls(graph, budget, anchors, batch, torch.zeros_like(batch), flow, len(anchors))


class Hop(NamedTuple):
    """The edges that a layer follows, from the rows of one frontier to those of the next.

    Attributes:
        sources: The row that each branch leaves. The next three also have one entry a branch.
        flows: The flow along each single edge of the branch.
        edges: The edges that were kept.
        frontier: Where they lead.
    """

    sources: Tensor
    relations: Tensor
    gates: Tensor
    flows: Tensor
    edges: Selection
    frontier: Frontier
    num_sources: int

    @property
    def edge_index(self) -> Tensor:
        return torch.stack([self.sources[self.edges.branches], self.edges.targets])

    @property
    def edge_type(self) -> Tensor:
        return self.relations[self.edges.branches]

    @property
    def shares(self) -> Tensor:
        """Each edge's share of the flow into its target."""
        return self.flows[self.edges.branches] / self.frontier.flow[self.edges.targets]
