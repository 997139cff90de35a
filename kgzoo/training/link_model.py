"""What all models that complete triples share, however they score."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from kgzoo.checks import require_choice
from kgzoo.data.dataset import TripleData
from kgzoo.evaluation.links import LinkEvaluator
from kgzoo.nn.networks import Graph
from kgzoo.predictors.base import Array, Part, Side, TriplePredictor
from kgzoo.queries.predict import Predictions
from kgzoo.training.model import Model


class LinkModel(Model):
    kind = "link"
    monitor = "mrr"
    answers_new_entities = False
    """Whether `for_data` gives a model that needs no training for the entities that are new to it."""

    def graph_of(self, data: TripleData) -> Graph:
        return Graph.of(data.splits.train, len(data.entities), len(data.relations))

    def make_evaluator(self, data: TripleData) -> LinkEvaluator:
        return LinkEvaluator(data)

    def score_entities(self, anchors: Tensor, relations: Tensor, side: Side) -> Tensor:
        """A new [queries, entities] tensor for the missing `side`. Override it to change what is served."""
        require_choice(Side, side=side)
        return super().predictor.score(side, *((anchors, relations) if side == "tail" else (relations, anchors)))

    def score_relations(self, heads: Tensor, tails: Tensor) -> Tensor:
        """A new [queries, relations] tensor. Override it to change what is served."""
        return super().predictor.score("relation", heads, tails)

    @property
    def predictor(self) -> TriplePredictor:
        own = super().predictor
        is_plain = not self.overrides(LinkModel, "score_entities", "score_relations")
        return own if is_plain else self.keep("overridden", lambda: _Overridden(self.detached(), own))

    def predict_step(self, triples: list[tuple[Any, Any, Any]], *_: Any) -> pd.DataFrame:
        """The tables of `Run.predict` for a batch of (head, relation, tail) ids, of which one in each is None."""
        queries = self.keep("queries", lambda: Predictions(self.data, lambda: self.predictor))
        return queries.answer(triples).table()


class _Overridden(TriplePredictor):
    def __init__(self, model: LinkModel, own: TriplePredictor) -> None:
        self.model, self.device, self.embeddings = model, model.device, own.embeddings  # type: ignore[method-assign]

    @torch.no_grad()
    def score(self, part: Part, first: Array, second: Array) -> Tensor:
        first, second = (torch.as_tensor(indices, device=self.device) for indices in (first, second))
        if part == "relation":
            return self.model.score_relations(first, second)
        return self.model.score_entities(*((first, second) if part == "tail" else (second, first)), part)
