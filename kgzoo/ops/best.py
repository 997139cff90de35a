"""The best few columns of each row of scores, which the CPU takes in tiles that stay in its cache."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from kgzoo.ops.dispatch import find_kernel

_LONGEST_LIST = 128


def suits_kernel(device: torch.device, scores: int, k: int) -> bool:
    return k <= _LONGEST_LIST and bool(find_kernel("top_k", scores, torch.empty(0, dtype=torch.float32, device=device)))


def best_columns(
    tiles: Iterable[Tensor], rows: int, masked: tuple[np.ndarray, np.ndarray], k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best k columns of `tiles` side by side, which are overwritten, without the cells that are `masked`.

    `masked` holds rising rows and their columns. Equal scores keep their order, and -1 fills a short list.
    Also returns a number for each row that is finite only if all its scores are.
    """
    from kgzoo.ops.cpu.top_k import LOWEST, merge_best

    values, columns = np.full((rows, k), LOWEST, np.float32), np.full((rows, k), -1)
    ptr, faults, first = np.searchsorted(masked[0], np.arange(rows + 1)), np.zeros(rows, np.float32), 0
    for tile in tiles:
        merge_best(tile.to(torch.float32).contiguous(), first, ptr, masked[1], (values, columns, faults))
        first += tile.size(1)
    return columns, faults
