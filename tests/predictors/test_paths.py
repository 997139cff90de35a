"""The scores of `PathTriplePredictor`, with random weights."""

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from torch.testing import assert_close

from kgzoo.nn import Budget, ComplExScorer
from kgzoo.nn.networks import Graph
from kgzoo.nn.networks.paths import PathNetwork
from kgzoo.predictors import paths
from kgzoo.predictors.blending import Blend, LogShares
from kgzoo.predictors.embeddings import EmbeddingPredictor
from kgzoo.predictors.paths import PathTriplePredictor

ENTITIES, RELATIONS = 200, 3


@pytest.fixture(autouse=True)
def short_lists(monkeypatch):
    monkeypatch.setattr(paths, "SHORTLIST", 30)


def predictor(blend, with_vectors=1.0):
    torch.manual_seed(0)
    triples = (torch.rand(900, 3) ** 2 * torch.tensor([ENTITIES, RELATIONS, ENTITIES])).long().unique(dim=0)
    graph = Graph(triples=triples, num_entities=ENTITIES, num_relations=RELATIONS)
    network = PathNetwork(graph, 8, 2, Budget(4, 30, 10))
    for value in network.prior.parameters():
        value.data.normal_()
    vectors = EmbeddingPredictor(torch.randn(ENTITIES, 4), torch.randn(2 * RELATIONS, 4), ComplExScorer(4), RELATIONS)
    return PathTriplePredictor(network, graph, blend, vectors, torch.rand(ENTITIES) < with_vectors)


def query(part, entity, relation):
    return part, *((np.array([entity]), np.array([relation]))[:: 1 if part == "tail" else -1])


@pytest.mark.parametrize("part", ["head", "relation", "tail"])
def test_a_score_blends_two_log_probabilities_and_a_known_triple_gets_zero(part):
    own = predictor(Blend(0.3, 0.3))
    answer = ("head", "relation", "tail").index(part)
    asked = np.delete(own.graph.triples[::20].numpy(), answer, axis=1).T
    by_paths, by_vectors, blended = own.score_blends(part, *asked, [Blend(1, 1), Blend(0, 0), own.blend])
    is_known = torch.zeros_like(blended, dtype=torch.bool)
    for triple in own.graph.triples.numpy():
        is_known[np.flatnonzero((np.delete(triple, answer) == asked.T).all(1)), triple[answer]] = True
    assert (blended[is_known] == 0).all()
    assert_close((by_paths.exp() * ~is_known).sum(1), (~is_known).any(1).float())
    expected = own.embedded.score(part, *asked).masked_fill(is_known, -torch.inf).log_softmax(1)
    assert_close(by_vectors[~is_known], expected[~is_known])
    assert_close(blended, 0.3 * by_paths + 0.7 * by_vectors)


@pytest.mark.parametrize(
    ("blend", "with_vectors"), [(Blend(), 1), (Blend(0.4, 1, True), 1), (Blend(0.4, 1, True), 0.7)]
)
@given(part=st.sampled_from(["head", "tail"]), entity=st.integers(0, ENTITIES - 1), relation=st.integers(0, 2))
def test_the_leaders_are_the_best_of_all_scores(blend, with_vectors, part, entity, relation):
    own = predictor(blend, with_vectors)
    (columns, scores), every = own.leaders(*query(part, entity, relation)), own.score(*query(part, entity, relation))
    assert 15 <= len(columns) < ENTITIES / 2
    assert_close(scores, every[:, columns], atol=1e-4, rtol=1e-4)
    assert every.index_fill(1, columns, -torch.inf).max() <= scores.min() + 1e-5


def test_embeddings_that_score_all_entities_name_no_leaders():
    assert predictor(Blend(0.4)).leaders(*query("tail", 0, 0)) is None


def test_a_query_from_an_entity_without_a_vector_is_scored_by_its_paths():
    own = predictor(Blend(0.2, 0.2), with_vectors=0.5)
    new = (~own.has_vector).nonzero().flatten()
    for asked in (("tail", new, new % RELATIONS), ("relation", new, new.flip(0))):
        assert_close(*own.score_blends(*asked, [own.blend, Blend()]))


def test_a_candidate_without_a_vector_neither_gains_nor_loses_by_that():
    """The embeddings prefer a fourth candidate, and so cost each likely answer the same."""
    by_paths, none = torch.tensor([[0.5, 0.25, 0.25, 1e-9]]).log(), torch.zeros(1, 4, dtype=torch.bool)
    shares = LogShares(
        by_paths, none, ~none, torch.tensor([[2.0, 1, 99, 1000]]).log(), torch.tensor([[1, 1, 0, 1]]).bool()
    )
    blended = shares.blended(0.5, False)[0]
    assert_close(blended[2], blended[1])


def test_scores_do_not_depend_on_the_other_queries_of_a_batch():
    own, entities = predictor(Blend(0.5, 0.5, True)), np.arange(70)
    alone = torch.cat([own.score(*query("tail", entity, entity % RELATIONS)) for entity in entities])
    assert_close(own.score("tail", entities, entities % RELATIONS), alone, atol=1e-4, rtol=1e-4)
