from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from kgzoo.errors import KgzooError
from kgzoo.nn import KGCNConv, PreparedGraph, RelationSummary
from kgzoo.nn.user_hops import features_for_pairs, summarise
from kgzoo.ops import Adjacency, chunks, dispatch
from kgzoo.ops.mixture import Mixture, mixture_scores
from kgzoo.ops.tanh import tanh
from tests.graphs import assert_same_values_and_gradients
from tests.kernels import kernel_or_torch, reaching
from tests.ops.support import assert_same_on_two_threads

NODES, TARGETS, RELATIONS, USERS = 40, 9, 3, 5


def example(width, aggregator="sum", kind=KGCNConv):
    torch.manual_seed(0)
    # Target 0 has no edges.
    edges = torch.stack([torch.randint(NODES, (60,)), torch.randint(1, TARGETS, (60,))])
    conv = kind(width, width, RELATIONS, aggregator, activation="tanh")
    torch.nn.init.normal_(conv.lin.bias)
    x, users = (torch.randn(rows, width, requires_grad=True) for rows in (NODES, USERS))
    return conv, x, PreparedGraph(edges, torch.randint(RELATIONS, (60,)), NODES, RELATIONS), users


def outputs_and_gradients(aggregator, width, neighbours, rows, user_scale=1.0):
    conv, x, graph, users = example(width, aggregator)
    user_rows, targets = torch.randint(USERS, (rows,)), torch.randint(TARGETS, (rows, 2))
    summary = summarise(conv, x, graph, torch.arange(TARGETS), neighbours)
    outputs = [*summary.pair_scores(users * user_scale, user_rows, targets), summary.all_scores(users * user_scale)]
    loss = sum((out * torch.randn(out.shape)).mean() for out in outputs)
    return outputs, torch.autograd.grad(loss, [x, users, *conv.parameters()])


@pytest.mark.parametrize("aggregator", ["sum", "concat", "neighbor"])
@pytest.mark.parametrize("width", [5, 32, 64, 150])
@pytest.mark.parametrize("neighbours", [None, 3])
@pytest.mark.parametrize("rows", [6, 300])
def test_the_kernel_equals_torch(aggregator, width, neighbours, rows):
    with dispatch.portable():
        expected = outputs_and_gradients(aggregator, width, neighbours, rows)
    with reaching("mixture"):
        assert_close(outputs_and_gradients(aggregator, width, neighbours, rows), expected, atol=5e-5, rtol=1e-4)


def test_threads_sum_their_gradients():
    with reaching("mixture"):
        assert_same_on_two_threads(lambda: outputs_and_gradients("sum", 16, 3, 300))


def test_small_chunks_change_nothing(monkeypatch):
    with dispatch.portable():
        expected = outputs_and_gradients("sum", 16, None, 30)
        monkeypatch.setattr(chunks, "CPU_ELEMENTS", 100)
        assert_close(outputs_and_gradients("sum", 16, None, 30), expected)


@pytest.mark.parametrize("aggregator", ["sum", "concat", "neighbor"])
def test_targets_among_the_sources_get_the_layers_own_output(aggregator):
    conv, x, graph, users = example(4, aggregator)
    block, rows = graph.block(torch.arange(TARGETS)), torch.zeros(TARGETS, dtype=torch.long)
    summary = RelationSummary(conv, x[block.nodes], block.graph, merge=False, own_rows=block.own)
    got, expected = summary.for_pairs(users, rows, torch.arange(TARGETS)), conv(x, graph, user=users[0])[:TARGETS]
    assert_same_values_and_gradients(got, expected, [x, users, *conv.parameters()])


@pytest.mark.parametrize("use_kernel", [True, False])
def test_tanh_is_within_a_millionth_and_keeps_a_nan(use_kernel):
    x = torch.cat([torch.linspace(-12, 12, 100_001), torch.tensor([-torch.inf, 1e30, torch.nan])]).requires_grad_()
    none, one = torch.zeros(0, dtype=torch.long), torch.ones(1, 1)
    mixture = Mixture(Adjacency(none.new_zeros(len(x) + 1), none, 0), none, none.float(), one[:0], x[:, None])
    with kernel_or_torch("mixture", use_kernel):
        out = mixture_scores(mixture, 0 * one, tanh, one, none.new_zeros(len(x)), torch.arange(len(x))[:, None])[0]
    assert_close(out[:, 0], x.tanh(), atol=1e-6, rtol=0, equal_nan=True)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (out, x.tanh())), equal_nan=True)


@pytest.mark.parametrize(
    ("user_rows", "target", "message"),
    [
        ([USERS], 0, "out of range for 5 users"),
        ([0], NODES, "out of range for 40 targets"),
        ([0], -2, "negative index"),
        ([0, 0], 0, r"shape \[1\], not \[2\]"),
    ],
)
def test_a_wrong_index_never_reaches_the_kernel(user_rows, target, message):
    conv, x, graph, users = example(4)
    summary, user_rows, targets = RelationSummary(conv, x, graph), torch.tensor(user_rows), torch.tensor([target])
    with dispatch.forced(), pytest.raises(KgzooError, match=message):
        summary.pair_scores(users, user_rows, targets[:, None])
    with pytest.raises(KgzooError, match=message):
        summary.for_pairs(users, user_rows, targets)


def test_own_rows_of_a_pair_are_refused():
    graph, x = PreparedGraph(torch.tensor([[0], [1]]), torch.tensor([0])), torch.ones(2, 4)
    with pytest.raises(KgzooError, match="not a pair"):
        RelationSummary(KGCNConv(4, 4, 1), (x, x), graph, False, torch.tensor([7, 9]))


def test_logits_too_far_apart_for_one_exp_are_left_to_torch():
    with dispatch.portable():
        expected = outputs_and_gradients("sum", 16, None, 300, user_scale=300)
    with reaching() as ran:
        assert_close(outputs_and_gradients("sum", 16, None, 300, user_scale=300), expected, atol=1e-2, rtol=1e-3)
    assert "mixture" not in ran


@torch.no_grad()
def test_threads_may_share_a_summary():
    conv, x, graph, users = example(16)
    summary = RelationSummary(conv, x, graph)

    def scores(user):
        with reaching("mixture"):
            return summary.all_scores(user[None])

    with ThreadPoolExecutor(4) as pool:
        assert_close(torch.cat(list(pool.map(scores, users))), summary.all_scores(users))


class Doubling(KGCNConv):
    def message(self, x_j, alpha):
        return 2 * alpha[:, None] * x_j


class Squaring(KGCNConv):
    def combine(self, x, neighbourhood):
        return self.lin(x * neighbourhood)


@pytest.mark.parametrize("kind", [Doubling, Squaring, KGCNConv], ids=["message", "combine", "hook"])
def test_a_changed_layer_is_called_or_refused(kind):
    conv, x, graph, users = example(4, kind=kind)
    if kind is KGCNConv:
        conv.register_forward_hook(lambda _conv, _inputs, out: -out)
    got = features_for_pairs([conv], x, graph, users, torch.ones(TARGETS, dtype=torch.long), torch.arange(TARGETS))
    assert_close(got, conv(x, graph, user=users[1])[:TARGETS])
    with pytest.raises(KgzooError, match="would bypass"):
        RelationSummary(conv, x, graph)
