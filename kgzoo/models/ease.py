"""Baseline: a linear item-to-item model in closed form."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from kgzoo.checks import require_positive
from kgzoo.errors import KgzooError
from kgzoo.nn.networks import InteractionGraph, Query, Scores
from kgzoo.ops import Adjacency, autoencoder
from kgzoo.predictors.matrix import MatrixPredictor
from kgzoo.training.closed_form import HALVE_OR_DOUBLE, ClosedForm, Step
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Network


class EASE(ClosedForm):
    """Steck, "Embarrassingly Shallow Autoencoders for Sparse Data" (WWW 2019).

    With X the users × items matrix and P = (XᵀX + λI)⁻¹, the scores are X B, where B = I − P / diag(P).

    Args:
        penalty: λ. By default it starts at 8 times the mean of XᵀX's diagonal, and is doubled or halved for as long as
            the validation figure rises.
        max_items: Refuse data with more items. The matrix takes 4 · items² bytes, and a fit three times that.
        half_life: The days in which an entry of X loses half its weight. With `auto`, validation chooses it. By
            default all entries are 1.
    """

    weights: Tensor

    search_space: ClassVar[SearchSpace] = {"penalty": Range(10.0, 20_000.0)}

    def __init__(
        self,
        penalty: float | None = None,
        max_items: int = 20_000,
        half_life: float | Literal["auto"] | None = None,
        **kwargs: Any,
    ) -> None:
        decay: dict[str, Any] = {} if half_life is None else {"half_life": None if half_life == "auto" else half_life}
        super().__init__(decay | {"penalty": penalty}, **kwargs)
        require_positive(penalty=penalty, max_items=max_items, **decay)
        self.max_items, self.reads_log = max_items, bool(decay)

    def build(self, graph: InteractionGraph) -> None:
        count = graph.num_items
        if count > self.max_items:
            raise KgzooError(
                f"EASE is limited to {self.max_items:,} items, and this data has {count:,}: a fit would take about "
                f"{12 * count**2 / 1e9:.1f} GB. Raise --model.max_items if you have the memory, or use RP3beta."
            )
        super().build(graph)
        self.register_buffer("weights", torch.zeros(count, count))
        self._gram: tuple[float | None, Tensor] | None = None

    def forward(self, graph: InteractionGraph, query: Query) -> Scores:
        scores = self.make_predictor(self, graph).score_items(query.users)  # X B
        return Scores(scores if query.every_item else scores.gather(1, query.items))

    def make_predictor(self, network: Network, graph: InteractionGraph) -> MatrixPredictor:
        # Solving replaces the matrix and never writes to it, so the predictor needs no copy.
        return MatrixPredictor(self._histories(graph, self._half_life), self.weights)

    def usual_values(self) -> dict[str, tuple[float, Sequence[Step]]]:
        half_life = self.values.get("half_life") or (2 * self.data.training_events.period if self.reads_log else None)
        penalty = autoencoder.usual_penalty(self._gram_for(half_life))
        return {"half_life": (half_life or 0, HALVE_OR_DOUBLE), "penalty": (penalty, HALVE_OR_DOUBLE)}

    def refresh(self) -> None:
        self.weights = autoencoder.solve(self._gram_for(self._half_life), float(self.fitted("penalty")))

    def release(self) -> None:
        self._gram = None

    @property
    def _half_life(self) -> float | None:
        return float(self.fitted("half_life")) if self.reads_log else None

    def _gram_for(self, half_life: float | None) -> Tensor:
        if self._gram is None or self._gram[0] != half_life:
            self._gram = (
                half_life,
                autoencoder.gram_matrix(self._histories(self.graph, half_life)).to(self.weights.dtype),
            )
        return self._gram[1]

    def _histories(self, graph: InteractionGraph, half_life: float | None) -> Adjacency:
        if half_life is None:
            return graph.histories.weighted(torch.ones(len(graph.interactions), device=graph.device))
        return self.decayed_histories(graph, half_life)
