"""Convolution over the items' graph, weighted for each user."""

from functools import partial
from typing import Any, ClassVar, Literal

from kgzoo.checks import require_choice, require_positive
from kgzoo.nn.kgcn_conv import Aggregator, KGCNConv
from kgzoo.nn.networks import InteractionGraph
from kgzoo.nn.networks.kgcn import Encoded, KGCNNetwork
from kgzoo.nn.propagation import is_plain_layer
from kgzoo.predictors.base import SCORES_AT_ONCE
from kgzoo.predictors.pairs import PairPredictor
from kgzoo.training.recommenders import PairRecommender
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Network

Penalised = Literal["batch", "all"]
# The kernel's loops run over users, so it needs many of them however many items there are.
_USERS_AT_ONCE = 256


class KGCN(PairRecommender):
    """Wang et al., "Knowledge Graph Convolutional Networks for Recommender Systems" (WWW 2019).

    Args:
        dim: Width of the embeddings and layers.
        hops: Number of layers. Past one, ranking takes a pass over the graph for each user.
        aggregator: How an entity is combined with its neighbourhood.
        neighbours: In training, each entity reads this many sampled edges. By default, and in scoring, it reads all.
        temperature: A user's vector gets the length 1 / `temperature`. With `null` it stays as it is.
        layer_lr: The learning rate of the layers, as a share of `lr`.
        min_triples: Entities that are not items and have fewer triples stay out of the graph.
        history_users: A user's embedding is the mean of their items', so a new user needs only a history.
        attribute_items: An item's embedding includes the mean of its neighbours', so a new item needs only triples.
        penalise: Whether `l2` weighs the vectors that a `batch` uses, or `all` parameters as in the paper.
        init_std: The standard deviation of the embeddings at the start.
    """

    search_space: ClassVar[SearchSpace] = PairRecommender.search_space | {
        "dim": (32, 64, 128),
        "temperature": Range(0.1, 0.6),
        "layer_lr": Range(0.03, 0.5),
    }

    def __init__(
        self,
        dim: int = 64,
        hops: int = 1,
        aggregator: Aggregator = "sum",
        neighbours: int | None = None,
        temperature: float | None = 0.3,
        layer_lr: float = 0.15,
        min_triples: int = 2,
        history_users: bool = True,
        attribute_items: bool = True,
        penalise: Penalised = "batch",
        init_std: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_choice(Aggregator, aggregator=aggregator)
        require_choice(Penalised, penalise=penalise)
        require_positive(dim=dim, hops=hops, neighbours=neighbours, temperature=temperature, layer_lr=layer_lr)
        require_positive(init_std=init_std)
        self.layer_lr, self.min_triples, self.penalise_all = layer_lr, max(1, min_triples), penalise == "all"
        self.scores_by_user, self.new_user = hops > 1, KGCNNetwork.new_user if history_users else None
        self.new_network = partial(
            KGCNNetwork,
            dim=dim,
            hops=hops,
            aggregator=aggregator,
            neighbours=neighbours,
            temperature=temperature,
            history_users=history_users,
            attribute_items=attribute_items,
            init_std=init_std,
        )

    def build(self, graph: InteractionGraph) -> None:
        self.network = self.new_network(graph)
        self.pairs_at_once = max(_USERS_AT_ONCE * graph.num_items, SCORES_AT_ONCE)

    def encode(self, graph: InteractionGraph) -> Encoded:
        return self.network.encode(graph)

    def make_predictor(self, network: Network, graph: InteractionGraph) -> PairPredictor:
        is_plain = type(self.network) is KGCNNetwork and all(
            is_plain_layer(conv, KGCNConv) for conv in self.network.convs
        )
        is_plain &= self.new_user in (None, KGCNNetwork.new_user) and not self.overrides(KGCN, "forward", "encode")
        return super().make_predictor(network, graph).saved_if(is_plain)

    def parameter_groups(self) -> list[dict[str, Any]]:
        tables = [table.weight for table in (self.network.inputs, self.network.user_embeddings) if table is not None]
        return self.with_other_parameters([{"params": tables}], lr_scale=self.layer_lr)
