"""Baseline: a relation is a rotation of complex vectors."""

from typing import Any

from kgzoo.errors import KgzooError
from kgzoo.nn.plain_scorers import RotatEScorer
from kgzoo.training.link_predictor import LinkPredictor


class RotatE(LinkPredictor):
    """Sun et al., "RotatE: Knowledge Graph Embedding by Relational Rotation in Complex Space" (ICLR 2019).

    A vector holds its real parts, then its imaginary parts. The distance is Euclidean, as in PyG and PyKEEN.

    Args:
        lr: Adam's learning rate.
        weight_decay: AdamW's decoupled weight decay of the entity embeddings.
        relation_lr: The learning rate of the relation embeddings, as a multiple of `lr`.
    """

    def __init__(self, lr: float = 0.1, weight_decay: float = 0.05, relation_lr: float = 1.0, **kwargs: Any) -> None:
        super().__init__(lr=lr, weight_decay=weight_decay, relation_lr=relation_lr, **kwargs)
        if self.width % 2:
            raise KgzooError(f"RotatE pairs real and imaginary parts, so its width must be even, not {self.width}.")

    def make_scorer(self) -> RotatEScorer:
        return RotatEScorer(self.width, self.dropout)
