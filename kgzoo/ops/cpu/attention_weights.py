"""`kgzoo.ops.attention.additive_attention` in one pass over the edges each way."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.cpu.launch import parallel, partition

# A thread takes every so many targets, since hubs tend to have neighbouring numbers.
_STRIDE = 64


def additive_attention(slope: float, *inputs: Tensor) -> Tensor:
    return _Attend.apply(slope, *(tensor.contiguous() for tensor in inputs))


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, slope: float, hidden: Tensor, *inputs: Tensor) -> Tensor:
        alpha = inputs[-1].new_empty(len(hidden), inputs[-1].size(1))
        attend(*inputs, slope, hidden, alpha)
        ctx.slope = slope
        ctx.save_for_backward(*inputs, alpha)
        return alpha

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, alpha = ctx.saved_tensors
        to_parts = [part.new_zeros(part.T.shape) for part in inputs[3:]]
        attend_backwards(*inputs, ctx.slope, alpha, gradient.contiguous(), *to_parts)
        return *[None] * 5, *(part.T for part in to_parts)


@parallel
def attend(
    thread: int,
    threads: int,
    ptr: np.ndarray,
    sources: np.ndarray,
    types: np.ndarray,
    target: np.ndarray,
    source: np.ndarray,
    relation: np.ndarray,
    slope: float,
    hidden: np.ndarray,
    alpha: np.ndarray,
) -> None:
    for first in range(thread, _STRIDE, threads):
        for t in range(first, len(target), _STRIDE):
            for head in range(target.shape[1]):
                largest, powers = np.float32(-np.inf), 0.0
                for e in range(ptr[t], ptr[t + 1]):
                    logit = target[t, head] + source[sources[e], head] + relation[types[e], head]
                    alpha[e, head] = logit if logit > 0 else logit * np.float32(slope)
                    largest = largest if hidden[e] else max(largest, alpha[e, head])
                for e in range(ptr[t], ptr[t + 1]):
                    alpha[e, head] = 0 if hidden[e] else math.exp(alpha[e, head] - largest)
                    powers += alpha[e, head]
                share = np.float32(1 / powers if powers != 0 else 0)
                for e in range(ptr[t], ptr[t + 1]):
                    alpha[e, head] *= share


@parallel
def attend_backwards(
    thread: int,
    threads: int,
    ptr: np.ndarray,
    sources: np.ndarray,
    types: np.ndarray,
    target: np.ndarray,
    source: np.ndarray,
    relation: np.ndarray,
    slope: float,
    alpha: np.ndarray,
    gradient: np.ndarray,
    to_target: np.ndarray,
    to_source: np.ndarray,
    to_relation: np.ndarray,
) -> None:
    """The three results start as zeros and are [heads, rows], so that no two threads share a cache line."""
    for head in range(*partition(thread, threads, target.shape[1])):
        for t in range(len(target)):
            mean = np.float32(0)
            for e in range(ptr[t], ptr[t + 1]):
                mean += alpha[e, head] * gradient[e, head]
            for e in range(ptr[t], ptr[t + 1]):
                logit = target[t, head] + source[sources[e], head] + relation[types[e], head]
                to_logit = alpha[e, head] * (gradient[e, head] - mean) * np.float32(1 if logit > 0 else slope)
                to_target[head, t] += to_logit
                to_source[head, sources[e]] += to_logit
                to_relation[head, types[e]] += to_logit
