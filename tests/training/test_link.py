import torch

from kgzoo.nn.networks import Graph
from kgzoo.training.link import nearby


def test_walks_reach_all_that_lies_within_two_steps_of_either_end_and_nothing_else():
    torch.manual_seed(0)
    path = torch.tensor([[node, 0, node + 1] for node in range(9)])
    graph = Graph(triples=path, num_entities=10, num_relations=1)
    assert nearby(graph, torch.tensor([4, 9]), walks=0).tolist() == [[4], [1]]
    found = nearby(graph, torch.tensor([4, 9]), walks=40)
    assert [set(row) for row in found.tolist()] == [set(range(2, 8)), set(range(4))]
