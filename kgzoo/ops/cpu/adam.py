"""One step of AdamW on a table with a sparse gradient, in one pass over the table and its two moments."""

import math
from typing import Any

import numpy as np
import torch
from numba import float32, uint64
from torch import Tensor

from kgzoo.ops.cpu.launch import parallel, partition

_ROWS_A_TASK = 1024
# An idle row's momentum would decay into the subnormal numbers, on which some CPUs are a hundred times slower.
_NEGLIGIBLE = np.float32(1e-30)


def step(table: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> None:
    """`state` and `group` are the table's in a `torch.optim.AdamW`."""
    if not state:
        state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(table), exp_avg_sq=torch.zeros_like(table))
    grad = grad.coalesce()
    rows, values = grad.indices()[0], grad.values().contiguous()
    if not len(rows):
        rows, values = rows.new_zeros(1), torch.zeros_like(table[:1])
    (first, second), rate, steps = group["betas"], group["lr"], float(state["step"].add_(1))
    correction = math.sqrt(1 - second**steps)
    _update(
        *(table, state["exp_avg"], state["exp_avg_sq"], rows, values),
        *(first, second, 1 - rate * group["weight_decay"]),
        *(rate * correction / (1 - first**steps), group["eps"] * correction),
    )
    torch.autograd.graph.increment_version(table)


@parallel
def _update(
    thread: int,
    threads: int,
    table: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    rows: np.ndarray,
    grads: np.ndarray,
    beta1: float,
    beta2: float,
    kept: float,
    rate: float,
    eps: float,
) -> None:
    """One step, with the gradient `grads` at the rising `rows` and zeros elsewhere. There must be a row."""
    old_mean, new_mean, old_square, new_square = float32(beta1), float32(1 - beta1), float32(beta2), float32(1 - beta2)
    decay, size, floor, width = float32(kept), float32(rate), float32(eps), table.shape[1]
    for task in range(*partition(thread, threads, (len(table) + _ROWS_A_TASK - 1) // _ROWS_A_TASK)):
        position = np.searchsorted(rows, task * _ROWS_A_TASK)
        for index in range(task * _ROWS_A_TASK, min((task + 1) * _ROWS_A_TASK, len(table))):
            has = position < len(rows) and rows[position] == index
            row, at = uint64(index), uint64(position * has)
            position += has
            for column in range(width):
                grad = grads[at, column] * float32(has)
                mean = old_mean * means[row, column] + new_mean * grad
                mean = float32(0) if abs(mean) < _NEGLIGIBLE else mean
                square = old_square * squares[row, column] + new_square * grad * grad
                means[row, column], squares[row, column] = mean, square
                table[row, column] = decay * table[row, column] - size * mean / (np.sqrt(square) + floor)
