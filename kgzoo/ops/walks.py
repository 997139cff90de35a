"""Sparse products for a batch of queries, whose work follows the edges that they meet and not the number of items.

A query's nodes are a row of an `Adjacency`, and a position among all its `sources` is an *entry*.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from kgzoo.ops.adjacency import Adjacency, offsets, starts_in
from kgzoo.ops.chunks import chunk_size
from kgzoo.ops.dispatch import LANES, find_kernel, uncompiled
from kgzoo.ops.frontier import positions


class Links(NamedTuple):
    """The edges out of node n lead to `targets[starts[n]:stops[n]]`. Ranges may overlap, or leave edges out.

    Attributes:
        targets: int32, as are the types.
        types: Each edge's row in a table of weights. If there are none, all edges have row 0.
    """

    starts: Tensor
    stops: Tensor
    targets: Tensor
    types: Tensor
    num_targets: int

    @classmethod
    def of(cls, rows: Adjacency, types: Tensor | None = None) -> Self:
        types = rows.sources[:0] if types is None else types
        return cls(rows.ptr[:-1], rows.ptr[1:], rows.sources.int(), types.int(), rows.num_sources)

    def first(self, count: int) -> Self:
        """Only so many edges of each node."""
        return self._replace(stops=torch.minimum(self.stops, self.starts + count))

    def out_of(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each edge that leaves these nodes: the position of its node, its target and its type."""
        starts = self.starts.index_select(0, nodes)
        sizes = self.stops.index_select(0, nodes) - starts
        owners = torch.repeat_interleave(sizes)
        edges = torch.arange(len(owners), device=nodes.device) + (starts - offsets(sizes)[:-1]).index_select(0, owners)
        types = self.types.index_select(0, edges).long() if len(self.types) else torch.zeros_like(edges)
        return owners, self.targets.index_select(0, edges).long(), types


@torch.no_grad()
def strongest(
    rows: Adjacency,
    links: Links,
    k: int,
    table: Tensor | None = None,
    scale: Tensor | None = None,
    excluded: Adjacency | None = None,
) -> Adjacency:
    """Each query's `k` highest of scale[t] Σ weight[entry] table[type], over the edges from its nodes to a target t.

    They come in falling order, the lower target first among equals, and only if they are above 0 and not `excluded`.
    No factor may be negative.
    """
    assert rows.weight is not None
    weight, k = rows.weight.float(), min(k, links.num_targets)
    table = weight.new_ones(1) if table is None else table.float()
    scale = weight.new_ones(links.num_targets) if scale is None else scale.float()
    excluded = excluded or Adjacency(torch.zeros_like(rows.ptr), rows.sources[:0], links.num_targets)
    if kernel := find_kernel("strongest", len(links.targets), weight):
        counts, targets, values = kernel.strongest(rows, weight, links, k, table, scale, excluded)
        return Adjacency(offsets(counts), targets, links.num_targets).weighted(values)
    work, step = offsets(links.stops[rows.sources] - links.starts[rows.sources])[rows.ptr], chunk_size(4, weight.device)
    ends = [rows.num_targets]
    if work[-1] > step:
        ends = (work[:-1] // step).unique_consecutive(return_counts=True)[1].cumsum(0).tolist()
    size, parts = links.num_targets, [(rows.ptr[:0], rows.ptr[:0], weight[:0])]
    for start, stop in zip([0, *ends], ends, strict=False):
        part, barred = rows.rows(start, stop), excluded.rows(start, stop)
        entries, targets, types = links.out_of(part.sources)
        keys, inverse = (part.targets[entries] * size + targets).unique(return_inverse=True)
        values = weight.new_zeros(len(keys)).index_add_(0, inverse, weight[rows.ptr[start] + entries] * table[types])
        values = (values * scale[keys % size]).masked_fill_(
            positions(barred.targets * size + barred.sources, keys) >= 0, 0
        )
        order = values.argsort(descending=True, stable=True)
        owners, by_query = (keys[order] // size).sort(stable=True)
        order, ranks = order[by_query], torch.arange(len(keys), device=keys.device) - torch.searchsorted(owners, owners)
        kept = order[(ranks < k) & ~(values[order] <= 0)]
        parts.append((starts_in(keys[kept] // size, stop - start).diff(), keys[kept] % size, values[kept]))
    counts, targets, values = map(torch.cat, zip(*parts, strict=True))
    return Adjacency(offsets(counts), targets, size).weighted(values)


def paths_between(sources: Adjacency, links: Links, ends: Adjacency, backwards: bool = False) -> tuple[Tensor, ...]:
    """The entry in `sources`, the type and the entry in `ends` of each edge that joins two nodes of one query.

    With `backwards`, the links lead from the ends to the sources. The side that they lead to has no node twice.
    """
    near, far = (ends, sources) if backwards else (sources, ends)
    entries, targets, types = links.out_of(near.sources)
    size = links.num_targets
    found = positions(far.targets * size + far.sources, near.targets.index_select(0, entries) * size + targets)
    met = (found >= 0).nonzero().flatten()
    entries, types, found = (part.index_select(0, met) for part in (entries, types, found))
    return (found, types, entries) if backwards else (entries, types, found)


@uncompiled
def path_sums(
    x: Tensor, table: Tensor | None, sources: Adjacency, links: Links, ends: Adjacency, backwards: bool = False
) -> Tensor:
    """out[end] = Σ x[source] ⊙ table[type] over `paths_between`. The message is `PathConv`'s."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    table = x.new_ones(1, x.size(1)) if table is None else table.to(x.dtype)
    if x.size(1) % LANES == 0 and (kernel := find_kernel("path_sums", len(links.targets), x)):
        return kernel.path_sums(x, table, sources, links, ends, backwards)
    starts, types, stops = paths_between(sources, links, ends, backwards)
    messages = x.index_select(0, starts) * table.index_select(0, types)
    return x.new_zeros(ends.num_edges, x.size(1)).index_add(0, stops, messages)
