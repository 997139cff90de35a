import pytest
import torch
from torch.testing import assert_close

from kgzoo.nn import PreparedGraph
from kgzoo.nn.user_hops import propagate_labels
from kgzoo.ops import Adjacency
from kgzoo.ops.dispatch import portable
from tests.graphs import assert_same_values_and_gradients
from tests.kernels import reaching
from tests.ops.support import assert_same_on_two_threads

NODES, ITEMS, USERS, RELATIONS = 20, 8, 4, 3


def problem(degrees):
    torch.manual_seed(0)
    targets = torch.arange(NODES).repeat_interleave(degrees)
    edges = torch.stack([torch.randint(NODES, targets.shape), targets])
    graph = PreparedGraph(edges, torch.randint(RELATIONS, targets.shape), NODES, RELATIONS)
    liked = torch.rand(USERS, ITEMS) < torch.linspace(0, 1, USERS)[:, None]
    chosen, _ = Adjacency.sort(*liked.nonzero().T.flip(0), ITEMS, USERS)
    return graph, chosen, *torch.cartesian_prod(torch.arange(USERS), torch.arange(ITEMS)).T


@pytest.mark.parametrize("hops", [1, 2, 3])
def test_a_sample_of_all_edges_gives_the_exact_labels(hops):
    graph, chosen, users, items = problem(3 * (torch.arange(NODES) % 7 > 0))
    logits = torch.randn(len(users), RELATIONS, requires_grad=True)
    with reaching("label_walk"):
        got = propagate_labels(graph, chosen, logits, users, items, hops, 3)
    assert_same_values_and_gradients(got, propagate_labels(graph, chosen, logits, users, items, hops), [logits])


def test_samples_are_spread_as_torch_spreads_them_and_follow_the_seed():
    graph, chosen, *queries = problem(torch.arange(NODES) % 7)
    users, items = (part.repeat(2000) for part in queries)
    logits = torch.randn(USERS * ITEMS, RELATIONS).repeat(2000, 1)

    def labels(seed):
        torch.manual_seed(seed)
        return propagate_labels(graph, chosen, logits, users, items, 2, 3).view(2000, -1)

    with reaching("label_walk"):
        got = labels(0)
    with portable():
        expected = labels(0)
    assert_close(torch.std_mean(got, 0), torch.std_mean(expected, 0), atol=0.03, rtol=0)
    assert_same_on_two_threads(lambda: labels(0))
    assert not got.equal(labels(1))
    assert not got.equal(expected)
