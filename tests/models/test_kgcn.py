import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch.testing import assert_close

from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from kgzoo.models import KGCN, KGNNLS
from kgzoo.nn.networks import kgcn
from kgzoo.ops import chunks, dispatch
from kgzoo.ops.dispatch import portable
from tests.graphs import assert_same_values_and_gradients, assert_same_weights, clubs, given_splits

PLAIN = {"dim": 4, "temperature": None, "history_users": False, "attribute_items": False, "min_triples": 1}


def frames(interactions, triples):
    return {
        "train": pd.DataFrame(interactions, columns=["user", "item"]),
        "triples": pd.DataFrame(triples, columns=["head", "relation", "tail"]),
    }


@pytest.fixture(scope="module")
def tiny():
    interactions = [("ann", "a"), ("ann", "b"), ("bob", "b"), ("bob", "c"), ("cy", "d")]
    triples = [("a", "genre", "x"), ("b", "genre", "x"), ("c", "genre", "x"), ("a", "sequel", "c"), ("y", "made", "b")]
    return load(frames(interactions, triples), task="recommendation", valid_fraction=0)


def built(kind, data, **settings):
    torch.manual_seed(0)
    return kind(**settings).attach(data).double()


def neighbours_of(data, entity):
    forwards = [(t, r) for h, r, t in data.triples if h == entity]
    return forwards + [(h, r) for h, r, t in data.triples if t == entity]


def by_the_paper(model):
    def vector(user, entity, hops):
        if not hops:
            return model.network.inputs.weight[entity]
        around, n = neighbours_of(model.data, entity), 0
        powers = [(user @ model.network.convs[0].relation[relation]).exp() for _, relation in around]
        for power, (other, _) in zip(powers, around, strict=True):
            n = n + power / sum(powers) * vector(user, other, hops - 1)
        out = model.network.convs[hops - 1].lin(vector(user, entity, hops - 1) + n)
        return out.tanh() if hops == len(model.network.convs) else out.relu()

    users, items = model.network.user_embeddings.weight, range(model.graph.num_items)
    return torch.stack(
        [torch.stack([user @ vector(user, item, len(model.network.convs)) for item in items]) for user in users]
    )


@pytest.mark.parametrize("hops", [1, 2, 3])
def test_scores_follow_the_paper(tiny, hops):
    model = built(KGCN, tiny, hops=hops, init_std=1.0, **PLAIN)
    assert_close(model.score_items(torch.arange(3)), by_the_paper(model))


@pytest.mark.parametrize(("hops", "at_once"), [(1, 2**26), (1, 1), (2, 2**26), (2, 1)])
def test_softmax_loss_follows_its_definition(tiny, hops, at_once, monkeypatch):
    monkeypatch.setattr(chunks, "CPU_ELEMENTS", at_once)
    model = built(KGCN, tiny, hops=hops, init_std=1.0, user_balance=0, l2=0.1, penalise="all", **PLAIN)
    scores, rows, losses = by_the_paper(model), tiny.splits.train.tolist(), []
    for user, item in rows:
        negatives = [other for other in range(model.graph.num_items) if [user, other] not in rows]
        losses.append(scores[user, [item, *negatives]].logsumexp(0) - scores[user, item])
    expected = sum(losses) / len(rows) + 0.1 / 2 * sum(value.square().sum() for value in model.parameters())
    got = sum(model.loss(torch.arange(len(rows))).values())
    assert_close(got, expected)
    gradients = (torch.autograd.grad(loss, list(model.parameters())) for loss in (got, expected))
    assert_close(*gradients, atol=1e-6, rtol=1e-5)


def test_a_known_history_scores_as_its_user_does(tiny, fit):
    model = built(KGCN, tiny, dim=4)
    history = torch.from_numpy(tiny.items.indices(["a", "b"]))
    assert_close(model.predictor.score_history(history), model.score_items(tiny.users.indices(["ann"])))
    with pytest.raises(KgzooError, match="history_users"):
        fit("KGCN", clubs(), epochs=1, **PLAIN).recommend(history=["i0"])


def test_an_item_with_only_triples_is_ranked_on_its_merits(fit):
    tables, new = given_splits(clubs()), [f"new{genre}" for genre in range(4)]
    facts = pd.DataFrame({"head": new, "relation": "genre", "tail": [f"g{genre}" for genre in range(4)]})
    items = [*tables["triples"]["head"], *new]
    tables |= {
        "triples": pd.concat([tables["triples"], facts]),
        "links": pd.DataFrame({"item": items, "entity": items}),
    }
    top = fit("KGCN", tables, dim=16, epochs=10).recommend(k=1, candidates=new)
    assert (top["item"].str[3:].astype(int) == top["user"].str[1:].astype(int) % 4).mean() >= 0.9


