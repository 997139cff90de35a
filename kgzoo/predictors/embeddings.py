"""Link prediction from the final vectors of the entities and relations, and a scorer."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from kgzoo.nn.complex import ComplExScorer
from kgzoo.nn.convkb import ConvKB, TransEScorer
from kgzoo.nn.plain_scorers import DistMultScorer, RotatEScorer
from kgzoo.nn.triple_scorer import TripleScorer
from kgzoo.ops.convkb_rank import Candidates
from kgzoo.predictors.base import Array, Part, Side, TriplePredictor, to_numpy

_TRIPLES_AT_ONCE = 2048
# The scorers that can be loaded without their model. A file has the position of one that has no weights.
_WITH_FILTERS = ConvKB, TransEScorer
_WITHOUT_WEIGHTS = ComplExScorer, DistMultScorer, RotatEScorer


class EmbeddingPredictor(TriplePredictor):
    """If `relations` has more than `num_relations` rows, the others are inverses, whose tails are the heads."""

    def __init__(self, entities: Tensor, relations: Tensor, scorer: TripleScorer, num_relations: int) -> None:
        self.entities, self.relations, self.scorer, self.device = entities, relations, scorer, entities.device
        self.forward_relations, self.inverse_relations = relations.tensor_split([num_relations])
        self.file = "triples.safetensors" if type(scorer) in (*_WITH_FILTERS, *_WITHOUT_WEIGHTS) else None
        self._entities, self._relations = Candidates(entities), Candidates(self.forward_relations)

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], data: Any) -> Self:
        weights = {name: torch.from_numpy(values) for name, values in arrays.items()}
        entities, relations = weights.pop("entities"), weights.pop("relations")
        plain = _WITHOUT_WEIGHTS[int(weights.pop("scorer", 0))]
        with torch.random.fork_rng(devices=[]):
            scorer = ConvKB(entities.size(1), len(weights["filters"])) if weights else plain(entities.size(1))
        scorer.load_state_dict(weights)
        return cls(entities, relations, scorer.eval(), len(data.relations))

    def arrays(self) -> dict[str, Array]:
        if (kind := type(self.scorer)) in _WITH_FILTERS:
            weights = {name: getattr(self.scorer, name) for name in ("filters", "weight")}
        else:
            weights = {"scorer": np.array([position])} if (position := _WITHOUT_WEIGHTS.index(kind)) else {}
        return {"entities": self.entities, "relations": self.relations} | weights

    def embeddings(self) -> dict[str, Array]:
        inverses = {"inverse_relations": self.inverse_relations} if len(self.inverse_relations) else {}
        return {"entities": self.entities, "relations": self.forward_relations} | inverses

    @torch.no_grad()
    def score(self, part: Part, first: Array, second: Array) -> Tensor:
        if part == "relation":
            return self.scorer.score_all(part, self.entities[first], self.entities[second], self._relations)
        if part == "tail":
            return self.scorer.score_all(part, self.entities[first], self.relations[second], self._entities)
        if len(self.inverse_relations):
            return self.scorer.score_all("tail", self.entities[second], self.inverse_relations[first], self._entities)
        return self.scorer.score_all(part, self.relations[first], self.entities[second], self._entities)

    @torch.no_grad()
    def score_answers(self, side: Side, triples: np.ndarray) -> np.ndarray:
        scores = [self.entities[:0, 0]]
        part: Side
        for rows in torch.as_tensor(triples, device=self.device).split(_TRIPLES_AT_ONCE) if len(triples) else ():
            heads, relations, tails = rows.T
            if side == "tail":
                part, query = side, (self.entities[heads], self.relations[relations])
            elif len(self.inverse_relations):
                part, query = "tail", (self.entities[tails], self.inverse_relations[relations])
            else:
                part, query = side, (self.relations[relations], self.entities[tails])
            answers = (tails if side == "tail" else heads)[:, None].contiguous()
            scores.append(self.scorer.score_chosen(part, *query, self.entities, answers)[:, 0])
        return to_numpy(torch.cat(scores))

    @torch.no_grad()
    def score_tails(self, anchors: Tensor, relations: Tensor, chosen: Tensor | None = None) -> Tensor:
        """The scores of all entities, or of the same `chosen` ones for each query. A relation may be an inverse."""
        if chosen is None:
            return self.score("tail", anchors, relations)
        query = self.entities[anchors], self.relations[relations]
        return self.scorer.score_chosen("tail", *query, self.entities, chosen.expand(len(anchors), -1))
