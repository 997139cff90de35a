"""A graph arranged for walking out of a few of its nodes."""

import math
from collections.abc import Callable, Iterable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kgzoo.allocator import return_freed_memory
from kgzoo.errors import KgzooError
from kgzoo.ops.adjacency import Adjacency, Movable, inverse_permutation, offsets
from kgzoo.ops.dispatch import find_kernel, fits_vectors, on_cpu
from kgzoo.ops.sparse import aggregate

BLOCK = 2**22
"""Edges at a time, so that making a large graph takes little more memory than keeping it."""
Edges = tuple[Tensor, Tensor, Tensor]


class Branches(Movable):
    """A *branch* is the edges that leave one node under one relation. They all carry the same message.

    Indices are trusted, and an edge that is given twice counts once. It takes 12 bytes an edge and 12 a branch.

    Args:
        blocks: Gives (sources, relations, targets) of some edges at a time, and at least once. It is called twice.

    Attributes:
        of_nodes: Each node's branches, with their relations as int32 `sources`.
        edges: Each branch's edges, with the nodes that they lead to as `sources`, all in int32. The best connected
            come first, so a budget that cuts a branch short cuts all branches alike, and their paths still meet.
    """

    def __init__(self, blocks: Callable[[], Iterable[Edges]], num_nodes: int, num_relations: int) -> None:
        self.num_nodes, self.num_relations = num_nodes, num_relations
        if num_nodes**2 * num_relations >= 2**63:
            raise KgzooError(f"{num_nodes:,} nodes with {num_relations:,} relations are too many to number each edge.")
        by_degree, self._edge_keys = self._sorted_keys(blocks)
        keys = self._edge_keys
        _tidy_after(keys)
        targets, is_first = (
            empty_for_lookups(keys, torch.int32, len(keys)),
            keys.new_ones(len(keys) + 1, dtype=torch.bool),
        )
        for start in range(0, len(keys), BLOCK):
            part = keys[start : start + BLOCK + 1]
            branches = part // num_nodes
            targets[start : start + len(part)] = by_degree.index_select(0, part - branches * num_nodes)
            is_first[start + 1 : start + len(part)] = branches[1:] != branches[:-1]
        ptr, filled = empty_for_lookups(keys, torch.int32, int(is_first.count_nonzero())), 0
        for number, marks in enumerate(is_first.split(BLOCK)):
            firsts = marks.nonzero()[:, 0] + number * BLOCK
            ptr[filled : (filled := filled + len(firsts))] = firsts
        relations, counts = empty_for_lookups(keys, torch.int32, len(ptr) - 1), torch.zeros_like(by_degree)
        for firsts, out in zip(ptr[:-1].split(BLOCK), relations.split(BLOCK), strict=True):
            branches = keys.index_select(0, firsts) // num_nodes
            out.copy_(branches % num_relations)
            counts.index_add_(0, branches // num_relations, counts.new_ones(()).expand_as(out))
        self.edges = Adjacency(ptr, targets, num_nodes)
        self.of_nodes = Adjacency(offsets(counts), relations, num_relations)
        self.log_sizes = empty_for_lookups(keys, torch.float32, len(relations)).copy_(ptr.diff()).log_()
        self.log_degrees = ptr.index_select(0, self.of_nodes.ptr).diff().float().log1p()
        _tidy_after(keys)

    @classmethod
    def of(cls, sources: Tensor, relations: Tensor, targets: Tensor, num_nodes: int, num_relations: int) -> Self:
        return cls(lambda: [(sources, relations, targets)], num_nodes, num_relations)

    def _sorted_keys(self, blocks: Callable[[], Iterable[Edges]]) -> tuple[Tensor, Tensor]:
        """The nodes by falling degree, and one rising number for each distinct edge."""
        degrees = None
        for _, _, targets in blocks():
            degrees = targets.new_zeros(self.num_nodes) if degrees is None else degrees
            degrees.index_add_(0, targets, targets.new_ones(()).expand_as(targets))
        assert degrees is not None
        if (count := int(degrees.sum())) >= 2**31:
            raise KgzooError(f"{count:,} edges are too many to walk on. The limit is {2**31 - 1:,}.")
        by_degree = degrees.argsort(descending=True, stable=True)
        self._degree_ranks, keys, filled = (
            inverse_permutation(by_degree),
            empty_for_lookups(degrees, torch.long, count),
            0,
        )
        for edges in blocks():
            keys[filled : (filled := filled + len(edges[0]))] = self._edge_key(*edges)
        if not on_cpu(keys):
            return by_degree, keys.unique()
        keys.numpy().sort()  # In place, and in a tenth of torch's time.
        return by_degree, keys.unique_consecutive() if (keys[1:] == keys[:-1]).any() else keys

    def has_edges(self, sources: Tensor, relations: Tensor, targets: Tensor) -> Tensor:
        """The three broadcast."""
        keys, wanted = self._edge_keys, self._edge_key(sources, relations, targets)
        if not len(keys):
            return torch.zeros_like(wanted, dtype=torch.bool)
        return keys.take(torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)) == wanted

    def locate(self, sources: Tensor, relations: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The branch and the position among `edges` of edges that the graph has."""
        edges = torch.searchsorted(self._edge_keys, self._edge_key(sources, relations, targets))
        return torch.searchsorted(self.edges.ptr, edges.int(), right=True) - 1, edges

    def counts(self, nodes: Tensor, relations: Tensor) -> Tensor:
        """How many edges leave each node under its relation. The two broadcast."""
        if kernel := find_kernel("branches", nodes.numel(), self.log_sizes):
            return kernel.counts(self, nodes, relations)
        starts, stops = self._ranges(nodes, relations)
        return (stops - starts).float()

    def all_counts(self, relations: Tensor) -> Tensor:
        """`counts` of all nodes, as [relations, nodes]."""
        if len(relations) == 1 and (kernel := find_kernel("branches", self.num_nodes, self.log_sizes)):
            _tidy_after(self._edge_keys)
            return kernel.counts(self, torch.arange(self.num_nodes), relations[:, None])
        rows = relations.new_full((self.num_relations,), -1)
        rows[relations] = torch.arange(len(relations), device=relations.device)
        found = (rows >= 0).index_select(0, self.of_nodes.sources).nonzero().flatten()
        starts, stops = (self.edges.ptr.index_select(0, found + end) for end in (0, 1))
        nodes = self._edge_keys.index_select(0, starts) // (self.num_nodes * self.num_relations)
        counts = self.log_sizes.new_zeros(len(relations), self.num_nodes)
        counts[rows[self.of_nodes.sources[found]], nodes] = (stops - starts).float()
        return counts.index_select(0, rows[relations])  # A relation that is asked for twice has filled one row.

    def profiles(self, table: Tensor, nodes: Tensor) -> Tensor:
        """Σ (a_r + b_r log n_r) / √k over each node's k branches, of n_r edges. `table` is a above b."""
        if fits_vectors(table) and (kernel := find_kernel("branches", len(nodes), table)):
            return kernel.profiles(self, nodes, table)
        return aggregate(self.profile_terms(nodes), None, table)

    def profile_terms(self, nodes: Tensor) -> Adjacency:
        ptr, chosen = self.of_nodes.edges_into(nodes)
        relations, scale = self.of_nodes.sources[chosen].long(), ptr.diff().float().rsqrt()
        scale = scale.repeat_interleave(ptr.diff(), output_size=len(chosen))
        weights = torch.stack([scale, scale * self.log_sizes[chosen]], 1).flatten()
        rows = torch.stack([relations, relations + self.num_relations], 1).flatten()
        return Adjacency(2 * ptr, rows, 2 * self.num_relations).weighted(weights)

    def targets_of(self, nodes: Tensor, relations: Tensor) -> tuple[Tensor, Tensor]:
        """For each edge that leaves a node under its relation: that node's position, and where the edge leads."""
        starts, stops = self._ranges(nodes, relations)
        owners = torch.repeat_interleave(stops - starts)
        edges = torch.arange(len(owners), device=nodes.device) + (stops - (stops - starts).cumsum(0))[owners]
        return owners, self.edges.sources.index_select(0, edges).long()

    def _ranges(self, nodes: Tensor, relations: Tensor) -> Tensor:
        first = (nodes * self.num_relations + relations) * self.num_nodes
        return torch.searchsorted(self._edge_keys, torch.stack([first, first + self.num_nodes]))

    def _edge_key(self, sources: Tensor, relations: Tensor, targets: Tensor) -> Tensor:
        return (sources * self.num_relations + relations) * self.num_nodes + self._degree_ranks.take(targets)


def _tidy_after(edges: Tensor) -> None:
    if len(edges) > 4 * BLOCK:
        return_freed_memory()


def empty_for_lookups(beside: Tensor, dtype: torch.dtype, *shape: int) -> Tensor:
    """`torch.empty`. NumPy asks the system for huge pages, in which scattered reads of a large table are faster."""
    if not beside.is_cpu or math.prod(shape) < BLOCK:
        return beside.new_empty(shape, dtype=dtype)
    return torch.from_numpy(np.empty(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(shape)
