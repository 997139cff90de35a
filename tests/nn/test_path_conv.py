"""`PathConv` against its equations, on plain edges and over a frontier."""

import copy

import pytest
import torch
from hypothesis import given, strategies as st
from torch.testing import assert_close

from kgzoo.errors import KgzooError
from kgzoo.nn import Budget, Frontier, PathConv, PreparedGraph
from kgzoo.ops import dispatch
from tests.graphs import AWKWARD, NODES, RELATIONS, as_tensors, assert_same_values_and_gradients, edge_lists
from tests.kernels import reaching, threads
from tests.nn.test_contracts import doubling

EDGES = sorted({*AWKWARD["ordinary"], *AWKWARD["parallel"], *AWKWARD["self-loops"]})
KERNELS = "frontier", "row_products", "path_messages", "node_update"
each_path = pytest.mark.parametrize("fuse", [True, False])


def new(widths=4, out=3, kind=PathConv, fuse=True, **options):
    torch.manual_seed(0)
    conv = kind(widths, out, RELATIONS, 5, **options).double()
    conv.fuse = fuse
    for value in conv.parameters() if -1 not in conv.widths else ():
        value.data.normal_(std=0.5)
    return conv


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def by_equations(conv, sources, targets, edges, query, flow=None, scale=1):
    """Each target's output and flow. `sources` and `flow` need entries only for the nodes that edges leave."""
    into, width = [[] for _ in targets], conv.relation.size(1)
    for u, v, r in edges:
        sizes = torch.bincount(torch.tensor([kind for other, _, kind in edges if other == u])).double()
        if conv.attention:
            key, (c, c_gate) = sources[u] + conv.lin_key(query), conv.lin_size.weight[:, 0]
            odds = {kind: (key @ conv.att[kind, 0] + c * n.log()).exp() for kind, n in enumerate(sizes) if n}
            share, gate = odds[r] / sum(odds.values()), torch.sigmoid(key @ conv.att[r, 1] + c_gate * sizes[r].log())
        else:
            share, gate = sizes[r] / sizes.sum(), torch.ones((), dtype=torch.float64)
        into[v].append(((1 if flow is None else flow[u]) * share / sizes[r], gate, sources[u] * conv.relation[r]))
    rows, flows, half = [], [], (width + 1) // 2
    for own, arrivals in zip(targets, into, strict=True):
        f, total, m = (sum((each[n] for each in arrivals), own.new_zeros(())) for n in (0, 1, 1))
        m = own.new_zeros(width)
        for p, gate, message in arrivals:
            m = m + torch.cat([gate / (1 + total).sqrt() * message[:half], p / f * message[half:]])
        features = torch.stack([2 + 0.3 * f.clamp(min=1e-14).log(), total.log1p()])
        rows.append(conv.norm(conv.lin(torch.cat([scale * m, own, features])) + conv.lin_query(query)).relu())
        flows.append(f)
    return torch.stack(rows), torch.stack(flows)


def assert_follows_equations(conv, widths=(4, 4), edges=EDGES, scale=1):
    sources, targets, query = randn(NODES, widths[0]), randn(NODES, widths[1]), randn(5)
    out = conv((sources, targets), *as_tensors(edges), query)
    expected, _ = by_equations(conv, sources, targets, edges, query, scale=scale)
    assert_same_values_and_gradients(out, expected, [sources, targets, query, *conv.parameters()])


@each_path
@given(edges=edge_lists, attention=st.booleans())
def test_plain_edges_follow_the_equations(fuse, edges, attention):
    assert_follows_equations(new((7, 4), fuse=fuse, attention=attention), (7, 4), edges)


