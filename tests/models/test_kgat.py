import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer

from kgzoo import KGDataModule, models
from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from kgzoo.models.kgat import KGAT
from kgzoo.nn import TransR
from kgzoo.nn.networks import Query
from tests.graphs import assert_same_weights, clubs, given_splits

OPTIONS = [
    {"attention": "end-to-end"},
    {"attention": "gat"},
    {"attention": "gcn"},
    {"graph": "interactions"},
    {"graph": "kg"},
    {"aggregator": "graphsage", "layers": [16, 16, 8], "dropout": 0.1},
    {"layers": []},
    {"loss": "bpr", "history_users": False, "attribute_items": False, "hide_targets": False},
    {"neighbours": 3},
    {"negatives": 8},
]


def own_club_share(table):
    return np.mean(table.user.str[1:].astype(int) % 4 == table.item.str[1:].astype(int) % 4)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_every_option_learns_the_clubs(fit, options):
    assert own_club_share(fit("KGAT", clubs(), epochs=8, **options).recommend(k=2)) > 0.9


def test_the_paper_recipe_runs_both_stages_and_both_losses(fit):
    run = fit(data=clubs(), recipe="kgat/ml-100k-paper", warm_start_epochs=3, epochs=2)
    history = run.details["history"]
    assert [row["stage"] for row in history] == ["warm start"] * 3 + ["train"] * 2
    assert ["train/transr_loss" in row for row in history] == [False] * 3 + [True] * 2
    assert run.metrics["test/kgat_ndcg@20"] >= run.metrics["test/ndcg@20"]


@pytest.mark.parametrize(("attention", "learns"), [("refreshed", False), ("end-to-end", True)])
def test_attention_gets_a_gradient_only_end_to_end(attention, learns):
    model = KGAT(attention=attention).attach(load(clubs(), task="recommendation"))
    model.on_train_epoch_start()
    model.loss(torch.arange(20))["ranking"].backward()
    assert (model.network.transr.projection.grad is not None) == learns


def test_refreshed_attention_reaches_the_propagation():
    model, rows = KGAT().attach(load(clubs(), task="recommendation")), torch.arange(20)
    model.on_train_epoch_start()
    before = model.loss(rows)["ranking"]
    model.network.transr.relation.data += 1
    assert model.loss(rows)["ranking"] == before
    model.forget()
    model.on_train_epoch_start()
    assert model.loss(rows)["ranking"] != before


def test_validation_the_next_epoch_and_explanations_share_one_attention(monkeypatch):
    model, calls = KGAT().attach(load(clubs(), task="recommendation")), []
    logits = TransR.attention_logits
    monkeypatch.setattr(TransR, "attention_logits", lambda *inputs: calls.append(1) or logits(*inputs))
    for steps in (1, 2):
        model.evaluate("valid")
        model.attention()
        model.on_train_epoch_start()
        assert len(calls) == steps
        model.training_step(lambda: model.loss(torch.arange(20)), 0)


def test_a_batch_sees_the_graph_without_its_own_interactions():
    tables = given_splits(clubs())
    model = KGAT(attention="end-to-end").attach(load(tables, task="recommendation"))
    rows, seen = torch.tensor([len(model.graph.interactions) - 1]), []
    model.register_forward_hook(lambda _model, _inputs, out: seen.append(out))
    model.loss(rows)
    without = KGAT().attach(load(tables | {"train": tables["train"][:-1]}, task="recommendation"))
    without.load_state_dict(model.state_dict())
    expected = without(without.graph, Query(model.graph.interactions[rows, 0], torch.arange(40)))
    torch.testing.assert_close(seen[0], expected)


def test_another_test_file_changes_no_weight_and_no_validation_figure(fit):
    tables = given_splits(clubs())
    other = pd.DataFrame([("stranger", "i1"), ("u0", "unheard of"), ("u1", "i2")], columns=["user", "item"])
    first, second = (fit("KGAT", tables | change, epochs=3) for change in ({}, {"test": other}))
    assert_same_weights(first.model, second.model)
    assert [item for item in first.metrics.items() if "val/" in item[0]] == [
        item for item in second.metrics.items() if "val/" in item[0]
    ]
    assert first.metrics["test/ndcg@20"] != second.metrics["test/ndcg@20"]


