"""The stages in which KGAT learns the ranker's vectors: without the first fold's answers, and then from all rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kgzoo.evaluation.base import ALONE, Processes
from kgzoo.nn.networks import Query
from kgzoo.nn.ranker.histories import EventGraph
from kgzoo.ops.unit_rows import unit_rows
from kgzoo.training.folds import Hiding, vectors_graph
from kgzoo.training.ranking import VectorRanking, usual_temperature
from kgzoo.training.stage import Losses, Network, Objective, Stage

_LATER_LR = 0.8


@dataclass(frozen=True)
class VectorStages:
    """`model` has the network `kgat` and the `vectors` to fill. `published` is a KGAT model, for its settings."""

    model: Any
    published: Any
    hiding: Hiding

    def stages(self, epochs: int) -> list[Stage]:
        kgat, usual, later = self.model.kgat, self.published.settings, epochs * 2 // 5
        ranking = VectorRanking(usual, usual_temperature(len(self.model.data.items)))
        common = replace(Stage.of(ranking, usual), network=kgat, check_every=0, closing_steps=1)
        early = replace(
            common,
            name="early vectors",
            objective=_OnPart(ranking, self._early_graph),
            epochs=epochs - later,
            prepare=self._with_early_attention,
            closing_loss=partial(self._transr_loss, True),
        )
        final = replace(
            common,
            name="vectors",
            epochs=later,
            lr=usual.lr * _LATER_LR,
            prepare=kgat.fix_attention,
            start=self._keep_early,
            closing_loss=partial(self._transr_loss, False),
        )
        return [early, final]

    def keep_vectors(self) -> None:
        if not any(stage.name == "vectors" for stage in self.model.schedule.stages):  # Too few epochs left it none.
            self._keep_early()
        self.model.vectors.final.copy_(self._item_vectors(self.model.graph))

    def _keep_early(self) -> None:
        self.model.vectors.early.copy_(self._item_vectors(self._early_graph(self.model.graph)))

    def _early_graph(self, graph: EventGraph) -> EventGraph:
        return graph.once(vectors_graph, self.hiding)

    def _with_early_attention(self, graph: EventGraph) -> Any:
        return self.model.kgat.fix_attention(self._early_graph(graph))

    def _transr_loss(self, is_early: bool) -> Losses:
        model = self.model
        graph = self._early_graph(model.graph) if is_early else model.graph
        return {"transr": model.kgat.transr_loss(graph, -(-self.published.transr_batch_size // model.processes.size))}

    @torch.no_grad()
    def _item_vectors(self, graph: EventGraph) -> Tensor:
        items = torch.arange(graph.num_items, device=graph.device)
        with torch.autocast(graph.device.type, enabled=False):
            return unit_rows(self.model.kgat(graph, Query(items[:0], items)).items) * graph.is_warm[:, None]


@dataclass(frozen=True)
class _OnPart:
    """An objective whose batches come from a part of the graph."""

    objective: Objective
    part_of: Callable[[Any], Any]

    def batches(self, graph: Any, generator: torch.Generator) -> Sequence[Any]:
        return self.objective.batches(self.part_of(graph), generator)

    def loss(self, network: Network, graph: Any, rows: Any, processes: Processes = ALONE) -> Losses:
        return self.objective.loss(network, graph, rows, processes)
