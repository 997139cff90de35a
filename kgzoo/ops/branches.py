"""A graph arranged for walking out of a few of its nodes."""

from functools import cached_property

import torch
from torch import Tensor

from kgzoo.errors import KgzooError
from kgzoo.ops.adjacency import Adjacency, Movable, inverse_permutation, offsets, sorted_set


class Branches(Movable):
    """A *branch* is the edges that leave one node under one relation. They all carry the same message.

    Indices are trusted, and an edge that is given twice counts once.

    Attributes:
        of_nodes: Each node's branches, with their relations as `sources`.
        edges: Each branch's edges, with the nodes that they lead to as `sources`. The best connected come first, so a
            budget that cuts a branch short cuts all branches alike, and their paths still meet.
    """

    def __init__(self, sources: Tensor, relations: Tensor, targets: Tensor, num_nodes: int, num_relations: int) -> None:
        if num_nodes**2 * num_relations >= 2**63:
            raise KgzooError(f"{num_nodes:,} nodes with {num_relations:,} relations are too many to number each edge.")
        self.num_nodes, self.num_relations = num_nodes, num_relations
        by_degree = torch.bincount(targets, minlength=num_nodes).argsort(descending=True, stable=True)
        self._degree_ranks = inverse_permutation(by_degree)
        self._edge_keys = sorted_set(self._edge_key(sources, relations, targets))
        self._keys, sizes = (self._edge_keys // num_nodes).unique_consecutive(return_counts=True)
        self.edges = Adjacency(offsets(sizes), by_degree.index_select(0, self._edge_keys % num_nodes), num_nodes)
        counts = torch.bincount(self._keys // num_relations, minlength=num_nodes)
        self.of_nodes = Adjacency(offsets(counts), self._keys % num_relations, num_relations)
        self.log_sizes = sizes.float().log()
        self.log_degrees = self.edges.ptr.index_select(0, self.of_nodes.ptr).diff().float().log1p()

    def has_edges(self, sources: Tensor, relations: Tensor, targets: Tensor) -> Tensor:
        """The three broadcast."""
        return _search(self._edge_keys, self._edge_key(sources, relations, targets))[1]

    def locate(self, sources: Tensor, relations: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The branch and the position among `edges` of edges that the graph has."""
        edges = _search(self._edge_keys, self._edge_key(sources, relations, targets))[0]
        return _search(self._keys, sources * self.num_relations + relations)[0], edges

    def counts(self, nodes: Tensor, relations: Tensor) -> Tensor:
        """How many edges leave each node under its relation. The two broadcast."""
        branches, found = _search(self._keys, nodes * self.num_relations + relations)
        return self._sizes.take(branches) * found

    def all_counts(self, relations: Tensor) -> Tensor:
        """`counts` of all nodes, as [relations, nodes]."""
        by_relation, order = self.of_nodes.transposed
        ptr, found = by_relation.edges_into(relations)
        counts = self._sizes.new_zeros(len(relations), self.num_nodes)
        counts[torch.repeat_interleave(ptr.diff()), by_relation.sources[found]] = self._sizes[order[found]]
        return counts

    def targets_of(self, nodes: Tensor, relations: Tensor) -> tuple[Tensor, Tensor]:
        """For each edge that leaves a node under its relation: that node's position, and where the edge leads."""
        branches, found = _search(self._keys, nodes * self.num_relations + relations)
        asked = found.nonzero().flatten()
        edges = self.edges.select(branches[asked])
        return asked[edges.targets], edges.sources

    @cached_property
    @torch.inference_mode(False)  # Kept, so it may serve training later.
    def _sizes(self) -> Tensor:
        return torch.cat([self.edges.degrees, self._keys.new_zeros(1)]).float()

    def _edge_key(self, sources: Tensor, relations: Tensor, targets: Tensor) -> Tensor:
        return (sources * self.num_relations + relations) * self.num_nodes + self._degree_ranks.take(targets)


def _search(rising: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where each wanted key lies, and whether it is there."""
    found = torch.searchsorted(rising, wanted).clamp_(max=max(0, len(rising) - 1))
    return found, rising.take(found) == wanted if len(rising) else torch.zeros_like(wanted, dtype=torch.bool)
