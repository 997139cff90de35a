"""The scorers that take only a few lines."""

import torch
from torch import Tensor

from kgzoo.nn.dot_product_scorer import DotProductScorer
from kgzoo.nn.triple_scorer import Part, TripleScorer


class DistMultScorer(DotProductScorer):
    """Σ_d h_d g_d t_d."""

    def query(self, part: Part, first: Tensor, second: Tensor) -> Tensor:
        return first * second


class RotatEScorer(TripleScorer):
    """−‖h ∘ g − t‖₂, where each complex coordinate of g has modulus 1."""

    def score(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        real, imaginary = head.chunk(2, -1)
        angle = torch.complex(*relation.chunk(2, -1)).angle()
        cos, sin = angle.cos(), angle.sin()
        rotated = torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
        return -(rotated - tail).norm(dim=-1)
