"""Each fused CPU kernel of KGAT against torch's operators."""

from itertools import pairwise

import pytest
import torch

from kgzoo.errors import KgzooError
from kgzoo.nn import KGATConv, PreparedGraph, TransR
from kgzoo.nn.propagation import propagate_to
from kgzoo.ops import Adjacency, dispatch, edge_softmax, softmax, softmax_loss
from kgzoo.ops.dispatch import portable
from tests.kernels import reaching

NODES, RELATIONS = 1100, 5


@pytest.fixture(autouse=True)
def kernels_at_any_size():
    torch.manual_seed(0)
    with dispatch.forced():
        yield


@pytest.fixture(autouse=True, params=[1, 3], ids=["one thread", "three threads"])
def threads(request, monkeypatch):
    before = torch.get_num_threads()
    monkeypatch.setattr(torch, "get_num_threads", lambda: request.param)
    yield
    torch.set_num_threads(before)  # Starting numba's pool changes it.


def random_graph():
    """It has a hub, isolated nodes and a relation without edges."""
    ends = torch.randint(1, NODES - 9, (2, 21_000))
    ends[1, :17_000] = 7
    graph = PreparedGraph(ends, torch.randint(1, RELATIONS, (21_000,)), NODES, RELATIONS)
    return graph.with_weights(edge_softmax(graph.adjacency, torch.randn(21_000)))


def random_layers(widths, **options):
    layers = torch.nn.ModuleList(KGATConv(a, b, None, **options) for a, b in pairwise(widths))
    for name, value in layers.named_parameters():
        if "bias" in name:
            torch.nn.init.normal_(value, std=0.1)
    return layers


def assert_matches_torch(compute, inputs, kernel):
    results, direction = [], torch.randn_like(compute())
    for path in (reaching(kernel), portable()):
        with path:
            out = compute()
            results.append([out, *torch.autograd.grad(out, inputs, direction)])
    for got, expected in zip(*results, strict=True):
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5 * float(expected.detach().abs().max()))


@pytest.mark.parametrize("widths", [(64, 64, 32, 16), (16, 112, 144), (48, 16)], ids=str)
@pytest.mark.parametrize("nodes", [[3], [NODES - 1], [9, 7, 9, 0], range(20, 400), range(NODES)], ids=str)
def test_fused_layers(widths, nodes):
    graph, layers, x = random_graph(), random_layers(widths), torch.randn(NODES, widths[0], requires_grad=True)

    def compute():
        return torch.cat(propagate_to(list(layers), x, graph, torch.tensor(nodes))[::-1], 1)

    assert_matches_torch(compute, [x, *layers.parameters()], "bi_interaction")


def test_fused_dropout_drops_its_share_and_passes_the_gradient_of_what_it_kept():
    graph, layers, x = random_graph(), random_layers((16, 32), dropout=0.3), torch.randn(NODES, 16, requires_grad=True)

    def draw(seed):
        torch.manual_seed(seed)
        return propagate_to(list(layers), x, graph, torch.arange(NODES))[1]

    with reaching("bi_interaction"):
        out, kept, others = draw(1), (draw(1) != 0).float(), (draw(2) != 0).float()
    assert kept.mean(0).tolist() == pytest.approx([0.7] * 32, abs=0.05)
    for other in (others, kept.roll(1, 0), kept.roll(1, 1), kept.roll(16, 1)):
        assert float((kept * other).mean()) == pytest.approx(0.49, abs=0.015)
    layers.eval()
    expected, inputs = draw(1) * kept / 0.7, [x, *layers.parameters()]
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().mean(), inputs) for each in (out, expected)))


@pytest.mark.parametrize(
    ("part", "hook"), [("0", "forward_hook"), ("0.lin", "forward_pre_hook"), ("0", "full_backward_pre_hook")]
)
def test_a_hook_on_a_layer_still_runs(part, hook):
    layers, calls, x = random_layers((16, 16, 16)), [], torch.randn(NODES, 16, requires_grad=True)
    getattr(layers.get_submodule(part), f"register_{hook}")(lambda *_: calls.append(1))
    propagate_to(list(layers), x, random_graph(), torch.arange(NODES))[-1].sum().backward()
    assert calls == [1]


def test_a_subclass_keeps_its_own_way_to_combine():
    class Doubling(KGATConv):
        def combine(self, x, neighbourhood):
            return 2 * x

    x = torch.randn(NODES, 16)
    assert torch.equal(propagate_to([Doubling(16, 16, None)], x, random_graph(), torch.arange(NODES))[1], 2 * x)


