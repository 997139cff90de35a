"""The base class of link predictors that score vectors."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from kgzoo.checks import require_positive, require_share
from kgzoo.nn.networks import Graph, Table
from kgzoo.nn.networks.embeddings import EmbeddingNetwork
from kgzoo.nn.networks.tables import Kind
from kgzoo.nn.triple_scorer import TripleScorer
from kgzoo.predictors.base import TriplePredictor
from kgzoo.predictors.embeddings import EmbeddingPredictor
from kgzoo.training.link import LinkRanking, LinkSettings
from kgzoo.training.link_model import LinkModel
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Network, Stage


class LinkPredictor(LinkModel):
    """Scores triples by the vectors of their parts. A subclass gives `score`, or a scorer in `make_scorer`.

    Args:
        width: Width of the embeddings.
        dropout: Share of the coordinates to ignore for each training query.
    """

    length: float | None = None
    """The length that entity vectors are scaled to. With None they keep their own."""

    search_space: ClassVar[SearchSpace] = {
        "lr": Range(0.005, 0.15),
        "weight_decay": Range(0.005, 1.0),
        "relation_loss": (0.05, 0.25, 1.0, 2.0),
        "width": (128, 256, 512),
    }

    def __init__(self, width: int = 128, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(LinkSettings(**kwargs))
        require_positive(width=width)
        require_share(dropout=dropout)
        self.width, self.dropout = width, dropout

    def score(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """The score of each triple, higher for a likelier one. The three broadcast to [..., width]. Returns [...]."""
        raise NotImplementedError(f"{type(self).__name__} must define score(head, relation, tail), or make_scorer.")

    def make_scorer(self) -> TripleScorer:
        return _ScoreMethod(self.width, self.dropout, self.score)

    def build(self, graph: Graph) -> None:
        scorer = self.new_scorer()
        self.network = EmbeddingNetwork(*self.new_tables(graph, self.width), scorer, self.length)

    def new_scorer(self) -> TripleScorer:
        """A `score` of the model's own wins over the scorer of a model that it derives from."""
        scorer = LinkPredictor.make_scorer(self) if self.overrides(LinkPredictor, "score") else self.make_scorer()
        if (members := self.settings.members or 1) > 1:
            scorer.require_divisible(members)
        return scorer

    def new_tables(self, graph: Graph, width: int) -> tuple[Table, Table]:
        """Random entity and relation embeddings."""
        entities, relations = (0.1, 1.0) if self.length is None else (0.3, 0.3)  # About the length of a row.
        kinds: list[Kind] = ["relations", "inverse relations"] if self.settings.inverse_relations else ["relations"]
        return (
            Table(graph, "entities", width=width, std=entities / width**0.5),
            Table(graph, *kinds, width=width, std=relations / width**0.5),
        )

    def stages(self) -> list[Stage]:
        return [Stage.of(LinkRanking(self.settings), self.settings)]

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.with_other_parameters(self.embedding_groups(self.network), decay_scale=0.0)

    def embedding_groups(self, network: Any) -> list[dict[str, Any]]:
        return [
            {"params": [network.entity_embeddings.weight]},
            {"params": [network.relation_embeddings.weight], "lr_scale": self.settings.relation_lr, "decay_scale": 0.0},
        ]

    def make_predictor(self, network: Network, graph: Graph) -> TriplePredictor:
        entities, relations, scorer = network(graph, None)
        tables = entities.detach().clone(), relations.detach().clone()
        return EmbeddingPredictor(*tables, self.snapshot(scorer), graph.num_relations)


class _ScoreMethod(TripleScorer):
    def __init__(self, channels: int, dropout: float, method: Callable[[Tensor, Tensor, Tensor], Tensor]) -> None:
        super().__init__(channels, dropout)
        self.method = method

    def score(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        return self.method(head, relation, tail)
