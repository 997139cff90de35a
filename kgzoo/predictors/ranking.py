"""The best k answers to each query, for evaluation and for queries alike. It takes tensors or NumPy arrays."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from kgzoo.errors import DivergedError
from kgzoo.predictors.base import SCORES_AT_ONCE, Array, ItemPredictor, to_numpy

Cells = tuple[np.ndarray, np.ndarray]
"""Rising rows, and a column for each."""
NO_CELLS: Cells = np.zeros(0, np.int64), np.zeros(0, np.int64)
_LONGEST_IN_KERNEL = 128


class Ranked(NamedTuple):
    """One entry an answer, query after query. Ranks count from 1."""

    queries: np.ndarray
    ranks: np.ndarray
    answers: np.ndarray
    scores: np.ndarray


def require_finite(scores: Array) -> None:
    """A score that is not finite is an error, never a rank. A sum is the cheapest pass, unless it overflows."""
    if not math.isfinite(scores.sum()) and not (math.isfinite(scores.min()) and math.isfinite(scores.max())):
        raise DivergedError("The model gave a score that is not finite, so training has diverged. Lower --model.lr.")


def joined(parts: list[Ranked], in_order: bool = False) -> Ranked:
    """The answers to different queries, as one."""
    ranked = Ranked(*map(np.concatenate, zip((*NO_CELLS, NO_CELLS[0], np.zeros(0, np.float32)), *parts, strict=True)))
    return ranked if in_order else Ranked(*(part[ranked.queries.argsort(kind="stable")] for part in ranked))


def best_items(
    predictor: ItemPredictor, users: np.ndarray, k: int, masked: Cells, allowed: np.ndarray | None
) -> Ranked:
    """`top_k` of these users' scores. Only a user with too few leaders has all allowed items scored."""
    if (leaders := predictor.leaders(users)) is None:
        return top_k(predictor.score_blocks(users), k, masked, allowed)
    (items, scores), size = map(to_numpy, leaders), predictor.num_items
    require_finite(np.append(scores[scores != -np.inf], 0))
    is_out = _among(np.arange(len(users))[:, None] * size + items, masked[0] * size + masked[1])
    scores = np.where(is_out if allowed is None else is_out | ~_among(items, allowed), -np.inf, scores)
    is_enough = (scores > -np.inf).sum(1) >= k
    rows, short = np.flatnonzero(is_enough), np.flatnonzero(~is_enough)
    # One sort of packed numbers: a score's bits, turned so that they fall as it rises, above the item.
    bits = (scores[rows] + np.float32(0)).view(np.int32).astype(np.int64)
    keys = np.sort(np.where(bits < 0, bits & 0x7FFFFFFF, ~bits) << 32 | items[rows])[:, :k].ravel()
    values = np.where(keys < 0, ~(keys >> 32), keys >> 32 | 1 << 31).astype(np.uint32).view(np.float32)
    parts = (
        [Ranked(rows.repeat(k), np.tile(np.arange(1, k + 1), len(rows)), keys & 0xFFFFFFFF, values)]
        if len(rows)
        else []
    )
    columns = np.arange(size) if allowed is None else allowed
    step = max(1, SCORES_AT_ONCE // max(1, len(columns)))
    for some in (short[start : start + step] for start in range(0, len(short) * bool(len(columns)), step)):
        inside = _among(masked[0], some) & _among(masked[1], columns)
        own = some.searchsorted(masked[0][inside]), columns.searchsorted(masked[1][inside])
        ranked = top_k([predictor.score_among(users[some], columns)], k, own)
        parts.append(ranked._replace(queries=some[ranked.queries], answers=columns[ranked.answers]))
    return joined(parts, in_order=not len(short))


def rank_of(scores: np.ndarray, answer: int, left_out: np.ndarray, allowed: np.ndarray | None = None) -> int:
    """Where `top_k` would put this answer in a row of scores."""
    is_ahead = (scores > scores[answer]) | ((scores == scores[answer]) & (np.arange(len(scores)) < answer))
    is_ahead[left_out] = False
    return 1 + int((is_ahead if allowed is None else is_ahead[allowed]).sum())


def _among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    rising = np.append(np.sort(others), np.iinfo(np.int64).max)
    return rising[rising.searchsorted(values)] == values


def top_k(blocks: Iterable[Array], k: int, masked: Cells = NO_CELLS, allowed: np.ndarray | None = None) -> Ranked:
    """Rank the columns of `blocks` side by side, which are overwritten. Among equal scores the lower column wins.

    `masked` cells are left out, and so are all columns but the rising `allowed` ones. A row may get fewer than `k`.
    """
    blocks = iter(blocks)
    blocks = chain([first := next(blocks)], blocks)
    if allowed is None and not isinstance(first, np.ndarray):
        from kgzoo.ops.dispatch import find_kernel

        if k <= _LONGEST_IN_KERNEL and (kernel := find_kernel("top_k", first.numel(), first)):
            columns, values, faults = kernel.best_columns(blocks, len(first), masked, k)
            require_finite(faults)
            rows, ranks = np.nonzero(columns >= 0)
            return Ranked(rows, ranks + 1, columns[rows, ranks], values[rows, ranks])
    found, start = [], 0
    for scores in blocks:
        require_finite(scores)
        columns = np.arange(start, start := start + scores.shape[1])
        inside = (masked[1] >= columns[0]) & (masked[1] < start)
        scores[masked[0][inside], masked[1][inside] - columns[0]] = -np.inf
        if allowed is not None:
            kept = np.flatnonzero(np.isin(columns, allowed, assume_unique=True))
            scores, columns = scores[:, kept], columns[kept]
        rows, positions, values = _contenders(scores, k)
        found.append((rows, columns[positions], values))
    rows, columns, values = map(np.concatenate, zip(*found, strict=True))
    return best_cells(rows, columns, values, k)


def best_cells(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, k: int) -> Ranked:
    order = np.lexsort((columns, -values, rows))
    ranks = np.arange(1, len(order) + 1) - np.searchsorted(rows[order], rows[order])
    order = order[ranks <= k]
    return Ranked(rows[order], ranks[ranks <= k], columns[order], values[order])


def _contenders(scores: Array, k: int) -> tuple[np.ndarray, ...]:
    """The rows, columns and scores of a few cells that include each row's best k."""
    keep = scores > -np.inf if scores.shape[1] <= k else None
    if keep is None:
        best = np.partition(scores, -k)[:, -k:] if isinstance(scores, np.ndarray) else scores.topk(k).values.flip(1)
        kth = best[:, :1].clip(min=-3e38)  # Above the masked cells, also in half precision.
        keep = scores >= kth
        if keep.sum() > 2 * k * len(scores):  # Of many ties for the last rank, the first k will do.
            keep &= (scores > kth) | ((scores == kth).cumsum(1) <= k)
    rows, columns = keep.nonzero() if isinstance(keep, np.ndarray) else keep.nonzero(as_tuple=True)
    return to_numpy(rows), to_numpy(columns), to_numpy(scores[rows, columns])
