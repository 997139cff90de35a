"""Baseline for repeats: what the user has chosen most often, and then the bestsellers."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from kgzoo.checks import require_positive
from kgzoo.nn.networks import InteractionGraph
from kgzoo.ops.adjacency import Adjacency
from kgzoo.predictors.neighbours import NeighbourPredictor
from kgzoo.training.closed_form import HALVE_OR_DOUBLE, ClosedForm, Step
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Network

_TIES = 0.01


class Favourites(ClosedForm):
    """Scores an item by the user's own rows with it. Among equals, the one that sells more comes first.

    Args:
        half_life: The days in which a row loses half its weight. By default validation chooses it.
    """

    reads_log = True

    search_space: ClassVar[SearchSpace] = {"half_life": Range(3.0, 1500.0)}

    def __init__(self, half_life: float | None = None, **kwargs: Any) -> None:
        super().__init__({"half_life": half_life}, **kwargs)
        require_positive(half_life=half_life)

    def usual_values(self) -> dict[str, tuple[float, Sequence[Step]]]:
        return {"half_life": (4 * self.data.training_events.period, HALVE_OR_DOUBLE)}

    def make_predictor(self, network: Network, graph: InteractionGraph) -> NeighbourPredictor:
        histories = self.decayed_histories(graph, float(self.fitted("half_life")), every_row=True)
        sales = torch.tensor(self.data.bestsellers, device=graph.device)
        own = Adjacency.identity(graph.num_items, graph.device).weighted(1 + _TIES * sales / sales.max())
        return NeighbourPredictor(histories, own, sales)