@each_path
@given(edges=edge_lists.map(set).map(sorted), anchors=st.lists(st.integers(0, NODES - 1), min_size=1, max_size=3))
def test_two_hops_with_room_for_everything_follow_the_equations(fuse, edges, anchors):
    conv, table, queries = new(4, 4, fuse=fuse), randn(NODES, 4), randn(len(anchors), 5)
    frontier = Frontier.start(PreparedGraph(*as_tensors(edges), NODES, RELATIONS), torch.tensor(anchors))
    x = table[frontier.nodes]
    for _ in range(2):
        hop = conv.follow(x, frontier, queries)
        frontier = hop.frontier
        x = conv((x, table[frontier.nodes]), hop, query=queries)
    expected, flows = [x[:0]], [frontier.flow[:0]]
    for number, (anchor, query) in enumerate(zip(anchors, queries, strict=True)):
        states, flow, reached = table, {anchor: 1}, {anchor}
        for _ in range(2):
            leaving = [edge for edge in edges if edge[0] in reached]
            states, flow = by_equations(conv, states, table, leaving, query, flow)
            reached = {target for _, target, _ in leaving}
        nodes = frontier.nodes[frontier.batch == number]
        assert sorted(nodes.tolist()) == sorted(reached)
        expected.append(states[nodes])
        flows.append(flow[nodes])
    found, wanted = (
        torch.cat([x, frontier.flow[:, None]], 1),
        torch.cat([torch.cat(expected), torch.cat(flows)[:, None]], 1),
    )
    assert_same_values_and_gradients(found, wanted, [table, queries, *conv.parameters()])


def test_a_batch_of_graphs_gives_each_its_own_query():
    conv, x, queries, (edges, types) = new(), randn(2, NODES, 4), randn(2, 5), as_tensors(EDGES)
    batch = torch.arange(2).repeat_interleave(NODES)
    together = conv(x.flatten(0, 1), torch.cat([edges, edges + NODES], 1), types.repeat(2), queries, batch)
    assert_close(together, torch.cat([conv(x[n], edges, types, queries[n]) for n in range(2)]))


def test_attention_depends_on_the_query():
    conv, x = new(), randn(NODES, 4)
    first, second = (conv(x, *as_tensors(EDGES), randn(5), return_attention_weights=True)[1][1] for _ in range(2))
    assert (first - second).abs().max() > 0.05


def random_graph(nodes=300, edges=4000):
    torch.manual_seed(1)
    return PreparedGraph((torch.rand(2, edges) ** 2 * nodes).long(), torch.randint(RELATIONS, (edges,)), nodes)


def test_a_hop_keeps_to_its_budget_and_goes_where_attention_points():
    conv, queries = new(4, 4), randn(3, 5)
    conv.att.data.zero_()
    conv.lin_key.weight.data.zero_()
    conv.lin_key.bias.data.fill_(3)
    conv.att.data[2, 0] = 1
    frontier = Frontier.start(random_graph(), torch.tensor([0, 1, 2]), Budget(senders=4, edges=9, nodes=6))
    for _ in range(3):
        hop = conv.follow(torch.zeros(len(frontier.nodes), 4), frontier, queries)
        assert frontier.ranks[hop.edge_index[0]].max() < 4
        frontier = hop.frontier
        assert frontier.batch.bincount().tolist() == [6] * 3 and hop.edges.ptr.diff().max() <= 9
        assert set(hop.edge_type.tolist()) == {2}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("widths", [(32, 32), (64, 16)])
def test_the_kernels_give_the_values_and_gradients_of_the_torch_forms(count, widths):
    conv, graph, results = new(widths, widths[0]).float(), random_graph(), []
    inputs = [
        part.float().detach().requires_grad_() for part in (randn(5, widths[0]), randn(300, widths[1]), randn(5, 5))
    ]
    for value in conv.parameters():
        value.data *= 0.3
    for form in (reaching(*KERNELS), dispatch.portable()):
        (x, table, queries), frontier = inputs, Frontier.start(graph, torch.arange(5) * 7, Budget(20, 200, 70))
        with form, threads(count):
            for _ in range(3):
                hop = conv.follow(x, frontier, queries)
                frontier = hop.frontier
                x = conv((x, table[frontier.nodes]), hop, query=queries)
            results.append((x, torch.autograd.grad((x * x.detach().sin()).mean(), [*inputs, *conv.parameters()])))
    assert_close(*results, atol=1e-5, rtol=1e-3)


