"""Choosing on validation data how paths and embeddings are blended."""

from functools import partial
from typing import Any

import numpy as np

from kgzoo.evaluation.base import Processes
from kgzoo.predictors.blending import Blend

_WEIGHTS = np.linspace(0, 1, 11).round(1).tolist()
_UNVALIDATED = 0.5
_AFFORDABLE = 0.998
"""The share of the MRR that shortlists must keep. They make a query's cost independent of the graph's size."""


def choose_blend(evaluator: Any, predictor: Any, weight: float | None, processes: Processes) -> Blend:
    """The blend with the best validation MRR. A given `weight` is kept."""
    if not len(evaluator.sample):
        return Blend(_UNVALIDATED, _UNVALIDATED) if weight is None else Blend(weight, weight)
    weights = _WEIGHTS if weight is None else [weight]

    def measure(parts: tuple[str, ...], blends: list[Blend]) -> np.ndarray:
        score = partial(predictor.score_blends, blends=blends)
        ranks = [
            evaluator.ranks_under(score, len(blends), "valid", part, evaluator.sample, processes) for part in parts
        ]
        return (1 / np.concatenate(ranks)).mean(0)

    plain = [Blend(each, each) for each in weights]
    entities = measure(("head", "tail"), plain)
    best = _best(entities)
    blend = Blend(weights[best], weights[_best(measure(("relation",), plain))], shortlists=True)
    return blend._replace(shortlists=bool(measure(("head", "tail"), [blend])[0] >= _AFFORDABLE * entities[best]))


def _best(figures: np.ndarray) -> int:
    """The middle one of equals."""
    best = np.flatnonzero(figures == figures.max())
    return int(best[len(best) // 2])
