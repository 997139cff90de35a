"""The kernel that scores a query's paths, against the network that it stands for."""

import torch
from hypothesis import given, strategies as st
from torch.testing import assert_close

from kgzoo.nn import Budget
from kgzoo.nn.networks import Graph
from kgzoo.nn.networks.path_scores import PathScores
from kgzoo.nn.networks.paths import PathNetwork
from kgzoo.ops import dispatch
from tests.kernels import reaching, threads

RELATIONS = 3


def paths_on(entities, triples, width, layers, budget):
    rows = (torch.rand(triples, 3) ** 2 * torch.tensor([entities, RELATIONS, entities])).long()
    graph = Graph(triples=rows, num_entities=entities, num_relations=RELATIONS)
    network = PathNetwork(graph, width, layers, budget)
    for value in network.parameters():
        value.data += 0.2 * torch.randn_like(value)
    return PathScores(network, graph)


def in_order(scored):
    order = (scored.batch * 10**6 + scored.nodes).argsort()
    return [part[order] for part in scored]


@given(
    seed=st.integers(0, 1000),
    entities=st.sampled_from([1, 7, 300]),
    triples=st.sampled_from([1, 40, 900]),
    width=st.sampled_from([32, 64]),
    layers=st.integers(1, 4),
    budget=st.sampled_from([Budget(1, 1, 1), Budget(4, 30, 10), Budget(20, 20, 50), Budget(999, 9999, 999)]),
    count=st.integers(1, 2),
)
def test_it_gives_the_networks_priors_and_scores(seed, entities, triples, width, layers, budget, count):
    torch.manual_seed(seed)
    paths = paths_on(entities, triples, width, layers, budget)
    asked = torch.randint(entities, (5,)), torch.randint(2 * RELATIONS, (5,)), torch.randint(entities, (seed % 9,))
    with reaching("path_walk"), threads(count):
        found = paths(*asked)
    with dispatch.portable():
        assert_close(in_order(found), in_order(paths(*asked)), atol=2e-4, rtol=2e-4)
    assert_close(found.priors, paths.priors(asked[1])[found.batch, found.nodes], atol=1e-5, rtol=1e-5)


def test_a_hook_on_a_layer_takes_effect():
    plain = paths_on(7, 40, 32, 2, Budget())
    asked = torch.arange(7), torch.arange(7) % RELATIONS
    before = in_order(plain(*asked))[3]
    plain.network.convs[1].register_forward_hook(lambda _conv, _inputs, out: 0 * out)
    with reaching():
        assert not torch.allclose(in_order(PathScores(plain.network, plain.graph)(*asked))[3], before)
