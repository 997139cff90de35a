"""`kgzoo.ops.edge_softmax` without a gradient, in one pass over memory where torch's operators take eight."""

import numpy as np
from numba import float32, uint64
from numba.extending import register_jitable
from torch import Tensor

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.cpu.launch import parallel
from kgzoo.ops.cpu.scalar import exp

_RUNS_A_TURN = 128


def edge_softmax(adjacency: Adjacency, logits: Tensor) -> Tensor:
    out = logits.new_empty(len(logits))
    softmax_of_runs(adjacency.ptr.contiguous(), logits.contiguous(), out)
    return out


@parallel
def softmax_of_runs(thread: int, threads: int, ptr: np.ndarray, logits: np.ndarray, out: np.ndarray) -> None:
    """The softmax of each run ptr[i]:ptr[i + 1]. A run that is all -inf gets zeros."""
    for first in range(thread * _RUNS_A_TURN, len(ptr) - 1, threads * _RUNS_A_TURN):
        _softmax_of_runs(ptr, first, min(first + _RUNS_A_TURN, len(ptr) - 1), logits, out)


@register_jitable
def _softmax_of_runs(ptr: np.ndarray, first: int, stop: int, logits: np.ndarray, out: np.ndarray) -> None:
    for run in range(first, stop):
        largest = float32(-3e38)
        for edge in range(uint64(ptr[run]), uint64(ptr[run + 1])):
            largest = logits[edge] if logits[edge] > largest else largest
        for edge in range(uint64(ptr[run]), uint64(ptr[run + 1])):
            out[edge] = logits[edge] - largest
    # Over all runs at once, since most are shorter than a vector.
    for edge in range(uint64(ptr[first]), uint64(ptr[stop])):
        out[edge] = exp(out[edge])
    for run in range(first, stop):
        whole = float32(0)
        for edge in range(uint64(ptr[run]), uint64(ptr[run + 1])):
            whole += out[edge]
        scale = float32(0) if whole == 0 else float32(1) / whole
        for edge in range(uint64(ptr[run]), uint64(ptr[run + 1])):
            out[edge] *= scale
