"""`kgzoo.ops.walks.path_sums`. Each pass finds the paths again, which costs less than keeping them."""

from typing import Any

import numpy as np
import torch
from numba import uint32, uint64
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.cpu.buffers import zeros_per_thread
from kgzoo.ops.cpu.launch import parallel
from kgzoo.ops.cpu.simd import accumulate, load
from kgzoo.ops.cpu.strongest import fetch_ahead
from kgzoo.ops.dispatch import LANES
from kgzoo.ops.walks import Links

_BLOCK = 256


def path_sums(x: Tensor, table: Tensor, sources: Adjacency, links: Links, ends: Adjacency, backwards: bool) -> Tensor:
    near, far = (ends, sources) if backwards else (sources, ends)
    sides = tuple(part.contiguous() for part in (near.ptr, near.sources, far.ptr, far.sources))
    return _PathSums.apply((sides, tuple(links)), backwards, ends.num_edges, x.contiguous(), table.contiguous())


class _PathSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, paths: Any, backwards: bool, count: int, x: Tensor, table: Tensor) -> Tensor:
        ctx.paths, ctx.backwards, out = paths, backwards, x.new_zeros(count, x.size(1))
        ctx.save_for_backward(x, table)
        _send(*paths, backwards, x, table, out, x[:0], table[None, :0])
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, table = ctx.saved_tensors
        to_x, to_table = torch.zeros_like(x), zeros_per_thread(len(table) * ctx.needs_input_grad[4], x.size(1))
        _send(*ctx.paths, not ctx.backwards, gradient.contiguous(), table, to_x, x, to_table)
        return None, None, None, to_x, to_table.sum(0) if ctx.needs_input_grad[4] else None


@parallel
def _send(
    thread: int, threads: int, sides: Any, links: Any, inward: bool, x: Any, table: Any, out: Any, own: Any, tables: Any
) -> None:
    """out[far entry] += x[near entry] ⊙ table[type], or the other way round if `inward`.

    If `tables` has rows, the thread's own gets x ⊙ `own`, which has the rows of `out`.
    """
    (near_ptr, near, far_ptr, far), (starts, stops, targets, types, size), width = sides, links, x.shape[1]
    slots, found, edges = np.zeros(size, np.uint32), np.empty(_BLOCK + 1, np.uint32), np.empty(_BLOCK + 1, np.uint64)
    is_typed, has_tables = len(types) > 0, tables.shape[1] > 0
    for query in range(thread, len(near_ptr) - 1, threads):
        first = far_ptr[query] - 1
        for entry in range(far_ptr[query], far_ptr[query + 1]):
            slots[far[entry]] = entry - first
        for entry in range(near_ptr[query], near_ptr[query + 1]):
            fetch_ahead(links, near, entry)
            stop = stops[near[entry]]
            for start in range(starts[near[entry]], stop, _BLOCK):
                count = uint64(0)
                for edge in range(uint64(start), uint64(min(start + _BLOCK, stop))):
                    found[count], edges[count] = slots[uint32(targets[edge])], edge
                    count += uint64(found[count] != 0)
                for path in range(count):
                    other, row = first + np.int64(found[path]), types[edges[path]] * width if is_typed else 0
                    source, target = (other * width, entry * width) if inward else (entry * width, other * width)
                    for at in range(0, width, LANES):
                        accumulate(out, target + at, load(x, source + at) * load(table, row + at))
                    if has_tables:
                        into = thread * tables.shape[1] * width + row
                        for at in range(0, width, LANES):
                            accumulate(tables, into + at, load(x, source + at) * load(own, target + at))
        for entry in range(far_ptr[query], far_ptr[query + 1]):
            slots[far[entry]] = 0
