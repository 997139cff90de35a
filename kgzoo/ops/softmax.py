"""The denominator of a softmax over many candidates, in bounded memory."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from kgzoo.ops.adjacency import Adjacency, inverse_permutation, offsets
from kgzoo.ops.dispatch import on_cpu

_CPU_BLOCK, _GPU_BLOCK = 2**19, 2**26
_KEPT_FOR_BACKWARD = 2**26
# Finite, so that a row with every candidate excluded still has a finite loss.
EXCLUDED = -1e4
# Lower exponents would give denormal numbers, which slow every product that reads them.
FLOOR = -50.0
_FEWEST_ROWS = 32
_Blocks = list[tuple[slice, Tensor | None]]


def log_sum_exp_products(left: Tensor, right: Tensor, excluded: Adjacency, partitions: int = 1) -> Tensor:
    """out[i] = log Σ_j exp(left[i] · right[j]), without the pairs (target i, source j) of `excluded`.

    With several `partitions`, the sum is estimated: `right` is split into that many, and each block of `left` is
    scored against one. One sample for all rows would cost the same, but would give a few of `right` a large
    gradient and the rest none.
    """
    step = max(128, (_CPU_BLOCK if on_cpu(left) else _GPU_BLOCK) * partitions // len(right))
    parts: list[Tensor | None] = [None]
    if partitions > 1:
        step = min(step, max(_FEWEST_ROWS, -(-len(left) // partitions)))
        # Split anew each time: a candidate that always lay beside a popular one would get too little gradient.
        order = torch.randperm(len(right), device=right.device)
        positions, first = (
            inverse_permutation(order)[excluded.sources],
            int(torch.randint(partitions, (), device="cpu")),
        )
        scored = positions % partitions == (excluded.targets // step + first) % partitions
        excluded = Adjacency(
            offsets(scored)[excluded.ptr], positions[scored] // partitions, -(-len(right) // partitions)
        )
        parts = [order[(first + index) % partitions :: partitions] for index in range(partitions)]
    blocks = list(zip((slice(start, start + step) for start in range(0, len(left), step)), itertools.cycle(parts)))
    dtype = torch.promote_types(left.dtype, torch.float32)
    with torch.autocast(left.device.type, enabled=False):
        return _LogSumExpProducts.apply(left.to(dtype), right.to(dtype), excluded, blocks) + math.log(partitions)


def _softmax_blocks(left: Tensor, right: Tensor, excluded: Adjacency, blocks: _Blocks) -> Iterator[tuple[Tensor, ...]]:
    """For each block: the exponentials over their row's largest, their sums, and that largest."""
    for rows, part in blocks:
        logits, hidden = left[rows] @ _rows_of(right, part).T, excluded.rows(rows.start, rows.stop)
        logits.view(-1).index_fill_(0, hidden.targets * logits.size(1) + hidden.sources, EXCLUDED)
        largest = logits.amax(1, keepdim=True)
        weights = logits.sub_(largest).clamp_(min=FLOOR).exp_()
        yield weights, weights.sum(1, keepdim=True), largest


def _rows_of(right: Tensor, part: Tensor | None) -> Tensor:
    return right if part is None else right.index_select(0, part)


class _LogSumExpProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, excluded: Adjacency, blocks: _Blocks) -> Tensor:
        ctx.save_for_backward(left, right)
        keep = len(left) * excluded.num_sources <= _KEPT_FOR_BACKWARD
        ctx.excluded, ctx.blocks, ctx.kept, parts = excluded, blocks, [], [left.new_empty(0, 1)]
        for block in _softmax_blocks(left, right, excluded, blocks):
            parts.append(block[1].log() + block[2])
            if keep:
                ctx.kept.append(block)
        return torch.cat(parts).flatten()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        left, right = ctx.saved_tensors
        left_grad, right_grad = torch.empty_like(left), torch.zeros_like(right)
        found, ctx.kept = ctx.kept or _softmax_blocks(left, right, ctx.excluded, ctx.blocks), []
        with torch.autocast(left.device.type, enabled=False):
            for (rows, part), (weights, sums, largest) in zip(ctx.blocks, found, strict=True):
                scale = grad[rows, None] / sums * (largest > EXCLUDED)
                left_grad[rows] = (weights @ _rows_of(right, part)) * scale
                if part is None:
                    right_grad.addmm_(weights.T, left[rows] * scale)
                else:
                    right_grad.index_add_(0, part, weights.T @ (left[rows] * scale))
        return left_grad, right_grad, None, None
