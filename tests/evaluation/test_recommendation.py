import math

import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer

from kgzoo import KGDataModule
from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from kgzoo.evaluation.recommendation import EvaluationSettings, RecommendationEvaluator
from kgzoo.models.kgat import KGAT
from kgzoo.models.popularity import Popularity
from kgzoo.predictors import vectors
from kgzoo.predictors.base import ItemPredictor
from kgzoo.predictors.counts import PopularityPredictor
from tests.data.support import table
from tests.graphs import clubs, given_splits
from tests.kernels import kernel_or_torch

# Popularity ranks a, b, c, d.
TRAIN = "u a, v a, w a, x a, v b, w b, x b, w c, x c, x d"


def popularity(valid, test, **settings):
    tables = {"train": TRAIN, "valid": valid, "test": test}
    frames = {n: pd.DataFrame(map(str.split, rows.split(",")), columns=["user", "item"]) for n, rows in tables.items()}
    return Popularity(**settings).attach(load(frames, task="recommendation"))


def test_validation_masks_train_and_testing_masks_both():
    model = popularity("u b", "u c", cutoffs=[1])
    assert model.evaluate("valid")["recall@1"] == model.evaluate("test")["recall@1"] == 1


def test_validation_does_not_mask_test_items():
    assert popularity("u c", "u b").evaluate("valid")["ndcg@20"] == pytest.approx(1 / math.log2(3))


def test_unseen_items_are_misses_and_the_figure_without_unseen_ids_stands_beside():
    figures = popularity("v c", "u b, u new, stranger d", cutoffs=[3]).evaluate("test")
    assert (figures["recall@3"], figures["seen_recall@3"]) == (0.25, 1)
    assert [figures[name] for name in ("users", "users_left_out", "new_users", "unseen_rows")] == [2, 3, 1, 2]


def test_a_new_user_gets_the_most_popular_items_that_they_lack():
    assert popularity("v c", "stranger b").evaluate("test")["ndcg@20"] == pytest.approx(1 / math.log2(3))
    assert popularity("stranger a", "stranger b").evaluate("test")["ndcg@20"] == 1


@pytest.mark.parametrize("name", ["EASE", "KGAT", "KGCN", "MF"])
def test_new_users_are_scored_on_what_a_run_serves_them(fit, name):
    tables = given_splits(clubs())
    history, wanted = ["i1", "i5"], [f"i{n}" for n in range(9, 40, 4)]
    tables["valid"] = pd.concat([tables["valid"], pd.DataFrame({"user": "late", "item": history})])
    tables["test"] = pd.DataFrame(
        [(user, item) for user in ("late", "new") for item in wanted], columns=["user", "item"]
    )
    run = fit(name, tables, cutoffs=[8], **({} if name == "EASE" else {"epochs": 5}))
    others = set(run.data.items) - set(history)
    late = run.recommend(history=[] if name == "MF" else history, k=8, candidates=others)
    hits = late.item.isin(wanted).sum() + run.recommend(history=[], k=8).item.isin(wanted).sum()
    assert run.metrics["test/recall@8"] == hits / 16 > 0


def test_a_known_user_with_no_training_row_is_served_the_most_popular_items(fit):
    rows = table(f"{TRAIN.replace(',', ' 1,')} 1, grump b 0", "user item label")
    served = fit("MF", rows, epochs=1, data_options={"valid_fraction": 0, "test_fraction": 0}).recommend("grump")
    assert (list(served.item), list(served.score)) == (["a", "c", "d"], [4, 2, 1])


def test_click_figures_never_count_an_unseen_row_as_right():
    strangers = ", ".join(f"s{n} a 1" for n in range(4))
    tables = {"train": table(TRAIN), "valid": table(f"u b 1, u d 0, {strangers}", "user item label")}
    tables["test"] = table("u c 0, v c 0, w new 1, y a 1", "user item label")
    figures = Popularity().attach(load(tables)).evaluate("valid")
    assert [figures[name] for name in ("f1", "auc", "seen_f1", "seen_auc")] == pytest.approx([1 / 3, 0.2, 1, 1])
    assert Popularity().attach(load(tables)).evaluate("test")["f1"] == 0


def test_a_split_of_only_unseen_rows_scores_zero():
    assert popularity("v c", "stranger new").evaluate("test")["ndcg@20"] == 0


def test_figures_do_not_depend_on_the_chunk_size():
    model = KGAT().attach(load(clubs(), task="recommendation"))
    whole = model.evaluate("test")
    model.predictor.users_at_once = 5
    assert model.evaluate("test") == pytest.approx(whole)
    pairs, predictor = model.data.splits.test.T, model.predictor
    torch.testing.assert_close(ItemPredictor.score_pairs(predictor, *pairs), predictor.score_pairs(*pairs))


def test_groups_add_up_to_the_whole():
    model = Popularity().attach(load("demo-films"))
    figures, by_group, *_ = model.evaluator.evaluate(model.predictor, "test")
    groups = by_group()
    assert len(groups) > 1
    assert sum(g["count"] * g["ndcg@20"] for g in groups) == pytest.approx(figures["users"] * figures["ndcg@20"])


def test_a_score_that_is_not_finite_is_an_error():
    model = popularity("u b", "u c")
    model.predictor.counts[0] = torch.nan
    with pytest.raises(KgzooError, match="not finite"):
        model.evaluate("test")


@pytest.mark.parametrize("cutoff", [5, 40])
@pytest.mark.parametrize("use_kernel", [False, True])
def test_ranking_in_blocks_gives_the_same_figures(monkeypatch, cutoff, use_kernel):
    model = KGAT(cutoffs=[cutoff]).attach(load(clubs(), task="recommendation"))
    whole = model.evaluate("test")
    monkeypatch.setattr(vectors, "_SCORES_A_BLOCK", 7 * 17)
    model.forget()
    model.predictor.users_at_once = 7
    with kernel_or_torch("top_k", use_kernel):
        assert model.evaluate("test") == pytest.approx(whole)


@pytest.mark.filterwarnings("ignore")
def test_other_held_out_rows_replace_the_kept_ones():
    model, trainer = popularity("u b", "u c", cutoffs=[1]), Trainer(accelerator="cpu", logger=False)
    for data, recall in ((model.data, 1), (popularity("u b", "u d").data, 0)):
        assert trainer.test(model, KGDataModule(data), verbose=False)[0]["test/recall@1"] == recall


def test_intervals_coverage_and_the_new_users_and_items_by_hand():
    def table(text):
        return pd.DataFrame([row.split() for row in text.split(", ")], columns=["user", "item"])

    tables = {
        "train": table("a x, b x, b y"),
        "test": table("a y, b z, c y, a z"),
        "items": pd.DataFrame({"item": list("xyzw")}),
    }
    data = load(tables, valid_fraction=0.0)
    predictor = PopularityPredictor(torch.from_numpy(data.popularity))
    figures = RecommendationEvaluator(data, EvaluationSettings([1])).evaluate(predictor, "test").figures
    # The lists are y for a, z for b and x for c.
    names = "recall@1", "known_user_recall@1", "new_user_recall@1", "new_item_recall@1", "coverage@1"
    assert [figures[name] for name in names] == [0.5, 0.75, 0, 0.5, 0.75]
    assert figures["ci95_recall@1"] == pytest.approx(1.96 * 0.5 / 3**0.5)
    assert figures["new_item_rows"] == 2
