"""Hiding part of the training log, so that a ranker learns from rows which none of its inputs has seen."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgzoo.data.dataset import InteractionData
from kgzoo.data.events import PERIOD, Events
from kgzoo.nn.ranker.histories import EventGraph, distinct_pairs
from kgzoo.ops.adjacency import Adjacency, inverse_permutation, offsets

Hiding = Literal["calendar", "time", "random"]
_ENOUGH_ANSWERS, _MOST_FOLDS = 150_000, 8
_MOSTLY, _FEWEST_RETURNING = 0.9, 50
_NEW_ITEMS = 0.04


class Fold(NamedTuple):
    """A graph without some events, the users who have a positive among those, and each one's items."""

    graph: EventGraph
    users: Tensor
    answers: Adjacency


def usual_hiding(data: InteractionData, train: Events) -> Hiding:
    """The way in which the validation rows follow the training rows, or else the way in which the future does."""
    if train.times is None or train.times.min() == train.times.max():
        return "random"
    if not data.is_cut_by_date and (valid := Events.of(data, "valid")).times is not None:
        latest = np.full(len(data.users), -np.inf)
        np.maximum.at(latest, train.pairs[:, 0], train.times)
        if (valid.times >= latest[valid.pairs[:, 0]]).mean() < _MOSTLY:
            return "random"
        if (valid.times >= np.quantile(train.times, 0.99)).mean() < _MOSTLY:
            return "time"
    users, is_recent = train.pairs[:, 0], train.times >= np.quantile(train.times, 1 - PERIOD)
    return "calendar" if len(np.intersect1d(users[is_recent], users[~is_recent])) >= _FEWEST_RETURNING else "time"


def vectors_graph(graph: EventGraph, hiding: Hiding) -> EventGraph:
    """What the vectors learn from. The first fold's answers are not in it."""
    visible = next(_masks(graph, hiding))[0]
    return graph.with_events(visible) if graph.marks[visible, 0].any() else graph


def folds(graph: EventGraph, hiding: Hiding) -> list[Fold]:
    """As many as give enough answers. Where items have attributes, each fold also makes a few of them new."""
    found: list[Fold] = []
    generator, has_attributes = torch.Generator().manual_seed(1), len(graph.triples) + len(graph.words) > 0
    for visible, asked in _masks(graph, hiding):
        is_new = (torch.rand(graph.num_items, generator=generator) < _NEW_ITEMS * has_attributes).to(graph.device)
        pairs = distinct_pairs(graph.events[asked & (graph.marks[:, 0] > 0)], graph.num_items)
        if not graph.repeats:
            known = graph.events[visible & (graph.marks[:, 0] > 0)]
            pairs = pairs[~torch.isin(*(rows[:, 0] * graph.num_items + rows[:, 1] for rows in (pairs, known)))]
        users, counts = pairs[:, 0].unique_consecutive(return_counts=True)
        answers = Adjacency(offsets(counts), pairs[:, 1].contiguous(), graph.num_items)
        visible = visible & ~is_new[graph.events[:, 1]]
        # A fold that would see nothing asks nothing.
        found.append(
            Fold(graph.with_events(visible), users, answers) if visible.any() else Fold(graph, users[:0], answers)
        )
        if sum(fold.answers.num_edges for fold in found) >= _ENOUGH_ANSWERS:
            break
    return found


def _masks(graph: EventGraph, hiding: Hiding) -> Iterator[tuple[Tensor, Tensor]]:
    """For each fold, the events that it sees and those that it asks for."""
    if hiding == "calendar":
        ordered = graph.times.sort().values
        for fold in range(_MOST_FOLDS - 2):
            end = 1 - fold * PERIOD * 2 / 3
            start, stop = (ordered[min(int(share * len(ordered)), len(ordered) - 1)] for share in (end - PERIOD, end))
            yield graph.times < start, (graph.times >= start) & (graph.times <= stop)
        return
    users, generator = graph.events[:, 0], torch.Generator().manual_seed(0)
    if hiding == "time":
        by_time = graph.times.argsort(stable=True)
        sizes = torch.bincount(users, minlength=graph.num_users)
        ranks = inverse_permutation(by_time[users[by_time].argsort(stable=True)]) - offsets(sizes)[users]
        shares = (ranks + torch.rand(graph.num_users, generator=generator).to(graph.device)[users]) / sizes[users]
        for seen in (0.7, 0.5, 0.6, 0.4):
            visible = (shares < seen) | (ranks == 0)
            yield visible, ~visible
        return
    groups = torch.arange(len(users), device=graph.device)
    if not graph.repeats:
        groups = (users * graph.num_items + graph.events[:, 1]).unique(return_inverse=True)[1]
    parts = (torch.randperm(int(groups.max()) + 1, generator=generator) % _MOST_FOLDS).to(graph.device)[groups]
    for fold in range(_MOST_FOLDS):
        yield parts != fold, parts == fold
