"""`kgzoo.ops.convkb.score_chosen` with its gradients, and no tensor of candidates × width × filters."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.convkb import Queries
from kgzoo.ops.cpu.buffers import pad_width
from kgzoo.ops.cpu.launch import parallel, partition
from kgzoo.ops.cpu.simd import accumulate, load, maximum, prefetch, splat, store, total, where_positive
from kgzoo.ops.dispatch import LANES


def score_chosen(queries: Queries, candidates: Tensor, chosen: Tensor) -> Tensor:
    return _ScoreChosen.apply(*padded(queries), pad_width(candidates), chosen.contiguous())


def padded(queries: Queries) -> Queries:
    """The same function, on contiguous rows of whole vectors."""
    first, second, keep, filters, weight = queries
    return Queries(pad_width(first), pad_width(second), pad_width(keep), filters.contiguous(), pad_width(weight))


class _ScoreChosen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        scores = torch.empty(inputs[-1].shape, dtype=torch.float32)
        _forward(inputs, scores)
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        first, second, _, _, weight, candidates, _ = inputs = ctx.saved_tensors
        to_first, to_second, to_candidates = map(torch.empty_like, (first, second, candidates))
        # Per coordinate: the gradients of a filter's four numbers, then of its weight.
        sums = weight.new_zeros(weight.size(1) // LANES, len(weight), 5, LANES)
        _backward(inputs, gradient.contiguous(), (to_first, to_second, to_candidates.zero_(), sums))
        to_filters, to_weight = sums[:, :, :4].sum((0, 3)), sums[:, :, 4].transpose(0, 1).flatten(1)
        return to_first, to_second, None, to_filters, to_weight, to_candidates, None


@parallel
def _forward(thread: int, threads: int, inputs: Any, scores: Any) -> None:
    first, second, keep, filters, weight, candidates, chosen = inputs
    count, width = weight.shape
    size = chosen.shape[1]
    # Per block of coordinates and filter: the known part of the filter's input, then its weight.
    prepared = np.empty(2 * count * width, np.float32)
    slopes = filters[:, 2].copy()
    for q in range(*partition(thread, threads, len(chosen))):
        for d in range(0, width, LANES):
            h, g, kept = load(first, q * width + d), load(second, q * width + d), load(keep, q * width + d)
            for f in range(count):
                at = 2 * (d * count + f * LANES)
                store(prepared, at, splat(filters[f, 0]) * h + (splat(filters[f, 1]) * g + splat(filters[f, 3])))
                store(prepared, at + LANES, load(weight, f * width + d) * kept)
        # Two candidates at a time share the loads of `prepared` and hide each other's latency.
        for k in range(0, size, 2):
            other = min(k + 1, size - 1)
            row, other_row = chosen[q, k] * width, chosen[q, other] * width
            ahead, other_ahead = chosen[q, min(k + 2, size - 1)] * width, chosen[q, min(k + 3, size - 1)] * width
            zero = score = other_score = splat(0.0)
            for d in range(0, width, LANES):
                prefetch(candidates, ahead + d)
                prefetch(candidates, other_ahead + d)
                t, other_t = load(candidates, row + d), load(candidates, other_row + d)
                for f in range(count):
                    at = 2 * (d * count + f * LANES)
                    known, w, c = load(prepared, at), load(prepared, at + LANES), splat(slopes[f])
                    score = score + w * maximum(zero, known + c * t)
                    other_score = other_score + w * maximum(zero, known + c * other_t)
            scores[q, k], scores[q, other] = total(score), total(other_score)


@parallel
def _backward(thread: int, threads: int, inputs: Any, gradient: Any, results: Any) -> None:
    first, second, keep, filters, weight, candidates, chosen = inputs
    to_first, to_second, to_candidates, sums = results
    count, width = weight.shape
    size, blocks = chosen.shape[1], width // LANES
    # Each thread owns some of the coordinates, so no two add to one place and the thread count changes no bit.
    tile, to_tile = np.empty(size * LANES, np.float32), np.empty(size * LANES, np.float32)
    for q in range(len(chosen)):
        following = min(q + 1, len(chosen) - 1)
        for block in range(*partition(thread, threads, blocks)):
            d = block * LANES
            h, g, kept = load(first, q * width + d), load(second, q * width + d), load(keep, q * width + d)
            zero = to_h = to_g = splat(0.0)
            for k in range(size):
                store(tile, k * LANES, load(candidates, chosen[q, k] * width + d))
                store(to_tile, k * LANES, zero)
                prefetch(to_candidates, chosen[following, k] * width + d)
                prefetch(candidates, chosen[following, k] * width + d)
            for f in range(count):
                a, b, c = splat(filters[f, 0]), splat(filters[f, 1]), splat(filters[f, 2])
                known, w = a * h + (b * g + splat(filters[f, 3])), load(weight, f * width + d) * kept
                slope, active_sum, active_moment = w * c, zero, zero
                for k in range(size):
                    t = load(tile, k * LANES)
                    active = where_positive(known + c * t, splat(gradient[q, k]))
                    active_sum = active_sum + active
                    active_moment = active_moment + active * t
                    accumulate(to_tile, k * LANES, active * slope)
                to_known, at = w * active_sum, (block * count + f) * 5 * LANES
                to_h, to_g = to_h + a * to_known, to_g + b * to_known
                accumulate(sums, at, to_known * h)
                accumulate(sums, at + LANES, to_known * g)
                accumulate(sums, at + 2 * LANES, w * active_moment)
                accumulate(sums, at + 3 * LANES, to_known)
                accumulate(sums, at + 4 * LANES, kept * (known * active_sum + c * active_moment))
            store(to_first, q * width + d, to_h)
            store(to_second, q * width + d, to_g)
            for k in range(size):
                accumulate(to_candidates, chosen[q, k] * width + d, load(to_tile, k * LANES))
