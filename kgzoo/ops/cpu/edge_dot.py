"""`kgzoo.ops.edge_dot` without gathering either end."""

import numpy as np
from numba import float32
from torch import Tensor

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.cpu.launch import parallel
from kgzoo.ops.cpu.simd import prefetch
from kgzoo.ops.dispatch import LANES

_EDGES_A_TASK = 4096
_LOOK_AHEAD = 12


def edge_dot(adjacency: Adjacency, query: Tensor, x: Tensor) -> Tensor:
    out = x.new_empty(adjacency.num_edges)
    _products(adjacency.ptr, adjacency.sources.contiguous(), query.contiguous(), x.contiguous(), out)
    return out


@parallel
def _products(
    thread: int, threads: int, ptr: np.ndarray, sources: np.ndarray, query: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    edges, width = len(sources), x.shape[1]
    # Split by edges, not by targets, so that a hub does not leave the other threads idle.
    for first in range(thread * _EDGES_A_TASK, edges, threads * _EDGES_A_TASK):
        target = np.searchsorted(ptr, first, side="right") - 1
        for edge in range(first, min(first + _EDGES_A_TASK, edges)):
            while ptr[target + 1] <= edge:
                target += 1
            ahead = sources[min(edge + _LOOK_AHEAD, edges - 1)] * width
            for line in range(0, width, LANES):
                prefetch(x, ahead + line)
            left, right = query[target], x[sources[edge]]
            product = float32(0)
            for column in range(width):
                product += left[column] * right[column]
            out[edge] = product
