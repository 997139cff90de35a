"""What every model promises. A new model needs a row in SETTINGS."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from torch.testing import assert_close

import kgzoo
from kgzoo import KGDataModule, models
from kgzoo.models import MODELS
from kgzoo.queries.predict import Predictions
from kgzoo.queries.recommend import Recommendations
from tests.graphs import assert_same_weights, clubs, given_splits

SMALL = {"dim": 16, "epochs": 10}
SETTINGS = {
    "KGAT": SMALL,
    "KGCN": SMALL,
    "KGNNLS": SMALL,
    "Popularity": {},
    "Bestsellers": {},
    "Favourites": {},
    "RP3beta": {},
    "EASE": {},
    "PathRanker": {"epochs": 4, "steps": 10, "vector_epochs": 5},
    "MF": SMALL,
    "LightGCN": SMALL,
    "CKE": SMALL | {"transr_batch_size": 64},
    "FM": SMALL,
    "NGCF": SMALL | {"layers": [16]},
    "RippleNet": SMALL | {"memories": 64, "batch_size": 64},
    "PathPredictor": {"epochs": 10, "embedding_width": 32, "embedding_training": {"lr": 0.05}},
    "DistMult": {"width": 32, "epochs": 30, "lr": 0.05},
    "RotatE": {"width": 32, "epochs": 30, "lr": 0.05},
    "KBGAT": {"width": 32, "epochs": 30, "lr": 0.05},
    "TransE": {"width": 32, "epochs": 30, "lr": 0.05},
    "ComplEx": {"width": 32, "epochs": 30, "lr": 0.05},
}
IMPERSONAL = {"Popularity", "Bestsellers", "Favourites"}
QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
PEOPLE, TOWNS = 48, 6


def towns():
    """Person p lives in, works in and was born in the town p mod 6. One of the three is held out for some people."""
    relations = ("lives_in", "works_in", "born_in")
    rows = [(f"p{p}", relation, f"t{p % TOWNS}") for p in range(PEOPLE) for relation in relations]
    triples = pd.DataFrame(rows, columns=["head", "relation", "tail"])
    valid, test = triples[0:48:4], triples[96::4]
    return {"train": triples.drop([*valid.index, *test.index]), "valid": valid, "test": test}


def one_club():
    """Everybody likes the same items, and each other item has one user."""
    tables = clubs()
    rows = tables["interactions"]
    tables["interactions"] = rows[rows["item"].str[1:].astype(int) % 4 == 0]
    tables = given_splits(tables)
    strays = rows.drop_duplicates("item")
    return tables | {"train": pd.concat([tables["train"], strays[strays["item"].str[1:].astype(int) % 4 > 0]])}


def planted(name):
    if MODELS[name][1] == "link":
        return towns()
    return one_club() if name in IMPERSONAL else given_splits(clubs())


def scores_of(predictor, data):
    if hasattr(data, "users"):
        return predictor.score_items(np.arange(len(data.users)))
    heads, relations, tails = data.splits.train.T.copy()
    return torch.cat([predictor.score("tail", heads, relations), predictor.score("head", relations, tails)])


def all_scores(model):
    return scores_of(model.predictor, model.data)


def scores_by_id(model):
    """What a few queries give each candidate, whatever the numbering."""
    if model.kind == "link":
        table = (
            Predictions(model.data, lambda: model.predictor)
            .answer(("p1", "works_in", None), 999, exclude_known=False)
            .table()
        )
        return table.set_index("tail")["score"].sort_index()
    table = (
        Recommendations(model.data, lambda _: model.predictor).answer(["u1", "u6"], 999, exclude_known=False).table()
    )
    return table.set_index(["user", "item"])["score"].sort_index()


def answers(run):
    return run.recommend(k=5) if run.task == "recommendation" else run.predict(head="p0", relation="lives_in")


def plainly_fitted(name, seed):
    torch.manual_seed(seed)
    model = getattr(models, name)(**SETTINGS[name] | ({"epochs": 2} if "epochs" in SETTINGS[name] else {}))
    Trainer(accelerator="cpu", devices=1).fit(model, KGDataModule(planted(name)))
    return model


@pytest.fixture(scope="module", params=MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def run(name, fit):
    return fit(name, planted(name), **SETTINGS[name])


def test_every_model_has_a_row():
    assert SETTINGS.keys() == MODELS.keys()


def test_it_learns_the_planted_answer(run):
    test = planted(run.model_name)["test"]
    if run.task == "link":
        best = [run.predict(head, relation, k=1, exclude_known=False)["tail"][0] for head, relation, _ in test.values]
        right = np.array(best) == test["tail"]
    else:
        top = run.recommend(test["user"], k=2)
        right = top["item"].str[1:].astype(int) % 4 == top["user"].str[1:].astype(int) % 4
    # Chance is below 0.25.
    assert right.mean() >= 0.9


def test_it_saves_and_loads_to_the_same_scores(run):
    loaded = kgzoo.load(run.path)
    assert_close(all_scores(loaded.model), all_scores(run.model), rtol=0, atol=0)
    assert_close(all_scores(pickle.loads(pickle.dumps(run.model))), all_scores(run.model), rtol=0, atol=0)
    pd.testing.assert_frame_equal(answers(loaded), answers(run))
    assert loaded.test() == {key: value for key, value in run.metrics.items() if key.startswith("test/")}


@pytest.mark.filterwarnings("ignore")
def test_a_plain_trainer_fits_it_and_a_seed_repeats_it(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, again, other = (plainly_fitted(name, seed) for seed in (1, 1, 2))
    assert first.schedule.finished
    assert_same_weights(first, again)
    assert_close(all_scores(first), all_scores(again), rtol=0, atol=0)
    has_random_start = any(True for _ in first.parameters())
    assert torch.equal(all_scores(first), all_scores(other)) != has_random_start


@pytest.mark.parametrize("name", [name for name, row in MODELS.items() if row[1] == "recommendation"], indirect=True)
def test_a_recommender_scores_pairs_as_it_scores_lists_and_reports_clicks(run):
    scores = all_scores(run.model)
    users, items = (torch.randint(size, (100,), generator=torch.Generator().manual_seed(0)) for size in scores.shape)
    assert_close(run.model.predictor.score_pairs(users.numpy(), items.numpy()), scores[users, items].numpy())
    assert run.metrics["test/auc"] > 0.8
    assert run.metrics["test/f1"] > 0.7


def test_its_predictor_outlasts_further_training_and_serves_threads(run):
    model = kgzoo.load(run.path).model
    predictor, expected = model.predictor, all_scores(run.model)
    for parameter in model.parameters():
        parameter.data.normal_()
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(lambda _: scores_of(predictor, model.data), range(8)):
            assert_close(scores, expected, rtol=0, atol=0)


def test_its_weights_follow_the_ids_into_data_that_is_numbered_otherwise(run):
    shuffled = {name: table.sample(frac=1, random_state=0) for name, table in planted(run.model_name).items()}
    moved = run.model.for_data(KGDataModule(shuffled))
    assert list(moved.data.entities) != list(run.data.entities)
    got, expected = scores_by_id(moved), scores_by_id(run.model)
    if run.model_name == "PathRanker":  # Rounding decides which of the faintest links are kept, so compare shares.
        got, expected = np.exp(got), np.exp(expected)
    pd.testing.assert_series_equal(got, expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_it_grows_to_new_ids_and_goes_on_training(run):
    tables = planted(run.model_name)
    new = [("newcomer", "visits", "t0")] if run.task == "link" else [("newcomer", "i0"), ("u0", "novelty")]
    tables["train"] = pd.concat([pd.DataFrame(new, columns=tables["train"].columns), tables["train"]])
    before, grown = scores_by_id(run.model), kgzoo.load(run.path).model.for_data(data := KGDataModule(tables))
    after = scores_by_id(grown)
    assert len(after) > len(before)
    assert after[before.index].corr(before) > 0.9
    Trainer(max_epochs=1, **QUIET).fit(grown, data)
    assert grown.schedule.finished and grown.training
    assert all(parameter.requires_grad for parameter in grown.parameters())
    pd.testing.assert_series_equal(scores_by_id(run.model), before)


@pytest.mark.filterwarnings("ignore")
def test_its_checkpoint_loads_alone_and_predicts_what_the_run_does(run):
    loaded = type(run.model).load_from_checkpoint(run.path / "last.ckpt")
    assert dict(loaded.hparams) == dict(run.model.hparams)
    assert SETTINGS[run.model_name].items() <= loaded.hparams.items()
    table = pd.concat(Trainer(**QUIET).predict(loaded, KGDataModule(planted(run.model_name))), ignore_index=True)
    expected = run.recommend() if run.task == "recommendation" else run.predict(table["head"][0], table["relation"][0])
    assert_close(table["score"][: len(expected)].to_numpy(), expected["score"].to_numpy(), atol=1e-4, rtol=0)
