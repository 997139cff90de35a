"""Work whose temporaries would be too large at once, done a slice at a time."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

# The most elements that a temporary holds. A GPU needs large pieces to outweigh the cost of starting each operator.
CPU_ELEMENTS, GPU_ELEMENTS = 2**23, 2**27


def chunk_size(elements_each: int, device: torch.device) -> int:
    return max(1, (CPU_ELEMENTS if device.type == "cpu" else GPU_ELEMENTS) // max(1, elements_each))


def in_chunks(
    count: int, elements_each: int, device: torch.device, compute: Callable[[slice], Tensor], dim: int = 0
) -> Tensor:
    """Join `compute` over slices of range(count). Backward recomputes each, so their temporaries never pile up."""
    step = chunk_size(elements_each, device)
    if count <= step:
        return compute(slice(0, count))
    slices = [slice(start, start + step) for start in range(0, count, step)]
    if torch.is_grad_enabled():
        # `checkpoint` repeats a device's random draws only if one of its arguments lies there.
        run, marker = (lambda rows, _: compute(rows)), torch.empty(0, device=device)
        return torch.cat([checkpoint(run, rows, marker, use_reentrant=False) for rows in slices], dim)
    return torch.cat([compute(rows) for rows in slices], dim)
