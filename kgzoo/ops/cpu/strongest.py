"""`kgzoo.ops.walks.strongest`, with a dense row of sums for each thread and no general sort."""

from typing import Any

import numpy as np
import torch
from numba import uint32
from numba.extending import register_jitable
from torch import Tensor

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.cpu.launch import inlined, parallel
from kgzoo.ops.cpu.simd import prefetch
from kgzoo.ops.walks import Links

# A key is a value's bits above its target's, flipped, so that one comparison orders both.
_LOW = 2**31 - 1
_QUERIES_AT_ONCE = 2**14
_AHEAD, _EDGES_A_LINE = 4, 16


def strongest(
    rows: Adjacency, weight: Tensor, links: Links, k: int, table: Tensor, scale: Tensor, excluded: Adjacency
) -> tuple[Tensor, ...]:
    entries, parts = (rows.sources.contiguous(), weight.contiguous(), excluded.sources.contiguous()), []
    for start in range(0, max(1, rows.num_targets), _QUERIES_AT_ONCE):
        ptrs = tuple(each.ptr[start : start + _QUERIES_AT_ONCE + 1] for each in (rows, excluded))
        keys = np.zeros((len(ptrs[0]) - 1, k), np.int64)
        _best(ptrs, entries, tuple(links), table.contiguous(), scale.contiguous(), keys)
        keys.sort()
        keys = -keys[is_used := keys != 0]
        parts.append((is_used.sum(1), _LOW - (keys & _LOW), (keys >> 32).astype(np.int32).view(np.float32)))
    return tuple(torch.from_numpy(np.concatenate(each)) for each in zip(*parts, strict=True))


@parallel
def _best(thread: int, threads: int, ptrs: Any, entries: Any, links: Any, table: Any, scale: Any, out: Any) -> None:
    """Fill the rows of `out` with negated keys."""
    (ptr, barred_ptr), (nodes, weights, barred), (starts, stops, targets, types, size) = ptrs, entries, links
    sums, met, keys = np.zeros(size, np.float32), np.empty(size + 1, np.uint32), np.empty(size + 1, np.int64)
    counts, is_typed = np.empty(256, np.int32), len(types) > 0
    for query in range(thread, len(out), threads):
        count = 0
        for entry in range(ptr[query], ptr[query + 1]):
            fetch_ahead(links, nodes, entry)
            weight, plain = weights[entry], table[0]
            for edge in range(np.uint64(starts[nodes[entry]]), np.uint64(stops[nodes[entry]])):
                target = uint32(targets[edge])
                before = sums[target]
                sums[target] = after = before + weight * (table[uint32(types[edge])] if is_typed else plain)
                met[np.uint64(count)] = target
                count += (before == 0) & (after != 0)  # Without a jump, which the CPU would often guess wrong.
        for entry in range(barred_ptr[query], barred_ptr[query + 1]):
            sums[barred[entry]] = 0
        kept = 0
        for target in met[:count]:
            bits, sums[target] = np.float32(sums[target] * scale[target]).view(np.int32) & _LOW, 0
            keys[np.uint64(kept)] = np.int64(bits) << 32 | (_LOW - np.int64(target))
            kept += bits != 0
        _select(keys, kept, counts, out[query])


@register_jitable
def _select(keys: Any, count: int, counts: Any, out: Any) -> None:
    """The highest of the distinct keys[:count], by their digits from the top."""
    taken, shift = 0, 55
    while count > len(out) - taken:
        counts[:] = 0
        for at in range(count):
            counts[np.uint64(keys[at] >> shift & 255)] += 1
        digit, room = 255, len(out) - taken
        while counts[digit] < room:
            digit, room = digit - 1, room - counts[digit]
        tied = 0
        for at in range(count):
            key = keys[at]
            out[np.uint64(taken)], keys[np.uint64(tied)] = -key, key
            taken, tied = taken + (key >> shift & 255 > digit), tied + (key >> shift & 255 == digit)
        count, shift = tied, max(shift - 8, 0)
    for at in range(count):
        out[taken + at] = -keys[at]


@inlined
def fetch_ahead(links: Any, nodes: Any, entry: int) -> None:
    """Each node's links lie elsewhere in memory, and waiting for them would take longer than following them."""
    starts, stops, targets, types, _ = links
    later, soon = nodes[min(entry + 2 * _AHEAD, len(nodes) - 1)], nodes[min(entry + _AHEAD, len(nodes) - 1)]
    prefetch(starts, later)
    prefetch(stops, later)
    for edge in range(starts[soon], min(stops[soon] + _EDGES_A_LINE - 1, starts[soon] + 128), _EDGES_A_LINE):
        prefetch(targets, edge)
        if len(types):
            prefetch(types, edge)
