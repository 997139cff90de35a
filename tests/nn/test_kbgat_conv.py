"""KBGATConv and its encoder against their equations, written as plain loops."""

import pytest
import torch
from hypothesis import given, strategies as st
from torch.nn.functional import elu, leaky_relu, normalize
from torch_geometric import EdgeIndex
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.nn import Sequential

from kgzoo.errors import KgzooError
from kgzoo.nn import KBGATConv, KBGATEncoder, PreparedGraph
from kgzoo.ops import dispatch
from tests.graphs import assert_same_values_and_gradients

# Two parallel edges, a third between the same nodes, and a self-loop. Nothing reaches node 0, and node 4 is isolated.
EDGES = torch.tensor([[0, 3, 0, 0, 2, 1, 1], [1, 2, 1, 1, 2, 3, 2]])
TYPES = torch.tensor([0, 2, 0, 1, 2, 1, 0])
PATHS = ["readable", "torch", "kernels"]


def equation(conv, x_source, x_target, edges, types, relations):
    rows, alpha = [], x_source.new_zeros(len(types), conv.heads)
    blocks = torch.cat([conv.target_weight, conv.source_weight, conv.relation_weight], 1).chunk(conv.heads)
    for i in range(len(x_target)):
        into = [e for e in range(len(types)) if edges[1, e] == i]
        heads = []
        for head, (w1, w2) in enumerate(zip(blocks, conv.att, strict=True)):
            c = [w1 @ torch.cat([x_target[i], x_source[edges[0, e]], relations[types[e]]]) for e in into]
            powers = [leaky_relu(w2 @ message, 0.2).exp() for message in c]
            heads.append(sum((p / sum(powers) * message for p, message in zip(powers, c, strict=True)), 0 * w2))
            for e, power in zip(into, powers, strict=True):
                alpha[e, head] = power / sum(powers)
        rows.append(elu(torch.cat(heads) if conv.concat else sum(heads) / conv.heads))
    return torch.stack(rows), alpha


def example(out_channels=19, **options):
    torch.manual_seed(0)
    conv = KBGATConv(4, out_channels, 3, **options)
    return conv, torch.randn(5, 4, requires_grad=True), torch.randn(3, 3, requires_grad=True)


def take(path, conv, patch):
    conv.fuse = path != "readable"
    if path == "kernels":
        patch.setattr(dispatch, "KERNELS", dict.fromkeys(dispatch.KERNELS, 0))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("concat", [True, False])
@pytest.mark.parametrize("count", [7, 0])
def test_values_attention_and_gradients_follow_the_equation(path, concat, count, monkeypatch):
    (conv, x, relations), edges, types = example(concat=concat), EDGES[:, :count], TYPES[:count]
    take(path, conv, monkeypatch)
    out, (returned, alpha) = conv(x, edges, types, relations, return_attention_weights=True)
    expected, expected_alpha = equation(conv, x, x, edges, types, relations)
    assert torch.equal(returned, edges)
    torch.testing.assert_close(alpha, expected_alpha)
    assert_same_values_and_gradients(out, expected, [x, relations, *conv.parameters()])


@pytest.mark.parametrize("path", PATHS)
@given(
    edges=st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2), st.integers(0, 2), st.booleans()), max_size=8),
    heads=st.integers(1, 3),
)
def test_a_hidden_edge_is_an_absent_one_in_any_bipartite_graph(path, edges, heads):
    conv, x, relations = example(heads=heads)
    table, x_target = torch.tensor(edges, dtype=torch.long).view(-1, 4).T, torch.randn(3, 4, requires_grad=True)
    hidden = table[3].bool()
    with pytest.MonkeyPatch.context() as patch:
        take(path, conv, patch)
        out = conv((x, x_target), table[:2], table[2], relations, hidden=hidden)
    expected, _ = equation(conv, x, x_target, table[:2, ~hidden], table[2, ~hidden], relations)
    assert_same_values_and_gradients(out, expected, [x, x_target, relations, *conv.parameters()])


@pytest.mark.parametrize("path", PATHS)
def test_dropped_attention_no_longer_sums_to_one(path, monkeypatch):
    conv, x, relations = example(heads=1, dropout=0.5)
    take(path, conv, monkeypatch)
    out, (_, alpha) = conv(x, EDGES, TYPES, relations, return_attention_weights=True)
    contents = x[EDGES[1]] @ conv.target_weight.T + x[EDGES[0]] @ conv.source_weight.T
    messages = alpha * (contents + relations[TYPES] @ conv.relation_weight.T)
    assert 0 < alpha.count_nonzero() < len(alpha)
    torch.testing.assert_close(out, elu(torch.zeros_like(out).index_add(0, EDGES[1], messages)))


