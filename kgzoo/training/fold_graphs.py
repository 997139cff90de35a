"""The graphs that the ranker learns on and answers from, and the vectors in them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kgzoo.nn.networks.tables import by_id
from kgzoo.nn.ranker.graph import PathKind, RankerGraph
from kgzoo.nn.ranker.histories import EventGraph
from kgzoo.training.folds import Hiding, folds


class ItemVectors(nn.Module):
    """As learned without the first fold's answers, and from all rows. An item that had no row has zeros."""

    early: Tensor
    final: Tensor

    def __init__(self, items: int, width: int) -> None:
        super().__init__()
        self.register_buffer("early", torch.zeros(items, width))
        self.register_buffer("final", torch.zeros(items, width))
        by_id(self, "items")


class FoldGraphs:
    """Each is made when it is first needed."""

    def __init__(self, graph: EventGraph, hiding: Hiding, paths: Sequence[PathKind], vectors: ItemVectors) -> None:
        self.graph, self.hiding, self.paths = graph, hiding, paths
        self.early, self.final = vectors.early.clone(), vectors.final.clone()
        self._made: dict[int | None, RankerGraph] = {}

    def fits(self, graph: EventGraph, vectors: ItemVectors) -> bool:
        return graph is self.graph and torch.equal(vectors.early, self.early) and torch.equal(vectors.final, self.final)

    @property
    def whole(self) -> RankerGraph:
        return self._make(None, self.graph, self.final)

    def fold(self, number: int) -> RankerGraph:
        """The vectors have seen the answers of all folds but the first, so the others go without."""
        vectors = torch.zeros_like(self.early[:, :1]) if number else self.early
        return self._make(number, self.graph.once(folds, self.hiding)[number].graph, vectors)

    def forget_folds(self) -> None:
        self._made = {key: graph for key, graph in self._made.items() if key is None}

    @torch.inference_mode(False)
    @torch.no_grad()
    def _make(self, number: int | None, graph: EventGraph, vectors: Tensor) -> RankerGraph:
        if number not in self._made:
            with torch.autocast(graph.device.type, enabled=False):
                self._made[number] = RankerGraph.of(graph, self.paths, vectors.float())
        return self._made[number]
