"""`kgzoo.ops.paths.node_update` in blocks of rows that stay in the cache. The backward pass computes each again."""

import math
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from kgzoo.ops.cpu.block_product import block_product
from kgzoo.ops.cpu.buffers import aligned_zeros, pad_width, zeros_per_thread
from kgzoo.ops.cpu.launch import inlined, parallel, partition
from kgzoo.ops.cpu.simd import accumulate, load, maximum, splat, store, total, where_positive
from kgzoo.ops.dispatch import LANES

_BLOCK = 48


def node_update(
    news: Tensor, own: Tensor, features: Tensor, context: Tensor, batch: Tensor, weight: Tensor, norm: nn.LayerNorm
) -> Tensor:
    inputs = news, own, features, context, weight.T, norm.weight, norm.bias
    return _NodeUpdate.apply(batch.contiguous(), norm.eps, *(part.contiguous() for part in inputs))


class _NodeUpdate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: Tensor, eps: float, *inputs: Tensor) -> Tensor:
        ctx.batch, ctx.eps = batch, eps
        ctx.save_for_backward(*inputs)
        out = inputs[0].new_empty(len(batch), len(inputs[-1]))
        update_rows(batch, eps, inputs, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        of_rows = tuple(map(torch.empty_like, inputs[:3]))
        shared = tuple(zeros_per_thread(*part.shape) for part in inputs[3:])
        _backward(ctx.batch, ctx.eps, inputs, pad_width(inputs[4].T), gradient.contiguous(), of_rows, shared)
        return None, None, *of_rows, *(part.sum(0) for part in shared)


@inlined
def _block(width: int) -> Any:
    width += -width % LANES
    return aligned_zeros(_BLOCK * width).reshape(_BLOCK, width)


@register_jitable
def _normalised(batch: Any, eps: float, inputs: Any, first: int, rows: int, buffers: Any) -> None:
    """Fill the buffers with a block's joined inputs, its rows as LayerNorm scales them, and those scales."""
    (news, own, features, context, weight), (joined, mixed, scales) = inputs[:5], buffers
    left, middle, stride, width = news.shape[1], own.shape[1], joined.shape[1], mixed.shape[1]
    for row in range(rows):
        at = first + row
        for column in range(0, left, LANES):
            store(joined, row * stride + column, load(news, at * left + column))
        for column in range(0, middle, LANES):
            store(joined, row * stride + left + column, load(own, at * middle + column))
        for feature in range(len(features)):
            joined[row, left + middle + feature] = features[feature, at]
        for column in range(0, width, LANES):
            store(mixed, row * width + column, load(context, batch[at] * width + column))
    block_product(joined, False, weight, mixed, rows, len(weight), True, mixed)
    for row in range(rows):
        sums = squares = splat(0.0)
        for at in range(row * width, (row + 1) * width, LANES):
            sums += load(mixed, at)
        shift = splat(-total(sums) / np.float32(width))
        for at in range(row * width, (row + 1) * width, LANES):
            squares += (load(mixed, at) + shift) * (load(mixed, at) + shift)
        scales[row] = np.float32(1) / math.sqrt(total(squares) / np.float32(width) + np.float32(eps))
        for at in range(row * width, (row + 1) * width, LANES):
            store(mixed, at, (load(mixed, at) + shift) * splat(scales[row]))


@parallel
def update_rows(thread: int, threads: int, batch: Any, eps: float, inputs: Any, out: Any) -> None:
    (weight, gain, bias), width = inputs[4:], out.shape[1]
    buffers = _block(len(weight)), _block(width), np.empty(_BLOCK, np.float32)
    start, stop = partition(thread, threads, len(batch))
    for first in range(start, stop, _BLOCK):
        rows = min(_BLOCK, stop - first)
        _normalised(batch, eps, inputs, first, rows, buffers)
        for row in range(rows):
            for column in range(0, width, LANES):
                value = load(buffers[1], row * width + column) * load(gain, column) + load(bias, column)
                store(out, (first + row) * width + column, maximum(splat(0.0), value))


@parallel
def _backward(
    thread: int, threads: int, batch: Any, eps: float, inputs: Any, back: Any, gradient: Any, of_rows: Any, shared: Any
) -> None:
    (weight, gain, bias), (to_news, to_own, to_features), width = inputs[4:], of_rows, gradient.shape[1]
    to_context, to_weight, to_gain, to_bias = shared[0][thread], shared[1][thread], shared[2][thread], shared[3][thread]
    joined, mixed, scales = _block(len(weight)), _block(width), np.empty(_BLOCK, np.float32)
    to_mixed, left, middle, stride = _block(width), to_news.shape[1], to_own.shape[1], joined.shape[1]
    start, stop = partition(thread, threads, len(batch))
    for first in range(start, stop, _BLOCK):
        rows = min(_BLOCK, stop - first)
        _normalised(batch, eps, inputs, first, rows, (joined, mixed, scales))
        for row in range(rows):
            sums = along = splat(0.0)
            for column in range(0, width, LANES):
                unit = load(mixed, row * width + column)
                value = unit * load(gain, column) + load(bias, column)
                passed = where_positive(value, load(gradient, (first + row) * width + column))
                accumulate(to_gain, column, passed * unit)
                accumulate(to_bias, column, passed)
                passed = passed * load(gain, column)
                store(to_mixed, row * width + column, passed)
                sums += passed
                along += passed * unit
            shift, slope = splat(-total(sums) / np.float32(width)), splat(-total(along) / np.float32(width))
            for column in range(0, width, LANES):
                at = row * width + column
                value = (load(to_mixed, at) + shift + slope * load(mixed, at)) * splat(scales[row])
                store(to_mixed, at, value)
                accumulate(to_context, batch[first + row] * width + column, value)
        block_product(joined, True, to_mixed, to_weight, len(weight), rows, True, to_mixed)
        block_product(to_mixed, False, back, joined, rows, width, False, to_mixed)
        for row in range(rows):
            at = first + row
            for column in range(0, left, LANES):
                store(to_news, at * left + column, load(joined, row * stride + column))
            for column in range(0, middle, LANES):
                store(to_own, at * middle + column, load(joined, row * stride + left + column))
            for feature in range(len(to_features)):
                to_features[feature, at] = joined[row, left + middle + feature]
