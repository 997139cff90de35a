"""From indexed data to the graph of a model that reads the whole log."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import torch

from kgzoo.data.dataset import InteractionData
from kgzoo.data.events import Events
from kgzoo.nn.networks import InteractionGraph
from kgzoo.nn.ranker.histories import EventGraph


def event_graph(
    graph: InteractionGraph, data: InteractionData, events: Events, period: float | None, marks: Sequence[str]
) -> EventGraph:
    """Times are in units of `period`, and are left out if there is none. It has no words and no users' attributes."""
    count, nothing = len(events.pairs), graph.triples[:0]
    is_dated = period is not None and events.times is not None
    times = (events.times - events.times.max()) / period if is_dated else np.zeros(count)  # type: ignore[union-attr]
    columns = [events.marks.get(name, np.zeros(count, bool)) for name in marks]
    return EventGraph(
        **{each.name: getattr(graph, each.name) for each in fields(graph) if each.init},
        events=torch.tensor(events.pairs),
        times=torch.from_numpy(times),
        marks=torch.from_numpy(np.stack(columns, 1, dtype=np.float32)),
        words=nothing[:, :2],
        user_facts=nothing,
        is_dated=period is not None,
        repeats=data.repeats,
    )
