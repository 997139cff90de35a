import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import LightGCN as PyGLightGCN

from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from kgzoo.models import CKE, EASE, MF, Bestsellers, Favourites, LightGCN, RP3beta
from kgzoo.nn.networks import Query
from kgzoo.ops import chunks
from tests.graphs import assert_same_values_and_gradients, clubs, given_splits


@pytest.fixture(scope="module")
def data():
    return load(given_splits(clubs()), task="recommendation")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def fitted_ease(data, **settings):
    model = EASE(**settings).attach(data)
    model.solve()
    return model


def test_ease_is_a_ridge_regression_of_each_item_on_the_others(data, monkeypatch):
    monkeypatch.setattr(chunks, "CPU_ELEMENTS", 7 * 40)
    x = torch.zeros(len(data.users), len(data.items))
    x[tuple(data.splits.train.T)] = 1
    expected = torch.zeros_like(x)
    for item, column in enumerate(x.T):
        others = x.index_fill(1, torch.tensor(item), 0)
        expected[:, item] = others @ torch.linalg.solve(others.T @ others + 3 * torch.eye(len(x.T)), others.T @ column)
    model = fitted_ease(data, penalty=3)
    assert_close(model.score_items(torch.arange(len(x))), expected)
    assert_close(model.predictor.score_history(x[5].nonzero().flatten())[0], expected[5])
    assert_close(model(model.graph, Query(torch.tensor([5]), torch.tensor([[2, 7]]))).pairs[0], expected[5, [2, 7]])


@pytest.mark.parametrize("peak", [1.0, 40.0, 3000.0])
def test_ease_climbs_to_the_best_penalty_on_validation_data(data, monkeypatch, peak):
    model = EASE().attach(data)
    monkeypatch.setattr(model.evaluator, "monitored", lambda _: -abs(float((model.fitted_penalty / peak).log())))
    model.solve()
    assert peak / 2**0.5 <= model.fitted_penalty <= peak * 2**0.5
    assert_close(model.weights, fitted_ease(data, penalty=float(model.fitted_penalty)).weights)


def test_ease_refuses_too_many_items_before_it_allocates(data):
    with pytest.raises(KgzooError, match=r"39 items, and this data has 40.*--model.max_items"):
        EASE(max_items=39).attach(data)


def test_mf_scores_are_dot_products(data):
    model = MF(dim=4, temperature=None).attach(data)
    users, items = model.network.embeddings.weight.split([len(data.users), len(data.items)])
    assert_close(model.score_items(torch.arange(len(users))), users @ items.T)


def test_lightgcn_equals_pygs(data):
    model = LightGCN(dim=4, hops=2).attach(data)
    oracle = PyGLightGCN(len(model.network.embeddings.weight), 4, num_layers=2)
    oracle.embedding.weight = model.network.embeddings.weight
    edges = torch.from_numpy(data.splits.train).T + torch.tensor([[0], [len(data.users)]])
    expected = oracle.get_embedding(torch.cat([edges, edges.flip(0)], 1))
    everyone = Query(torch.arange(len(data.users)), torch.arange(len(data.items)))
    assert_same_values_and_gradients(
        torch.cat(model(model.graph, everyone)), expected, [model.network.embeddings.weight]
    )


def test_cke_adds_the_entity_to_the_offset_and_trains_it_on_triples(data):
    model = CKE(dim=4, temperature=None, transr_batch_size=64).attach(data)
    users, offsets = model.network.embeddings.weight.split([len(data.users), len(data.items)])
    assert_close(
        model.score_items(torch.arange(len(users))), users @ (offsets + model.network.entities.weight[: len(offsets)]).T
    )
    model.loss(torch.arange(8))["transr"].backward()
    assert model.network.embeddings.weight.grad is None
    assert model.network.entities.weight.grad[len(offsets) :].abs().sum(1).all()


@pytest.mark.parametrize("kind", [MF, LightGCN, CKE])
def test_free_user_vectors_cannot_serve_a_history(fit, kind):
    with pytest.raises(KgzooError, match=f"{kind.__name__} cannot serve a user it was not trained on"):
        fit(kind, clubs(), epochs=1).recommend(history=["i0"])


def solved(model, data):
    model.attach(data).solve()
    return model


def test_rp3beta_is_a_walk_of_three_steps(data):
    x = torch.zeros(len(data.users), len(data.items))
    x[tuple(data.splits.train.T)] = 1
    weights = (x.T / x.sum(0)[:, None]) ** 0.8 @ (x / x.sum(1, True)) ** 0.8 / x.sum(0) ** 0.4
    expected, predictor = x @ weights.fill_diagonal_(0), solved(RP3beta(0.8, 0.4), data).predictor
    assert_close(predictor.score_items(torch.arange(len(x))).clamp(min=0), expected)
    items, scores = predictor.leaders(torch.arange(len(x)))
    assert_close(torch.zeros_like(x).scatter_add_(1, items, scores.clamp(min=0)), expected)


def test_the_dated_baselines_halve_a_rows_weight_with_each_half_life():
    days = ["2024-01-01", "2024-01-03", "2024-01-05", "2024-01-05", "2024-01-03"]
    rows = pd.DataFrame({"user": list("aaabb"), "item": list("xxyyz"), "date": days})
    dated, users = load({"train": rows}, valid_fraction=0.0, repeats=True), torch.arange(2)
    assert solved(Bestsellers(2), dated).score_items(users)[0].tolist() == [0.5, 2, 0.5]
    own = solved(Favourites(2), dated).score_items(users).clamp(min=0)
    assert_close(own, torch.tensor([[0.75, 1, 0], [0, 1, 0.5]]), rtol=0.011, atol=0)
    x = torch.tensor([[0.5, 1, 0], [0, 1, 0.5]])
    inverse = torch.linalg.inv(x.T @ x + 3 * torch.eye(3))
    expected = x @ (torch.eye(3) - inverse / inverse.diagonal())
    assert_close(solved(EASE(3, half_life=2), dated).score_items(users), expected)


def test_rp3betas_pairs_have_the_scores_of_its_rows(monkeypatch):
    monkeypatch.setattr("kgzoo.predictors.neighbours._PAIRS_AT_ONCE", 7)
    predictor = RP3beta(0.6, 0.3, neighbours=3).attach(load("demo-films")).predictor
    users, items = np.random.default_rng(0).integers(40, size=(2, 500))
    expected = predictor.score_items(users).numpy()[np.arange(500), items]
    assert (expected > 0).any() and (expected < 0).any()
    np.testing.assert_array_equal(predictor.score_pairs(users, items), expected)
