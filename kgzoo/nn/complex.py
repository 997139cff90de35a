"""The ComplEx scorer."""

from torch import Tensor

from kgzoo.errors import KgzooError
from kgzoo.nn.dot_product_scorer import DotProductScorer
from kgzoo.nn.triple_scorer import Part
from kgzoo.ops.complex import cubed_moduli, product


class ComplExScorer(DotProductScorer):
    """Re Σ_d h_d g_d t̄_d, from Trouillon et al., "Complex Embeddings for Simple Link Prediction" (ICML 2016).

    A vector holds its real parts, then its imaginary parts. See `TripleScorer` for the methods and their shapes.
    """

    def __init__(self, channels: int, dropout: float = 0.0) -> None:
        super().__init__(channels, dropout)
        if channels % 2:
            raise KgzooError(f"ComplEx pairs real and imaginary parts, so its width must be even, not {channels}.")

    def query(self, part: Part, first: Tensor, second: Tensor) -> Tensor:
        """h g for a tail, ḡ t for a head, and h̄ t for a relation."""
        return product(first, second, conjugate=part != "tail")

    def cubed_norm(self, vectors: Tensor) -> Tensor:
        return cubed_moduli(vectors)

    def pieces(self, vectors: Tensor, count: int) -> list[Tensor]:
        return super().pieces(vectors.unflatten(1, (2, count, -1)).transpose(1, 2).flatten(1), count)

    def require_divisible(self, parts: int) -> None:
        if self.channels % (2 * parts):
            raise KgzooError(f"members must divide half of ComplEx's width, but they are {parts} and {self.channels}.")
        super().require_divisible(parts)
