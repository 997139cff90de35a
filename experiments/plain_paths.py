"""The path models' networks as one would first write them in PyTorch: every edge carries a message for every query."""

import torch
from torch import Tensor

from kgzoo.nn import PathConv
from kgzoo.nn.networks import Graph
from kgzoo.nn.networks.paths import PathNetwork
from kgzoo.nn.ranker.graph import RankerGraph
from kgzoo.nn.ranker.network import Evidence, RankerNetwork
from kgzoo.nn.ranker.queries import Users
from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.paths import LEAST_FLOW
from kgzoo.ops.walks import Links


def _summed(values: Tensor, index: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, index, values)


def whole_graph_conv(conv: PathConv, graph: Graph, x: Tensor, flow: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """`PathConv`'s equations for x [entities, queries, width], and the next flow."""
    branches, count = graph.branches, graph.num_entities
    owners, relations, log_sizes = branches.of_nodes.targets, branches.of_nodes.sources, branches.log_sizes[:, None]
    keys = (x + conv.lin_key(query)).index_select(0, owners)
    logits = keys @ conv.att.index_select(0, relations).mT + conv.lin_size(log_sizes)[:, None]
    walk, gates = logits[..., 0].exp(), logits[..., 1].sigmoid()
    flows = (flow / _summed(walk, owners, count).clamp(min=LEAST_FLOW)).index_select(0, owners) * walk / log_sizes.exp()
    messages = x.index_select(0, owners) * conv.relation.index_select(0, relations)[:, None]
    weights = torch.stack([gates, flows + LEAST_FLOW], 2)
    messages = (messages.unflatten(2, (2, -1)) * weights[..., None]).flatten(2)
    sums, totals = (
        _summed(part.index_select(0, branches.edges.targets), branches.edges.sources, count)
        for part in (messages, weights)
    )
    masses, arrived = totals[..., :1], totals[..., 1:].clamp(min=LEAST_FLOW)
    counted, averaged = sums.tensor_split(2, 2)
    inputs = [counted * (1 + masses).rsqrt(), averaged / arrived, x, 2 + 0.3 * arrived.log(), masses.log1p()]
    return conv.norm(conv.lin(torch.cat(inputs, 2)) + conv.lin_query(query)).relu(), arrived[..., 0]


def entity_scores(network: PathNetwork, graph: Graph, anchors: Tensor, relations: Tensor) -> Tensor:
    """[queries, entities], from the layers alone."""
    query, at = network.queries.weight.index_select(0, relations), (anchors, torch.arange(len(anchors)).to(anchors))
    x = query.new_zeros(graph.num_entities, *query.shape).index_put(at, query)
    flow = query.new_zeros(x.shape[:2]).index_put(at, query.new_ones(()))
    for conv in network.convs:
        out, flow = whole_graph_conv(conv, graph, x, flow, query)
        x = x + out
    return network.lin_score(x)[..., 0].T


def item_scores(network: RankerNetwork, graph: RankerGraph, users: Tensor) -> Tensor:
    """[users, items]: no candidates, so all links of a user's items send their messages and all items are scored."""
    asked, size = Users.of(graph, users, network.is_dated), graph.num_items
    walk = network.walk(graph, asked)
    every = torch.arange(len(users) + 1, device=graph.device)
    items = Adjacency(every * size, torch.arange(size, device=graph.device).repeat(len(users)), size)

    def spread(x: Tensor, table: Tensor, rows: Adjacency, links: Links) -> Tensor:
        entries, targets, types = links.out_of(rows.sources)
        messages = x.index_select(0, entries) * table.index_select(0, types)
        return _summed(messages, rows.targets[entries] * size + targets, items.num_edges)

    held, count = walk.attributes, graph.attributes.num_targets
    profile = _summed(walk.profile, held.sources * len(users) + held.targets, count * len(users)).view(count, -1)
    holders, attributes, _ = graph.attributes.out_of(items.sources[:size])
    shared = _summed(profile.index_select(0, attributes), holders, size).view(size, len(users), -1).transpose(0, 1)
    evidence = Evidence(
        spread(walk.x[0], walk.table[0], asked.nodes, graph.links),
        shared.flatten(0, 1),
        spread(walk.from_leaders, walk.table[1], walk.leaders, graph.second_links),
        (walk.tastes @ graph.vectors.T).flatten(1).T,
    )
    return network.score(graph, asked, items, evidence).view(len(users), size)
