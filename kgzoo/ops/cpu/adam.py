"""One step of AdamW on a table with a sparse gradient, in one pass over the table and its two moments."""

import math
from typing import Any

import numpy as np
import torch
from numba import float32, uint64
from torch import Tensor

from kgzoo.ops.cpu.launch import parallel, partition

# An idle row's momentum would decay into the subnormal numbers, on which some CPUs are a hundred times slower.
_NEGLIGIBLE = np.float32(1e-30)


def step(table: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> None:
    """`state` and `group` are the table's in a `torch.optim.AdamW`."""
    if not state:
        state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(table), exp_avg_sq=torch.zeros_like(table))
    # The rows mostly rise already. torch documents only these names for reading them without a sort and a copy.
    grad = grad if (grad._indices().diff() > 0).all() else grad.coalesce()
    rows, values = grad._indices()[0], grad._values().contiguous()
    if not len(rows):
        rows, values = rows.new_zeros(1), torch.zeros_like(table[:1])
    (first, second), rate, steps = group["betas"], group["lr"], float(state["step"].add_(1))
    correction = math.sqrt(1 - second**steps)
    decay, size = 1 - rate * group["weight_decay"], rate * correction / (1 - first**steps)
    factors = first, 1 - first, second, 1 - second, decay, size, group["eps"] * correction
    _update((table, state["exp_avg"], state["exp_avg_sq"]), rows, values, np.array(factors, np.float32))
    torch.autograd.graph.increment_version(table)


@parallel
def _update(thread: int, threads: int, tables: Any, rows: Any, grads: Any, factors: Any) -> None:
    """One step, with the gradient `grads` at the rising `rows` and zeros elsewhere. There must be a row."""
    (table, means, squares), (old_mean, new_mean, old_square, new_square, decay, size, floor) = tables, factors
    start, stop = partition(thread, threads, len(table))
    position = np.searchsorted(rows, start)
    for index in range(start, stop):
        has = position < len(rows) and rows[position] == index
        row, at = uint64(index), uint64(position * has)
        position += has
        for column in range(table.shape[1]):
            grad = grads[at, column] * float32(has)
            mean = old_mean * means[row, column] + new_mean * grad
            mean = float32(0) if abs(mean) < _NEGLIGIBLE else mean
            square = old_square * squares[row, column] + new_square * grad * grad
            means[row, column], squares[row, column] = mean, square
            table[row, column] = decay * table[row, column] - size * mean / (np.sqrt(square) + floor)
