"""Overridden methods, hooks, and lazy and paired widths, checked for each layer against plain loops."""

import copy
import pickle

import pytest
import torch
from torch.nn.functional import elu, leaky_relu
from torch.testing import assert_close
from torch_geometric.nn import MessagePassing

from kgzoo.errors import KgzooError
from kgzoo.nn import KBGATConv, KBGATEncoder, KGATConv, KGCNConv, PreparedGraph
from tests.graphs import AWKWARD, NODES, RELATIONS, as_tensors, assert_same_values_and_gradients

WIDTH, OTHER_WIDTH = 4, 7
EDGES = AWKWARD["ordinary"] + AWKWARD["parallel"]
# A layer's class, its arguments after the widths, and the shapes of its inputs after edge_type.
LAYERS = {
    **{name: (KGATConv, (RELATIONS, name), []) for name in ("bi-interaction", "gcn", "graphsage")},
    **{name: (KGCNConv, (RELATIONS, name, None, "tanh"), [(WIDTH,)]) for name in ("sum", "concat", "neighbor")},
    "kbgat": (KBGATConv, (5,), [(RELATIONS, 5)]),
}
each_class = pytest.mark.parametrize("name", ["bi-interaction", "sum", "kbgat"])
each_layer = pytest.mark.parametrize("name", LAYERS)
each_lazy_form = pytest.mark.parametrize("widths", [-1, (-1, -1), (OTHER_WIDTH, -1), (-1, WIDTH)], ids=str)


def new(name, widths=WIDTH, methods=None, **options):
    kind, arguments, _ = LAYERS[name]
    kind = type("Subclass", (kind,), methods) if methods else kind
    return kind(widths, 3, *arguments, **options).double()


def inputs(name, widths=WIDTH):
    torch.manual_seed(0)
    shapes = [(NODES, WIDTH if isinstance(widths, int) else OTHER_WIDTH), (NODES - 1, WIDTH), *LAYERS[name][2]]
    sources, targets, *extras = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes)
    return (sources, targets), *as_tensors(EDGES), *extras


def edge_by_equation(conv, source, target, relation, extra):
    """An edge's attention logit, and what it carries."""
    if isinstance(conv, KBGATConv):
        c = conv.target_weight @ target + conv.source_weight @ source + conv.relation_weight @ extra[relation]
        return leaky_relu((conv.att * c.view_as(conv.att)).sum(1, keepdim=True), 0.2), c.view_as(conv.att)
    source = source if conv.lin_source is None else conv.lin_source.weight @ source
    if isinstance(conv, KGCNConv):
        return conv.relation[relation] @ extra, source
    w = conv.transr.projection[relation]
    return (w @ source) @ torch.tanh(w @ target + conv.transr.relation[relation]), source


def node_by_equation(conv, own, n):
    if isinstance(conv, KBGATConv):
        return elu(n.flatten())
    joined = {"graphsage": torch.cat([own, n]), "concat": torch.cat([own, n]), "neighbor": n}
    out = conv.lin(joined.get(conv.aggregator, own + n))
    if isinstance(conv, KGCNConv):
        return out.tanh()
    return leaky_relu(out, 0.2) + (leaky_relu(conv.lin_product(own * n), 0.2) if conv.lin_product else 0)


def assert_follows_equations(conv, arguments, scale=1):
    """`scale` multiplies the summed messages."""
    out, rows = conv(*arguments), []
    (sources, targets), _, _, *extras = arguments
    for node, own in enumerate(targets):
        into = [edge_by_equation(conv, sources[s], own, r, *extras or [None]) for s, t, r in EDGES if t == node]
        n = torch.zeros_like(conv.att if isinstance(conv, KBGATConv) else own)
        for logit, carried in into:
            n = n + logit.exp() / sum(other.exp() for other, _ in into) * carried
        rows.append(node_by_equation(conv, own, scale * n))
    assert_same_values_and_gradients(out, torch.stack(rows), [sources, targets, *extras, *conv.parameters()])


def doubling(kind, step):
    """A method for `step`, with its signature, which PyG reads."""
    original = getattr(kind, step)

    def doubled(*arguments, **named):
        return 2 * original(*arguments, **named)

    doubled.__name__, doubled.__wrapped__ = step, original
    return doubled


@each_class
@pytest.mark.parametrize("step", ["message", "edge_update", "aggregate", "update", "propagate", "edge_updater"])
def test_an_overridden_step_takes_effect(name, step):
    method = doubling(LAYERS[name][0], step)
    assert_follows_equations(new(name, methods={step: method}), inputs(name), scale=2)
    conv = new(name)
    setattr(conv, step, method.__get__(conv))
    assert_follows_equations(conv, inputs(name), scale=2)


@each_class
def test_a_subclass_may_ask_for_the_targets_and_the_relations(name):
    def update(self, inputs, x_i, edge_type):
        assert len(x_i) == len(edge_type) and edge_type.tolist() == [relation for _, _, relation in EDGES]
        return -inputs

    assert_follows_equations(new(name, methods={"update": update}), inputs(name), scale=-1)


@each_class
def test_a_subclass_that_overrides_no_step_stays_fused(name, monkeypatch):
    conv = new(name, methods={"extra": 1})
    monkeypatch.setattr(MessagePassing, "propagate", None)
    assert_follows_equations(conv, inputs(name))


