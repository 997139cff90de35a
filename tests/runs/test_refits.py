"""Which rows the figures and the saved model have learned from."""

import json

import pandas as pd
import pytest
from pytorch_lightning import Callback

import kgzoo
from kgzoo.cli.main import main
from kgzoo.runs import checkpoints
from tests.data.support import orders, pairs
from tests.graphs import assert_same_weights, clubs, given_splits, write_tables

CUTS = {"valid_from": pd.Timestamp("2023-09-01").date(), "test_from": "2023-11-01"}
NOTHING_HELD_OUT = {"valid_fraction": 0, "test_fraction": 0}


def trained_on(run):
    return pairs(run.data, run.data.splits.train)


def as_pairs(*frames):
    return set(map(tuple, pd.concat(frames)[["user", "item"]].values))


def figures(run, split):
    return {name: value for name, value in run.metrics.items() if name.startswith(split)}


@pytest.mark.parametrize("source", [clubs()["interactions"], orders()], ids=["undated", "dated"])
def test_by_default_the_run_answers_from_all_rows_with_the_held_out_figures(fit, source):
    run, held_out = kgzoo.load(fit("EASE", source).path), fit("EASE", source, refit=False)
    assert trained_on(run) == as_pairs(source) > trained_on(held_out)
    assert run.test() == kgzoo.load(held_out.path).test() == figures(held_out, "test")
    whole = fit("EASE", source, penalty=float(held_out.model.fitted_penalty), data_options=NOTHING_HELD_OUT)
    pd.testing.assert_frame_equal(run.recommend(), whole.recommend(), atol=1e-5)


def test_a_graph_is_refitted_too(fit):
    assert [len(rows) for rows in fit("ComplEx", "demo-graph", epochs=1, width=8).data.splits] == [2990, 0, 0]


@pytest.mark.parametrize(
    ("given", "refit", "learned"),
    [
        (["train", "valid", "test"], None, ["train"]),
        (["train", "test"], None, ["train"]),
        (["train"], None, ["train"]),
        (["train", "valid", "test"], True, ["train", "valid", "test"]),
    ],
)
def test_rows_that_the_user_held_out_are_learned_only_on_request(fit, given, refit, learned):
    tables = given_splits(clubs())
    run = fit("Popularity", {name: tables[name] for name in given}, refit=refit)
    assert trained_on(run) == as_pairs(*(tables[name] for name in learned))


def decay(run):
    return {"half_life": "auto"} if "decay" in run.details["baseline"]["name"] else {}


@pytest.mark.parametrize("model", ["Popularity", "EASE"])
def test_test_figures_of_a_cut_by_date_use_all_that_came_before(fit, model):
    rows, settings = orders(), {"penalty": 20} if model == "EASE" else {}
    run = fit(model, rows, data_options=CUTS, **settings)
    before = rows.date < CUTS["test_from"]
    direct = fit(model, {"train": rows[before], "test": rows[~before]}, data_options={"valid_fraction": 0}, **settings)
    for name in ("ndcg@20", "recall@20", "users"):
        assert run.metrics[f"test/{name}"] == pytest.approx(direct.metrics[f"test/{name}"])
    if model == "EASE":
        alone, best = (
            fit(run.details["baseline"]["name"].split()[0], rows, data_options=CUTS, **decay(run)),
            run.details["baseline"],
        )
        assert {f"test/{name}": value for name, value in best["figures"].items()}.items() <= alone.metrics.items()


def test_the_test_period_changes_no_weight_and_no_validation_figure(fit):
    rows, other = orders(), orders(users=120, seed=1)
    changed = pd.concat([rows[rows.date < CUTS["test_from"]], other[other.date >= CUTS["test_from"]]])
    first, second = (fit("KGAT", source, epochs=3, refit=False, data_options=CUTS) for source in (rows, changed))
    assert_same_weights(first.model, second.model)
    assert figures(first, "val") == figures(second, "val")
    assert figures(first, "test") != figures(second, "test")


@pytest.mark.parametrize("fits_begun", [1, 2, 3])
@pytest.mark.parametrize("epoch", [0, 1])
def test_a_cut_by_date_resumes_in_each_of_its_three_fits(fit, monkeypatch, tmp_path, fits_begun, epoch):
    class Crash(Callback):
        begun = 0

        def on_train_start(self, *_):
            self.begun += 1

        def on_train_batch_end(self, trainer, *_):
            if (self.begun, trainer.current_epoch) == (fits_begun, epoch):
                raise MemoryError

    monkeypatch.setattr(checkpoints, "_TRAINING_PER_SAVING", 0)
    source, settings = write_tables(tmp_path / "data", {"orders": orders()}), {"epochs": 3, "check_every": 3}
    with pytest.raises(MemoryError):
        fit("KGAT", source, tmp_path / "run", trainer={"callbacks": [Crash()]}, data_options=CUTS, **settings)
    resumed, whole = fit(resume=tmp_path / "run"), fit("KGAT", source, data_options=CUTS, **settings)
    assert_same_weights(resumed.model, whole.model)
    assert (resumed.test(), resumed.details) == (whole.test(), whole.details)


def test_a_run_keeps_every_row_and_serves_a_user_with_none(tmp_path, capsys):
    rows = orders().assign(quantity=lambda rows: 2 - 3 * (rows.index % 50 == 0), event="buy")
    rows.loc[:2, "user"] = "NULL"
    source, out = write_tables(tmp_path / "data", {"orders": rows}), str(tmp_path / "run")
    flags = ["--model=Popularity", "--wandb=disabled", f"--data.source={source}", '--data.skip_ids=["NULL"]']
    assert main(["fit", *flags, "--out", out]) == main(["fit", f"--config={out}/config.yaml", f"--out={out}2"]) == 0
    kept = kgzoo.load(f"{out}2").events()
    assert kept[["user", "item", "time", "quantity", "event"]].values.tolist() == rows[3:].values.tolist()
    assert list(kept.returned) == list(kept.positive.isna()) == list(rows.quantity[3:] < 0)
    capsys.readouterr()
    assert main(["recommend", out, "--new-user", "-k1", "--format=json"]) == 0
    bought = rows[3:].query("quantity > 0")
    ages = (rows.date.max() - bought.groupby(["item", "user"]).date.max()) / (
        rows.date.max() - rows[3:].date.quantile(7 / 8)
    )
    sales = (0.25**ages).groupby("item").sum()
    (best,) = json.loads(capsys.readouterr().out)
    assert (best["item"], best["score"], best["basis"]) == (sales.idxmax(), pytest.approx(sales.max()), "bestsellers")