@pytest.mark.parametrize("nodes", [[3], range(NODES)], ids=str)
@pytest.mark.parametrize("change", ["message", "hook", "paired widths"])
def test_the_last_layer_is_called_unless_it_is_plain(nodes, change):
    class Doubling(KGATConv):
        def message(self, x_j, alpha):
            return 2 * alpha[:, None] * x_j

    layer = (Doubling if change == "message" else KGATConv)((16, 16) if change == "paired widths" else 16, 16, None)
    if change == "hook":
        layer.register_forward_hook(lambda _layer, _inputs, out: -out)
    x, graph, nodes = torch.randn(NODES, 16), random_graph(), torch.tensor(nodes)
    torch.testing.assert_close(propagate_to([layer], x, graph, nodes)[1], layer(x, graph)[nodes])


@pytest.mark.parametrize(
    ("width", "ends", "relation", "message"),
    [
        (16, [0, 1, 4], 0, "index 4, out of range for 4 rows"),
        (16, [0, -1, 2], 0, "negative index -1"),
        (16, [0, 1, 2], RELATIONS, "index 5, out of range for 5 relations"),
        (16, [0, 1], 0, r"not \[1, 2\] and \[1\]"),
        (32, [0, 1, 2], 0, r"shape \[4, 16\], not \[4, 32\]"),
    ],
)
def test_wrong_triples_never_reach_the_loss_kernel(width, ends, relation, message):
    with pytest.raises(KgzooError, match=message):
        TransR(16, RELATIONS).mean_loss(torch.ones(4, width), torch.tensor([ends]), torch.tensor([relation]))


@pytest.mark.parametrize(
    ("source", "target", "relations", "message"),
    [
        ((9, 16), (NODES, 16), RELATIONS, "x_source must have the shape"),
        ((NODES, 16), (NODES, 32), RELATIONS, "x_target must have the shape"),
        ((NODES, 16), (NODES, 16), 2, "5 relations, but TransR has 2"),
    ],
)
def test_a_graph_that_does_not_fit_never_reaches_the_attention_kernel(source, target, relations, message):
    with torch.no_grad(), pytest.raises(KgzooError, match=message):
        TransR(16, relations).attention_logits(torch.ones(source), torch.ones(target), random_graph())


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("spread", [1, 100])
def test_attention_logits(shared, spread):
    graph, scorer, (heads, tails) = random_graph(), TransR(32, RELATIONS, 48, shared), torch.randn(2, NODES, 32)
    expected = scorer.attention_logits(tails, heads * spread, graph)
    with torch.no_grad(), reaching("transr_attention"):
        got = scorer.attention_logits(tails, heads * spread, graph)
    torch.testing.assert_close(got, expected, atol=1e-5 * spread + 1e-5, rtol=1e-5)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("triples", "spread"), [(1, 0.1), (300, 0.1), (300, 10)])
def test_transr_loss(shared, triples, spread):
    scorer, x = TransR(32, RELATIONS, 48, shared), (spread * torch.randn(40, 32)).requires_grad_()
    ends, relations = torch.randint(40, (triples, 3)), torch.randint(1, RELATIONS, (triples,))
    assert_matches_torch(lambda: scorer.mean_loss(x, ends, relations), [x, *scorer.parameters()], "transr_loss")


@pytest.mark.parametrize("spread", [1, 1000])
def test_edge_softmax_with_hidden_edges(spread):
    edges = random_graph().adjacency
    logits = spread * torch.randn(edges.num_edges)
    logits[(torch.rand_like(logits) < 0.3) | (edges.targets == 5)] = -torch.inf
    logits[edges.ptr[6]] = torch.nan
    expected = edge_softmax(edges, logits.double()).float()
    torch.testing.assert_close(edge_softmax(edges, logits), expected, rtol=1e-5, atol=1e-30, equal_nan=True)


@pytest.mark.parametrize("columns", [16, 77])
def test_log_sum_exp(monkeypatch, columns):
    monkeypatch.setattr(softmax, "_CPU_BLOCK", 1)
    left, right = (torch.randn(rows, 8).mul(2).requires_grad_() for rows in (300, columns))
    mask = torch.rand(300, columns) < 0.4
    mask[-1] = True
    targets, sources = mask.nonzero().T
    got = softmax.log_sum_exp_products(left, right, Adjacency.sort(sources, targets, columns, 300)[0])
    expected = (left @ right.T).masked_fill(mask, softmax.EXCLUDED).logsumexp(1)
    results = [(out, *torch.autograd.grad(out.sum(), [left, right])) for out in (got, expected)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("users", "items"), [(2, 3), (96, 48), (301, 101)])
def test_softmax_loss(users, items):
    left, right, scores = (torch.randn(shape, requires_grad=True) for shape in [(users, 32), (items, 32), (400,)])
    mask, owners, weights = torch.rand(users, items) < 0.4, torch.randint(users, (400,)), torch.rand(400)
    mask[-1] = True
    excluded = Adjacency.sort(*mask.nonzero().T.flip(0), items, users)[0]

    def compute():
        return softmax_loss.softmax_loss(left, right, excluded, owners, 9 * scores, weights)

    assert_matches_torch(compute, [left, right, scores], "softmax_loss")
