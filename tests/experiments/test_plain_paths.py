"""The plain forms that the path models are timed beside do the same arithmetic."""

import torch

from experiments.plain_paths import item_scores, whole_graph_conv
from kgzoo.data.loading import load
from kgzoo.models import PathRanker
from kgzoo.nn import PathConv
from kgzoo.nn.networks import Graph
from kgzoo.nn.networks.graphs import with_inverses
from kgzoo.nn.ranker.queries import Users
from kgzoo.ops.adjacency import Adjacency
from tests.graphs import families


def test_the_whole_graph_form_is_the_layer_on_all_edges():
    torch.manual_seed(0)
    data = load(families())
    graph = Graph.of(data.splits.train, len(data.entities), len(data.relations))
    edges, conv = with_inverses(graph.triples, graph.num_relations), PathConv(8, 8, 2 * graph.num_relations)
    x, queries = torch.randn(graph.num_entities, 2, 8), torch.randn(2, 8)
    expected = torch.stack([conv(x[:, n], edges[:, ::2].T, edges[:, 1], queries[n]) for n in range(2)], 1)
    got = whole_graph_conv(conv, graph, x, torch.ones(x.shape[:2]), queries)[0]
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)


def test_the_form_without_candidates_is_the_ranker_on_all_items():
    torch.manual_seed(0)
    model, users = PathRanker(vector_epochs=0).attach(load("demo-films")), torch.tensor([3, 7])
    network, graph = model.network, model.predictor.graph
    every = Adjacency(torch.arange(3) * graph.num_items, torch.arange(graph.num_items).repeat(2), graph.num_items)
    expected = network(graph, (Users.of(graph, users, network.is_dated), every))
    torch.testing.assert_close(item_scores(network, graph, users).flatten(), expected, atol=1e-4, rtol=1e-4)
