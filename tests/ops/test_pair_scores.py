import pytest
import torch
from torch.testing import assert_close

from kgzoo.errors import KgzooError
from kgzoo.nn import KGCNConv, PreparedGraph, relation_summary
from kgzoo.nn.user_hops import summarise
from kgzoo.ops import dispatch
from kgzoo.ops.dispatch import portable
from tests.ops.support import assert_same_on_two_threads

NODES, TARGETS, RELATIONS, USERS = 40, 9, 3, 5


@pytest.fixture(autouse=True)
def kernels_at_any_size():
    with dispatch.forced():
        yield


def outputs_and_gradients(aggregator, width, neighbours, rows, user_scale=1.0):
    torch.manual_seed(0)
    # Target 0 has no edges.
    edges = torch.stack([torch.randint(NODES, (60,)), torch.randint(1, TARGETS, (60,))])
    graph = PreparedGraph(edges, torch.randint(RELATIONS, (60,)), NODES, RELATIONS)
    conv = KGCNConv(width, width, RELATIONS, aggregator, activation="tanh")
    torch.nn.init.normal_(conv.lin.bias)
    x, users = torch.randn(NODES, width, requires_grad=True), torch.randn(USERS, width).mul(user_scale).requires_grad_()
    user_rows, targets = torch.randint(USERS, (rows,)), torch.randint(TARGETS, (rows, 2))
    summary = summarise(conv, x, graph, torch.arange(TARGETS), neighbours)
    outputs = [*summary.pair_scores(users, user_rows, targets), summary.for_pairs(users, user_rows, targets[:, 0])]
    loss = sum((out * torch.randn(out.shape)).mean() for out in outputs)
    return outputs, torch.autograd.grad(loss, [x, users, *conv.parameters()])


@pytest.mark.parametrize("aggregator", ["sum", "concat", "neighbor"])
@pytest.mark.parametrize(("width", "neighbours"), [(5, None), (5, 3), (32, None), (32, 3)])
@pytest.mark.parametrize(("rows", "route"), [(6, "tanh_scores"), (300, "mixture_scores")])
def test_the_kernels_equal_torch(aggregator, width, neighbours, rows, route, monkeypatch):
    with portable():
        expected = outputs_and_gradients(aggregator, width, neighbours, rows)
    # Only one route may be taken, and torch's may not.
    for other in {"tanh_scores", "mixture_scores", "edge_softmax"} - {route}:
        monkeypatch.delattr(relation_summary, other)
    assert_close(outputs_and_gradients(aggregator, width, neighbours, rows), expected, atol=3e-5, rtol=1e-4)


def test_threads_sum_their_gradients(monkeypatch):
    assert_same_on_two_threads(lambda: outputs_and_gradients("sum", 16, 3, 300))


@pytest.mark.parametrize(("user", "target"), [(2, 0), (0, 3), (0, -2)])
def test_a_wrong_index_never_reaches_a_kernel(user, target, monkeypatch):
    graph = PreparedGraph(torch.tensor([[0, 1, 2], [1, 2, 0]]), torch.zeros(3, dtype=torch.long))
    summary = relation_summary.RelationSummary(KGCNConv(4, 4, 1), torch.ones(3, 4), graph)
    with pytest.raises((IndexError, RuntimeError)):
        summary.for_pairs(torch.ones(2, 4), torch.tensor([user]), torch.tensor([target]))


def test_own_rows_of_a_pair_are_refused():
    graph, x = PreparedGraph(torch.tensor([[0], [1]]), torch.tensor([0])), torch.ones(2, 4)
    with pytest.raises(KgzooError, match="not a pair"):
        relation_summary.RelationSummary(KGCNConv(4, 4, 1), (x, x), graph, False, torch.tensor([7, 9]))


def test_logits_too_far_apart_for_one_exp_are_left_to_torch(monkeypatch):
    with portable():
        expected = outputs_and_gradients("sum", 16, None, 300, user_scale=300)
    assert_close(outputs_and_gradients("sum", 16, None, 300, user_scale=300), expected, atol=1e-2, rtol=1e-3)
