"""Baseline: the items that the most users have chosen lately."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from kgzoo.checks import require_positive
from kgzoo.nn.networks import InteractionGraph
from kgzoo.predictors.counts import PopularityPredictor
from kgzoo.training.closed_form import HALVE_OR_DOUBLE, ClosedForm, Step
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Network


class Bestsellers(ClosedForm):
    """Scores an item by its users, each counted by their latest row with it. Without times it equals `Popularity`.

    Args:
        half_life: The days in which a row loses half its weight. By default validation chooses it.
    """

    reads_log = True

    search_space: ClassVar[SearchSpace] = {"half_life": Range(0.5, 365.0)}

    def __init__(self, half_life: float | None = None, **kwargs: Any) -> None:
        super().__init__({"half_life": half_life}, **kwargs)
        require_positive(half_life=half_life)

    def usual_values(self) -> dict[str, tuple[float, Sequence[Step]]]:
        return {"half_life": (self.data.training_events.period / 2, HALVE_OR_DOUBLE)}

    def make_predictor(self, network: Network, graph: InteractionGraph) -> PopularityPredictor:
        sales = self.data.training_events.sales(graph.num_items, float(self.fitted("half_life")))
        return PopularityPredictor(torch.from_numpy(sales).to(graph.device))
