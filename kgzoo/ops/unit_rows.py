"""L2 normalisation of a table's rows, in half the passes over memory that autograd's own gradient takes."""

from typing import Any

import torch
from torch import Tensor

_SHORTEST = 1e-12


def unit_rows(x: Tensor) -> Tensor:
    """Each row divided by its length. A row of zeros stays one, and gets no gradient."""
    return _UnitRows.apply(x)[0]


class _UnitRows(torch.autograd.Function):
    """Also returns 1 over each length, so that a second derivative can pass through it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        lengths = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        scales = lengths.masked_fill_(lengths < _SHORTEST, torch.inf).reciprocal_()
        ctx.save_for_backward(out := x * scales, scales)
        return out, scales

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, to_scales: Tensor) -> Tensor:
        out, scales = ctx.saved_tensors
        along = (gradient * out).sum(1, keepdim=True) + to_scales * scales
        return torch.addcmul(gradient, out, along, value=-1).mul_(scales)
