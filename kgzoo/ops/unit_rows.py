"""L2 normalisation of a table's rows."""

import torch
from torch import Tensor

from kgzoo.ops.dispatch import find_kernel

SHORTEST = 1e-12


def unit_rows(x: Tensor) -> Tensor:
    """Each row divided by its length. A row of zeros stays one, and gets no gradient."""
    if kernel := find_kernel("unit_rows", x.numel(), x):
        return kernel.unit_rows(x)
    lengths = torch.linalg.vector_norm(x, dim=1, keepdim=True)
    return x / lengths.masked_fill(lengths < SHORTEST, torch.inf)
