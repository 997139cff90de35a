"""`kgzoo.ops.complex` in one pass over the rows, where torch's operators take about seven."""

from typing import Any

import numpy as np
import torch
from numba import float32
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.cpu.launch import parallel, partition


def product(first: Tensor, second: Tensor, conjugate: bool) -> Tensor:
    return _Product.apply(first.contiguous(), second.contiguous(), conjugate)


def cubed_moduli(vectors: Tensor) -> Tensor:
    return _CubedModuli.apply(vectors.contiguous())


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, conjugate: bool) -> Tensor:
        ctx.conjugate, out = conjugate, torch.empty_like(first)
        ctx.save_for_backward(first, second)
        multiply(first, second, conjugate, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        first, second = ctx.saved_tensors
        to_first = product(gradient, second, True) if ctx.conjugate else product(second, gradient, True)
        return to_first, product(first, gradient, not ctx.conjugate), None


class _CubedModuli(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        ctx.save_for_backward(vectors)
        cube(vectors, out := vectors.new_empty(len(vectors)))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (vectors,) = ctx.saved_tensors
        cube_backwards(vectors, gradient.contiguous(), out := torch.empty_like(vectors))
        return out


@parallel
def multiply(
    thread: int, threads: int, first: np.ndarray, second: np.ndarray, conjugate: bool, out: np.ndarray
) -> None:
    rank, sign = first.shape[1] // 2, float32(-1 if conjugate else 1)
    for row in range(*partition(thread, threads, len(first))):
        a, b, c, d = first[row, :rank], first[row, rank:], second[row, :rank], second[row, rank:]
        real, imaginary = out[row, :rank], out[row, rank:]
        for k in range(rank):
            real[k] = a[k] * c[k] - sign * b[k] * d[k]
        for k in range(rank):
            imaginary[k] = a[k] * d[k] + sign * b[k] * c[k]


@parallel
def cube(thread: int, threads: int, vectors: np.ndarray, out: np.ndarray) -> None:
    rank = vectors.shape[1] // 2
    for row in range(*partition(thread, threads, len(vectors))):
        a, b, total = vectors[row, :rank], vectors[row, rank:], float32(0)
        for k in range(rank):
            square = a[k] * a[k] + b[k] * b[k]
            total += square * np.sqrt(square)
        out[row] = total


@parallel
def cube_backwards(thread: int, threads: int, vectors: np.ndarray, gradient: np.ndarray, out: np.ndarray) -> None:
    rank = vectors.shape[1] // 2
    for row in range(*partition(thread, threads, len(vectors))):
        a, b, real, imaginary = vectors[row, :rank], vectors[row, rank:], out[row, :rank], out[row, rank:]
        scale = float32(3) * gradient[row]
        for k in range(rank):
            slope = scale * np.sqrt(a[k] * a[k] + b[k] * b[k])
            real[k], imaginary[k] = slope * a[k], slope * b[k]
