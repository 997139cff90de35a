"""Metrics of ranked lists, one value a user."""

import numpy as np


def top_k_metrics(hits: np.ndarray, relevant: np.ndarray, k: int, kgat_ndcg: bool = False) -> dict[str, np.ndarray]:
    """Recall, NDCG, precision and hit rate at `k`.

    Args:
        hits: [users, list length] booleans, true where the item at that rank is relevant.
        relevant: Each user's number of relevant items, at least 1.
        k: The cut-off. The lists may be shorter.
        kgat_ndcg: Add the NDCG of KGAT's authors, whose ideal list holds only the hits that were retrieved. It is
            higher than the standard one, and is only for comparing with their paper.
    """
    hits = hits[:, :k]
    found = hits.sum(1)
    discounts = 1 / np.log2(np.arange(2, k + 2))
    ideal = discounts.cumsum()
    gain = (hits * discounts[: hits.shape[1]]).sum(1)  # No matrix product, which would wake NumPy's own threads.
    metrics = {
        f"recall@{k}": found / relevant,
        f"ndcg@{k}": gain / ideal[np.minimum(relevant, k) - 1],
        f"precision@{k}": found / k,
        f"hit_rate@{k}": (found > 0).astype(float),
    }
    if kgat_ndcg:
        metrics[f"kgat_ndcg@{k}"] = gain / ideal[np.maximum(found, 1) - 1]
    return metrics


def half_interval(values: np.ndarray) -> float:
    """Half the width of a 95% confidence interval for the mean, by the normal approximation."""
    return float(1.96 * values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else 1.0
