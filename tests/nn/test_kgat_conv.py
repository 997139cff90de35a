import pytest
import torch
from hypothesis import given
from torch.nn.functional import leaky_relu

from kgzoo.nn import KGATConv, PreparedGraph, TransR, transr
from kgzoo.nn.edge_weights import GATLogits, degree_weights
from kgzoo.nn.propagation import propagate_to
from kgzoo.ops import edge_softmax
from tests.graphs import AWKWARD, NODES, RELATIONS, as_tensors, assert_same_values_and_gradients, edge_lists


def kgat_by_loops(conv, x, edges):
    rows = []
    for head in range(len(x)):
        logits, tails = [], []
        for tail, _, relation in (edge for edge in edges if edge[1] == head):
            w = conv.transr.projection[relation % len(conv.transr.projection)]
            logits.append((w @ x[tail]) @ torch.tanh(w @ x[head] + conv.transr.relation[relation]))
            tails.append(x[tail])
        n = torch.stack(logits).softmax(0) @ torch.stack(tails) if tails else torch.zeros_like(x[head])
        if conv.aggregator == "graphsage":
            rows.append(leaky_relu(conv.lin(torch.cat([x[head], n])), 0.2))
        elif conv.aggregator == "gcn":
            rows.append(leaky_relu(conv.lin(x[head] + n), 0.2))
        else:
            rows.append(leaky_relu(conv.lin(x[head] + n), 0.2) + leaky_relu(conv.lin_product(x[head] * n), 0.2))
    return torch.stack(rows)


def check(edges, fuse, **settings):
    torch.manual_seed(0)
    conv = KGATConv(4, 3, RELATIONS, relation_channels=5, **settings).double()
    conv.fuse = fuse
    x = torch.randn(NODES, 4, dtype=torch.float64, requires_grad=True)
    expected = kgat_by_loops(conv, x, edges)
    assert_same_values_and_gradients(conv(x, *as_tensors(edges)), expected, [x, *conv.parameters()])
    with torch.no_grad():
        torch.testing.assert_close(conv(x, *as_tensors(edges)), expected)


@pytest.mark.parametrize("fuse", [True, False], ids=["fused", "readable"])
@pytest.mark.parametrize("aggregator", ["bi-interaction", "gcn", "graphsage"])
@pytest.mark.parametrize("graph", AWKWARD)
def test_matches_its_equations(graph, aggregator, fuse):
    check(AWKWARD[graph], fuse, aggregator=aggregator)


@pytest.mark.parametrize("fuse", [True, False], ids=["fused", "readable"])
@pytest.mark.parametrize("shared", [False, True])
@given(edges=edge_lists)
def test_matches_its_equations_on_any_graph(fuse, shared, edges):
    check(edges, fuse, shared_projection=shared)


def test_attention_in_pieces_is_the_same(monkeypatch):
    monkeypatch.setattr(transr, "block_rows", lambda _: 1)
    check([(s, t, r) for s in range(3) for t in range(NODES) for r in range(RELATIONS)], fuse=True)


def test_a_plain_unsorted_edge_index_takes_the_fused_path(monkeypatch):
    conv = KGATConv(4, 3, RELATIONS)
    monkeypatch.setattr(KGATConv, "propagate", None)
    assert conv(torch.randn(NODES, 4), *as_tensors(AWKWARD["ordinary"][::-1])).shape == (NODES, 3)


@given(edge_lists)
def test_transr_matches_its_equations(edges):
    model = TransR(4, RELATIONS, 5).double()
    x = torch.randn(NODES, 4, dtype=torch.float64, requires_grad=True)
    (tails, heads), relations = as_tensors(edges)

    def g(h, r, t):
        return (model.projection[r] @ x[h] + model.relation[r] - model.projection[r] @ x[t]).square().sum()

    expected = [-torch.sigmoid(g(h, r, 5) - g(h, r, t)).log()[None] for t, h, r in edges]
    got = model.loss(x[heads], relations, x[tails], x[torch.full_like(tails, 5)])
    assert_same_values_and_gradients(got, torch.cat([x[:0, 0], *expected]), [x, *model.parameters()])


def test_relation_blind_weights_match_their_equations():
    edges = sorted(AWKWARD["ordinary"], key=lambda edge: edge[1])
    graph, x, gat = PreparedGraph(*as_tensors(edges), NODES), torch.randn(NODES, 4), GATLogits(4)
    logits = [leaky_relu(gat.a.flatten() @ torch.cat([gat.theta(x[i]), gat.theta(x[j])]), 0.2) for j, i, _ in edges]
    torch.testing.assert_close(gat(x, graph), torch.stack(logits))
    assert degree_weights(graph).tolist() == pytest.approx([3**-0.5, 6**-0.5, 3**-0.5, 1, 1, 2**-0.5])


@pytest.mark.parametrize("count", [1, 12, 400], ids=["blocks", "mixed", "whole"])
def test_propagating_to_some_nodes_equals_propagating_to_all(count):
    torch.manual_seed(0)
    graph = PreparedGraph(torch.randint(400, (2, 1600)), torch.zeros(1600, dtype=torch.long), 400)
    x, logits = (torch.randn(*shape, dtype=torch.float64, requires_grad=True) for shape in [(400, 4), (1600,)])
    graph = graph.with_weights(edge_softmax(graph.adjacency, logits))
    layers, nodes = [KGATConv(4, 4, None).double() for _ in range(3)], torch.randperm(400)[:count]
    whole = [x]
    for layer in layers:
        whole.append(layer(whole[-1], graph))
    got = torch.cat(propagate_to(layers, x, graph, nodes), 1)
    assert_same_values_and_gradients(got, torch.cat(whole, 1)[nodes], [x, logits, layers[0].lin.weight])


def test_sampled_neighbours_keep_the_total_weight():
    graph = PreparedGraph(*as_tensors(AWKWARD["ordinary"]), NODES)
    block = graph.with_weights(edge_softmax(graph.adjacency, torch.randn(6))).block(torch.tensor([0, 1, 5]), 2)
    assert block.graph.adjacency.degrees.tolist() == [2, 2, 0]
    assert block.graph.adjacency.weight.view(2, 2).sum(1).tolist() == pytest.approx([1, 1])
    assert block.nodes[block.own].tolist() == [0, 1, 5]
