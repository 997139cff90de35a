"""Baseline: a trilinear product of complex vectors."""

from typing import Any, ClassVar

from kgzoo.nn.complex import ComplExScorer
from kgzoo.training.link_predictor import LinkPredictor
from kgzoo.training.search_space import Range, SearchSpace


class ComplEx(LinkPredictor):
    """Trouillon et al., "Complex Embeddings for Simple Link Prediction" (ICML 2016), with the N3 penalty of Lacroix et
    al., "Canonical Tensor Decomposition for Knowledge Base Completion" (ICML 2018).

    Args:
        width: Real numbers in an embedding, which is twice its complex rank.
        n3: Weight of the penalty Σ |h|³ + |g|³ + |t|³ on each training triple.
        dropout: Share of the coordinates to ignore for each training query.
        weight_decay: AdamW's decoupled weight decay of the entity embeddings.
        relation_lr: The learning rate of the relation embeddings, as a multiple of `lr`.
    """

    search_space: ClassVar[SearchSpace] = LinkPredictor.search_space | {
        "weight_decay": (0.0, 0.03),
        "n3": Range(0.002, 0.2),
    }

    def __init__(
        self,
        width: int = 256,
        n3: float = 0.02,
        dropout: float = 0.0,
        weight_decay: float = 0.0,
        relation_lr: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(width, dropout, n3=n3, weight_decay=weight_decay, relation_lr=relation_lr, **kwargs)

    def make_scorer(self) -> ComplExScorer:
        return ComplExScorer(self.width, self.dropout)