@pytest.mark.parametrize(
    "settings",
    [
        {"hops": 2, "neighbours": 2, "loss": "bce", "aggregator": "concat"},
        {"hops": 2, "neighbours": 2, "negatives_per_user": 8},
        {"loss": "bpr", "aggregator": "neighbor", "l2": 1e-3},
        {"negatives": 16, "negatives_per_user": 5, "trainer": {"precision": "bf16-mixed"}},
    ],
    ids=str,
)
def test_other_settings_learn_too(fit, settings):
    assert fit("KGNNLS", given_splits(clubs()), dim=16, epochs=10, **settings).metrics["test/auc"] > 0.85


def test_data_without_a_graph_still_trains(fit):
    assert fit("KGNNLS", {"interactions": clubs()["interactions"]}, dim=16, epochs=10).metrics["test/auc"] > 0.8


def test_the_hidden_label_comes_from_the_other_items(tiny):
    model = built(KGNNLS, tiny, label_neighbours=None, **PLAIN)
    ann, a = torch.from_numpy(tiny.users.indices(["ann"])), torch.from_numpy(tiny.items.indices(["a"]))
    genre, sequel = (
        model.network.convs[0].relation[tiny.relations.indices(["genre", "sequel"])]
        @ model.network.user_embeddings.weight[ann].T
    )
    # x averages the hidden a, the liked b and c. The sequel c is reset to 0.
    expected = (genre - sequel).sigmoid() * (0.5 + 1 + 0) / 3
    got = model.propagated_labels(model.graph, ann, a)
    assert_same_values_and_gradients(got, expected, list(model.parameters()))


def test_without_smoothness_it_is_kgcn(fit):
    tables = given_splits(clubs())
    assert_same_weights(fit("KGNNLS", tables, smoothness=0, epochs=2).model, fit("KGCN", tables, epochs=2).model)


def test_smoothness_moves_the_attention_to_the_relation_that_joins_liked_items(fit):
    """Users like a genre, and an item's colour is noise. Each item has one of both."""
    tables = given_splits(clubs())
    colours = [f"c{colour}" for colour in np.random.default_rng(0).integers(4, size=40)]
    tables["triples"] = pd.concat([tables["triples"], tables["triples"].assign(relation="colour", tail=colours)])

    def attention_on_genre(**settings):
        model = fit("KGNNLS", tables, dim=16, epochs=10, check_every=10, **settings).model
        relations = model.network.convs[0].relation[model.data.relations.indices(["genre", "colour"])]
        return float(
            (model.network.scaled(model.encode(model.graph).users) @ relations.T).detach().softmax(1)[:, 0].mean()
        )

    without = attention_on_genre(smoothness=0)
    assert attention_on_genre(smoothness=1, label_hops=2) > without + 0.1
    # One hop reaches attributes only, whose labels are all alike.
    assert attention_on_genre(smoothness=1, label_hops=1) < without + 0.05


@pytest.mark.parametrize("settings", [{"loss": "bce", "neighbours": 2}, {"neighbours": 2, "l2": 1e-3}, {}], ids=str)
def test_the_kernels_and_sparse_gradients_train_as_torch_does(fit, settings, monkeypatch):
    monkeypatch.setattr(kgcn, "_SPARSE_FROM", 0)
    monkeypatch.setattr(dispatch, "KERNELS", dict.fromkeys(dispatch.KERNELS, 0))
    sparse = []

    def weights(**trainer):
        spy = LambdaCallback(
            on_after_backward=lambda _, model: sparse.append(model.network.inputs.weight.grad.is_sparse)
        )
        trainer["callbacks"] = [spy]
        run = fit("KGCN", given_splits(clubs()), epochs=1, lr=1e-3, trainer=trainer, **PLAIN, **settings)
        return run.model.state_dict()

    with portable():
        expected = weights()
    assert_close(weights(gradient_clip_val=1e9), expected, atol=1e-4, rtol=0)
    assert not any(sparse)
    assert_close(weights(), expected, atol=1e-4, rtol=0)
    assert any(sparse) == ("neighbours" in settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"penalise": "all", "l2": 1e-6},
        {"history_users": True},
        {"trainer": {"accumulate_grad_batches": 2}},
        {"trainer": {"precision": "bf16-mixed"}},
    ],
    ids=str,
)
def test_a_sparse_gradient_adds_to_the_tables_other_ones(fit, settings, monkeypatch):
    def weights(sparse_from):
        monkeypatch.setattr(kgcn, "_SPARSE_FROM", sparse_from)
        return fit(
            "KGNNLS", given_splits(clubs()), epochs=1, lr=1e-3, neighbours=2, **PLAIN | settings
        ).model.state_dict()

    assert_close(weights(0), weights(2**30), atol=1e-4, rtol=0)
