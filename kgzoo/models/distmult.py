"""Baseline: a product of three real vectors."""

from typing import Any, ClassVar

from kgzoo.nn.plain_scorers import DistMultScorer
from kgzoo.training.link_predictor import LinkPredictor
from kgzoo.training.search_space import Range, SearchSpace


class DistMult(LinkPredictor):
    """Yang et al., "Embedding Entities and Relations for Learning and Inference in Knowledge Bases" (ICLR 2015).

    Args:
        width: Width of the embeddings.
        n3: Weight of the penalty Σ |h|³ + |g|³ + |t|³ on each training triple.
        weight_decay: AdamW's decoupled weight decay of the entity embeddings.
        relation_lr: The learning rate of the relation embeddings, as a multiple of `lr`.
    """

    search_space: ClassVar[SearchSpace] = LinkPredictor.search_space | {
        "weight_decay": (0.0, 0.03),
        "n3": Range(0.002, 0.2),
    }

    def __init__(
        self, width: int = 256, n3: float = 0.02, weight_decay: float = 0.0, relation_lr: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(width, n3=n3, weight_decay=weight_decay, relation_lr=relation_lr, **kwargs)

    def make_scorer(self) -> DistMultScorer:
        return DistMultScorer(self.width, self.dropout)