@each_class
@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "edge_update"])
def test_a_hook_changes_the_result_until_it_is_removed(name, step):
    conv = pickle.loads(pickle.dumps(new(name)))
    with getattr(conv, f"register_{step}_forward_hook")(lambda _conv, _inputs, out: 2 * out):
        assert_follows_equations(conv, inputs(name), scale=2)
        twin = copy.deepcopy(conv)
    assert twin.takes_readable_path and not conv.takes_readable_path


@each_class
@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "edge_update"])
def test_a_pre_hook_changes_the_inputs(name, step):
    def hook(_conv, given):
        named = given[-1]
        if step == "aggregate":
            named["index"] = named["index"].flip(0)
        elif step == "edge_update":
            return given[0].flip(1), *given[1:]
        else:
            named["alpha"] = 2 * named["alpha"]
        return given

    conv, arguments = new(name), inputs(name)
    before = conv(*arguments)
    getattr(conv, f"register_{step}_forward_pre_hook")(hook)
    assert not torch.allclose(conv(*arguments), before)
    if step in ("propagate", "message"):
        assert_follows_equations(conv, arguments, scale=2)


def test_given_weights_pass_through_edge_update():
    conv, x, graph = KGATConv(WIDTH, 3, None), torch.randn(NODES, WIDTH), PreparedGraph(*as_tensors(EDGES), NODES)
    weights = torch.rand(len(EDGES))
    expected = conv(x, graph.with_weights(2 * weights))
    conv.register_edge_update_forward_hook(lambda _conv, _inputs, out: 2 * out)
    assert_close(conv(x, graph.with_weights(weights)), expected)


def test_hooks_reach_the_layers_of_the_encoder():
    encoder = KBGATEncoder(WIDTH, WIDTH, normalise=False)
    encoder.convs[-1].register_aggregate_forward_hook(lambda _conv, _inputs, out: 0 * out)
    x, graph = torch.randn(NODES, WIDTH), PreparedGraph(*as_tensors(EDGES), NODES)
    assert_close(encoder(x, torch.randn(RELATIONS, WIDTH), graph).entities, x @ encoder.entity_weight.T)


@each_layer
@pytest.mark.parametrize("fuse", [True, False])
def test_paired_widths_follow_the_equations(name, fuse):
    conv = new(name, widths := (OTHER_WIDTH, WIDTH))
    conv.fuse = fuse
    assert_follows_equations(conv, inputs(name, widths))


@each_class
def test_widths_follow_the_order_of_x_under_either_flow(name):
    (sources, targets), edges, *rest = arguments = inputs(name, (OTHER_WIDTH, WIDTH))
    conv, backwards = new(name, (OTHER_WIDTH, WIDTH)), new(name, (-1, -1), flow="target_to_source")
    backwards.load_state_dict(conv.state_dict())
    assert backwards.in_channels == (WIDTH, OTHER_WIDTH)
    assert_close(backwards((targets, sources), edges.flip(0), *rest), conv(*arguments))


@each_layer
@each_lazy_form
def test_a_lazy_layer_trains_with_an_optimiser_made_before_its_first_call(name, widths):
    conv, arguments = new(name, widths), inputs(name, widths)
    conv.reset_parameters()
    optimiser = torch.optim.SGD(conv.parameters(), lr=0.1)
    with torch.inference_mode():
        before = conv(*arguments)
    assert conv.in_channels == (WIDTH if widths == -1 else (OTHER_WIDTH, WIDTH))
    assert_follows_equations(conv, arguments)
    assert set(conv.parameters()) == set(optimiser.param_groups[0]["params"])
    conv(*arguments).sum().backward()
    optimiser.step()
    assert conv(*arguments).sum() < before.sum()
    for value in conv.parameters():
        value.data.fill_(torch.nan)
    conv.reset_parameters()
    assert all(value.isfinite().all() for value in conv.parameters())


@each_layer
@each_lazy_form
@pytest.mark.parametrize("copied", [copy.deepcopy, lambda conv: pickle.loads(pickle.dumps(conv))])
def test_a_lazy_layer_and_its_copies_load_saved_weights(name, widths, copied):
    trained, lazy, arguments = new(name, widths), new(name, widths), inputs(name, widths)
    twin = copied(lazy)
    twin.load_state_dict(copied(lazy).state_dict())
    expected = trained(*arguments)
    for conv in (twin, new(name, trained.in_channels)):
        torch.nn.Sequential(conv).load_state_dict(torch.nn.Sequential(trained).state_dict())
        assert_close(conv(*arguments), expected)
        assert_close(copied(conv)(*arguments), expected)
    assert lazy.in_channels == widths


@each_class
def test_wrong_widths_are_named_and_fix_nothing(name):
    conv = new(name, -1)
    with pytest.raises(KgzooError, match=r"\[nodes, 7\], not \[5, 4\]"):
        conv(*inputs(name, (OTHER_WIDTH, WIDTH)))
    assert_follows_equations(conv, inputs(name))
    for widths in (0, (4, -2), (4, 4, 4)):
        with pytest.raises(KgzooError, match="in_channels must be"):
            new(name, widths)
