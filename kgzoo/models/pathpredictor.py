"""The default for triples: the paths out of each query, blended with embeddings. It answers for new entities."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor

from kgzoo.checks import require_memory, require_positive
from kgzoo.data.dataset import TripleData
from kgzoo.errors import KgzooError
from kgzoo.evaluation.blends import choose_blend
from kgzoo.nn import Budget, ComplExScorer
from kgzoo.nn.networks import Graph, Table
from kgzoo.nn.networks.embeddings import EmbeddingNetwork
from kgzoo.nn.networks.graphs import branches_of
from kgzoo.nn.networks.paths import PathNetwork
from kgzoo.predictors.base import TriplePredictor
from kgzoo.predictors.blending import Blend
from kgzoo.predictors.embeddings import EmbeddingPredictor
from kgzoo.predictors.paths import PathTriplePredictor
from kgzoo.training import sharing
from kgzoo.training.link import LinkRanking
from kgzoo.training.link_model import LinkModel
from kgzoo.training.path_settings import PathSettings, embedding_settings, pair_hiding, usual_layers, usual_nodes
from kgzoo.training.paths import PathRanking
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Network, Stage

_EDGES_A_QUERY, _QUERIES_A_STEP = 49_152, 32
_LARGEST_GRADIENT = 2.0
_BYTES_A_TRIPLE, _BYTES_AN_ENTITY = 75, 250
_BYTES_A_WEIGHT = 20
"""Itself, its two moments in Adam, its best value so far, and a predictor's copy."""


