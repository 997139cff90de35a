"""Choosing where each query of a batch goes next. No work here grows with the graph."""

from typing import NamedTuple

import torch
from torch import Tensor

from kgzoo.ops.adjacency import Adjacency, offsets, starts_in
from kgzoo.ops.dispatch import find_kernel, uncompiled

# Flows are compared by their leading bits, in eight steps to a factor of two, so that they can be sorted by counting.
ONE, DROPPED_BITS, LEVELS = 0x3F800000, 20, 512
_MOST_SLOTS = 2**22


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
    if not len(offered):
        return Selection(offered, offered, torch.zeros_like(ptr), offered, offered, offered)
    # Each query has `max_edges` slots, used or not, so that a device need tell the host only the final sizes.
    queries, size = len(ptr) - 1, edges.num_sources
    batch = torch.repeat_interleave(ptr.diff(), output_size=len(offered))
    order = _by_flow(batch, flows)
    starts = edges.ptr[offered[order]]
    before = offsets(sizes := edges.ptr[offered[order] + 1] - starts)
    filled = offsets(torch.minimum(sizes, (max_edges - before[:-1] + before[ptr[batch]]).clamp(min=0)))
    count = queries * max_edges if queries * max_edges <= _MOST_SLOTS else max(1, int(filled[-1]))
    slots = torch.arange(count, device=ptr.device)
    turns, is_used = torch.searchsorted(filled[:-1], slots, right=True) - 1, slots < filled[-1]
    branches, ends = order[turns], edges.sources[(slots + (starts - filled[:-1])[turns]) * is_used].long()

    # The first slot that leads to a node stands for it.
    owners = batch[branches].masked_fill_(~is_used, queries)
    rising, by_key = (keys := owners * size + ends).sort(stable=True)
    firsts = torch.where(is_used, by_key[torch.searchsorted(rising, keys)], slots)
    arrived = flows.new_zeros(len(slots)).index_add_(0, firsts, flows[branches])
    ranked = _by_flow(of_nodes := owners.masked_fill(firsts != slots, queries), arrived)
    ranks = slots - torch.searchsorted(of_nodes := of_nodes[ranked], of_nodes)
    is_kept = (ranks < max_nodes) & (of_nodes < queries)
    targets = torch.empty_like(slots).index_copy_(0, ranked, is_kept.cumsum(0) * is_kept - 1)[firsts]
    nodes, steps = totals(is_kept, targets >= 0)
    kept, followed = is_kept.nonzero_static(size=nodes)[:, 0], (targets >= 0).nonzero_static(size=steps)[:, 0]
    ptr = starts_in(owners[followed], queries)
    return Selection(branches[followed], targets[followed], ptr, ends[ranked[kept]], of_nodes[kept], ranks[kept])


@uncompiled
def totals(*counts: Tensor) -> list[int]:
    """The sum of each, for one wait on the device."""
    return torch.stack([each.sum() for each in counts]).tolist()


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
