"""Lightning's own callbacks, checkpoints and entry points work on the models."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch.utils.data import DataLoader

import kgzoo
from kgzoo import KGDataModule, KgzooError
from kgzoo.models import KGAT, MF, ComplEx
from tests.graphs import assert_same_weights, clubs, given_splits

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def trainer(tmp_path):
    def with_options(*callbacks, **options):
        options = {"logger": False, "enable_progress_bar": False, "max_epochs": -1} | options
        return Trainer(accelerator="cpu", default_root_dir=tmp_path, callbacks=list(callbacks), **options)

    torch.manual_seed(0)
    return with_options


@pytest.fixture(scope="module")
def graph():
    return KGDataModule("demo-graph")


@pytest.fixture(scope="module")
def shop():
    return KGDataModule(given_splits(clubs()))


def test_early_stopping_counts_validations_and_not_epochs(trainer, graph):
    model = ComplEx(width=8, epochs=30, check_every=3)
    trainer(EarlyStopping("val/mrr", mode="max", min_delta=1, patience=2)).fit(model, graph)
    assert ["val/mrr" in row for row in model.schedule.history] == [False, False, True] * 3


def test_model_checkpoint_saves_each_validation_under_its_own_figure(trainer, graph):
    model, saver = (
        ComplEx(width=8, epochs=6, check_every=2),
        ModelCheckpoint(monitor="val/mrr", mode="max", save_top_k=9),
    )
    trainer(saver).fit(model, graph)
    assert len(saver.best_k_models) == 3
    for path, figure in saver.best_k_models.items():
        assert ComplEx.load_from_checkpoint(path).evaluate("valid")["mrr"] == pytest.approx(float(figure))
    assert_same_weights(ComplEx.load_from_checkpoint(saver.best_model_path), model)


def test_checkpoints_of_each_stage_score_as_they_did_and_resume_to_the_same_weights(trainer, shop):
    settings, saver = {"warm_start_epochs": 2, "epochs": 4, "check_every": 2}, ModelCheckpoint(save_top_k=-1)
    saver.monitor = "val/ndcg@20"
    trainer(saver).fit(whole := KGAT(**settings), shop)
    assert len(saver.best_k_models) == 3
    first, *_ = figures = {path: float(figure) for path, figure in saver.best_k_models.items()}
    assert KGAT.load_from_checkpoint(first).evaluate("valid")["ndcg@20"] == pytest.approx(figures[first])
    for path in figures:
        trainer(enable_checkpointing=False).fit(resumed := KGAT(**settings), shop, ckpt_path=path)
        assert_same_weights(resumed, whole)


def test_the_logger_gets_the_settings_and_the_learning_rate(trainer, shop, tmp_path):
    logger = CSVLogger(tmp_path)
    trainer(LearningRateMonitor("epoch"), logger=logger).fit(MF(dim=4, epochs=2, lr=0.5), shop)
    assert {"dim": 4, "lr": 0.5, "patience": 15, "temperature": "auto"}.items() <= logger.experiment.hparams.items()
    rates = pd.read_csv(logger.experiment.metrics_file_path).filter(like="lr-").dropna()
    assert rates.to_numpy().ravel().tolist() == pytest.approx([0.5, 0.25])


def test_an_optimiser_of_ones_own_is_used_as_it_is(trainer, shop):
    class Frozen(MF):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.0)

    model = Frozen(epochs=2).attach(shop.dataset("recommendation"))
    before = model.network.embeddings.weight.clone()
    trainer().fit(model, shop)
    assert torch.equal(model.network.embeddings.weight, before)


def test_predict_takes_batches_of_ids(trainer, shop, graph):
    trainer().fit(recommender := MF(epochs=1), shop)
    first, second = trainer().predict(recommender, DataLoader(["u3", "u1", "u2"], batch_size=2))
    assert (list(first.user), list(second.user.unique())) == (["u3"] * 10 + ["u1"] * 10, ["u2"])
    trainer().fit(link := ComplEx(width=8, epochs=1), graph)
    head, tail = link.data.entities.ids_at(np.arange(2))
    (table,) = trainer().predict(link, DataLoader([(head, None, tail)], collate_fn=list))
    assert set(table["relation"]) <= set(link.data.relations) and set(table["head"]) == {head}


def test_fit_trains_the_instance_that_it_is_given(fit):
    model = KGAT(dim=8, layers=[4], epochs=2, cutoffs=[5])
    run = fit(model, clubs())
    assert run.model is model
    assert_same_weights(model, fit("KGAT", clubs(), dim=8, layers=[4], epochs=2, cutoffs=[5]).model)
    assert_same_weights(kgzoo.load(run.path).model, model)
    with pytest.raises(KgzooError, match="has weights already"):
        fit(model, clubs())
    with pytest.raises(KgzooError, match="give lr to its constructor"):
        fit(KGAT(), clubs(), lr=0.1)


def test_fitting_and_loading_leave_the_programs_random_numbers_alone(fit, trainer, shop):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    model = MF(epochs=2).attach(shop.dataset("recommendation"))
    before = states()
    trainer().fit(model, shop)
    for run in (fit("KGAT", clubs(), epochs=1), fit("KBGAT", "demo-graph", epochs=1, width=8)):
        loaded = kgzoo.load(run.path)
        assert loaded.test() and loaded.predictor
    assert states() == before
