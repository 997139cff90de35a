"""A user's preferences spread from their items along the graph."""

from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor

from kgzoo.checks import require_not_negative, require_positive
from kgzoo.errors import KgzooError
from kgzoo.nn.networks import InteractionGraph
from kgzoo.nn.networks.ripplenet import RippleNetwork, Ripples
from kgzoo.predictors.pairs import PairPredictor
from kgzoo.training.recommenders import PairRecommender
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Losses, Network, Stage


class RippleNet(PairRecommender):
    """Wang et al., "RippleNet: Propagating User Preferences on the Knowledge Graph for Recommender Systems"
    (CIKM 2018).

    Args:
        dim: Width of the embeddings.
        hops: Number of ripple sets.
        memories: The most triples in each of a user's ripple sets.
        triple_weight: Weight of the loss that fits the embeddings to the triples.
    """

    min_triples = 2

    search_space: ClassVar[SearchSpace] = PairRecommender.search_space | {
        "dim": (16, 32, 64),
        "memories": (16, 32, 64),
        "triple_weight": Range(0.001, 0.1),
    }

    def __init__(
        self, dim: int = 32, hops: int = 2, memories: int = 32, triple_weight: float = 0.01, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        require_positive(dim=dim, hops=hops, memories=memories)
        require_not_negative(triple_weight=triple_weight)
        self.dim, self.hops, self.memories, self.triple_weight = dim, hops, memories, triple_weight

    def build(self, graph: InteractionGraph) -> None:
        if not len(graph.triples):
            raise KgzooError("RippleNet knows a user only by the triples around their items, and there are none.")
        self.network = RippleNetwork(graph, self.dim, self.hops, self.memories)

    def stages(self) -> list[Stage]:
        """Each row pays for its own attention, so by default batches are smaller than the other recommenders'."""
        (usual,), rows = super().stages(), self.settings.batch_size or min(len(self.graph.interactions) // 24 + 1, 8192)
        return [replace(usual, objective=replace(usual.objective, settings=replace(self.settings, batch_size=rows)))]  # type: ignore[type-var]

    def encode(self, graph: InteractionGraph) -> Ripples:
        return self.network.encode(graph)

    def new_user(self, ripples: Ripples, items: Tensor) -> Ripples:
        return self.network.new_user(ripples, items)

    def make_predictor(self, network: Network, graph: InteractionGraph) -> PairPredictor:
        is_plain = type(self.network) is RippleNetwork and not self.overrides(
            RippleNet, "forward", "encode", "new_user"
        )
        return super().make_predictor(network, graph).saved_if(is_plain)

    def loss(self, rows: Tensor) -> Losses:
        return super().loss(rows) | {"triples": self.triple_weight * self.network.triple_loss(self.graph, len(rows))}
