"""From a score to a probability."""

from typing import NamedTuple, Self

import numpy as np

_ROWS_A_BIN, _MOST_BINS = 20, 50


class Calibration(NamedTuple):
    """A rising line through these points, and level beyond them. True and false rows count as equally common."""

    scores: list[float]
    probabilities: list[float]

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> Self | None:
        """Isotonic regression over bins of equal size. None without both kinds of row."""
        if labels.all() or not labels.any():
            return None
        weights = np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))
        edges = np.quantile(scores, np.linspace(0, 1, min(len(scores) // _ROWS_A_BIN, _MOST_BINS) + 3)[1:-1])
        bins = np.searchsorted(edges, scores)
        pooled: list[np.ndarray] = []
        for sums in np.stack([np.bincount(bins, weights * each) for each in (1, labels, scores)], 1):
            while sums[0] and pooled and _share(pooled[-1], 0) >= _share(sums, 0):
                sums = sums + pooled.pop()
            pooled += [sums] * bool(sums[0])
        # Half a row of each kind keeps a bin from being certain.
        shares = np.maximum.accumulate([_share(sums, 0.5) for sums in pooled])
        return cls([float(sums[2] / sums[0]) for sums in pooled], shares.tolist())

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(scores), np.nan, np.interp(scores, *self)).astype(np.float32)


def _share(sums: np.ndarray, prior: float) -> float:
    return float((sums[1] + prior) / (sums[0] + 2 * prior))
