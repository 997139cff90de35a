"""The best answers among scores, for queries. It needs no torch."""

from typing import NamedTuple

import numpy as np

from kgzoo.metrics.finite import require_finite


class Ranked(NamedTuple):
    queries: np.ndarray
    ranks: np.ndarray
    answers: np.ndarray
    scores: np.ndarray


def best_answers(
    scores: np.ndarray, k: int, known: tuple[np.ndarray, np.ndarray] | None, candidates: np.ndarray | None
) -> Ranked:
    """The best `k` columns of each row of `scores`, which is overwritten. A row has fewer if fewer are allowed.

    Among equal scores the lower column comes first, in whatever order the `candidates` are given.
    """
    require_finite(scores)
    if known is not None:
        scores[known] = -np.inf
    if candidates is not None:
        candidates = np.sort(candidates)
        scores = scores[:, candidates]
    best, values = _best_columns(scores, k)
    queries, places = np.nonzero(values > -np.inf)
    answers = best[queries, places]
    return Ranked(queries, places + 1, answers if candidates is None else candidates[answers], values[queries, places])


def _best_columns(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `k` columns and scores of a stable sort, without sorting the rest."""
    taken, rows = min(k + 1, scores.shape[1]), np.arange(len(scores))[:, None]
    best = np.sort(scores.argpartition(-taken, axis=1)[:, -taken:], axis=1) if taken else rows[:, :0]
    best = best[rows, np.argsort(-scores[rows, best], axis=1, kind="stable")]
    values = scores[rows, best]
    # Only where the runner-up equals the last did the partition have a choice.
    for row in (values[:, k - 1] == values[:, k]).nonzero()[0] if taken > k else ():
        higher = np.count_nonzero(values[row] > values[row, k])
        best[row, higher:] = (scores[row] == values[row, k]).nonzero()[0][: taken - higher]
    return best[:, :k], values[:, :k]
