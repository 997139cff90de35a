"""KGAT's attention logits. `projection` is [relations, inner, width], and both are multiples of `LANES`."""

from typing import Any

import numpy as np
from numba import uint64
from numba.extending import register_jitable
from torch import Tensor

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.cpu.block_product import block_product
from kgzoo.ops.cpu.launch import parallel
from kgzoo.ops.cpu.simd import load, prefetch, splat, store, tanh, total
from kgzoo.ops.dispatch import LANES

_BLOCK = 48
_LOOK_AHEAD = 16
_PAIRS_A_TURN = 40 * _BLOCK


def attention_logits(
    pairs: Adjacency,
    heads: Tensor,
    relations: Tensor,
    x_head: Tensor,
    x_tail: Tensor,
    projection: Tensor,
    translation: Tensor,
) -> Tensor:
    """(W_r e_t)ᵀ tanh(W_r e_h + e_r) without gradient, for the tails t that `pairs` holds for each (h, r)."""
    out, indices = x_head.new_empty(pairs.num_edges), (pairs.ptr, pairs.sources, heads, relations)
    maps = tuple(part.contiguous() for part in (projection.mT, translation, projection))
    _logits(indices, x_head.contiguous(), x_tail.contiguous(), maps, out)
    return out


@parallel
def _logits(thread: int, threads: int, pairs: Any, x_head: Any, x_tail: Any, maps: Any, out: Any) -> None:
    """tanh(x_head[h] @ into[r] + translations[r]) @ back[r] · x_tail[t] for the tails t of each pair (h, r)."""
    count = len(pairs[0]) - 1
    for first in range(thread * _PAIRS_A_TURN, count, threads * _PAIRS_A_TURN):
        _logits_of_range(pairs, first, min(first + _PAIRS_A_TURN, count), x_head, x_tail, maps, out)


@register_jitable
def _logits_of_range(pairs: Any, first: int, stop: int, x_head: Any, x_tail: Any, maps: Any, out: Any) -> None:
    (ptr, tails, heads, relations), (into, translations, back) = pairs, maps
    width, inner = x_head.shape[1], translations.shape[1]
    vectors, moved = np.empty((_BLOCK, width), np.float32), np.empty((_BLOCK, inner), np.float32)
    while first < stop:
        relation, rows = relations[first], 0
        while rows < min(_BLOCK, stop - first) and relations[first + rows] == relation:
            at, ahead = heads[first + rows] * width, heads[min(first + rows + _BLOCK, stop - 1)] * width
            for column in range(0, width, LANES):
                prefetch(x_head, ahead + column)
                store(vectors, rows * width + column, load(x_head, at + column))
            for column in range(0, inner, LANES):
                store(moved, rows * inner + column, load(translations, relation * inner + column))
            rows += 1
        block_product(vectors, False, into[relation], moved, rows, width, True, moved)
        for at in range(0, rows * inner, LANES):
            store(moved, at, tanh(load(moved, at)))
        block_product(moved, False, back[relation], vectors, rows, inner, False, vectors)
        row = 0
        for edge in range(ptr[first], ptr[first + rows]):
            row += edge == ptr[uint64(first + row + 1)]  # No pair is without edges.
            at, ahead = tails[uint64(edge)] * width, tails[uint64(min(edge + _LOOK_AHEAD, len(tails) - 1))] * width
            products = splat(0.0)
            for column in range(0, width, LANES):
                prefetch(x_tail, ahead + column)
                products += load(vectors, row * width + column) * load(x_tail, at + column)
            out[uint64(edge)] = total(products)
        first += rows
