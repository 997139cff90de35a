"""Baseline: a relation is a translation."""

from typing import Any, ClassVar

from kgzoo.checks import require_positive
from kgzoo.nn.convkb import TransEScorer
from kgzoo.training.link_predictor import LinkPredictor
from kgzoo.training.search_space import Range, SearchSpace


class TransE(LinkPredictor):
    """Bordes et al., "Translating Embeddings for Modeling Multi-relational Data" (NIPS 2013), with the L1 distance.

    Args:
        width: Width of the embeddings.
        sharpness: Entity vectors have the length sharpness / √width, so this is an inverse temperature.
    """

    search_space: ClassVar[SearchSpace] = LinkPredictor.search_space | {"sharpness": Range(8.0, 32.0)}

    def __init__(self, width: int = 128, sharpness: float = 16.0, **kwargs: Any) -> None:
        super().__init__(width, **kwargs)
        require_positive(sharpness=sharpness)
        self.length = sharpness / width**0.5

    def make_scorer(self) -> TransEScorer:
        return TransEScorer(self.width, self.dropout)
