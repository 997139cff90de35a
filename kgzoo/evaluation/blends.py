"""Choosing on validation data how paths and embeddings are blended."""

from functools import partial
from typing import Any

import numpy as np

from kgzoo.evaluation.base import Processes
from kgzoo.predictors.base import SIDES
from kgzoo.predictors.blending import Blend
from kgzoo.predictors.paths import SHORTLIST

_WEIGHTS = np.linspace(0, 1, 11).round(1).tolist()
_TRIPLES = 8192
_UNVALIDATED = 0.5
_AFFORDABLE = 0.998
"""The share of the MRR that shortlists must keep. They make a query's cost independent of the graph's size."""


def choose_blend(evaluator: Any, predictor: Any, weight: float | None, processes: Processes) -> Blend:
    """The blend with the best validation MRR. A given `weight` is kept."""
    if not len(evaluator.sample()):
        return Blend(_UNVALIDATED, _UNVALIDATED) if weight is None else Blend(weight, weight)

    def mrr(parts: tuple[str, ...], blends: list[Blend], triples: np.ndarray) -> np.ndarray:
        rank = partial(evaluator.ranks_under, partial(predictor.score_blends, blends=blends), len(blends), "valid")
        return (1 / np.concatenate([rank(part, triples, processes, predictor.device) for part in parts])).mean(0)

    if weight is None:
        each = [Blend(weight, weight) for weight in _WEIGHTS]
        entities = _best(mrr(SIDES, each, evaluator.sample(_TRIPLES)))
        blend = Blend(entities, _best(mrr(("relation",), each, evaluator.sample())))
    else:
        blend = Blend(weight, weight)
    if predictor.graph.num_entities <= SHORTLIST:
        return blend
    whole, shortlisted = mrr(SIDES, [blend, blend._replace(shortlists=True)], evaluator.sample())
    return blend._replace(shortlists=bool(shortlisted >= _AFFORDABLE * whole))


def _best(figures: np.ndarray) -> float:
    """The weight at the top of the smoothed figures, since neighbours differ by less than their noise.

    Among equals it is the middle one.
    """
    smoothed = np.convolve(np.pad(figures, 1, mode="edge"), [1, 2, 1], "valid")
    best = np.flatnonzero(smoothed == smoothed.max())
    return _WEIGHTS[best[len(best) // 2]]
