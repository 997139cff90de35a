"""`kgzoo.ops.mixture.mixture_scores` under tanh, with no vector for each pair in either pass.

Unsigned indices spare numba's test for negative ones.
"""

from typing import Any

import torch
from numba import float32, uint64
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.cpu.buffers import aligned_zeros, pad_width
from kgzoo.ops.cpu.launch import inlined, parallel, partition
from kgzoo.ops.cpu.simd import accumulate, load, splat, store, tanh, total
from kgzoo.ops.dispatch import LANES
from kgzoo.ops.mixture import Mixture

# Rows that have the same targets take each in turn, while its values are in the cache.
_ROWS_A_BLOCK = 32


def mixture_scores(
    mixture: Mixture, exponentials: Tensor, users: Tensor, user_rows: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    edges = mixture.edges.ptr, mixture.edges.sources, mixture.relations, mixture.counts
    # Rows that all have the same targets are given one copy of them.
    pairs = user_rows, targets if targets.stride(0) else targets[:1]
    indices = [tuple(part.contiguous() for part in parts) for parts in (edges, pairs)]
    return _Scores.apply(indices, exponentials.contiguous(), *map(pad_width, (mixture.values, mixture.own, users)))


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, indices: Any, *tables: Tensor) -> tuple[Tensor, Tensor]:
        ctx.indices, (user_rows, targets) = indices, indices[1]
        ctx.save_for_backward(*tables)
        scores = tables[0].new_empty(len(user_rows), targets.size(1))
        squares = scores.new_zeros(len(scores), LANES)
        _forward(*indices, tables, scores, squares)
        return scores, squares.sum(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, to_scores: Tensor, to_squares: Tensor) -> tuple[Tensor | None, ...]:
        tables = ctx.saved_tensors
        # Each thread adds to gradients of its own, which pays only if it has more pairs than those have rows.
        copies = max(1, min(torch.get_num_threads(), to_scores.numel() // sum(map(len, tables))))
        gradients = tuple(table.new_zeros(copies, *table.shape) for table in tables)
        _backward(*ctx.indices, tables, to_scores.contiguous(), to_squares.contiguous(), gradients)
        return None, *(gradient.sum(0) if copies > 1 else gradient[0] for gradient in gradients)


@inlined
def _mean(edges: Any, tables: Any, user: int, target: int, out: Any, start: int) -> Any:
    """Write the weighted mean of the target's values at a flat offset. Returns 1 over the sum of the weights."""
    (ptr, sources, relations, counts), (exponentials, values, _, _) = edges, tables
    first, stop, width = uint64(ptr[uint64(target)]), uint64(ptr[uint64(target + 1)]), values.shape[1]
    column, scale = 0, float32(0)
    while column < width:
        # Four sums at once share the weights and hide each other's latency.
        whole, wide = float32(first == stop), column + 4 * LANES <= width
        a = b = c = d = splat(0.0)
        for edge in range(first, stop):
            weight = counts[edge] * exponentials[uint64(user), uint64(relations[edge])]
            whole, factor, at = whole + weight, splat(weight), sources[edge] * width + column
            a += factor * load(values, at)
            if wide:
                b += factor * load(values, at + LANES)
                c += factor * load(values, at + 2 * LANES)
                d += factor * load(values, at + 3 * LANES)
        scale = float32(1) / whole
        store(out, start + column, splat(scale) * a)
        if wide:
            store(out, start + column + LANES, splat(scale) * b)
            store(out, start + column + 2 * LANES, splat(scale) * c)
            store(out, start + column + 3 * LANES, splat(scale) * d)
        column += 4 * LANES if wide else LANES
    return scale


@parallel
def _forward(thread: int, threads: int, edges: Any, pairs: Any, tables: Any, scores: Any, squares: Any) -> None:
    (user_rows, targets), (_, _, own, users) = pairs, tables
    (start, stop), width = partition(thread, threads, len(scores)), users.shape[1]
    means = aligned_zeros(_ROWS_A_BLOCK * width)
    for block in range(start, stop, _ROWS_A_BLOCK):
        rows = range(block, min(block + _ROWS_A_BLOCK, stop))
        for position in range(scores.shape[1]):
            for row in rows:
                user, target = user_rows[uint64(row)], targets[uint64(min(row, len(targets) - 1)), position]
                _mean(edges, tables, user, target, means, (row - block) * width)
            # In a loop of its own, whose short steps the CPU overlaps.
            for row in rows:
                user, target = user_rows[uint64(row)], targets[uint64(min(row, len(targets) - 1)), position]
                score = square = splat(0.0)
                for column in range(0, width, LANES):
                    output = tanh(load(means, (row - block) * width + column) + load(own, target * width + column))
                    score, square = score + output * load(users, user * width + column), square + output * output
                scores[uint64(row), position] = total(score)
                accumulate(squares, row * LANES, square)


@parallel
def _backward(
    thread: int, threads: int, edges: Any, pairs: Any, tables: Any, to_scores: Any, to_squares: Any, gradients: Any
) -> None:
    (user_rows, targets), (_, _, own, users), copies = pairs, tables, len(gradients[0])
    out = aligned_zeros(users.shape[1])
    for copy in range(thread, copies, threads):
        to_exponentials, to_values = gradients[0][copy], gradients[1][copy]
        to_own, to_users = gradients[2][copy], gradients[3][copy]
        (start, stop), width = partition(copy, copies, len(to_scores)), len(out)
        for block in range(start, stop, _ROWS_A_BLOCK):
            for position in range(to_scores.shape[1]):
                for row in range(block, min(block + _ROWS_A_BLOCK, stop)):
                    user, target = user_rows[uint64(row)], targets[uint64(min(row, len(targets) - 1)), position]
                    scale = _mean(edges, tables, user, target, out, 0)
                    by_score, by_square = splat(to_scores[uint64(row), position]), splat(2 * to_squares[uint64(row)])
                    for column in range(0, width, LANES):
                        output = tanh(load(out, column) + load(own, target * width + column))
                        slope = splat(1.0) + splat(-1.0) * output * output
                        to_mixture = slope * (by_score * load(users, user * width + column) + by_square * output)
                        store(out, column, to_mixture)
                        accumulate(to_own, target * width + column, to_mixture)
                        accumulate(to_users, user * width + column, by_score * output)
                    _spread(edges, tables, user, target, scale, out, to_exponentials, to_values)


@inlined
def _spread(
    edges: Any, tables: Any, user: int, target: int, scale: Any, gradient: Any, to_exponentials: Any, to_values: Any
) -> None:
    """Pass a mean's gradient on to the exponentials and the values."""
    (ptr, sources, relations, counts), (exponentials, values, _, _) = edges, tables
    into, width = range(uint64(ptr[uint64(target)]), uint64(ptr[uint64(target + 1)])), len(gradient)
    along_mean = float32(0)
    for edge in into:
        at, cell, products = sources[edge] * width, (uint64(user), uint64(relations[edge])), splat(0.0)
        weight = scale * counts[edge] * exponentials[cell]
        for column in range(0, width, LANES):
            products += load(gradient, column) * load(values, at + column)
            accumulate(to_values, at + column, splat(weight) * load(gradient, column))
        to_exponentials[cell] += scale * counts[edge] * total(products)
        along_mean += weight * total(products)
    for edge in into:
        to_exponentials[uint64(user), uint64(relations[edge])] -= scale * counts[edge] * along_mean
