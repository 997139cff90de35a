"""Node-sized work, arranged so that it passes over memory fewer times than torch's plain forms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kgzoo.ops.dispatch import on_cpu

_CPU_BLOCK, _GPU_BLOCK = 2**17, 2**26


def dropout(x: Tensor, p: float, training: bool = True) -> Tensor:
    """Dropout. On the CPU it draws 16 random bits an element, which is several times faster than torch's."""
    if not training or p == 0:
        return x
    if not on_cpu(x) or p >= 1:
        return torch.nn.functional.dropout(x, p)
    words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: x.numel()].view(x.shape)
    # Comparing straight into floats stays vectorised, which a boolean mask does not.
    keep = draws.to(torch.promote_types(x.dtype, torch.float32)).ge_(int(p * 2**16) - 2**15)
    return x * keep.mul_(1 / (1 - p)).to(x.dtype)


def block_rows(x: Tensor) -> int:
    """How many rows of `x` to work on at once: what stays in a CPU's cache, or what keeps a GPU busy."""
    return max(1, (_CPU_BLOCK if on_cpu(x) else _GPU_BLOCK) // max(1, x.size(1)))


def in_row_blocks(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Apply a function that treats rows independently, in blocks whose temporaries stay in the CPU's cache."""
    rows = block_rows(tensors[0])
    if len(tensors[0]) <= 4 * rows or torch.compiler.is_compiling():
        return function(*tensors)
    blocks: Any = zip(*(tensor.split(rows) for tensor in tensors), strict=True)
    return torch.cat([function(*block) for block in blocks])
