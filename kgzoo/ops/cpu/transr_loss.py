"""TransR's loss. `projection` is [relations, inner, width], and both are multiples of `LANES`."""

import math
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.adjacency import sort_keys
from kgzoo.ops.cpu.block_product import block_product
from kgzoo.ops.cpu.buffers import empty_table
from kgzoo.ops.cpu.launch import parallel
from kgzoo.ops.cpu.simd import accumulate, load, splat, store, total
from kgzoo.ops.dispatch import LANES

_BLOCK = 48


def mean_loss(x: Tensor, ends: Tensor, relations: Tensor, projection: Tensor, translation: Tensor) -> Tensor:
    """The mean of −log σ(g(h, r, t′) − g(h, r, t)), where each row of `ends` holds the rows of h, t and t′ in `x`."""
    return _MeanLoss.apply(x, projection, translation, ends, relations)


class _MeanLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, projection: Tensor, translation: Tensor, ends: Tensor, relations: Tensor
    ) -> Tensor:
        order, ptr = sort_keys(relations, len(translation))
        ends, out = ends.index_select(0, order), x.new_empty(len(ends))
        gradients = x.new_empty(*ends.shape, x.size(1)), x.new_zeros(projection.shape), x.new_zeros(translation.shape)
        maps = tuple(part.contiguous() for part in (projection.mT, translation, projection))
        _losses(ptr, ends, x.contiguous(), maps, (out, *gradients))
        ctx.save_for_backward(ends, *gradients)
        ctx.shape = x.shape
        return out.mean()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        ends, to_ends, to_projection, to_translation = ctx.saved_tensors
        scale = gradient / len(ends)
        to_x = empty_table(*ctx.shape).zero_().index_add_(0, ends.flatten(), (to_ends * scale).flatten(0, 1))
        return to_x, to_projection * scale, to_translation * scale, None, None


@parallel
def _losses(thread: int, threads: int, ptr: Any, ends: Any, x: Any, maps: Any, results: Any) -> None:
    """Each triple's loss, and the gradients of their sum. The triples of relation r are ptr[r]:ptr[r + 1].

    Shapes: ends [triples, 3] for the head, the tail and the false tail; to_ends [triples, 3, width].
    """
    for relation in range(thread, len(ptr) - 1, threads):
        _losses_of_relation(relation, ptr[relation], ptr[relation + 1], ends, x, maps, results)


@register_jitable
def _losses_of_relation(relation: int, start: int, stop: int, ends: Any, x: Any, maps: Any, results: Any) -> None:
    into, translation, back = maps[0][relation], maps[1][relation], maps[2][relation]
    out, to_ends, to_back, to_translation = results[0], results[1], results[2][relation], results[3][relation]
    width, inner, minus = x.shape[1], len(translation), splat(-1.0)
    # A triple has two rows, for its true and its false tail.
    gaps, moved = np.empty((_BLOCK, width), np.float32), np.empty((_BLOCK, inner), np.float32)
    for first in range(start, stop, _BLOCK // 2):
        rows = min(_BLOCK, 2 * (stop - first))
        for row in range(rows):
            head, tail = ends[first + row // 2, 0] * width, ends[first + row // 2, 1 + row % 2] * width
            for column in range(0, width, LANES):
                store(gaps, row * width + column, load(x, head + column) + minus * load(x, tail + column))
            for column in range(0, inner, LANES):
                store(moved, row * inner + column, load(translation, column))
        block_product(gaps, False, into, moved, rows, width, True, moved)
        for row in range(0, rows, 2):
            squares = splat(0.0)
            for at in range(row * inner, (row + 1) * inner, LANES):
                true, false = load(moved, at), load(moved, at + inner)
                squares += true * true + minus * false * false
            margin = total(squares)
            out[first + row // 2] = max(margin, 0.0) + math.log1p(math.exp(-abs(margin)))
            slope = splat(2 / (1 + math.exp(-margin)))
            for column in range(0, inner, LANES):
                at = row * inner + column
                true, false = slope * load(moved, at), minus * slope * load(moved, at + inner)
                store(moved, at, true)
                store(moved, at + inner, false)
                accumulate(to_translation, column, true + false)
        block_product(moved, True, gaps, to_back, inner, rows, True, gaps)
        block_product(moved, False, back, gaps, rows, inner, False, gaps)
        for row in range(0, rows, 2):
            for column in range(0, width, LANES):
                true, false = load(gaps, row * width + column), load(gaps, (row + 1) * width + column)
                at = 3 * (first + row // 2) * width + column
                store(to_ends, at, true + false)
                store(to_ends, at + width, minus * true)
                store(to_ends, at + 2 * width, minus * false)
