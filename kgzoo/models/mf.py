"""Baseline: matrix factorisation."""

from typing import Any, ClassVar

from torch import nn

from kgzoo.checks import require_positive
from kgzoo.nn.networks import InteractionGraph, Query, Table, Vectors
from kgzoo.training.recommenders import VectorRecommender
from kgzoo.training.search_space import SearchSpace


class MFNetwork(nn.Module):
    def __init__(self, graph: InteractionGraph, dim: int) -> None:
        super().__init__()
        self.embeddings = Table(graph, "users", "items", width=dim)

    def forward(self, graph: InteractionGraph, query: Query) -> Vectors:
        return query.rows_of(self.embeddings.weight, graph)


class MF(VectorRecommender):
    """Matrix factorisation. With `loss=bpr` and `temperature=null` it is the BPR of Rendle et al. (UAI 2009).

    Args:
        dim: Width of the embeddings.
    """

    min_triples: int | None = None

    search_space: ClassVar[SearchSpace] = VectorRecommender.search_space | {"dim": (32, 64, 128, 256)}

    def __init__(self, dim: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(dim=dim)
        self.dim = dim

    def build(self, graph: InteractionGraph) -> None:
        self.network = MFNetwork(graph, self.dim)
