"""`kgzoo.ops.softmax_loss` with no matrix of scores. Gradients are taken while the exponentials are in the cache."""

import math
from typing import Any

import numpy as np
import torch
from numba import float32
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.adjacency import Adjacency, sort_keys
from kgzoo.ops.cpu.block_product import block_product
from kgzoo.ops.cpu.buffers import zeros_per_thread
from kgzoo.ops.cpu.launch import parallel, partition
from kgzoo.ops.cpu.simd import floored_exp, load, maximum, splat, store
from kgzoo.ops.dispatch import LANES
from kgzoo.ops.softmax import EXCLUDED

_USERS, _ITEMS = 96, 48


def log_totals(
    left: Tensor, right: Tensor, excluded: Adjacency, owners: Tensor, scores: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """A zero that carries the loss's gradient for `left` and `right`, and the log totals, which carry none."""
    order, ptr = sort_keys(owners, len(left))
    picks = ptr, scores.detach().index_select(0, order), weights.index_select(0, order)
    return _TotalsAndGradients.apply(left, right, excluded, picks)


class _TotalsAndGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, excluded: Adjacency, picks: Any) -> tuple[Tensor, Tensor]:
        totals, to_left, to_right = (
            left.new_empty(len(left)),
            left.new_empty(left.shape),
            zeros_per_thread(*right.shape),
        )
        vectors, edges = (left.contiguous(), right.contiguous()), (excluded.ptr, excluded.sources.contiguous())
        _totals_and_gradients(vectors, edges, picks, (totals, to_left, to_right))
        ctx.save_for_backward(to_left, to_right.sum(0))
        ctx.mark_non_differentiable(totals)
        return left.new_zeros(()), totals

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, Tensor, None, None]:
        to_left, to_right = ctx.saved_tensors
        return grad * to_left, grad * to_right, None, None


@parallel
def _totals_and_gradients(thread: int, threads: int, vectors: Any, excluded: Any, picks: Any, results: Any) -> None:
    """`excluded` and `picks` are grouped by user. Each thread adds to its own copy of the gradient of `right`."""
    (left, right), (ptr, columns), (picks_ptr, scores, weights) = vectors, excluded, picks
    totals, to_left, to_right = results[0], results[1], results[2][thread]
    start, stop = partition(thread, threads, len(left))
    items, width = right.shape
    # Users lie along the lanes, so `right` is read as it is and nothing is summed across a vector.
    logits, turned = np.empty((items, _USERS), np.float32), np.empty((width, _USERS), np.float32)
    scaled, by_user = np.empty((_USERS, width), np.float32), np.empty((2, _USERS), np.float32)
    largest, sums = by_user[0], by_user[1]
    for first in range(start, stop, _USERS):
        users, to_block = min(_USERS, stop - first), to_left[first:]
        for user in range(_USERS):
            largest[user], sums[user] = -np.inf, 0
            for column in range(width):
                turned[column, user] = left[first + min(user, users - 1), column]
        for item in range(0, items, _ITEMS):
            soon = right[min(item + _ITEMS, items - 1) :]
            block_product(right[item:], False, turned, logits[item:], min(_ITEMS, items - item), width, False, soon)
        for user in range(users):
            for entry in range(ptr[first + user], ptr[first + user + 1]):
                logits[columns[entry], user] = EXCLUDED
        for item in range(items):
            for lane in range(0, _USERS, LANES):
                store(largest, lane, maximum(load(largest, lane), load(logits, item * _USERS + lane)))
        for item in range(0, items, _ITEMS):
            count, block = min(_ITEMS, items - item), logits[item:]
            for row in range(count):
                for user in range(_USERS):
                    block[row, user] = weight = floored_exp(block[row, user] - largest[user])
                    sums[user] += weight
            block_product(block, True, right[item:], to_block, users, count, item > 0, right[item + count - 1 :])
        for user in range(users):
            row = first + user
            totals[row], slope = largest[user] + math.log(sums[user]), float32(0)
            for pick in range(picks_ptr[row], picks_ptr[row + 1]):
                slope += weights[pick] / (float32(1) + math.exp(scores[pick] - totals[row]))
            scale = splat(slope / sums[user] * (largest[user] > EXCLUDED))
            for at in range(0, width, LANES):
                store(to_left, row * width + at, scale * load(to_left, row * width + at))
                store(scaled, user * width + at, scale * load(left, row * width + at))
        for item in range(0, items, _ITEMS):
            count = min(_ITEMS, items - item)
            block_product(
                logits[item:], False, scaled, to_right[item:], count, users, True, to_right[item + count - 1 :]
            )
