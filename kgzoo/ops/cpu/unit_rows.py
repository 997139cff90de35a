"""`kgzoo.ops.unit_rows` in one pass each way, where torch's operators take about ten in all."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.cpu.launch import parallel, partition
from kgzoo.ops.unit_rows import SHORTEST


def unit_rows(x: Tensor) -> Tensor:
    return _UnitRows.apply(x.contiguous())


class _UnitRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        out, scales = torch.empty_like(x), x.new_empty(len(x))
        _forward(x, out, scales)
        ctx.save_for_backward(out, scales)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        out, scales = ctx.saved_tensors
        to_x = torch.empty_like(out)
        _backward(out, scales, gradient.contiguous(), to_x)
        return to_x


@parallel
def _forward(thread: int, threads: int, x: np.ndarray, out: np.ndarray, scales: np.ndarray) -> None:
    for row in range(*partition(thread, threads, len(x))):
        squares = np.float32(0)
        for d in range(x.shape[1]):
            squares += x[row, d] * x[row, d]
        length = np.sqrt(squares)
        scales[row] = scale = np.float32(0 if length < SHORTEST else 1 / length)
        for d in range(x.shape[1]):
            out[row, d] = x[row, d] * scale


@parallel
def _backward(
    thread: int, threads: int, out: np.ndarray, scales: np.ndarray, gradient: np.ndarray, to_x: np.ndarray
) -> None:
    for row in range(*partition(thread, threads, len(out))):
        along, scale = np.float32(0), scales[row]
        for d in range(out.shape[1]):
            along += gradient[row, d] * out[row, d]
        for d in range(out.shape[1]):
            to_x[row, d] = (gradient[row, d] - along * out[row, d]) * scale
