"""Baseline: the most chosen items."""

from typing import Any

from kgzoo.evaluation.recommendation import EvaluationSettings
from kgzoo.nn.networks import InteractionGraph
from kgzoo.predictors.counts import PopularityPredictor
from kgzoo.training.recommenders import Recommender
from kgzoo.training.stage import Network, Stage


class Popularity(Recommender):
    """Scores each item by its number of training interactions. It has no weights, and so no network."""

    min_triples = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(EvaluationSettings(**kwargs))

    def build(self, graph: InteractionGraph) -> None:
        pass

    def stages(self) -> list[Stage]:
        return [Stage("fit", check_every=0)]

    def make_predictor(self, network: Network, graph: InteractionGraph) -> PopularityPredictor:
        return PopularityPredictor(graph.interactions[:, 1].bincount(minlength=graph.num_items).float())
