from itertools import pairwise

import pytest
import torch
from hypothesis import given, strategies as st

from kgzoo.ops import Adjacency
from kgzoo.ops.adjacency import distinct, sorted_set
from tests.graphs import NODES, as_tensors, edge_lists


@given(edge_lists, st.lists(st.integers(0, NODES - 1)))
def test_edges_into_lists_each_targets_edges(edges, targets):
    adjacency, _ = Adjacency.sort(*as_tensors(edges)[0], NODES, NODES)
    ptr, positions = adjacency.edges_into(torch.tensor(targets, dtype=torch.long))
    got = [adjacency.sources[positions[start:stop]].tolist() for start, stop in pairwise(ptr)]
    assert got == [[source for source, into, _ in edges if into == target] for target in targets]


def test_sampled_edges_are_uniform_and_distinct_where_there_are_enough():
    torch.manual_seed(0)
    adjacency = Adjacency(torch.tensor([0, 6, 6, 8]), torch.arange(8), 8)
    ptr, positions = adjacency.edges_into(torch.tensor([0, 1, 2]).repeat(3000), limit=4)
    assert ptr.diff()[:3].tolist() == [4, 0, 4]
    plenty, few = positions.view(-1, 2, 4).unbind(1)
    assert (plenty.sort(1).values.diff(dim=1) > 0).all()
    torch.testing.assert_close(plenty.flatten().bincount() / 3000, torch.full((6,), 4 / 6), atol=0.03, rtol=0)
    assert set(few.flatten().tolist()) == {6, 7}


def test_moving_takes_the_transpose_and_the_weights_along():
    adjacency = Adjacency(torch.tensor([0, 1, 2]), torch.tensor([1, 0]), 2).weighted(torch.ones(2))
    assert adjacency.transposed[0].weight.device.type == "cpu"
    moved = adjacency.to("meta")
    assert {moved.weight.device.type, moved.transposed[0].weight.device.type, moved.ptr.device.type} == {"meta"}
    assert adjacency.ptr.device.type == "cpu"


@pytest.mark.parametrize("size", [40, 10_000], ids=["counted", "sorted"])
def test_distinct_values_match_unique(size):
    values = torch.randint(size, (50,))
    torch.testing.assert_close(distinct(values, size), values.unique(return_inverse=True))
    assert torch.equal(sorted_set(values), values.unique())
