"""Fits that a limit or a callback stops: what is saved as finished is a trained model."""

import pandas as pd
import pytest
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping

import kgzoo
from kgzoo import KGDataModule, KgzooError, UntrainedWarning
from kgzoo.models.kbgat import KBGAT
from kgzoo.models.kgat import KGAT
from tests.graphs import assert_same_weights, clubs, given_splits, write_tables

QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
# An epoch has 4 steps, and in the last stage a step of TransR too.
WARM_KGAT = {"warm_start_epochs": 2, "epochs": 4}
# An epoch has 1 step.
PAPER_KBGAT = {"transe_epochs": 2, "encoder_epochs": 2, "epochs": 2, "width": 8, "batch_size": 10**6}


class Steps(Callback):
    """Notes the batches of each epoch of each Trainer, and asks for a stop from a given step on."""

    def __init__(self, stop_from=None):
        self.fits, self.stop_from, self.count = [], stop_from, 0

    def on_train_start(self, *_):
        self.fits.append([])

    def on_train_epoch_start(self, *_):
        self.fits[-1].append("")

    def on_train_batch_end(self, trainer, model, _loss, batch, _index):
        self.fits[-1][-1] += "t" if batch == model.stage.closing_loss else "r"
        self.count += 1
        if self.stop_from and self.count >= self.stop_from:
            trainer.should_stop = True


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_tables(tmp_path_factory.mktemp("source"), given_splits(clubs()))


@pytest.mark.parametrize(
    ("model", "settings", "limit", "message"),
    [
        ("KBGAT", PAPER_KBGAT, {"max_steps": 1}, "in the stage 'transe'"),
        ("KBGAT", PAPER_KBGAT, {"max_steps": 3}, "in the stage 'encoder'"),
        ("KBGAT", PAPER_KBGAT, {"max_steps": 4}, "first step of the stage 'decoder'"),
        ("KBGAT", PAPER_KBGAT, {"max_time": {"microseconds": 1}}, "in the stage 'transe'"),
        ("KBGAT", {"warm_start_epochs": 3, "width": 8}, {"max_steps": 1}, "in the stage 'warm start'"),
        ("KGAT", WARM_KGAT, {"callbacks": [Steps(stop_from=2)]}, "in the stage 'warm start'"),
        ("MF", {}, {"max_time": "00:00:00:00"}, "not trained"),
        ("EASE", {}, {"max_time": "00:00:00:00"}, "not trained"),
    ],
)
def test_a_stop_before_the_last_stage_saves_no_run(fit, source, tmp_path, model, settings, limit, message):
    with pytest.raises(KgzooError, match=message):
        fit(model, "demo-graph" if model == "KBGAT" else source, tmp_path, trainer=limit, **settings)
    assert not (tmp_path / "run.json").exists()


@pytest.mark.parametrize("steps", [4, 6, 7, 8])
def test_a_fit_that_was_stopped_too_early_goes_on_with_a_higher_limit(fit, source, tmp_path, steps):
    with pytest.raises(KgzooError, match="--resume"):
        fit("KGAT", source, tmp_path, trainer={"max_steps": steps}, **WARM_KGAT)
    with pytest.raises(KgzooError, match="--resume"):
        fit(resume=tmp_path)
    resumed = fit(resume=tmp_path, trainer={"max_steps": 1000})
    assert_same_weights(resumed.model, fit("KGAT", source, **WARM_KGAT).model)


def test_a_stop_in_the_last_stage_saves_a_model_with_true_figures(fit):
    run = fit("KBGAT", "demo-graph", refit=False, trainer={"max_steps": 5}, **PAPER_KBGAT)
    loaded = kgzoo.load(run.path)
    assert loaded.model.predictor.entities.norm(dim=1).min() > 0
    assert loaded.test()["test/mrr"] == pytest.approx(run.metrics["test/mrr"])


def test_a_plain_trainer_that_stops_early_warns_and_hands_on_what_it_has():
    model = KBGAT(**PAPER_KBGAT)
    with pytest.warns(UntrainedWarning, match="in the stage 'transe'"):
        Trainer(accelerator="cpu", max_steps=1, **QUIET).fit(model, KGDataModule("demo-graph"))
    assert model.predictor.entities.norm(dim=1).min() > 0


@pytest.mark.parametrize(
    ("limit", "stop_from", "epochs"),
    [
        ({"max_steps": 10}, None, ["rrrr", "rrrr", "rr"]),
        ({}, 11, ["rrrr", "rrrr", "rrr"]),
        ({"max_steps": 13}, None, ["rrrr", "rrrr", "rrrrt"]),
    ],
)
def test_a_refit_repeats_the_steps_of_a_fit_that_was_stopped(fit, limit, stop_from, epochs):
    steps, tables = Steps(stop_from), given_splits(clubs())
    tables["test"] = pd.concat([tables["test"], tables.pop("valid")])
    options = {"refit": True, "data_options": {"valid_fraction": 0.0}, "trainer": limit | {"callbacks": [steps]}}
    run = fit("KGAT", tables, **options, **WARM_KGAT)
    assert (steps.fits, run.metrics["refit"]) == ([epochs, epochs], True)


def test_a_refit_has_no_validation_for_a_callback_to_watch(fit, source):
    stop = EarlyStopping("val/ndcg@20", mode="max", min_delta=1, patience=2)
    run = fit("MF", source, refit=True, trainer={"callbacks": [stop]})
    assert (len(run.details["history"]), run.metrics["refit"]) == (3, True)


@pytest.mark.parametrize(("transr_steps", "epoch"), [(1, "rrt"), (3, "rrttt"), (None, "rrtt")])
def test_limiting_the_batches_keeps_kgats_transr_steps(source, transr_steps, epoch):
    steps, model = Steps(), KGAT(warm_start_epochs=1, epochs=2, transr_steps=transr_steps)
    trainer = Trainer(accelerator="cpu", max_epochs=-1, limit_train_batches=2, callbacks=steps, **QUIET)
    trainer.fit(model, KGDataModule(source))
    assert (steps.fits, trainer.limit_train_batches) == ([["rr", epoch, epoch]], 2)
    assert all("val/ndcg@20" in row for row in model.schedule.history)
