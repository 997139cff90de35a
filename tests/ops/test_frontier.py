"""Walking out of a batch of nodes, against plain loops."""

import math
from collections import Counter
from itertools import pairwise
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, strategies as st

from kgzoo.errors import KgzooError
from kgzoo.ops.adjacency import offsets
from kgzoo.ops.branches import Branches
from kgzoo.ops.frontier import positions, select
from tests.graphs import NODES, RELATIONS, as_tensors, edge_lists
from tests.kernels import kernel_or_torch, threads

both_forms = pytest.mark.parametrize("use_kernel", [True, False])


def branches_of(edges, nodes=NODES):
    (sources, targets), relations = as_tensors(edges)
    return Branches.of(sources, relations, targets, nodes, RELATIONS)


@given(edges=edge_lists)
def test_branches_hold_each_edge_once_and_count_them(edges):
    graph, nodes, relations = branches_of(edges), torch.arange(NODES), torch.arange(RELATIONS)
    held = graph.has_edges(nodes[:, None, None], relations, nodes[:, None])
    assert {tuple(edge) for edge in held.nonzero().tolist()} == set(edges)
    assert torch.equal(graph.counts(nodes, relations[:, None]), held.sum(1).T.float())
    assert torch.equal(graph.all_counts(relations.flip(0)), held.sum(1).T.flip(0).float())
    torch.testing.assert_close(graph.log_degrees, held.sum((1, 2)).float().log1p())
    asked, targets = graph.targets_of(nodes, nodes % RELATIONS)
    assert sorted(zip(asked.tolist(), targets.tolist(), strict=True)) == sorted(
        {(source, target) for source, target, relation in edges if relation == source % RELATIONS}
    )


def test_a_branch_lists_its_best_connected_targets_first():
    graph = branches_of([(0, 1, 0), (0, 2, 0), (0, 3, 0), (4, 3, 1), (5, 3, 1), (4, 2, 1)])
    assert graph.targets_of(torch.tensor([0]), torch.tensor([0]))[1].tolist() == [3, 2, 1]


def test_a_graph_whose_edges_cannot_be_numbered_is_refused():
    with pytest.raises(KgzooError, match="too many"):
        branches_of([], nodes=2**31)


def level(flow):
    """Eight steps to a factor of two, falling."""
    fraction, exponent = math.frexp(flow)
    return math.floor(8 * (2 - exponent - 2 * fraction))


def selected_by_loops(edges, offered, flows, ptr, max_edges, max_nodes):
    kept_edges, kept_nodes = [], []
    for query, (start, stop) in enumerate(pairwise(ptr)):
        order = sorted(range(start, stop), key=lambda at: level(flows[at]))
        followed = [(at, end) for at in order for end in edges.select(offered[[at]]).sources.tolist()][:max_edges]
        arrived = Counter()
        for at, end in followed:
            arrived[end] += flows[at]
        best = sorted(arrived, key=lambda end: level(arrived[end]))[:max_nodes]
        kept_edges += [(at, len(kept_nodes) + best.index(end)) for at, end in followed if end in best]
        kept_nodes += [(node, query, rank) for rank, node in enumerate(best)]
    return kept_edges, kept_nodes


@both_forms
@pytest.mark.parametrize("spread", [1, 1000], ids=["direct", "hashed"])
@given(
    edges=edge_lists.filter(len),
    anchors=st.lists(st.lists(st.integers(0, NODES - 1), unique=True), max_size=4),
    budget=st.tuples(st.integers(1, 12), st.integers(1, 5)),
    seed=st.integers(0, 99),
)
def test_each_query_keeps_its_strongest_edges_and_nodes(use_kernel, spread, edges, anchors, budget, seed):
    torch.manual_seed(seed)
    graph = branches_of([(source, target * spread, relation) for source, target, relation in edges], NODES * spread)
    ptr, offered = graph.of_nodes.edges_into(
        torch.tensor([node for each in anchors for node in each], dtype=torch.long)
    )
    ptr = ptr[offsets(torch.tensor(list(map(len, anchors)), dtype=torch.long))]
    flows = torch.randint(1, 40, offered.shape) / 1024  # Their sums are exact, and many are tied.
    slots = patch("kgzoo.ops.frontier._MOST_SLOTS", 2**22 * (seed % 2))
    with kernel_or_torch("frontier", use_kernel), threads(1 + seed % 3), slots:
        found = select(graph.edges, offered, flows, ptr, *budget)
    kept_edges, kept_nodes = selected_by_loops(graph.edges, offered, flows.tolist(), ptr.tolist(), *budget)
    assert list(zip(found.branches.tolist(), found.targets.tolist(), strict=True)) == kept_edges
    assert list(zip(found.nodes.tolist(), found.batch.tolist(), found.ranks.tolist(), strict=True)) == kept_nodes
    assert found.ptr.diff().tolist() == found.batch[found.targets].bincount(minlength=len(anchors)).tolist()


@both_forms
@given(keys=st.lists(st.integers(0, 2**62), unique=True), others=st.lists(st.integers(0, 2**62)))
def test_positions_are_those_in_a_list(use_kernel, keys, others):
    wanted = [*others, *keys[::-1]]
    with kernel_or_torch("frontier", use_kernel):
        found = positions(torch.tensor(keys, dtype=torch.long), torch.tensor(wanted, dtype=torch.long))
    assert found.tolist() == [keys.index(key) if key in keys else -1 for key in wanted]
