"""Choosing where each query of a batch goes next. No work here grows with the graph."""

from typing import NamedTuple

import torch
from torch import Tensor

from kgzoo.ops.adjacency import Adjacency, offsets
from kgzoo.ops.dispatch import find_kernel, uncompiled

# Flows are compared by their leading bits, in eight steps to a factor of two, so that they can be sorted by counting.
ONE, DROPPED_BITS, LEVELS = 0x3F800000, 20, 512


class Selection(NamedTuple):
    """The edges and the nodes that a step keeps, both query after query.

    Attributes:
        branches: For each edge, the position of its branch among those that were offered.
        targets: For each edge, the position in `nodes` that it leads to.
        ptr: Where each query's edges start.
        nodes: Nodes of the graph. Each query's are distinct, and those with more flow come first.
        batch: The query of each node.
        ranks: Each node's position among its query's.
    """

    branches: Tensor
    targets: Tensor
    ptr: Tensor
    nodes: Tensor
    batch: Tensor
    ranks: Tensor


@uncompiled
@torch.no_grad()
def select(edges: Adjacency, offered: Tensor, flows: Tensor, ptr: Tensor, max_edges: int, max_nodes: int) -> Selection:
    """Follow each query's `max_edges` edges of highest flow, and keep the `max_nodes` nodes that get the most of it.

    Args:
        edges: The edges of each branch of the graph.
        offered: The branches to choose from. Those of query b are ptr[b]:ptr[b + 1].
        flows: The flow along each single edge of these branches, at most 1. Among equals the earlier one wins.
    """
    max_edges, max_nodes = min(max_edges, edges.num_edges), min(max_nodes, max_edges, edges.num_sources)
    if kernel := find_kernel("frontier", len(offered), flows):
        return Selection(*kernel.select(edges, offered, flows, ptr, max_edges, max_nodes))
    queries, size = len(ptr) - 1, edges.num_sources
    batch = torch.repeat_interleave(ptr.diff(), output_size=len(offered))
    order = _by_flow(batch, flows)
    starts = edges.ptr[offered[order]]
    sizes = edges.ptr[offered[order] + 1] - starts
    before = offsets(sizes)
    taken = torch.minimum(sizes, (max_edges - before[:-1] + before[ptr[batch]]).clamp(min=0))
    sorted_branches = torch.repeat_interleave(taken)
    steps = torch.arange(len(sorted_branches), device=ptr.device)
    ends = edges.sources[steps + (starts - offsets(taken)[:-1])[sorted_branches]]
    branches = order[sorted_branches]

    keys, targets = (batch[branches] * size + ends).unique(return_inverse=True)
    arrived = flows.new_zeros(len(keys)).index_add_(0, targets, flows[branches])
    met = torch.empty_like(keys).scatter_reduce_(0, targets, steps, "amin", include_self=False).argsort()
    ranked = met[_by_flow(keys[met] // size, arrived[met])]
    owners = keys[ranked] // size
    ranks = torch.arange(len(keys), device=ptr.device) - torch.searchsorted(owners, owners)
    kept = ranked[ranks < max_nodes]
    targets = torch.full_like(keys, -1).index_copy_(0, kept, steps[: len(kept)])[targets]
    branches, targets = branches[targets >= 0], targets[targets >= 0]
    counts = torch.bincount(batch[branches], minlength=queries)
    return Selection(
        branches, targets, offsets(counts), keys[kept] % size, keys[kept] // size, ranks[ranks < max_nodes]
    )


@uncompiled
def positions(keys: Tensor, wanted: Tensor) -> Tensor:
    """Where each wanted number stands among the distinct `keys`, or -1. None is negative."""
    if kernel := find_kernel("frontier", len(wanted), torch.empty(0, dtype=torch.float32, device=keys.device)):
        return kernel.positions(keys, wanted)
    rising, order = torch.cat([keys, keys.new_full((1,), 2**63 - 1)]).sort()
    found = torch.searchsorted(rising, wanted)
    return torch.where(rising[found] == wanted, order[found], -1)


def _by_flow(batch: Tensor, flows: Tensor) -> Tensor:
    levels = ((ONE - flows.float().view(torch.int32)) >> DROPPED_BITS).clamp(0, LEVELS - 1)
    return (batch * LEVELS + levels).argsort(stable=True)
