"""Baseline: a relation is a rotation of complex vectors."""

import torch
from torch import Tensor

from kgzoo.errors import KgzooError
from kgzoo.training.link_predictor import LinkPredictor


class RotatE(LinkPredictor):
    """Sun et al., "RotatE: Knowledge Graph Embedding by Relational Rotation in Complex Space" (ICLR 2019).

    A vector holds its real parts, then its imaginary parts. The distance is Euclidean, as in PyG and PyKEEN.
    """

    def score(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        if self.width % 2:
            raise KgzooError(f"RotatE pairs real and imaginary parts, so its width must be even, not {self.width}.")
        real, imaginary = head.chunk(2, -1)
        angle = torch.complex(*relation.chunk(2, -1)).angle()
        cos, sin = angle.cos(), angle.sin()
        rotated = torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
        return -(rotated - tail).norm(dim=-1)