@pytest.mark.parametrize("path", PATHS)
def test_huge_logits_stay_finite(path, monkeypatch):
    conv, x, relations = example()
    take(path, conv, monkeypatch)
    assert conv(x * 1e6, EDGES, TYPES, relations).isfinite().all()


def test_threads_share_a_head_between_them(monkeypatch):
    conv, x, relations = example(out_channels=70, heads=1)
    take("kernels", conv, monkeypatch)
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(2)
        out, expected = conv(x, EDGES, TYPES, relations), equation(conv, x, x, EDGES, TYPES, relations)[0]
        assert_same_values_and_gradients(out, expected, [x, relations, *conv.parameters()])
    finally:
        torch.set_num_threads(before)


def test_every_form_of_graph_and_call_gives_the_same():
    conv, x, relations = example()
    expected = conv(x, EDGES, TYPES, relations)
    stack = Sequential("x, edge_index, edge_type, g", [(conv, "x, edge_index, edge_type, g -> x")])
    for out in (
        conv(x, PreparedGraph(EDGES, TYPES, 5), relation_embeddings=relations),
        conv(x, EdgeIndex(EDGES), TYPES, relations),
        conv(x, EDGES.int(), TYPES.int(), relations),
        stack(x, EDGES, TYPES, relations),
        torch.compile(conv, backend="eager")(x, EDGES, TYPES, relations),
    ):
        torch.testing.assert_close(out, expected)
    with torch.autocast("cpu", torch.bfloat16):
        halved = conv(x, EDGES, TYPES, relations)
    assert halved.dtype == torch.bfloat16
    torch.testing.assert_close(halved.float(), expected, atol=0.05, rtol=0)
    conv.reset_parameters()
    assert not torch.allclose(conv(x, EDGES, TYPES, relations), expected)


def test_a_sparse_tensor_gives_the_same():
    sparse = pytest.importorskip("torch_sparse")
    conv, x, relations = example()
    transposed = sparse.SparseTensor(row=EDGES[1], col=EDGES[0], value=TYPES, sparse_sizes=(5, 5))
    torch.testing.assert_close(conv(x, transposed, None, relations), conv(x, EDGES, TYPES, relations))


def test_float64_passes_gradcheck():
    conv, x, relations = example(out_channels=2)
    conv.double()
    assert torch.autograd.gradcheck(lambda x, g: conv(x, EDGES, TYPES, g), (x.double(), relations.double()))


@pytest.mark.parametrize("algorithm", [AttentionExplainer(), GNNExplainer(epochs=2)], ids=["attention", "gnn"])
def test_explainers_weigh_the_edges_into_a_node(algorithm):
    conv, x, relations = example()
    model = Sequential("x, edge_index, edge_type, g", [(conv, "x, edge_index, edge_type, g -> x")])
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, algorithm, "model", config, edge_mask_type="object")
    mask = explainer(x.detach(), EDGES, index=1, edge_type=TYPES, g=relations.detach()).edge_mask
    assert mask.shape == (7,)
    assert (mask[EDGES[1] == 1] > 0).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"relation_embeddings": None}, "relation_embeddings must have the shape"),
        ({"relation_embeddings": torch.ones(3, 4)}, r"\[relations, 3\]"),
        ({"relation_embeddings": torch.ones(2, 3)}, "out of range for 2 relations"),
        ({"x": torch.ones(3, 4)}, "out of range for 3"),
        ({"hidden": torch.ones(6, dtype=torch.bool)}, "each of the 7 edges"),
    ],
)
def test_bad_input_is_named(change, message):
    conv, x, relations = example()
    with pytest.raises(KgzooError, match=message):
        conv(**{"x": x, "edge_index": EDGES, "edge_type": TYPES, "relation_embeddings": relations} | change)


@pytest.mark.parametrize("kernels", [False, True])
def test_the_encoder_follows_its_equations(kernels, monkeypatch):
    if kernels:
        monkeypatch.setattr(dispatch, "KERNELS", dict.fromkeys(dispatch.KERNELS, 0))
    torch.manual_seed(0)
    encoder, h, g = KBGATEncoder(4, 6), torch.randn(5, 4, requires_grad=True), torch.randn(2, 4, requires_grad=True)
    torch.nn.init.normal_(encoder.relation_weight)
    # Type 2 is a two-hop edge through relations 0 and 1.
    found = encoder(h, g, PreparedGraph(EDGES, TYPES, 5), torch.tensor([[0, 1]]))
    x, updated = normalize(h), g @ encoder.relation_weight.T
    for conv, table in zip(encoder.convs, (g, updated), strict=True):
        x, _ = equation(conv, x, x, EDGES, TYPES, [*table, table[0] + table[1]])
    expected = torch.cat([normalize(normalize(h) @ encoder.entity_weight.T + x), updated])
    assert_same_values_and_gradients(torch.cat(found[:2]), expected, [h, g, *encoder.parameters()])
