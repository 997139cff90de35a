"""Layer 0 of a recommender, arranged so that new users and items get a vector too."""

import torch
from torch import Tensor

from kgzoo.nn.networks.graphs import InteractionGraph, sorted_histories, with_inverses
from kgzoo.ops import Adjacency, aggregate, edge_softmax
from kgzoo.ops.adjacency import inverse_permutation


def history_means(graph: InteractionGraph, x: Tensor) -> Tensor:
    """Each user's mean of their items, which are the first rows of `x`, without the graph's hidden interactions."""
    edges, positions = graph.once(_history_edges, len(x))
    if graph.hidden is None:
        return aggregate(edges, None, x)
    logits = x.new_zeros(len(positions)).index_fill_(0, positions.index_select(0, graph.hidden), -torch.inf)
    return aggregate(edges, edge_softmax(edges, logits), x)


def with_attributes(graph: InteractionGraph, entities: Tensor, has_own: Tensor) -> tuple[Tensor, Tensor]:
    """The items and the other entities. An item is the mean of its neighbours, plus its own row where it `has_own`."""
    items, others = entities.split([graph.num_items, graph.num_entities - graph.num_items])
    means = aggregate(graph.once(attribute_edges), None, entities)
    return torch.addcmul(means, items, has_own[:, None].to(items.dtype)), others


def attribute_edges(graph: InteractionGraph) -> Adjacency:
    """The edges into each item from its neighbours among the entities, weighted to give their mean."""
    heads, _, tails = with_inverses(graph.triples, 0).T
    of_item = heads < graph.num_items
    return _for_means(Adjacency.sort(tails[of_item], heads[of_item], graph.num_entities, graph.num_items)[0])


def _history_edges(graph: InteractionGraph, rows: int) -> tuple[Adjacency, Tensor]:
    """Also where each interaction lies among the edges."""
    edges, order = graph.once(sorted_histories)
    return _for_means(Adjacency(edges.ptr, edges.sources, rows)), inverse_permutation(order)


def _for_means(edges: Adjacency) -> Adjacency:
    return edges.weighted((1 / edges.degrees).index_select(0, edges.targets))