def test_a_history_alone_scores_as_the_trained_user_does(fit):
    model = fit("KGAT", clubs(), epochs=2).model
    history = model.graph.histories.select(torch.tensor([3])).sources
    torch.testing.assert_close(model.predictor.score_history(history), model.score_items(torch.tensor([3])))


def test_free_user_embeddings_cannot_serve_a_history(fit):
    with pytest.raises(KgzooError, match="history_users"):
        fit("KGAT", clubs(), epochs=1, history_users=False).recommend(history=["i1"])


def test_an_item_with_only_triples_is_ranked_on_its_merits(fit):
    tables = clubs() | {"items": pd.DataFrame({"id": [f"i{i}" for i in range(44)]})}
    tables["triples"] = clubs(items=44)["triples"]
    best = fit("KGAT", tables, epochs=10).recommend(k=4)
    new = best[best.item.isin(["i40", "i41", "i42", "i43"])]
    assert own_club_share(new) == 1
    assert len(new) > 40


@pytest.mark.parametrize("loss", ["softmax", "bpr", "bce"])
@pytest.mark.parametrize(
    "rows", ["u a", "u a, u b, v a, v b", "u a, v b, w c, " + ", ".join(f"x i{n}" for n in range(30))], ids=len
)
def test_tiny_and_lopsided_data_give_a_usable_run(fit, rows, loss):
    table = pd.DataFrame(map(str.split, rows.split(",")), columns=["user", "item"])
    run = fit("KGAT", {"interactions": table}, epochs=2, loss=loss)
    assert np.isfinite([row["train/loss"] for row in run.details["history"]]).all()
    assert len(run.recommend("u", k=1, exclude_known=False)) == 1


def test_huge_embeddings_give_a_finite_loss():
    model = KGAT(attention="end-to-end").attach(load(clubs(), task="recommendation"))
    model.network.inputs.weight.data *= 1e4
    loss = model.loss(torch.arange(50))["ranking"] + model.transr_loss()["transr"]
    loss.backward()
    assert loss.isfinite()
    assert model.network.inputs.weight.grad.isfinite().all()


def test_defaults_reach_their_figures_on_movielens(fit, real_data):
    figures = fit("KGAT", real_data("ml-100k-fixed")).metrics
    assert figures["val/ndcg@20"] >= 0.30
    assert figures["test/recall@20"] >= 0.40
    assert figures["test/ndcg@20"] >= 0.34


@pytest.mark.parametrize("name", ["KGAT", "KGCN"])
def test_a_user_whose_whole_history_is_hidden_gives_ordinary_gradients(name):
    model = getattr(models, name)().attach(load(clubs(), task="recommendation"))
    model.on_train_epoch_start()
    model.loss((model.graph.interactions[:, 0] < 9).nonzero().flatten())["ranking"].backward()
    assert max(value.grad.abs().max() for value in model.parameters() if value.grad is not None) < 100


@pytest.mark.parametrize("loss", ["softmax", "bce"])
def test_an_item_that_everyone_rejected_is_not_taken_for_a_new_one(fit, loss):
    tables = clubs(items=44)
    liked = tables["interactions"].query("item != 'i40'").assign(label=1)
    others = [(f"u{u}", f"i{(u + n) % 40}", 0) for u in range(48) for n in (1, 2, 3)]
    rejected = pd.DataFrame([(f"u{u}", "i40", 0) for u in range(0, 48, 4)] + others, columns=list(liked))
    run = fit("KGAT", tables | {"interactions": pd.concat([liked, rejected])}, loss=loss, epochs=15)
    own_club = [f"i{n}" for n in range(0, 44, 4)]
    best = run.recommend([f"u{u}" for u in range(0, 48, 4)], k=11, candidates=own_club, exclude_known=False)
    assert best.groupby("item").score.mean().idxmin() == "i40"


@pytest.mark.filterwarnings("ignore")
def test_a_plain_trainer_may_validate_first_and_fit_twice():
    model, data = KGAT(attention="end-to-end", epochs=3), KGDataModule(clubs())
    options = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    Trainer(**options).validate(model, data, verbose=False)
    for cap in (1, 3):
        Trainer(max_epochs=cap, **options).fit(model, data)
        assert len(model.schedule.history) == cap
