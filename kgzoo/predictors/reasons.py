"""Dividing the ranker's score of one item among the paths that lead to it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from kgzoo.nn.ranker.graph import CATEGORIES, LEVELS, RankerGraph
from kgzoo.nn.ranker.network import Evidence, RankerNetwork, Walk
from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.sparse import aggregate
from kgzoo.ops.walks import paths_between

Kind = Literal["own", "together", "taste", "attribute", "triple", "second step", "user", "item"]
_STEPS, _TYPICAL_ITEMS = 32, 512
_KINDS: dict[str, Kind] = {"vectors": "taste", "against": "taste", "attributes": "attribute", "own": "own"}


class Reason(NamedTuple):
    """
    Attributes:
        weight: What it adds to the score.
        source: The item that it starts from, the user's value for the kind `user`, or -1 for the kind `item`.
        relation: That of a triple, or of the strongest attribute as `Attributes` numbers them.
        value: That attribute's entity or word.
        others: How many more attributes the two items share.
    """

    weight: float
    kind: Kind
    source: int = -1
    relation: int = -1
    value: int = -1
    others: int = 0


@torch.no_grad()
def reasons_for(network: RankerNetwork, graph: RankerGraph, walk: Walk, item: int) -> list[Reason]:
    """The weights add up to the item's lead over the average item to which no path leads. `walk` is of one user."""
    ends = Adjacency(walk.users.nodes.ptr.new_tensor([0, 1]), walk.users.nodes.ptr.new_tensor([item]), graph.num_items)
    evidence = network.evidence(graph, walk, ends)
    slopes, weights = _slopes(network, graph, walk, ends, evidence), defaultdict[tuple[Kind, int, int], float](float)
    shared = _through_attributes(graph, walk, ends, slopes.attributes)
    parts = [*_along_links(graph, walk, ends, slopes.links), *_by_taste(graph, walk, item, slopes.cosines)]
    parts += [("attribute", source, -1, sum(each.values())) for source, each in shared.items()]
    together = {source for kind, source, *_ in parts if kind == "together"}
    for kind, source, relation, weight in parts:
        if source == item and kind != "user":
            kind, relation = "own", -1
        elif kind == "taste" and source in together:
            kind = "together"
        weights[kind, source, relation] += weight
    weights["item", -1, -1] += _own_lead(network, graph, walk, item, evidence)
    found = [Reason(weight, *key) for key, weight in weights.items()]
    found = [_with_attribute(each, graph, item, shared) if each.kind == "attribute" else each for each in found]
    entries, types, _ = paths_between(walk.leaders, graph.second_links, ends)
    if len(entries):
        through = (walk.from_leaders[entries] * walk.table[1][types] * slopes.second_step).sum(1)
        found.append(Reason(float(through.sum()), "second step", int(walk.leaders.sources[entries[through.argmax()]])))
    return sorted(found, key=lambda reason: -reason.weight)


def _slopes(network: RankerNetwork, graph: RankerGraph, walk: Walk, ends: Adjacency, evidence: Evidence) -> Evidence:
    """What a unit of each sum adds to the score, by integrated gradients (Sundararajan et al. 2017)."""
    *personal, own = network.inputs(graph, ends, evidence)
    shares = (torch.arange(_STEPS, device=own.device)[:, None] + 0.5) / _STEPS
    with torch.enable_grad():
        scaled = [(part * shares).requires_grad_() for part in personal]
        scores = network.read_out([*scaled, own.expand(_STEPS, -1)], walk.users.features, ends.targets.expand(_STEPS))
        gradients = torch.autograd.grad(scores.sum(), scaled)
    parts = zip(personal, gradients, evidence, strict=True)
    return Evidence(*(torch.where(sums == 0, 0, part * gradient.mean(0) / sums)[0] for part, gradient, sums in parts))


def _along_links(
    graph: RankerGraph, walk: Walk, ends: Adjacency, slopes: Tensor
) -> Iterator[tuple[Kind, int, int, float]]:
    entries, types, _ = paths_between(walk.users.nodes, graph.links, ends)
    weights, first_triple = (walk.x[0][entries] * walk.table[0][types] * slopes).sum(1), len(CATEGORIES) * LEVELS
    for node, type_, weight in zip(
        walk.users.nodes.sources[entries].tolist(), types.tolist(), weights.tolist(), strict=True
    ):
        if node >= graph.num_items:
            yield "item" if node == graph.num_items else "user", node - graph.num_items - 1, -1, weight
        elif type_ >= first_triple:
            yield "triple", node, type_ - first_triple, weight
        else:
            category = CATEGORIES[type_ // LEVELS]
            # A regression may favour an item that nobody chose with this one.
            yield "taste" if category == "regression" else _KINDS.get(category, "together"), node, -1, weight


def _by_taste(graph: RankerGraph, walk: Walk, item: int, slopes: Tensor) -> Iterator[tuple[Kind, int, int, float]]:
    history, attention = walk.users.items, walk.x[2][walk.users.item_entries]
    lengths = torch.cat([aggregate(history, weights, graph.vectors).norm(dim=1) for weights in attention.T])
    weights = (attention * slopes / lengths.clamp(min=1e-12)).sum(1) * (
        graph.vectors[history.sources] @ graph.vectors[item]
    )
    for source, weight in zip(history.sources.tolist(), weights.tolist(), strict=True):
        yield "taste", source, -1, weight


def _through_attributes(graph: RankerGraph, walk: Walk, ends: Adjacency, slopes: Tensor) -> dict[int, dict[int, float]]:
    """For each of the user's items, the weight of each attribute that it shares with the end."""
    history, found = walk.users.items, defaultdict[int, dict[int, float]](dict)
    entries, _, held = paths_between(history, graph.attributes, walk.attributes)
    is_shared = torch.isin(held, paths_between(walk.attributes, graph.attributes, ends, backwards=True)[0])
    entries, held = entries[is_shared], held[is_shared]
    weights = (walk.x[1][walk.users.item_entries[entries]] * walk.gates[held] * slopes).sum(1)
    columns = history.sources[entries], walk.attributes.sources[held], weights
    for source, attribute, weight in zip(*(each.tolist() for each in columns), strict=True):
        found[source][attribute] = weight
    return found


def _with_attribute(reason: Reason, graph: RankerGraph, item: int, shared: dict[int, dict[int, float]]) -> Reason:
    """Name the attribute that weighs most, counting it less the more items have it."""
    own, others = (
        graph.attributes.out_of(graph.attributes.starts.new_tensor([each]))[1] for each in (item, reason.source)
    )
    common, weights = own[torch.isin(own, others)].tolist(), shared.get(reason.source, {})
    surprise = (math.log(graph.num_items + 1) - graph.attribute_features[common, 0]).square().tolist()
    best = max(zip(common, surprise, strict=True), key=lambda each: max(weights.get(each[0], 0), 1e-9) * each[1])[0]
    relation, value = graph.attribute_ids[best].tolist()
    return reason._replace(relation=relation, value=value, others=len(common) - 1)


def _own_lead(network: RankerNetwork, graph: RankerGraph, walk: Walk, item: int, like: Evidence) -> float:
    others = torch.arange(0, graph.num_items, -(-graph.num_items // _TYPICAL_ITEMS), device=graph.device)
    items = torch.cat([others.new_tensor([item]), others])
    nothing = Evidence(*(part.new_zeros(len(items), part.size(1)) for part in like))
    rows = Adjacency(items.new_tensor([0, len(items)]), items, graph.num_items)
    scores = network.score(graph, walk.users, rows, nothing)
    return float(scores[0] - scores[1:].mean())
