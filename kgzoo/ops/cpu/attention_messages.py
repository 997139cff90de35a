"""`kgzoo.ops.attention.aggregate_messages` in one pass over the edges each way."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.cpu.launch import parallel, partition
from kgzoo.ops.cpu.simd import accumulate, load, prefetch, splat, total
from kgzoo.ops.dispatch import LANES

_LOOK_AHEAD = 6


def aggregate_messages(adjacency: Adjacency, *inputs: Tensor) -> Tensor:
    return _SumMessages.apply(*(tensor.contiguous() for tensor in (adjacency.ptr, adjacency.sources, *inputs)))


class _SumMessages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        out = torch.empty_like(inputs[4])
        _forward(inputs, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *_, alpha, target, source, relation = inputs = ctx.saved_tensors
        _, heads, width = target.shape
        slabs = max(1, min(torch.get_num_threads() // heads, width // (2 * LANES)))
        to_alpha = alpha.new_empty(slabs, heads, len(alpha))
        to_parts = torch.empty_like(target), torch.zeros_like(source), torch.zeros_like(relation)
        _backward(inputs, gradient.contiguous(), (to_alpha, *to_parts))
        return None, None, None, to_alpha.sum(0).T, *to_parts


@parallel
def _forward(thread: int, threads: int, inputs: Any, out: Any) -> None:
    ptr, sources, types, alpha, target, source, relation = inputs
    targets, heads, width = out.shape
    whole = width - width % LANES
    # Threads take turns, since hubs tend to have neighbouring numbers.
    for t in range(thread, targets, threads):
        for head in range(heads):
            weights = np.float32(0)
            for e in range(ptr[t], ptr[t + 1]):
                weights += alpha[e, head]
            for d in range(width):
                out[t, head, d] = weights * target[t, head, d]
        for e in range(ptr[t], ptr[t + 1]):
            s, r, ahead = sources[e], types[e], sources[min(e + _LOOK_AHEAD, len(sources) - 1)]
            for head in range(heads):
                at_t, at_s, at_r = (
                    (t * heads + head) * width,
                    (s * heads + head) * width,
                    (r * heads + head) * width,
                )
                weight = splat(alpha[e, head])
                for d in range(0, whole, LANES):
                    prefetch(source, (ahead * heads + head) * width + d)
                    accumulate(out, at_t + d, weight * (load(source, at_s + d) + load(relation, at_r + d)))
                for d in range(whole, width):
                    out[t, head, d] += alpha[e, head] * (source[s, head, d] + relation[r, head, d])


@parallel
def _backward(thread: int, threads: int, inputs: Any, gradient: Any, results: Any) -> None:
    """Each thread owns a slab of one head's columns. `to_alpha` is [slabs, heads, edges], for summing later."""
    ptr, sources, types, alpha, target, source, relation = inputs
    to_alpha, to_target, to_source, to_relation = results
    targets, heads, width = gradient.shape
    slabs, blocks = len(to_alpha), width // LANES
    for task in range(*partition(thread, threads, slabs * heads)):
        slab, head = divmod(task, heads)
        first, whole = slab * blocks // slabs * LANES, (slab + 1) * blocks // slabs * LANES
        last = width if slab == slabs - 1 else whole
        for t in range(targets):
            at_t, own, weights = (t * heads + head) * width, np.float32(0), np.float32(0)
            arriving, own_part, to_own = (
                gradient[t, head, first:last],
                target[t, head, first:last],
                to_target[t, head, first:last],
            )
            for d in range(len(arriving)):
                own += arriving[d] * own_part[d]
            for e in range(ptr[t], ptr[t + 1]):
                s, r, weight = sources[e], types[e], alpha[e, head]
                at_s, at_r = (s * heads + head) * width, (r * heads + head) * width
                ahead = (sources[min(e + _LOOK_AHEAD, len(sources) - 1)] * heads + head) * width
                lanes, rest = splat(0.0), own
                for d in range(first, whole, LANES):
                    prefetch(source, ahead + d)
                    prefetch(to_source, ahead + d)
                    part = load(gradient, at_t + d)
                    lanes = lanes + part * (load(source, at_s + d) + load(relation, at_r + d))
                    accumulate(to_source, at_s + d, part * splat(weight))
                    accumulate(to_relation, at_r + d, part * splat(weight))
                for d in range(whole, last):
                    rest += gradient[t, head, d] * (source[s, head, d] + relation[r, head, d])
                    to_source[s, head, d] += weight * gradient[t, head, d]
                    to_relation[r, head, d] += weight * gradient[t, head, d]
                to_alpha[slab, head, e] = total(lanes) + rest
                weights += weight
            for d in range(len(arriving)):
                to_own[d] = weights * arriving[d]
