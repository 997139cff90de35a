"""KGCN's layer and score for chosen (user, target) pairs, on the CPU. Each pass over the pairs is one loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgzoo.ops.adjacency import sort_keys
from kgzoo.ops.cpu.buffers import pad_width


class Pairs(NamedTuple):
    """The user `user_rows[i]` with each of `targets[i]`. The target v has the slots `ptr[v]:ptr[v + 1]`.

    A pair's mixture is the mean of values[sources] over those slots, with the weights counts · powers[user, relations].
    """

    ptr: Tensor
    sources: Tensor
    relations: Tensor
    counts: Tensor
    user_rows: Tensor
    targets: Tensor


def mixtures(pairs: Pairs, powers: Tensor, values: Tensor, added: Tensor | None = None) -> Tensor:
    """Each pair's mixture, as [pairs, width]. With `added`, plus the row of `values` that it gives for the target."""
    added = pairs.ptr[:0] if added is None else added.contiguous()
    out = _Mixtures.apply(pairs, added, powers.contiguous(), pad_width(values))
    return out if out.size(1) == values.size(1) else out[:, : values.size(1)]


def mixture_scores(pairs: Pairs, powers: Tensor, values: Tensor, own: Tensor, users: Tensor) -> tuple[Tensor, Tensor]:
    """user · out for each pair, where out = tanh(own[target] + mixture), and each row's sum of squares of out."""
    return _Scores.apply(pairs, powers.contiguous(), *map(pad_width, (values, own, users)))


def tanh_scores(inner: Tensor, users: Tensor, user_rows: Tensor) -> tuple[Tensor, Tensor]:
    """`mixture_scores` where out = tanh(inner). Each of `user_rows` has equally many rows of `inner`."""
    targets, none = torch.arange(len(inner)).view(len(user_rows), -1), user_rows[:0]
    pairs = Pairs(targets.new_zeros(len(inner) + 1), none, none, torch.zeros(0), user_rows, targets)
    return mixture_scores(pairs, torch.zeros(0, 0), inner.detach()[:0], inner, users)


def one_user_scorer(
    ptr: np.ndarray, relations: np.ndarray, counts: np.ndarray, values: np.ndarray
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """`mixture_scores` of all targets as a function of one user's powers and vector. Each slot has its own values."""
    from kgzoo.ops.cpu.pair_scores import score_forward

    targets, width = len(ptr) - 1, values.shape[1]
    values = pad_width(torch.from_numpy(values)).numpy()
    pairs = ptr, np.arange(len(values)), relations, counts, np.zeros(targets, np.int64), np.arange(targets)[:, None]
    most, own = int(np.diff(ptr).max()), np.zeros((targets, values.shape[1]), np.float32)

    def score(powers: np.ndarray, user: np.ndarray) -> np.ndarray:
        users, (scores, squares) = np.zeros_like(own[:1]), np.zeros((2, targets), np.float32)
        users[0, :width] = user
        score_forward(*pairs, most, powers[None], values, own, users, scores[:, None], squares)
        return scores

    return score


def _for_kernels(pairs: Pairs) -> list[Any]:
    return [*(part.contiguous().numpy() for part in pairs), int(pairs.ptr.diff().max())]


def _copies(pairs: int, tables: tuple[Tensor, ...]) -> list[Tensor]:
    """Zeros for each thread's gradients. A further thread pays only if it has more pairs than these have rows."""
    threads = max(1, min(torch.get_num_threads(), pairs // sum(map(len, tables))))
    return [table.new_zeros(threads, *table.shape) for table in tables]


def _summed(copies: list[Tensor]) -> list[Tensor]:
    return [grads.sum(0) if len(grads) > 1 else grads[0] for grads in copies]


class _Mixtures(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pairs: Pairs, added: Tensor, powers: Tensor, values: Tensor) -> Tensor:
        from kgzoo.ops.cpu.pair_scores import mix_forward

        order, _ = sort_keys(pairs.targets.flatten(), len(pairs.ptr) - 1)
        ctx.count, ctx.fixed = len(order), [*_for_kernels(pairs), added, order]
        ctx.save_for_backward(powers, values)
        out = values.new_empty(ctx.count, values.size(1))
        mix_forward(*ctx.fixed, powers, values, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        from kgzoo.ops.cpu.pair_scores import mix_backward

        grads = _copies(ctx.count, tables := ctx.saved_tensors)
        mix_backward(*ctx.fixed, *tables, grad.contiguous(), *grads)
        return None, None, *_summed(grads)


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pairs: Pairs, *tables: Tensor) -> tuple[Tensor, Tensor]:
        from kgzoo.ops.cpu.pair_scores import score_forward

        ctx.count, ctx.fixed = pairs.targets.numel(), _for_kernels(pairs)
        ctx.save_for_backward(*tables)
        scores, squares = tables[0].new_empty(pairs.targets.shape), tables[0].new_zeros(len(pairs.targets))
        score_forward(*ctx.fixed, *tables, scores, squares)
        return scores, squares

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scores_grad: Tensor, squares_grad: Tensor) -> tuple[Tensor | None, ...]:
        from kgzoo.ops.cpu.pair_scores import score_backward

        grads = _copies(ctx.count, tables := ctx.saved_tensors)
        score_backward(*ctx.fixed, *tables, scores_grad.contiguous(), squares_grad.contiguous(), *grads)
        return None, *_summed(grads)
