"""Baseline: a linear item-to-item model in closed form."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from kgzoo.checks import require_positive
from kgzoo.errors import KgzooError
from kgzoo.evaluation.recommendation import EvaluationSettings
from kgzoo.nn.networks import InteractionGraph, Query, Scores
from kgzoo.ops import Adjacency, aggregate
from kgzoo.ops.chunks import chunk_size
from kgzoo.predictors.pairs import PairPredictor
from kgzoo.training.recommenders import Recommender
from kgzoo.training.stage import Network, Stage

_PENALTY_PER_INTERACTION = 8
_MOST_STEPS = 8


class EASE(Recommender):
    """Steck, "Embarrassingly Shallow Autoencoders for Sparse Data" (WWW 2019).

    With X the users × items matrix and P = (XᵀX + λI)⁻¹, the scores are X B, where B = I − P / diag(P).

    Args:
        penalty: λ. By default it starts at 8 times an item's mean number of interactions, and is doubled or halved for
            as long as the validation figure rises.
        max_items: Refuse data with more items. The matrix takes 4 · items² bytes, and a fit three times that.
    """

    min_triples = None
    weights: Tensor
    fitted_penalty: Tensor

    def __init__(self, penalty: float | None = None, max_items: int = 20_000, **kwargs: Any) -> None:
        super().__init__(EvaluationSettings(**kwargs))
        require_positive(penalty=penalty, max_items=max_items)
        self.penalty, self.max_items = penalty, max_items

    def build(self, graph: InteractionGraph) -> None:
        count = graph.num_items
        if count > self.max_items:
            raise KgzooError(
                f"EASE is limited to {self.max_items:,} items, and this data has {count:,}: a fit would take about "
                f"{12 * count**2 / 1e9:.1f} GB. Raise --model.max_items if you have the memory, or use LightGCN."
            )
        self.register_buffer("weights", torch.zeros(count, count))
        self.register_buffer("fitted_penalty", torch.zeros(()))

    def forward(self, graph: InteractionGraph, query: Query) -> Scores:
        return _scores(self.weights, graph, query)

    def make_predictor(self, network: Network, graph: InteractionGraph) -> PairPredictor:
        # Solving replaces the matrix and never writes to it, so the predictor needs no copy.
        return PairPredictor(partial(_scores, self.weights), graph, new_user=_alone, by_user=True)

    def stages(self) -> list[Stage]:
        return [Stage("fit", check_every=0, start=self.solve)]

    def adopt_choices(self, held_out: "EASE") -> None:
        self.penalty = float(held_out.fitted_penalty)

    def for_data(self, data: Any) -> Self:
        """Solved again with the same penalty."""
        twin = super().for_data(data)
        twin._solve(_gram(twin.graph), float(self.fitted_penalty))
        return twin

    def solve(self) -> None:
        with torch.autocast(self.device.type, enabled=False):
            gram = _gram(self.graph).to(self.weights.dtype)
            penalty = self.penalty or _PENALTY_PER_INTERACTION * float(gram.diagonal().mean())
            if self.penalty is None and len(self.data.splits.valid):
                penalty = self._best_penalty(gram, penalty)
            self._solve(gram, penalty)

    def _best_penalty(self, gram: Tensor, best: float) -> float:
        def figure(penalty: float) -> float:
            self._solve(gram, penalty)
            return self.evaluator.monitored(self.predictor)

        start, highest = best, figure(best)
        for factor in (2.0, 0.5):
            for _ in range(_MOST_STEPS):
                if (found := figure(best * factor)) <= highest:
                    break
                best, highest = best * factor, found
            if best != start:
                break
        return best

    def _solve(self, gram: Tensor, penalty: float) -> None:
        self.forget()
        self.weights = gram.clone()
        self.weights.diagonal().add_(penalty)
        # The matrices are symmetric, and given column-major ones LAPACK works in place.
        matrix, failed = self.weights.T, torch.zeros((), dtype=torch.int32, device=self.device)
        torch.linalg.cholesky_ex(matrix, out=(matrix, failed))
        if failed:
            raise KgzooError(f"EASE's matrix is singular with the penalty {penalty:g}. Raise --model.penalty.")
        torch.cholesky_inverse(matrix, out=matrix)
        self.weights.div_(-self.weights.diagonal().clone()).fill_diagonal_(0)
        self.fitted_penalty.fill_(penalty)


def _scores(weights: Tensor, graph: InteractionGraph, query: Query) -> Scores:
    scores = aggregate(graph.histories.select(query.users), None, weights)  # X B
    return Scores(scores if query.every_item else scores.gather(1, query.items))


def _alone(graph: InteractionGraph, items: Tensor) -> InteractionGraph:
    return replace(graph, interactions=torch.stack([torch.zeros_like(items), items], 1), num_users=1)


def _gram(graph: InteractionGraph) -> Tensor:
    """XᵀX, from dense blocks of users."""
    gram = torch.zeros(graph.num_items, graph.num_items, device=graph.device)
    for users in torch.arange(graph.num_users, device=graph.device).split(chunk_size(graph.num_items, graph.device)):
        block, rows = graph.histories.select(users), gram.new_zeros(len(users), graph.num_items)
        rows[block.targets, block.sources] = 1
        chosen, positions = block.sources.unique(return_inverse=True)
        users_of, _ = Adjacency.sort(block.targets, positions, len(users), len(chosen))
        gram.index_add_(0, chosen, aggregate(users_of, None, rows))
    return gram
