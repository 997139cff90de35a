"""The base classes of recommenders."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from kgzoo.checks import require_positive
from kgzoo.data.dataset import InteractionData
from kgzoo.data.graphs import connected_triples
from kgzoo.evaluation.recommendation import EvaluationSettings, RecommendationEvaluator
from kgzoo.nn.networks import InteractionGraph, Query, Vectors
from kgzoo.predictors.base import Array, ItemPredictor
from kgzoo.predictors.new_users import NewUsers
from kgzoo.predictors.pairs import PairPredictor
from kgzoo.predictors.vectors import VectorPredictor
from kgzoo.queries.recommend import Recommendations
from kgzoo.training.model import Model
from kgzoo.training.ranking import PairRanking, RankingSettings, VectorRanking, usual_temperature
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Network, Stage

_NEW_ITEM_LENGTHS = (1.0, 0.85, 0.7, 0.55, 0.4)
_CAUTIOUS = 0.7
_HARMLESS = 0.998
_OF_TRAINING: SearchSpace = {"lr": Range(0.01, 0.15), "weight_decay": Range(0.05, 2.0), "user_balance": Range(0.3, 1.0)}


class Recommender(Model):
    """Ranks all items for each user. A subclass that is fitted in closed form gives `make_predictor` and `stages`."""

    kind = "recommendation"
    evaluator: RecommendationEvaluator
    min_triples: int | None = 1
    """Entities that are not items and have fewer triples stay out of the graph. With None, all triples do."""

    def __init__(self, settings: EvaluationSettings) -> None:
        super().__init__(settings)
        self.monitor = settings.monitored

    def graph_of(self, data: InteractionData) -> InteractionGraph:
        triples, entities = connected_triples(data, self.min_triples)
        chosen = data.splits.train
        rejected = chosen[:0] if data.negatives is None else data.negatives.train
        learns_rejections = getattr(self.settings, "loss", None) == "bce"
        met = [chosen, rejected] if learns_rejections or not data.negatives_are_sampled else [chosen]
        return InteractionGraph(
            interactions=torch.tensor(chosen),
            rejections=torch.tensor(rejected if learns_rejections else rejected[:0]),
            is_warm=torch.tensor(np.bincount(np.concatenate(met)[:, 1], minlength=len(data.items)) > 0),
            triples=torch.tensor(triples),
            entities=torch.tensor(entities),
            num_users=len(data.users),
            num_items=len(data.items),
            num_entities=len(entities),
            num_relations=0 if self.min_triples is None else len(data.relations),
        )

    def make_evaluator(self, data: InteractionData) -> RecommendationEvaluator:
        return RecommendationEvaluator(data, self.settings)

    def score_items(self, users: Tensor) -> Tensor:
        """A new [users, items] tensor. Override it to change what is evaluated and served."""
        return super().predictor.score_items(users)

    @property
    def predictor(self) -> ItemPredictor:
        own = super().predictor
        is_plain = not self.overrides(Recommender, "score_items")
        return own if is_plain else self.keep("overridden", lambda: _Overridden(self.detached(), own))

    def predict_step(self, users: list[str], *_: Any) -> Any:
        """The table of `Run.recommend` for a batch of users' ids."""
        return self.keep("queries", lambda: Recommendations(self.data, lambda _: self.predictor)).answer(users).table()


class _Overridden(ItemPredictor):
    def __init__(self, model: Recommender, own: ItemPredictor) -> None:
        super().__init__(own.num_items)
        self.model, self.own, self.takes_histories = model, own, own.takes_histories

    @torch.no_grad()
    def score_items(self, users: Array) -> Tensor:
        return self.model.score_items(torch.as_tensor(users, device=self.model.device))

    def score_history(self, items: Array) -> Tensor:
        return self.own.score_history(items)


