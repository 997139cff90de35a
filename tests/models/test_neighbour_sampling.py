import pytest
import torch

from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from kgzoo.models.kbgat import KBGAT
from kgzoo.ops import Adjacency
from tests.graphs import assert_same_values_and_gradients


@pytest.fixture(scope="module")
def graph():
    return load("demo-graph")


def test_without_repeats_a_node_with_few_edges_keeps_them():
    ptr, places = Adjacency(torch.tensor([0, 6, 6, 8]), torch.arange(8), 8).edges_into(torch.arange(3), 4, repeat=False)
    assert (ptr.tolist(), places[4:].tolist(), len(places[:4].unique())) == ([0, 4, 4, 6], [6, 7], 4)


def test_kbgat_with_room_for_all_neighbours_encodes_as_on_the_whole_graph(graph):
    model = KBGAT(width=8, layers=2, heads=2, two_hop=2, neighbours=300, hide_batch=True).attach(graph).double()
    hiding, nodes = model.graph.hiding(torch.arange(0, 2000, 3)), torch.tensor([0, 5, 77, 200])
    some, every, network = model(hiding, nodes).entities, model(hiding, None).entities, model.network
    assert_same_values_and_gradients(
        some, every[nodes], [network.entity_embeddings.weight, *network.encoder.parameters()]
    )


def test_a_sampled_kbgat_step_touches_only_the_entities_near_its_batch(graph):
    model = KBGAT(width=8, layers=1, neighbours=2, pool=4).attach(graph)
    sum(model.loss(torch.arange(3)).values()).backward()
    assert 6 < model.network.entity_embeddings.weight.grad.any(1).sum() <= (2 * 3 + 4) * (1 + 2)


@pytest.mark.parametrize(
    ("name", "source", "figure", "settings"),
    [("KGAT", "demo-films", "val/ndcg@20", {}), ("KBGAT", "demo-graph", "val/mrr", {"width": 32})],
)
def test_sampling_keeps_most_of_the_accuracy(fit, name, source, figure, settings):
    whole, sampled = (fit(name, source, epochs=10, neighbours=count, **settings).metrics[figure] for count in (None, 6))
    assert sampled != whole
    assert sampled > 0.9 * whole


def test_sampling_refuses_the_papers_stages():
    with pytest.raises(KgzooError, match="trained together"):
        KBGAT(neighbours=4, encoder_epochs=1)
