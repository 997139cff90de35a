"""Baseline: a walk of three steps from the user, which gives less to popular items."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from kgzoo.checks import require_not_negative, require_positive
from kgzoo.nn.networks import InteractionGraph
from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.walks import Links, strongest
from kgzoo.predictors.neighbours import NeighbourPredictor
from kgzoo.training.closed_form import ClosedForm, Step
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Network


class RP3beta(ClosedForm):
    """Paudel et al., "Updatable, Accurate, Diverse, and Scalable Recommendations for Interactive Applications" (2016).

    With d for a degree, item i gives item j the weight Σ_u (d_i d_u)^−α d_j^−β over the users u who have both.

    Args:
        alpha: α. By default validation chooses it, from 0.6 in steps of 0.2.
        beta: β. By default validation chooses it, from 0.3 in steps of 0.15.
        neighbours: Each item keeps this many of its weights.
    """

    search_space: ClassVar[SearchSpace] = {
        "alpha": Range(0.2, 1.5),
        "beta": Range(0.02, 0.9),
        "neighbours": (50, 100, 200, 500, 1000),
    }

    def __init__(
        self, alpha: float | None = None, beta: float | None = None, neighbours: int = 500, **kwargs: Any
    ) -> None:
        super().__init__({"beta": beta, "alpha": alpha}, **kwargs)
        require_not_negative(alpha=alpha, beta=beta)
        require_positive(neighbours=neighbours)
        self.neighbours = neighbours

    def usual_values(self) -> dict[str, tuple[float, Sequence[Step]]]:
        return {
            "alpha": (0.6, (lambda alpha: alpha + 0.2, lambda alpha: max(alpha - 0.2, 0))),
            "beta": (0.3, (lambda beta: beta + 0.15, lambda beta: max(beta - 0.15, 0))),
        }

    def make_predictor(self, network: Network, graph: InteractionGraph) -> NeighbourPredictor:
        histories = graph.histories
        users_of, alpha, beta = histories.transposed[0], float(self.fitted("alpha")), float(self.fitted("beta"))
        of_items, of_users = users_of.degrees.float(), histories.degrees.float()
        rows = users_of.weighted((of_items[users_of.targets] * of_users[users_of.sources]) ** -alpha)
        scale, own = of_items.clamp(min=1) ** -beta, Adjacency.identity(graph.num_items, graph.device)
        weights = strongest(rows, Links.of(histories), self.neighbours, scale=scale, excluded=own)
        ones = torch.ones(histories.num_edges, device=graph.device)
        return NeighbourPredictor(histories.weighted(ones), weights, of_items)
