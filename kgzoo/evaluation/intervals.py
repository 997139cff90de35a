"""Confidence intervals for figures that vary with the queries and with the seed."""

import numpy as np
from scipy.special import stdtrit


def half_width(first: np.ndarray, second: np.ndarray | None = None) -> float:
    """Half of a 95% interval for the mean of a [seeds, queries] array, or for its lead over a `second` one.

    The two are paired by query. The variances over queries and over seeds add, with Welch's degrees of freedom.
    """
    by_query = first.mean(0, dtype=float) - (0 if second is None else second.mean(0, dtype=float))
    if len(by_query) < 2:
        return 1.0
    samples = [by_query, *(each.mean(1, dtype=float) for each in (first, second) if each is not None and len(each) > 1)]
    variances, freedoms = np.array([(each.var(ddof=1) / len(each), len(each) - 1) for each in samples]).T
    if not (total := variances.sum()):
        return 0.0
    return float(stdtrit(total**2 / (variances**2 / freedoms).sum(), 0.975) * total**0.5)
