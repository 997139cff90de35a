import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.nn.functional import embedding

import kgzoo.ops
from kgzoo.errors import KgzooError
from kgzoo.nn import (
    Budget,
    ComplExScorer,
    ConvKB,
    Frontier,
    KGATConv,
    KGCNConv,
    PathConv,
    PreparedGraph,
    RelationSummary,
    TransR,
)
from kgzoo.nn.networks import Graph
from kgzoo.nn.networks.path_scores import PathScores
from kgzoo.nn.networks.paths import PathNetwork
from kgzoo.nn.propagation import propagate_to
from kgzoo.nn.user_hops import propagate_labels
from kgzoo.ops import Adjacency, dispatch, edge_dot
from kgzoo.ops.adam import TableAdamW
from kgzoo.ops.complex import cubed_moduli
from kgzoo.ops.softmax_loss import softmax_loss
from kgzoo.ops.walks import Links, path_sums, strongest
from kgzoo.predictors.ranking import top_k
from tests.kernels import reaching

ROWS = torch.arange(9)
NOTHING = Adjacency(torch.zeros(10, dtype=torch.long), ROWS[:0], 9)
OWN = Adjacency(torch.tensor([0, 4, 9]), ROWS, 9)


def adam(x, _):
    table = x.clone().requires_grad_()
    embedding(ROWS[:4], table, sparse=True).sum().backward()
    TableAdamW([table]).step()
    return table


def label_walk(x, graph):
    chosen = Adjacency(torch.tensor([0, 2]), ROWS[:2], 4)
    return propagate_labels(graph, chosen, x[:4, :2], 0 * ROWS[:4], ROWS[:4], hops=2, neighbours=3)


def path_conv(x, graph):
    conv, x = PathConv((32, 16), 16, 2), x.repeat(1, 2)
    hop = conv.follow(x, Frontier.start(graph, ROWS), x[:, :16])
    return conv((x, x[hop.frontier.nodes, :16]), hop, query=x[:, :16])


def path_walk(x, graph):
    triples = torch.stack([graph.edge_index[0], graph.edge_type, graph.edge_index[1]], 1)
    graph = Graph(triples=triples, num_entities=9, num_relations=2)
    batch, nodes, _, scores = PathScores(PathNetwork(graph, 32, 2, Budget()), graph)(ROWS, ROWS % 4)
    return torch.zeros(9, 9).index_put((batch, nodes), scores)


# A call that reaches each kernel. Where a kernel samples, its call leaves the draws no choice.
CALLS = {
    "adam": adam,
    "bi_interaction": lambda x, graph: propagate_to(
        [KGATConv(16, 16, None)], x, graph.with_weights(x[:, :3].flatten()), ROWS
    ),
    "branches": lambda x, graph: (graph.branches.profiles(x[:4], ROWS), graph.branches.counts(ROWS, ROWS % 2)),
    "complex": lambda x, _: ComplExScorer(16).score_all("tail", x, x, x),
    "convkb_chosen": lambda x, _: ConvKB(16).score_chosen("tail", x, x, x, ROWS[:, None]),
    "convkb_sample": lambda x, _: ConvKB(16).softmax_loss("tail", x, x, x[:2], ROWS % 2),
    "convkb_walk": torch.no_grad()(lambda x, _: ConvKB(16).score_all("tail", x, x, x)),
    "edge_dot": lambda x, graph: edge_dot(graph.adjacency, x, x),
    **dict.fromkeys(["frontier", "node_update", "path_messages", "row_products"], path_conv),
    "label_walk": label_walk,
    "mixture": lambda x, graph: RelationSummary(KGCNConv(16, 16, 2, activation="tanh"), x, graph).all_scores(x),
    "path_sums": lambda x, graph: path_sums(x, None, OWN, Links.of(graph.adjacency), OWN),
    "path_walk": path_walk,
    "softmax_loss": lambda x, _: softmax_loss(x, x.flip(0), NOTHING, ROWS, x[:, 0], x[:, 1]),
    "strongest": lambda x, graph: strongest(OWN.weighted(x[:, 0].abs()), Links.of(graph.adjacency), 3).weight,
    "top_k": lambda x, _: tuple(top_k([x.clone()], 3)),
    "transr_attention": torch.no_grad()(lambda x, graph: TransR(16, 2).attention_logits(x, x, graph)),
    "transr_loss": lambda x, _: TransR(16, 2).mean_loss(x, ROWS.view(3, 3), ROWS[:3] % 2),
}


def call(name):
    torch.manual_seed(0)
    edges = torch.stack([torch.randint(9, (27,)), ROWS.repeat(3)])
    return CALLS[name](torch.randn(9, 16), PreparedGraph(edges, torch.randint(2, (27,)), 9, 2))


@pytest.mark.parametrize("name", dispatch.KERNELS)
def test_each_kernel_is_reached_and_agrees_with_its_torch_form(name):
    with reaching(name):
        got = call(name)
    with reaching() as ran, dispatch.disabled(name):
        torch.testing.assert_close(got, call(name), atol=1e-4, rtol=1e-4)
    assert name not in ran
    with reaching() as ran, dispatch.portable():
        call(name)
    assert not ran


def test_each_module_with_a_loop_is_a_registered_kernel():
    modules = (Path(kgzoo.ops.__file__).parent / "cpu").glob("*.py")
    assert {path.stem for path in modules if "\n@parallel\n" in path.read_text()} == set(dispatch.KERNELS)


def kernels_for(rows):
    with dispatch.recording() as ran:
        cubed_moduli(torch.ones(rows, 2))
    return ran


def test_a_kernel_applies_from_its_threshold():
    rows = dispatch.KERNELS["complex"] // 2
    assert (kernels_for(rows - 1), kernels_for(rows)) == (set(), {"complex"})


def test_a_switch_holds_in_its_own_thread_and_until_its_end():
    with dispatch.forced(), dispatch.recording() as outer, ThreadPoolExecutor(1) as pool:
        assert not pool.submit(kernels_for, 1).result()
        with pytest.raises(ZeroDivisionError), dispatch.portable():
            assert pool.submit(kernels_for, 2**16).result()
            raise ZeroDivisionError
        assert not outer
        assert kernels_for(1) == outer == {"complex"}


def test_a_misspelt_kernel_gets_the_nearest_name():
    with pytest.raises(KgzooError, match="Nearest: 'mixture'"):
        dispatch.disabled("mixtures")


def test_small_work_loads_no_kernel():
    script = """
import sys, torch
from kgzoo.nn import ConvKB, KBGATConv, KGATConv, RelationSummary
x, edges, types = torch.ones(3, 16), torch.tensor([[0], [1]]), torch.tensor([0])
KGATConv(16, 16, 1)(x, edges, types), KBGATConv(16, 16, 16)(x, edges, types, x)
print("kgzoo.ops.cpu" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["False"], done.stderr
