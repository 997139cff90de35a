import pytest
import torch
from hypothesis import given
from torch.utils._python_dispatch import TorchDispatchMode

from kgzoo.ops import Adjacency, aggregate, edge_dot, edge_softmax
from tests.graphs import AWKWARD, NODES, as_tensors, assert_same_values_and_gradients, edge_lists
from tests.kernels import kernel_or_torch


def adjacency_of(edges):
    (sources, targets), _ = as_tensors(edges)
    adjacency, _ = Adjacency.sort(sources, targets, NODES, NODES)
    return adjacency, list(zip(adjacency.sources.tolist(), adjacency.targets.tolist(), strict=True))


def leaf(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("kept", [False, True])
@given(edge_lists)
def test_aggregate_is_the_weighted_sum(kept, edges):
    adjacency, pairs = adjacency_of(edges)
    weight, x = leaf(len(edges)), leaf(NODES, 3)
    expected = torch.zeros(NODES, 3, dtype=torch.float64)
    for edge, (source, target) in enumerate(pairs):
        expected[target] = expected[target] + weight[edge] * x[source]
    got = aggregate(adjacency.weighted(weight), None, x) if kept else aggregate(adjacency, weight, x)
    assert_same_values_and_gradients(got, expected, [weight, x])


@pytest.mark.parametrize("use_kernel", [True, False], ids=["kernel", "torch"])
@given(edges=edge_lists)
def test_edge_dot_is_the_product_of_the_ends(use_kernel, edges):
    adjacency, pairs = adjacency_of(edges)
    query, x = (torch.randn(NODES, 19, requires_grad=True) for _ in range(2))
    expected = torch.cat([x[:0, 0], *((query[target] @ x[source])[None] for source, target in pairs)])
    with kernel_or_torch("edge_dot", use_kernel):
        assert_same_values_and_gradients(edge_dot(adjacency, query, x), expected, [query, x])


@pytest.mark.parametrize("use_kernel", [True, False], ids=["kernel", "torch"])
def test_edge_dot_splits_a_hub_among_its_blocks(use_kernel):
    targets = torch.cat([torch.full((20_000,), 3), torch.randint(50, (5_000,))])
    adjacency, _ = Adjacency.sort(torch.randint(50, targets.shape), targets, 50, 60)
    query, x = torch.randn(60, 64), torch.randn(50, 64)
    with kernel_or_torch("edge_dot", use_kernel):
        got = edge_dot(adjacency, query, x)
    torch.testing.assert_close(got, (query[adjacency.targets] * x[adjacency.sources]).sum(1))


@given(edge_lists)
def test_softmax_is_over_the_edges_into_a_target(edges):
    adjacency, _ = adjacency_of(edges)
    logits = leaf(len(edges), 2)
    expected = torch.cat([(1000 * logits[adjacency.targets == target]).softmax(0) for target in range(NODES)])
    assert_same_values_and_gradients(edge_softmax(adjacency, 1000 * logits), expected, [logits])


def test_softmax_gives_hidden_edges_nothing():
    adjacency, _ = adjacency_of([(1, 0, 0), (2, 0, 0), (3, 1, 0)])
    logits = torch.tensor([-torch.inf, 2.0, -torch.inf], requires_grad=True)
    alpha = edge_softmax(adjacency, logits)
    alpha.square().sum().backward()
    assert alpha.tolist() == [0, 1, 0]
    assert logits.grad.tolist() == [0, 0, 0]


def test_second_derivatives():
    adjacency, _ = adjacency_of(AWKWARD["parallel"])
    inputs = leaf(adjacency.num_edges), leaf(NODES, 2)
    assert torch.autograd.gradgradcheck(
        lambda w, x: edge_dot(adjacency, aggregate(adjacency.weighted(w), None, x), x), inputs
    )


def test_no_tensor_has_the_size_of_edges_times_width():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **(kwargs or {}))
            self.size = max(
                [self.size, *(t.numel() for t in torch.utils._pytree.tree_leaves(out) if torch.is_tensor(t))]
            )
            return out

    edges, nodes, width = 140_000, 100, 32
    adjacency, _ = Adjacency.sort(*torch.randint(nodes, (2, edges)), nodes, nodes)
    x = torch.randn(nodes, width, requires_grad=True)
    with Largest() as largest:
        aggregate(adjacency, edge_softmax(adjacency, edge_dot(adjacency, x, x)), x).sum().backward()
    assert largest.size == edges