class VectorRecommender(Recommender):
    """A recommender whose `forward` answers a query with `Vectors`. A subclass gives `build`.

    Args:
        temperature: Vectors get length 1, and their product is divided by this. With `null` they stay as they are.
            `auto` is about 1 / ln(items), since picking among more items takes a wider range of scores.
    """

    search_space: ClassVar[SearchSpace] = _OF_TRAINING | {"temperature": Range(0.06, 0.3)}

    def __init__(self, temperature: float | Literal["auto"] | None = "auto", **kwargs: Any) -> None:
        super().__init__(RankingSettings(**kwargs))
        require_positive(temperature=None if temperature == "auto" else temperature)
        self.temperature, self._mix_is_chosen = temperature, False
        # An item without interactions gets this mix of the network's own vector and of `guess_items`.
        self.new_item_mix: Tensor
        self.register_buffer("new_item_mix", torch.tensor([1.0 if temperature is None else _CAUTIOUS, 0.0]))

    def guess_items(self, graph: InteractionGraph, items: Tensor) -> Tensor | None:
        """Each item's vector as predicted from those of the items with interactions, if the model has a way to."""
        return None

    def new_user(self, graph: InteractionGraph) -> Callable[[Tensor], Tensor] | None:
        """A function from a history to its user's [1, width] vector, if the model has one. It must use a `snapshot`."""
        return None

    @property
    def objective(self) -> VectorRanking:
        auto = usual_temperature(len(self.data.items))
        return VectorRanking(self.settings, auto if self.temperature == "auto" else self.temperature)

    def stages(self) -> list[Stage]:
        return [Stage.of(self.objective, self.settings)]

    def make_predictor(self, network: Network, graph: InteractionGraph) -> VectorPredictor:
        (users, items), (own, guessed) = self._vectors(network, graph), self.new_item_mix.tolist()
        items = _mixed(graph, items, self.guess_items(graph, items) if guessed else None, own, guessed)
        vector_of = self.new_user(graph)
        new_user = vector_of and NewUsers(vector_of, self.objective.temperature, items.device)
        return VectorPredictor(users.detach().clone(), items, new_user)

    def adopt_choices(self, held_out: VectorRecommender) -> None:
        self.new_item_mix.copy_(held_out.new_item_mix)
        self._mix_is_chosen = not held_out.graph.is_warm.all()

    def finish_training(self) -> None:
        """Choose the vectors of items without interactions.

        At full length they can crowd out the items that are known to be liked. Take the longest that do not lower the
        validation figure, and prefer `guess_items`, which has had to predict real vectors.
        """
        graph, validates = self.graph, len(self.data.splits.valid) > 0
        if self.temperature is None or graph.is_warm.all() or self._mix_is_chosen:
            return
        users, items = self.keep("vectors", lambda: self._vectors(self, self.prepared_graph))
        guess, lengths = self.guess_items(graph, items), _NEW_ITEM_LENGTHS if validates else (_CAUTIOUS,)
        mixes = [(0.0, length) for length in lengths if guess is not None] + [(length, 0.0) for length in lengths]
        if validates:
            trials = (VectorPredictor(users, _mixed(graph, items, guess, *mix)) for mix in mixes)
            figures = [self.evaluator.monitored(predictor) for predictor in trials]
            mixes = [mix for mix, figure in zip(mixes, figures, strict=True) if figure >= _HARMLESS * max(figures)]
        self.new_item_mix.copy_(torch.tensor(mixes[0]))
        self.forget()

    def _vectors(self, network: Network, graph: InteractionGraph) -> Vectors:
        users, items = (torch.arange(count, device=self.device) for count in (graph.num_users, graph.num_items))
        return self.objective.scaled(network(graph, Query(users, items)))


def _mixed(graph: InteractionGraph, items: Tensor, guess: Tensor | None, own: float, guessed: float) -> Tensor:
    return torch.where(graph.is_warm[:, None], items, own * items + (0 if guess is None else guessed * guess))


class PairRecommender(Recommender):
    """A recommender whose `forward` answers a query with `Scores`. A subclass gives `build`.

    Args:
        negatives_per_user: Each user's softmax sees this many of a step's `negatives`.
        check_every: Epochs between validations.
    """

    penalise_all = False
    pairs_at_once = 2**18
    """About how many pairs `forward` is given in one call when all items are ranked."""
    scores_by_user = False
    """Whether one pair costs as much as all of its user's items."""
    new_user: Callable[[Any, Tensor], Any] | None = None
    """A model that serves histories has this method: from what `encode` gave and a history, to the same for user 0."""

    search_space: ClassVar[SearchSpace] = _OF_TRAINING

    def __init__(self, negatives_per_user: int = 128, check_every: int = 5, **kwargs: Any) -> None:
        super().__init__(RankingSettings(check_every=check_every, **kwargs))
        require_positive(negatives_per_user=negatives_per_user)
        self.negatives_per_user = negatives_per_user

    def encode(self, graph: InteractionGraph) -> Any:
        """Work that several queries can share. `forward` is given the result in place of the graph."""
        return graph

    def stages(self) -> list[Stage]:
        objective = PairRanking(self.settings, self.negatives_per_user, self.encode, self.parameters, self.penalise_all)
        return [Stage.of(objective, self.settings)]

    def make_predictor(self, network: Network, graph: InteractionGraph) -> PairPredictor:
        twin, users_at_once = self.snapshot(self), max(1, self.pairs_at_once // graph.num_items)
        return PairPredictor(twin, graph, twin.encode(graph), twin.new_user, users_at_once, self.scores_by_user)
