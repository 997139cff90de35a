"""What a PyG user expects of a layer, checked for each of ours."""

import copy
import pickle
import subprocess
import sys
from importlib.resources import files

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.nn import MessagePassing, Sequential
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

import kgzoo.nn
from kgzoo.errors import KgzooError
from kgzoo.nn import KBGATConv, KGATConv, KGCNConv, PathConv, PreparedGraph
from tests.graphs import AWKWARD, NODES, RELATIONS, as_tensors, assert_same_values_and_gradients

WIDTH = 4
# Each layer's arguments after the widths, and the shapes of its inputs after edge_type.
LAYERS = {
    KGATConv: ({"num_relations": RELATIONS}, []),
    KGCNConv: ({"num_relations": RELATIONS, "activation": "tanh"}, [(WIDTH,)]),
    KBGATConv: ({"relation_channels": 5, "heads": 2, "concat": False}, [(RELATIONS, 5)]),
    PathConv: ({"num_relations": RELATIONS}, [(WIDTH,)]),
}
EDGE_INDEX, EDGE_TYPE = (part.contiguous() for part in as_tensors(AWKWARD["ordinary"] + AWKWARD["parallel"]))
REGRESSION = {"mode": "regression", "task_level": "node", "return_type": "raw"}


def new(kind, **options):
    return kind(WIDTH, WIDTH, **LAYERS[kind][0], **options)


@pytest.fixture(params=LAYERS, ids=lambda kind: kind.__name__)
def kind(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture(params=["fused", "readable"])
def conv(request, kind):
    layer = new(kind)
    layer.fuse = request.param == "fused"
    return layer


@pytest.fixture
def x(kind):
    return torch.randn(NODES, WIDTH, requires_grad=True)


@pytest.fixture
def extras(kind):
    return [torch.randn(shape) for shape in LAYERS[kind][1]]


def test_every_exported_layer_is_covered():
    exported = [getattr(kgzoo.nn, name) for name in dir(kgzoo.nn)]
    assert {kind for kind in exported if isinstance(kind, type) and issubclass(kind, MessagePassing)} == set(LAYERS)


@pytest.mark.parametrize("graph", AWKWARD)
def test_both_paths_agree(kind, x, extras, graph):
    conv = new(kind)
    fused = conv(x, *as_tensors(AWKWARD[graph]), *extras)
    conv.fuse = False
    assert_same_values_and_gradients(fused, conv(x, *as_tensors(AWKWARD[graph]), *extras), [x, *conv.parameters()])


def test_reset_parameters_draws_every_parameter_anew(kind):
    conv = new(kind)
    for value in conv.parameters():
        value.data.fill_(torch.nan)
    conv.reset_parameters()
    assert all(value.isfinite().all() for value in conv.parameters())


def test_bipartite_input_equals_the_joined_graph(conv, x, extras):
    targets = torch.randn(5, WIDTH)
    joined = conv(torch.cat([x, targets]), EDGE_INDEX + torch.tensor([[0], [NODES]]), EDGE_TYPE, *extras)
    assert_close(conv((x, targets), EDGE_INDEX, EDGE_TYPE, *extras), joined[NODES:])


def test_attention_weights_follow_the_input_order_and_add_up_to_one(conv, x, extras):
    out, (edges, alpha) = conv(x, EDGE_INDEX, EDGE_TYPE, *extras, return_attention_weights=True)
    assert_close(out, conv(x, EDGE_INDEX, EDGE_TYPE, *extras))
    assert_close(edges, EDGE_INDEX)
    totals = alpha.new_zeros(NODES, *alpha.shape[1:]).index_add(0, EDGE_INDEX[1], alpha)[EDGE_INDEX[1]]
    assert_close(totals, torch.ones_like(totals))
    order = torch.randperm(len(EDGE_TYPE))
    _, (_, shuffled) = conv(x, EDGE_INDEX[:, order], EDGE_TYPE[order], *extras, return_attention_weights=True)
    assert_close(shuffled, alpha[order])


def test_flow_turns_the_edges_round(kind, conv, x, extras):
    backwards = new(kind, flow="target_to_source")
    backwards.load_state_dict(conv.state_dict())
    backwards.fuse = conv.fuse
    assert_close(backwards(x, EDGE_INDEX.flip(0), EDGE_TYPE, *extras), conv(x, EDGE_INDEX, EDGE_TYPE, *extras))


def sorted_edge_index():
    edges, order = EdgeIndex(EDGE_INDEX, sparse_size=(NODES, NODES)).sort_by("col")
    return edges, EDGE_TYPE[order]


def sparse_tensor():
    return SparseTensor.from_edge_index(EDGE_INDEX, EDGE_TYPE, (NODES, NODES)).t(), None


@pytest.mark.parametrize(
    "graph",
    [
        pytest.param(lambda: (EdgeIndex(EDGE_INDEX), EDGE_TYPE), id="EdgeIndex"),
        pytest.param(sorted_edge_index, id="sorted EdgeIndex"),
        pytest.param(lambda: (EDGE_INDEX.int(), EDGE_TYPE.int()), id="int32"),
        pytest.param(lambda: (PreparedGraph(EDGE_INDEX, EDGE_TYPE, NODES), None), id="PreparedGraph"),
        pytest.param(
            sparse_tensor, id="SparseTensor", marks=pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="needs the extra")
        ),
    ],
)
def test_every_form_of_a_graph_gives_the_same_result(conv, x, extras, graph):
    expected = conv(x, EDGE_INDEX, EDGE_TYPE, *extras)
    assert_same_values_and_gradients(conv(x, *graph(), *extras), expected, [x, *conv.parameters()])


