"""The batches and the loss of a path predictor."""

import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st
from torch.testing import assert_close

from kgzoo.data.loading import load
from kgzoo.nn import Budget
from kgzoo.nn.networks import Graph
from kgzoo.nn.networks.graphs import with_inverses
from kgzoo.nn.networks.paths import PathNetwork, PathQuery
from kgzoo.training import paths
from kgzoo.training.path_settings import pair_hiding, usual_layers
from kgzoo.training.paths import PathRanking, pair_keys
from tests.graphs import families

ENTITIES, RELATIONS = 30, 3


def random_graph(seed=0, count=300):
    torch.manual_seed(seed)
    triples = (torch.rand(count, 3) * torch.tensor([ENTITIES, RELATIONS, ENTITIES])).long().unique(dim=0)
    return Graph(triples=triples[torch.randperm(len(triples))], num_entities=ENTITIES, num_relations=RELATIONS)


def batches(graph, queries=64, epoch=0, hide_pairs=0.0, targets=()):
    objective = PathRanking(queries, 8, lambda: (0, epoch), lambda: hide_pairs, targets)
    return objective, objective.batches(graph, torch.Generator().manual_seed(epoch))


def as_set(rows):
    return set(map(tuple, rows.tolist()))


@given(seed=st.integers(0, 99), hide_pairs=st.sampled_from([0.0, 1.0]))
def test_nothing_in_a_querys_input_betrays_its_hidden_edge(seed, hide_pairs):
    """The network computes just what it would if the hidden triples had never been in the data.

    The budget is tight, so the choice of edges is covered as well as the degrees, the counts and the profiles.
    """
    graph, seen = random_graph(seed), []
    network = PathNetwork(graph, 32, 3, Budget(senders=3, edges=12, nodes=5))
    for value in network.parameters():
        value.data.normal_(std=0.3)
    network.register_forward_hook(lambda _network, given, out: seen.append((*given, out)))
    objective, (batch, *_) = batches(graph, hide_pairs=hide_pairs)
    objective.loss(network, graph, batch)
    visible, query, found = seen[0]

    assert not as_set(batch.queries) & as_set(with_inverses(visible.triples, RELATIONS))
    joined = torch.isin(pair_keys(batch.queries, ENTITIES), pair_keys(visible.triples, ENTITIES))
    assert not (hide_pairs and joined.any())
    assert len(visible.triples) >= 0.9 * len(graph.triples)
    fresh = Graph.of(visible.triples.flip(0).numpy(), ENTITIES, RELATIONS)
    alone = network(fresh, PathQuery(query.anchors, query.relations))
    assert torch.equal(found.keys, alone.keys)
    assert_close(found.scores, alone.scores)
    leaky = network(graph, PathQuery(query.anchors, query.relations))
    assert leaky.scores.shape != alone.scores.shape or not torch.allclose(leaky.scores, alone.scores)


def test_epochs_ask_for_each_end_of_each_triple_before_any_repeats():
    graph = random_graph(count=400)
    graph = graph.with_triples(graph.triples[:320])
    asked = torch.cat([batch.queries for epoch in range(5) for batch in batches(graph, 128, epoch)[1]])
    assert len(asked) == 640 and as_set(asked) == as_set(with_inverses(graph.triples, RELATIONS))


def test_a_rare_target_relation_gets_a_quarter_of_the_queries():
    graph = random_graph(count=1500)
    graph = graph.with_triples(graph.triples[(graph.triples[:, 1] > 0) | (graph.triples[:, 0] < 3)])
    shares = [
        (
            torch.cat([batch.queries for batch in batches(graph, 800, targets=targets)[1]])[:, 1] % RELATIONS == 0
        ).double()
        for targets in ((), (0,))
    ]
    assert shares[0].mean() < 0.1 and 0.25 <= shares[1].mean() < 0.35


def test_the_sampled_loss_is_the_softmax_over_all_entities_but_the_other_true_answers(monkeypatch):
    monkeypatch.setattr(paths, "_SAMPLED", 20_000)
    monkeypatch.setattr(paths, "_RELATION_QUERIES", 0)
    graph = random_graph()
    network = PathNetwork(graph, 8, 2, Budget(3, 12, 5))
    for value in network.prior.parameters():
        value.data.normal_()
    objective, (batch, *_) = batches(graph)
    (anchors, relations, answers), visible = batch.queries.T, batch.graph()
    reached = network(visible, PathQuery(anchors, relations))
    scores = network.prior.of_all(visible, network.profiles(visible), relations)
    scores[reached.batch, reached.nodes] = reached.scores
    true, losses = as_set(with_inverses(graph.triples, RELATIONS)), []
    for row, (anchor, relation, answer) in zip(scores, batch.queries.tolist(), strict=True):
        wrong = [entity for entity in range(ENTITIES) if (anchor, relation, entity) not in true]
        losses.append(row[[answer, *wrong]].logsumexp(0) - row[answer])
    assert 0 < (reached.nodes == answers[reached.batch]).sum() < len(answers)
    assert_close(objective.loss(network, graph, batch)["entity"], torch.stack(losses).mean(), atol=2e-3, rtol=0)


def test_pairs_are_hidden_as_often_as_the_validation_split_keeps_them_apart():
    rows = families()
    twins = pd.concat([rows, rows.assign(relation=rows["relation"] + " too")], ignore_index=True)
    by_triple, by_pair = twins[: len(rows) : 5], twins[twins.index % len(rows) % 10 == 3]
    assert pair_hiding(load({"train": twins.drop(by_triple.index), "valid": by_triple})) == 0
    assert pair_hiding(load({"train": twins.drop(by_pair.index), "valid": by_pair})) > 0.85
    assert pair_hiding(load(twins)) == 0.5


@pytest.mark.parametrize(("triples", "layers"), [(1000, 6), (60_000, 3)])
def test_a_sparser_graph_gets_longer_paths(triples, layers):
    rows = torch.randint(1000, (triples, 3), generator=torch.Generator().manual_seed(0)) % torch.tensor([1000, 1, 1000])
    assert usual_layers(Graph(triples=rows, num_entities=1000, num_relations=1)) == layers
