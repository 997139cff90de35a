"""The simple baseline that a run is shown beside: the best of those that are cheap to fit on its rows."""

from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from kgzoo import models
from kgzoo.data.dataset import InteractionData
from kgzoo.evaluation.base import Evaluation, HeldOut
from kgzoo.evaluation.lists import half_interval
from kgzoo.evaluation.recommendation import EvaluationSettings
from kgzoo.predictors.counts import FrequencyPredictor

# The largest job for which a baseline is fitted, and the largest for which its settings are searched too.
_EASE_ITEMS = 5000, 2000
_WALK_STEPS = 2**31, 2**27
_WALK_WEIGHTS = 2**26


def baseline_results(model: Any, first: Any, split: HeldOut, own: Evaluation) -> dict[str, Any] | None:
    """Its name and figures on `split`, and the model's lead. `first` has the validation rows that choose its settings.

    The baselines are compared on `split` itself, so the choice among them can only favour them.
    """
    if model.kind == "link":
        data = model.data
        counts = FrequencyPredictor(data.splits.train, len(data.entities), len(data.relations))
        return _results("Frequency", model.evaluator.evaluate(counts, split), own)
    settings = {each.name: getattr(model.settings, each.name) for each in fields(EvaluationSettings)}
    fitted = []
    for name, make, searches in _cheap(model.data):
        new = partial(make, **settings | {"click_threshold": None})
        if type(chosen := new()) is type(model) and chosen.reads_log == model.reads_log:
            continue
        baseline = _solved(chosen.attach(first.data), searches)
        if first is not model:
            (baseline := new().attach(model.data)).adopt_choices(chosen)
            _solved(baseline, False)
        fitted.append((baseline.evaluator.monitored(baseline.predictor, split=split), name, baseline, chosen))
    _, name, best, chosen = max(fitted, key=lambda entry: entry[0])
    if best is not chosen:
        best.evaluator.f1_threshold = chosen.evaluator.chosen_f1_threshold(chosen.predictor)
    return _results(name, best.evaluator.evaluate(best.predictor, split), own) | {"tried": [each[1] for each in fitted]}


def _cheap(data: InteractionData) -> Iterator[tuple[str, Callable[..., Any], bool]]:
    """Each one's name, its class, and whether to search for its settings."""
    is_dated, items = data.recent_sales is not None, len(data.items)
    steps = np.square(np.bincount(data.splits.train[:, 0])).sum()
    yield "Popularity", models.Popularity, False
    if is_dated:
        yield "Bestsellers", models.Bestsellers, True
    if data.repeats:
        yield "Favourites", models.Favourites, True
    if steps <= _WALK_STEPS[0]:
        yield (
            "RP3beta",
            partial(models.RP3beta, neighbours=min(500, max(1, _WALK_WEIGHTS // items))),
            steps <= _WALK_STEPS[1],
        )
    if items <= _EASE_ITEMS[0]:
        yield "EASE", models.EASE, items <= _EASE_ITEMS[1]
    if items <= _EASE_ITEMS[0] and is_dated:
        yield "EASE with decay", partial(models.EASE, half_life="auto"), items <= _EASE_ITEMS[1]


def _solved(baseline: Any, searches: bool) -> Any:
    baseline.solve(searches)
    return baseline.eval()


def _results(name: str, evaluation: Evaluation, own: Evaluation) -> dict[str, Any]:
    results = {"name": name, "figures": evaluation.figures, "groups": evaluation.groups()}
    lead = own.by_query[figure := next(iter(own.by_query))] - evaluation.by_query[figure]
    results["lead"] = {"figure": figure, "mean": float(lead.mean()), "ci95": half_interval(lead)}
    return results
