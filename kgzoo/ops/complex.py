"""Arithmetic on complex vectors that are stored as their real parts followed by their imaginary parts."""

import torch
from torch import Tensor

from kgzoo.ops.dispatch import find_kernel


def product(first: Tensor, second: Tensor, conjugate: bool) -> Tensor:
    """first ⊙ second for [rows, width] each, with `first` conjugated if asked."""
    if kernel := find_kernel("complex", first.numel(), first, second):
        return kernel.product(first, second, conjugate)
    (a, b), (c, d) = first.chunk(2, 1), second.chunk(2, 1)
    b = -b if conjugate else b
    return torch.cat([a * c - b * d, a * d + b * c], 1)


def cubed_moduli(vectors: Tensor) -> Tensor:
    """Σ_d |z_d|³ of each row."""
    if kernel := find_kernel("complex", vectors.numel(), vectors):
        return kernel.cubed_moduli(vectors)
    real, imaginary = vectors.chunk(2, 1)
    return (real.square() + imaginary.square()).pow(1.5).sum(1)
