"""Node-sized work, arranged so that it passes over memory fewer times than torch's plain forms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kgzoo.ops.dispatch import on_cpu

_CPU_BLOCK, _GPU_BLOCK = 2**17, 2**26
_TOP_K_GROUP = 32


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


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)` along the rows, with the lower column first among equal scores.

    The best k of a long row lie in the k groups with the highest maxima.
    """
    rows, columns = scores.shape
    groups = columns // _TOP_K_GROUP
    if groups < 8 * k:
        candidates = _best_columns(scores, k)
    else:
        grouped = groups * _TOP_K_GROUP
        best = _best_columns(scores[:, :grouped].unflatten(1, (groups, _TOP_K_GROUP)).amax(2), k)
        members = best[:, :, None] * _TOP_K_GROUP + torch.arange(_TOP_K_GROUP, device=scores.device)
        rest = torch.arange(grouped, columns, device=scores.device).expand(rows, -1)
        candidates = torch.cat([members.flatten(1), rest], 1)
        candidates = candidates.gather(1, _best_columns(scores.gather(1, candidates), k))
    values, order = scores.gather(1, candidates).sort(descending=True, stable=True)
    return values, candidates.gather(1, order)


def _best_columns(scores: Tensor, k: int) -> Tensor:
    """The columns of each row's k highest scores, in rising order. The lowest columns win a tie for the last place."""
    rows, columns = scores.shape
    if columns <= k:
        return torch.arange(columns, device=scores.device).expand(rows, -1)
    values, best = scores.topk(k + 1)
    # Only where the runner-up equals the last did `topk` have a choice.
    tied = (values[:, k - 1] == values[:, k]).nonzero().flatten()
    some, last = scores.index_select(0, tied), values[tied, k:]
    falling = torch.arange(columns, 0, -1, dtype=torch.int32, device=scores.device)
    best[tied, :k] = (falling * (some == last)).masked_fill_(some > last, columns + 1).topk(k, sorted=False).indices
    return best[:, :k].sort().values
