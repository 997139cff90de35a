import pytest
import torch
from hypothesis import given, strategies as st

from kgzoo.errors import KgzooError
from kgzoo.nn import KGCNConv, PreparedGraph, RelationSummary, user_hops
from kgzoo.nn.user_hops import features_for_pairs, propagate_labels
from kgzoo.ops import Adjacency
from tests.graphs import AWKWARD, NODES, RELATIONS, as_tensors, assert_same_values_and_gradients, edge_lists

WIDTH, USERS = 4, 3
AGGREGATORS = ("sum", "concat", "neighbor")
USER_ROWS, TARGETS = torch.cartesian_prod(torch.arange(USERS), torch.arange(NODES)).T


def layer(aggregator="sum", activation="tanh"):
    conv = KGCNConv(WIDTH, WIDTH, RELATIONS, aggregator, activation=activation).double()
    torch.nn.init.normal_(conv.lin.bias)
    return conv


def inputs(edges):
    torch.manual_seed(0)
    x, users = (torch.randn(count, WIDTH, dtype=torch.float64, requires_grad=True) for count in (NODES, USERS))
    return x, users, PreparedGraph(*as_tensors(edges), NODES, RELATIONS)


def weighted_mean(edges, node, logits, values):
    """Σ π value over the edges into a node, or None without any."""
    into = [(source, relation) for source, target, relation in edges if target == node]
    if not into:
        return None
    weights = torch.stack([logits[relation] for _, relation in into]).softmax(0)
    return sum(weight * values[source] for weight, (source, _) in zip(weights, into, strict=True))


def by_the_equations(conv, x, edges, user):
    rows = []
    for node, own in enumerate(x):
        n = weighted_mean(edges, node, conv.relation @ user, x)
        n = torch.zeros_like(own) if n is None else n
        joined = {"sum": own + n, "concat": torch.cat([own, n]), "neighbor": n}[conv.aggregator]
        rows.append(conv.lin.weight @ joined + conv.lin.bias)
    return {"tanh": torch.tanh, "relu": torch.relu, "none": torch.clone}[conv.activation](torch.stack(rows))


@pytest.mark.parametrize("fuse", [True, False])
@given(edge_lists, st.sampled_from(AGGREGATORS), st.sampled_from(["tanh", "relu", "none"]))
def test_layer_follows_its_equations(fuse, edges, aggregator, activation):
    x, users, graph = inputs(edges)
    conv = layer(aggregator, activation)
    conv.fuse = fuse
    expected = by_the_equations(conv, x, edges, users[0])
    assert_same_values_and_gradients(conv(x, graph, user=users[0]), expected, [x, users, *conv.parameters()])


@pytest.mark.parametrize("fuse", [True, False])
def test_each_target_may_have_its_own_user(fuse):
    x, users, graph = inputs(AWKWARD["ordinary"])
    conv, owners = layer(), torch.arange(NODES) % USERS
    conv.fuse = fuse
    expected = torch.stack([by_the_equations(conv, x, AWKWARD["ordinary"], user) for user in users])
    got = conv(x, graph, user=users[owners])
    assert_same_values_and_gradients(got, expected[owners, torch.arange(NODES)], [x, users, *conv.parameters()])


@pytest.mark.parametrize("user_scale", [1, 1000])
@given(edge_lists, st.sampled_from(AGGREGATORS), st.booleans())
def test_summary_gives_the_layer_for_every_user(user_scale, edges, aggregator, merge):
    x, unscaled, graph = inputs(edges)
    conv, users = layer(aggregator), unscaled * user_scale
    summary, learned = RelationSummary(conv, x, graph, merge), [x, unscaled, *conv.parameters()]
    expected = torch.stack([by_the_equations(conv, x, edges, user) for user in users])
    assert_same_values_and_gradients(summary.for_pairs(users, USER_ROWS, TARGETS), expected.flatten(0, 1), learned)
    order = torch.randperm(NODES)
    scores = summary.tile_scores(users, summary.tiles(order, 4))
    assert_same_values_and_gradients(scores, (expected * users[:, None]).sum(2)[:, order], learned)


@given(edge_lists, st.integers(1, 3))
def test_several_hops_equal_a_pass_over_the_graph_for_each_user(edges, hops):
    x, users, graph = inputs(edges)
    layers, expected = torch.nn.ModuleList(layer() for _ in range(hops)), []
    for user in users:
        expected.append(x)
        for conv in layers:
            expected[-1] = by_the_equations(conv, expected[-1], edges, user)
    got = features_for_pairs(layers, x, graph, users, USER_ROWS, TARGETS)
    assert_same_values_and_gradients(got, torch.cat(expected), [x, users, *layers.parameters()])


def test_neighbours_are_sampled_anew_and_each_has_its_turn():
    x, users, graph = inputs(AWKWARD["ordinary"])
    conv, first = layer("neighbor", "none"), torch.zeros(1, dtype=torch.long)
    draws = torch.cat([features_for_pairs([conv], x, graph, users, first, first, neighbours=1) for _ in range(30)])
    distances, sources = torch.cdist(draws, conv.lin(x)).min(1)
    assert distances.max() < 1e-6
    assert set(sources.tolist()) == {1, 2, 3}


@given(edge_lists, st.integers(1, 3))
def test_labels_spread_as_in_a_loop_over_all_nodes(edges, hops):
    _, users, graph = inputs(edges)
    logits, nodes = users[:, :RELATIONS], torch.arange(USERS)
    liked, items = torch.tensor([[1, 0, 1, 0], [0, 0, 0, 1], [1, 1, 1, 0]]), 4
    fixed = (torch.arange(NODES) < items) & (torch.arange(NODES) != nodes[:, None])
    start = torch.where(fixed, torch.nn.functional.pad(liked, (0, NODES - items)).double(), 0.5)
    chosen, _ = Adjacency.sort(*liked.nonzero().T.flip(0), items, USERS)
    expected = []
    for query, node in enumerate(nodes):
        labels = list(start[query])
        for _ in range(hops):
            spread = [None if fixed[query, n] else weighted_mean(edges, n, logits[query], labels) for n in range(NODES)]
            labels = [start[query, n] if value is None else value for n, value in enumerate(spread)]
        expected.append(labels[node])
    got = propagate_labels(graph, chosen, logits, torch.arange(USERS), nodes, hops)
    assert_same_values_and_gradients(got, torch.stack(expected), [users])


def test_a_walk_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(user_hops, "MOST_EDGES", 10)
    x, users, graph = inputs(AWKWARD["ordinary"])
    with pytest.raises(KgzooError, match=r"18 edges.*--model.neighbours"):
        features_for_pairs([layer(), layer()], x, graph, users, USER_ROWS, TARGETS)


@pytest.mark.parametrize("user", [None, torch.zeros(WIDTH + 1), torch.zeros(NODES - 1, WIDTH)])
def test_a_wrong_user_is_named(user):
    x, _, graph = inputs(AWKWARD["ordinary"])
    with pytest.raises(KgzooError, match=r"user must have the shape \[4\], or \[6, 4\]"):
        layer()(x, graph, user=user)


def test_a_misspelt_aggregator_gets_the_nearest_name():
    with pytest.raises(KgzooError, match="Nearest: 'neighbor'"):
        layer("neighbour")
