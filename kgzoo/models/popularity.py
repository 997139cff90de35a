"""Baseline: the most chosen items."""

from typing import Any

from kgzoo.nn.networks import InteractionGraph
from kgzoo.predictors.counts import PopularityPredictor
from kgzoo.training.closed_form import ClosedForm
from kgzoo.training.stage import Network


class Popularity(ClosedForm):
    """Scores each item by its number of training interactions. It has no weights, and so no network."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__({}, **kwargs)

    def usual_values(self) -> dict[str, Any]:
        return {}

    def make_predictor(self, network: Network, graph: InteractionGraph) -> PopularityPredictor:
        return PopularityPredictor(graph.interactions[:, 1].bincount(minlength=graph.num_items).float())
