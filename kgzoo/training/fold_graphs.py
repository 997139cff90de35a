"""The graphs that the ranker learns on and answers from, and the vectors in them."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from kgzoo.allocator import return_freed_memory
from kgzoo.data.row_blocks import BLOCK
from kgzoo.evaluation.base import Processes
from kgzoo.nn.networks.tables import by_id
from kgzoo.nn.ranker.graph import PathKind, RankerGraph
from kgzoo.nn.ranker.histories import EventGraph
from kgzoo.training.folds import Hiding, folds
from kgzoo.training.sharing import made_once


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
        return self.fold(None)

    def fold(self, number: int | None) -> RankerGraph:
        if number not in self._made:
            self._made[number] = self._new(number)
        return self._made[number]

    def share(self, processes: Processes) -> None:
        """Let a machine's processes divide the making of all graphs, and keep one copy."""
        missing = [key for key in (None, *range(len(self.graph.once(folds, self.hiding)))) if key not in self._made]
        if missing and processes.size > 1 and self.graph.device.type == "cpu":
            self._made.update(
                zip(missing, made_once([partial(self._new, key) for key in missing], processes), strict=True)
            )

    def forget_folds(self) -> None:
        self._made = {key: graph for key, graph in self._made.items() if key is None}

    @torch.inference_mode(False)
    @torch.no_grad()
    def _new(self, number: int | None) -> RankerGraph:
        """The vectors have seen the answers of all folds but the first, so the others go without."""
        graph, vectors = self.graph, self.final
        if number is not None:
            graph = graph.once(folds, self.hiding)[number].graph
            vectors = torch.zeros_like(self.early[:, :1]) if number else self.early
        with torch.autocast(graph.device.type, enabled=False):
            made = RankerGraph.of(graph, self.paths, vectors.float())
        if len(graph.events) > BLOCK:
            return_freed_memory()
        return made