def test_a_layer_keeps_no_graph_between_calls(conv, x, extras):
    fresh, other = copy.deepcopy(conv), as_tensors(AWKWARD["self-loops"])
    conv(x, EDGE_INDEX, EDGE_TYPE, *extras)
    assert_close(conv(x, *other, *extras), fresh(x, *other, *extras))


def test_a_pickled_layer_gives_the_same_result(conv, x, extras):
    graph = EDGE_INDEX, EDGE_TYPE, *extras
    assert_close(pickle.loads(pickle.dumps(conv))(x, *graph), conv(x, *graph))


def stacked(kind, extras):
    names = ", ".join(["x", "edge_index", "edge_type", *(f"extra{place}" for place in range(len(extras)))])
    return Sequential(names, [(new(kind), f"{names} -> x"), torch.nn.Tanh(), (new(kind), f"{names} -> x")])


def test_sequential_chains_layers(kind, x, extras):
    model, graph = stacked(kind, extras), (EDGE_INDEX, EDGE_TYPE, *extras)
    assert_close(model(x, *graph), model[2](model[0](x, *graph).tanh(), *graph))


class Wrapped(torch.nn.Module):
    def __init__(self, conv, extras):
        super().__init__()
        self.conv, self.extras = conv, extras

    def forward(self, x, edge_index, edge_type):
        return self.conv(x, edge_index, edge_type, *self.extras)


def test_gnn_explainer_marks_the_edges_into_a_node_and_no_others(kind, x, extras):
    model = Wrapped(new(kind), extras)
    explainer = Explainer(model, GNNExplainer(epochs=3), "model", REGRESSION, "attributes", "object")
    mask = explainer(x.detach(), EDGE_INDEX, edge_type=EDGE_TYPE, index=0).edge_mask
    assert_close(mask > 0, EDGE_INDEX[1] == 0)
    assert not model.conv.takes_readable_path


def test_attention_explainer_reads_the_attention(kind, x, extras):
    model = Wrapped(new(kind), extras)
    explainer = Explainer(model, AttentionExplainer(), "model", REGRESSION, edge_mask_type="object")
    _, (_, alpha) = model.conv(x, EDGE_INDEX, EDGE_TYPE, *extras, return_attention_weights=True)
    strongest_head = alpha.view(len(alpha), -1).amax(1)
    assert_close(explainer(x.detach(), EDGE_INDEX, edge_type=EDGE_TYPE).edge_mask, strongest_head)


def test_compiled_layer_gives_the_same_values_and_gradients(kind, x, extras):
    torch.compiler.reset()
    conv, graph = new(kind), (EDGE_INDEX, EDGE_TYPE, *extras)
    compiled = torch.compile(conv, backend="aot_eager")
    assert_same_values_and_gradients(compiled(x, *graph), conv(x, *graph), [x, *conv.parameters()])


def test_float64_passes_gradcheck(conv, x, extras):
    conv.double()
    inputs = [part.detach().double().requires_grad_() for part in (x, *extras)]
    assert conv(inputs[0], EDGE_INDEX, EDGE_TYPE, *inputs[1:]).dtype == torch.float64
    assert torch.autograd.gradcheck(lambda x, *extras: conv(x, EDGE_INDEX, EDGE_TYPE, *extras), inputs, fast_mode=True)


def test_bfloat16_autocast_stays_close_through_two_layers(conv, x, extras):
    def twice():
        return conv(conv(x, EDGE_INDEX, EDGE_TYPE, *extras), EDGE_INDEX, EDGE_TYPE, *extras)

    with torch.autocast("cpu", torch.bfloat16):
        out = twice()
    assert_close(out.float(), twice(), atol=0.1, rtol=0.05)
    gradients = torch.autograd.grad(out.sum(), [x, *conv.parameters()])
    assert all(gradient.dtype == torch.float32 and gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(NODES, WIDTH + 1)}, r"x must have the shape \[nodes, 4\], not \[6, 5\]"),
        ({"x": torch.zeros(WIDTH)}, "x must have the shape"),
        ({"x": (torch.zeros(NODES, WIDTH), None)}, "x must have the shape"),
        ({"edge_index": EDGE_INDEX.T}, r"edge_index must have the shape \[2, edges\]"),
        ({"edge_index": EDGE_INDEX.float()}, "edge_index must hold integers"),
        ({"edge_index": EDGE_INDEX + 2}, "index 6, out of range for 6 source nodes"),
        ({"edge_index": EDGE_INDEX - 1}, "negative index -1"),
        ({"x": (torch.zeros(NODES, WIDTH), torch.zeros(2, WIDTH))}, "index 4, out of range for 2 target nodes"),
        ({"edge_type": EDGE_TYPE[1:]}, "one for each edge"),
        ({"edge_type": EDGE_TYPE + 1}, "index 3, out of range for 3 relations"),
        ({"edge_type": None}, "edge_type is missing"),
        ({"edge_index": PreparedGraph(EDGE_INDEX, EDGE_TYPE, NODES + 1)}, "prepared for"),
        ({"edge_index": PreparedGraph(EDGE_INDEX, EDGE_TYPE + 1, NODES)}, "4 relations, but the layer has 3"),
    ],
)
def test_wrong_input_is_named(kind, x, extras, change, message):
    arguments = {"x": x, "edge_index": EDGE_INDEX, "edge_type": EDGE_TYPE} | change
    with pytest.raises(KgzooError, match=message):
        new(kind)(*arguments.values(), *extras)


def test_the_layers_load_neither_lightning_nor_wandb():
    code = "import sys; from kgzoo.nn import *; print({'pytorch_lightning', 'lightning', 'wandb'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"


def test_the_package_is_marked_as_typed():
    assert (files("kgzoo") / "py.typed").is_file()
