"""Walks of several hops whose weights depend on the user: KGCN's features and KGNN-LS's labels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding

from kgzoo.errors import KgzooError
from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.kgcn_conv import KGCNConv
from kgzoo.nn.propagation import is_unchanged
from kgzoo.nn.relation_summary import RelationSummary
from kgzoo.ops import Adjacency, edge_softmax, edge_sum
from kgzoo.ops.dispatch import find_kernel

MOST_EDGES = 2**25
UNLABELLED = 0.5


def features_for_pairs(
    layers: Sequence[KGCNConv],
    x: Tensor,
    graph: PreparedGraph,
    users: Tensor,
    user_rows: Tensor,
    nodes: Tensor,
    neighbours: int | None = None,
) -> Tensor:
    """The last layer's output at `nodes[i]` for the user `users[user_rows[i]]`.

    A node is computed once for each user who reaches it. With `neighbours`, it reads that many random edges.
    """
    if not layers:
        return x.index_select(0, nodes)
    if len(layers) == 1 and layers[0].fuse and is_unchanged(layers[0], KGCNConv):
        wanted = nodes.bincount() > 0
        summary = summarise(layers[0], x, graph, wanted.nonzero().flatten(), neighbours)
        return summary.for_pairs(users, user_rows, (wanted.cumsum(0) - 1).index_select(0, nodes))
    edges, relations = _edges_into(graph, nodes, neighbours)
    keys = torch.cat([user_rows, user_rows.index_select(0, edges.targets)]) * len(x) + torch.cat([nodes, edges.sources])
    keys, positions = keys.unique(return_inverse=True)
    below = features_for_pairs(layers[:-1], x, graph, users, keys // len(x), keys % len(x), neighbours)
    own, sources = positions.split([len(nodes), edges.num_edges])
    features = below, below.index_select(0, own)
    return layers[-1](features, torch.stack([sources, edges.targets]), relations, users.index_select(0, user_rows))


def summarise(
    layer: KGCNConv, x: Tensor, graph: PreparedGraph, nodes: Tensor, neighbours: int | None = None, sparse: bool = False
) -> RelationSummary:
    """The summary of the distinct `nodes` alone, in their order. With `sparse`, `x` gets a sparse gradient."""
    block = graph.block(nodes, neighbours)
    sources = embedding(block.nodes, x, sparse=True) if sparse else x.index_select(0, block.nodes)
    return RelationSummary(layer, sources, block.graph, merge=neighbours is None, own_rows=block.own)


def propagate_labels(
    graph: PreparedGraph,
    chosen: Adjacency,
    logits: Tensor,
    users: Tensor,
    items: Tensor,
    hops: int,
    neighbours: int | None = None,
) -> Tensor:
    """The label that reaches each of `items` in `hops` steps, when it is hidden from the user beside it in `users`.

    The user's chosen items have the label 1 and the other items 0, and are reset to that after each step.

    Args:
        graph: The edges. Its first nodes are the items.
        chosen: Each user's items, in rising order.
        logits: [queries, relations]. An edge weighs the softmax of its relation's logit.
        users: [queries].
        items: [queries].
        hops: Number of steps.
        neighbours: Each node reads this many random edges. By default it reads all.
    """
    paths = len(items) * (neighbours or 0) ** hops
    if neighbours is not None and paths <= MOST_EDGES and (kernel := find_kernel("label_walk", paths, logits)):
        walk = graph.adjacency, graph.edge_type, chosen, logits, users, items, hops, neighbours
        return kernel.walk_labels(*walk, UNLABELLED)
    keys = chosen.targets * graph.size[0] + chosen.sources

    def reaching(queries: Tensor, nodes: Tensor, hops: int) -> Tensor:
        fixed, wanted = (nodes < chosen.num_sources) & (nodes != items[queries]), users[queries] * graph.size[0] + nodes
        found = keys[torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)] == wanted
        labels = torch.where(fixed, found.float(), UNLABELLED)
        if not hops:
            return labels
        free = (~fixed & (graph.adjacency.degrees[nodes] > 0)).nonzero().flatten()
        edges, relations = _edges_into(graph, nodes[free], neighbours)
        asking = queries[free].index_select(0, edges.targets)
        weights = edge_softmax(edges, logits.flatten().index_select(0, asking * logits.size(1) + relations))
        spread = edge_sum(edges, weights * reaching(asking, edges.sources, hops - 1))
        return labels.to(spread.dtype).index_copy(0, free, spread)

    return reaching(torch.arange(len(items), device=items.device), items, hops)


def _edges_into(graph: PreparedGraph, nodes: Tensor, neighbours: int | None) -> tuple[Adjacency, Tensor]:
    """The edges into each of `nodes`, which may repeat, and their relations."""
    whole = graph.adjacency
    count = int(whole.degrees[nodes].sum()) if neighbours is None else len(nodes) * neighbours
    if count > MOST_EDGES:
        raise KgzooError(
            f"One step would walk {count:,} edges, and the limit is {MOST_EDGES:,}. Sample fewer edges with "
            "--model.neighbours 8, or lower --model.batch_size or the number of hops."
        )
    ptr, edges = whole.edges_into(nodes, neighbours)
    sources = whole.sources.index_select(0, edges)
    return Adjacency(ptr, sources, whole.num_sources), graph.edge_type.index_select(0, edges)
