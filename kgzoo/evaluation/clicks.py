"""Metrics of telling true rows from false ones. `labels` are booleans, with both values present."""

import numpy as np


def _counts_by_score(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct scores in rising order, with the positives and negatives at each."""
    distinct, position = np.unique(scores, return_inverse=True)
    return distinct, np.bincount(position, labels), np.bincount(position, ~labels)


def auc(scores: np.ndarray, labels: np.ndarray) -> float:
    """The chance that a positive outscores a negative. A tie counts as half."""
    _, positives, negatives = _counts_by_score(scores, labels)
    # No dot product: it wakes NumPy's own threads, which then spin beside torch's and halve their speed.
    return float((positives * (negatives.cumsum() - negatives / 2)).sum() / (positives.sum() * negatives.sum()))


def average_precision(scores: np.ndarray, labels: np.ndarray) -> float:
    """The mean over the positives of the precision among all rows that score at least as high."""
    _, positives, negatives = (counts[::-1] for counts in _counts_by_score(scores, labels))
    return float((positives * positives.cumsum() / (positives + negatives).cumsum()).sum() / positives.sum())


def f1(scores: np.ndarray, labels: np.ndarray, threshold: float) -> float:
    """F1 when scores of at least `threshold` are called clicks."""
    called = scores >= threshold
    return float(2 * (called & labels).sum() / (called.sum() + labels.sum()))


def best_f1_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    distinct, positives, negatives = _counts_by_score(scores, labels)
    right, wrong = positives[::-1].cumsum(), negatives[::-1].cumsum()
    return float(distinct[::-1][np.argmax(right / (right + wrong + right[-1]))])