class PathPredictor(LinkModel):
    """Stacks `PathConv` from the query's entity outward, and blends that score with ComplEx's.

    The two train apart, since embeddings have memorised the edges that the paths learn to predict.

    Args:
        embeddings: With false there is no ComplEx, and no parameter for any entity.
        width: Width of the state that a path carries. Multiples of 32 are much faster on the CPU.
        layers: The longest path. By default from 3 on a dense graph to 6 on a sparse one.
        nodes: Entities that a query keeps in each layer. By default 4,096 over all layers, and fewer on a small graph.
        senders: Those of them whose edges the next layer considers. By default two fifths, and at least 128.
        edges: Edges that a query follows in each layer. By default 49,152 over all layers.
        attention: With false, the walk takes all of an entity's edges alike.
        path_weight: The paths' weight in the blend, from 0 to 1. By default validation chooses it.
        embedding_width: Real numbers in an embedding. By default 256, and 512 with 100 relations or more.
        embedding_training: Any of ComplEx's settings for training, such as {"epochs": 40, "n3": 0.05}.
    """

    answers_new_entities = updates_without_training = True
    _is_training = False
    choices: Tensor
    """The three fields of `Blend`, and the share of hidden pairs. They are saved with the weights."""

    search_space: ClassVar[SearchSpace] = {
        "lr": Range(0.002, 0.012),
        "layers": (3, 4, 5, 6),
        "width": (32, 64),
        "edge_dropout": (0.0, 0.1, 0.2, 0.4),
    }

    def __init__(
        self,
        embeddings: bool = True,
        width: int = 32,
        layers: int | None = None,
        nodes: int | None = None,
        senders: int | None = None,
        edges: int | None = None,
        attention: bool = True,
        path_weight: float | None = None,
        embedding_width: int | None = None,
        embedding_training: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(PathSettings(**kwargs))
        require_positive(width=width, layers=layers, nodes=nodes, senders=senders, edges=edges)
        require_positive(embedding_width=embedding_width)
        if path_weight is not None and not 0 <= path_weight <= 1:
            raise KgzooError(f"path_weight must be from 0 to 1, not {path_weight}.")
        if not embeddings and (path_weight, embedding_width, embedding_training) != (None, None, None):
            raise KgzooError("path_weight, embedding_width and embedding_training have no use without embeddings.")
        embedding_settings(None, embedding_training)  # Names a slip before the data is read.
        self.has_embeddings, self.embedding_training = embeddings, embedding_training
        self.learns_attention, self.path_weight = attention, path_weight
        self.width, self.layers, self.embedding_width = width, layers, embedding_width
        self.senders, self.edges, self.nodes = senders, edges, nodes

    def build(self, graph: Graph) -> None:
        layers = self.layers or usual_layers(graph)
        nodes = self.nodes or usual_nodes(graph, layers)
        budget = Budget(self.senders or max(128, 2 * nodes // 5), self.edges or -(-_EDGES_A_QUERY // layers), nodes)
        self.network = PathNetwork(graph, self.width, layers, budget, self.learns_attention)
        self.embedded = self._new_embeddings(graph) if self.has_embeddings else None
        share = pair_hiding(self.data) if self.settings.hide_pairs is None else self.settings.hide_pairs
        self.register_buffer("choices", torch.tensor([*Blend(), share]))
        self._keeps_choices = False

    def check_memory(self, data: TripleData) -> None:
        triples, entities = len(data.splits.train), len(data.entities)
        job = f"PathPredictor on {triples:,} triples and {entities:,} entities"
        needed = _BYTES_A_TRIPLE * triples + _BYTES_AN_ENTITY * entities
        require_memory(needed, job, "Use a part of the graph, or a larger machine.")
        needed += self.has_embeddings * _BYTES_A_WEIGHT * entities * self._embedding_width(len(data.relations))
        require_memory(needed, job, "It fits with --model.embeddings false.")

    def _embedding_width(self, relations: int) -> int:
        return self.embedding_width or (512 if relations >= 100 else 256)

    def _new_embeddings(self, graph: Graph) -> EmbeddingNetwork:
        width = self._embedding_width(graph.num_relations)
        entities = Table(graph, "entities", width=width, std=0.1 / width**0.5)
        entities.register_buffer("is_trained", torch.zeros(graph.num_entities, dtype=torch.bool))
        relations = Table(graph, "relations", "inverse relations", width=width, std=1 / width**0.5)
        scorer, self._embedding_settings = ComplExScorer(width), embedding_settings(graph, self.embedding_training)
        scorer.require_divisible(self._embedding_settings.members or 1)
        return EmbeddingNetwork(entities, relations, scorer)

    def stages(self) -> list[Stage]:
        settings, triples = self.settings, len(self.graph.triples)
        objective = PathRanking(
            settings.queries_for(triples),
            settings.batch_size or self.processes.batch(_QUERIES_A_STEP),
            self._position,
            self._hidden_pairs,
            tuple(self.data.target_relations or ()),
            settings.edge_dropout_for(triples),
            settings.epochs,
            self._shared,
        )
        paths = replace(Stage.of(objective, settings), name="paths", start=self._start_paths, prepare=self._walked)
        if self.embedded is None:
            return [paths]
        first = Stage.of(LinkRanking(self._embedding_settings), self._embedding_settings)
        return [replace(first, name="embeddings", network=self.embedded, start=self._start_embeddings), paths]

    def early_network(self) -> EmbeddingNetwork | None:
        return self.embedded

    def parameter_groups(self) -> list[dict[str, Any]]:
        if self.embedded is None:
            return super().parameter_groups()
        settings = self._embedding_settings
        entities, relations = self.embedded.entity_embeddings.weight, self.embedded.relation_embeddings.weight
        groups: list[dict[str, Any]] = [
            {"params": [entities], "betas": settings.betas},
            {"params": [relations], "betas": settings.betas, "lr_scale": settings.relation_lr, "decay_scale": 0.0},
        ]
        return self.with_other_parameters(groups)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        if self.stage.network is None and not self.trainer.gradient_clip_val:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), _LARGEST_GRADIENT, foreach=True)

    def make_predictor(self, network: Network, graph: Graph) -> TriplePredictor:
        if self.embedded is None:
            return PathTriplePredictor(self.snapshot(self.network), graph, Blend())
        entities, relations, scorer = self.embedded(graph)
        vectors = EmbeddingPredictor(entities.clone(), relations.clone(), self.snapshot(scorer), graph.num_relations)
        if network is self.embedded:
            return vectors
        return PathTriplePredictor(self.snapshot(self.network), graph, self.blend, vectors, self._has_vector.clone())

    @property
    def blend(self) -> Blend:
        entities, relations, shortlists, _ = self.choices.tolist()
        return Blend(entities, relations, bool(shortlists))

    def on_train_start(self) -> None:
        self._is_training = not self.schedule.finished

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        if self._is_training:  # It was interrupted, and must not answer from the graph of its training.
            self._is_training = False
            self.forget()

    def finish_training(self) -> None:
        self._is_training = False
        if cast(PathRanking, self.stage.objective).is_one_round(self.graph):
            self.free_graphs()
        self._shared(self.graph)
        if self.embedded is not None and not self._keeps_choices:
            predictor = super(LinkModel, self).predictor
            blend = choose_blend(self.evaluator, predictor, self.path_weight, self.processes)
            self.choices[:3] = torch.tensor(blend)
            self.forget()

    def adopt_choices(self, held_out: Self) -> None:
        self.choices.copy_(held_out.choices)
        self._keeps_choices = True

    def describe_choices(self) -> list[str]:
        notes = [f"Paths of up to {len(self.network.convs)} edges weigh {self.blend.entities:.2g} in the score."]
        if self._hidden_pairs() >= 0.1:
            notes.append(
                f"Training hid all triples between a query's two entities {self._hidden_pairs():.0%} of the time, "
                "since held-out triples seldom join two entities that train joins. --model.hide_pairs 0 turns that off."
            )
        return notes

    def sized_settings(self) -> dict[str, Any]:
        sizes: dict[str, Any] = {"layers": len(self.network.convs), "nodes": self.network.budget.nodes}
        if self.embedded is not None:
            training = asdict(self._embedding_settings)
            del training["inverse_relations"]
            sizes |= {"embedding_width": self.embedded.scorer.channels, "embedding_training": training}
        return sizes

    def forget_entities(self) -> None:
        """Score by the paths alone, as on a graph whose ids mean other things."""
        if self.embedded is not None:
            self._has_vector.fill_(False)
            self.forget()

    @property
    def _has_vector(self) -> Tensor:
        return self.get_buffer("embedded.entity_embeddings.is_trained")

    def _start_embeddings(self) -> None:
        self._has_vector.fill_(True)

    def _start_paths(self) -> None:
        """The paths are validated alone."""
        if not self._keeps_choices:
            self.choices[:3] = torch.tensor(Blend())

    def _walked(self, graph: Graph) -> Graph:
        """A large graph trains and validates without the few triples that are asked for, and so exists only once."""
        objective = cast(PathRanking, self.stage.objective)
        return self._shared(
            objective.one_round(graph)[0] if self._is_training and objective.is_one_round(graph) else graph
        )

    def _shared(self, graph: Graph) -> Graph:
        if graph.has(branches_of) or graph.device.type != "cpu":
            return graph
        return graph.keep(branches_of, sharing.made_once([partial(branches_of, graph)], self.processes)[0])

    def _position(self) -> tuple[int, int]:
        return self.schedule.seed, self.schedule.epoch

    def _hidden_pairs(self) -> float:
        return float(self.choices[3])