def test_the_kernels_take_plain_edges_and_nodes_that_none_reaches():
    conv, inputs = new(32, 16).float(), [part.float() for part in (randn(NODES, 32), randn(5))]
    with reaching("path_messages"):
        fused = conv(inputs[0], *as_tensors(EDGES), inputs[1])
        gradients = torch.autograd.grad(fused.square().sum(), inputs)
    conv.fuse = False
    with dispatch.portable():
        readable = conv(inputs[0], *as_tensors(EDGES), inputs[1])
    assert_close(
        (fused, gradients), (readable, torch.autograd.grad(readable.square().sum(), inputs)), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("step", ["message", "aggregate", "update", "propagate"])
def test_an_overridden_step_takes_effect(step):
    assert_follows_equations(new(kind=type("Subclass", (PathConv,), {step: doubling(PathConv, step)})), scale=2)


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate"])
def test_a_hook_changes_the_result_until_it_is_removed(step):
    conv = new()
    with getattr(conv, f"register_{step}_forward_hook")(lambda _conv, _inputs, out: 2 * out):
        assert_follows_equations(conv, scale=2)
    assert_follows_equations(conv)


def test_edge_update_scales_the_attended_half_also_over_a_frontier():
    conv, x, query = new(4, 4), randn(1, 4), randn(1, 5)
    hop = conv.follow(x, Frontier.start(PreparedGraph(*as_tensors(EDGES)), torch.tensor([1])), query)
    pair, doubled = (x, randn(len(hop.frontier.nodes), 4)), copy.deepcopy(conv)
    doubled.relation.data[:, 2:] *= 2
    conv.register_edge_update_forward_hook(lambda _conv, _inputs, out: 2 * out)
    assert_close(conv(pair, hop, query=query), doubled(pair, hop, query=query))


@pytest.mark.parametrize("widths", [(-1, -1), (7, -1), (-1, 4)], ids=str)
def test_lazy_widths_come_from_the_input_or_from_saved_weights(widths):
    conv, twin = new(widths), new(widths)
    assert_follows_equations(conv, (7, 4))
    twin.load_state_dict(conv.state_dict())
    assert twin.in_channels == conv.in_channels == (7, 4)
    assert_close(twin.state_dict(), conv.state_dict())


def test_a_lazy_layer_can_start_with_a_hop():
    conv, frontier = new(-1), Frontier.start(PreparedGraph(*as_tensors(EDGES)), torch.tensor([1]))
    assert conv.follow(randn(1, 6), frontier, randn(5)).frontier.flow.sum().item() == pytest.approx(1)
    assert conv.in_channels == 6


def test_wrong_input_is_named():
    conv, graph, x, query = new(), PreparedGraph(*as_tensors(EDGES)), randn(1, 4), randn(5)
    start, every = Frontier.start(graph, torch.tensor([1])), randn(NODES - 1, 4)
    wider = Frontier.start(PreparedGraph(*as_tensors([(0, 1, 3)])), torch.tensor([0]))
    for message, call in {
        "out of range for 5 nodes": lambda: Frontier.start(graph, torch.tensor([9])),
        "edges must be above 0": lambda: Frontier.start(graph, torch.tensor([0]), Budget(edges=0)),
        "a row for each node of the frontier": lambda: conv.follow(randn(2, 4), start, query),
        r"query must have the shape \[1, 5\], not \[2, 5\]": lambda: conv.follow(x, start, randn(2, 5)),
        "4 relations, but the layer has 3": lambda: conv.follow(x, wider, query),
        "3 relations, but the layer has 2": lambda: PathConv(4, 3, 2)(x, conv.follow(x, start, query), query=query),
        "x must be such a pair": lambda: conv((x, randn(9, 4)), conv.follow(x, start, query), query=query),
        "query must have the shape .* not None": lambda: conv(every, graph),
        "out of range for 1 queries": lambda: conv(every, graph, None, query, torch.arange(NODES - 1)),
    }.items():
        with pytest.raises(KgzooError, match=message):
            call()
