"""The paths along which one query's walk has reached an entity."""

import heapq
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kgzoo.data.known import Known
from kgzoo.predictors.base import to_numpy

_MOST_STEPS = 20_000


class Step(NamedTuple):
    """An edge between two entities, with its share of all the flow into the second in that layer."""

    source: int
    relation: int
    target: int
    share: float


class Layer(NamedTuple):
    """One layer's edges, from rows of the layer before to its own rows, and each own row's entity and flow."""

    sources: np.ndarray
    targets: np.ndarray
    relations: np.ndarray
    shares: np.ndarray
    nodes: np.ndarray
    flow: np.ndarray

    @classmethod
    def of(cls, hop: Any) -> Layer:
        return cls(*map(to_numpy, (*hop.edge_index, hop.edge_type, hop.shares, hop.frontier.nodes, hop.frontier.flow)))


def strongest_paths(anchor: int, layers: list[Layer], end: int) -> Iterator[tuple[float, list[Step]]]:
    """The paths from `anchor` to `end` that meet no entity twice, each with its share of all the flow into `end`.

    A share only falls as a path grows back from its end, so taking the largest first gives them in falling order.
    """
    nodes = [np.array([anchor]), *(layer.nodes for layer in layers)]
    into = [Known(layer.targets, np.arange(len(layer.targets))) for layer in layers]
    arrivals = [(depth, row) for depth, layer in enumerate(layers, 1) for row in np.flatnonzero(layer.nodes == end)]
    flows = [float(layers[depth - 1].flow[row]) for depth, row in arrivals]
    waiting: list[Any] = [(-flow / sum(flows), *arrival, ()) for flow, arrival in zip(flows, arrivals, strict=True)]
    heapq.heapify(waiting)
    for _ in range(_MOST_STEPS):
        if not waiting:
            return
        weight, depth, row, steps = heapq.heappop(waiting)
        if not depth:
            yield -weight, list(steps)
            continue
        layer, here = layers[depth - 1], int(nodes[depth][row])
        met = {here, *(step.target for step in steps)} - {anchor}
        for edge in into[depth - 1].lookup(np.array([row]))[1]:
            source = int(nodes[depth - 1][layer.sources[edge]])
            if source not in met and (source != anchor or depth == 1):
                step = Step(source, int(layer.relations[edge]), here, float(layer.shares[edge]))
                heapq.heappush(waiting, (weight * step.share, depth - 1, layer.sources[edge], (step, *steps)))
