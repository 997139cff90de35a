"""The tensors that kernels read and write."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from kgzoo.ops.cpu.launch import inlined
from kgzoo.ops.dispatch import LANES

_CACHE_LINE = 64


def pad_width(rows: Tensor) -> Tensor:
    """Contiguous rows, filled with zeros to whole vectors."""
    missing = -rows.size(-1) % LANES
    return (pad(rows, (0, missing)) if missing else rows).contiguous()


def zeros_per_thread(*shape: int) -> Tensor:
    """Zeros of this shape for each thread to add to."""
    return torch.zeros(torch.get_num_threads(), *shape, dtype=torch.float32, device="cpu")


def empty_table(rows: int, width: int) -> Tensor:
    """`torch.empty(rows, width)` of float32, in a block that the next step's table of about that size can reuse.

    torch's aligned blocks cannot take each other's place, so a heap of them grows for many steps.
    """
    size = rows * width + _CACHE_LINE // 4
    grain = 1 << max(0, size.bit_length() - 4)
    block = np.empty(-(-size // grain) * grain, np.float32)
    start = -block.ctypes.data % _CACHE_LINE // 4
    return torch.from_numpy(block[start : start + rows * width].reshape(rows, width))


@inlined
def aligned_zeros(count: int) -> np.ndarray:
    """For use inside a kernel. They start on a cache line, or each vector would touch two."""
    block = np.zeros(count + LANES, np.float32)
    start = -(np.int64(block.ctypes.data) // 4) % LANES
    return block[start : start + count]
