from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning import Trainer
from torch.multiprocessing.reductions import StorageWeakRef

from kgzoo import KGDataModule, KgzooError, VectorRecommender
from kgzoo.training.stage import Stage
from tests.graphs import clubs


def stage(name, epochs, lr, **options):
    return Stage(name, None, epochs, lr, **options)


class Counter(VectorRecommender):
    """Its weight counts its epochs, and its validation figures are given."""

    rows, predictor = (0,), None

    def __init__(self, stages, figures):
        super().__init__(temperature=None)
        self.planned, self.figures, self.seen, self.monitor = stages, iter(figures), [], "figure"

    def build(self, graph):
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def stages(self):
        return [replace(each, objective=SimpleNamespace(batches=lambda *_: self.rows)) for each in self.planned]

    def make_evaluator(self, data):
        return SimpleNamespace(monitored=lambda *_: next(self.figures))

    def loss(self, rows):
        self.weight.data += 1
        self.seen.append((self.stage.name, int(self.weight), round(self.optimizers().param_groups[0]["lr"], 9)))
        return {"zero": self.weight * 0}


def fitted(model, data=None, **options):
    trainer = Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False, accelerator="cpu", **options)
    trainer.fit(model, KGDataModule(data or clubs()))
    return model


def test_each_stage_stops_early_and_hands_on_its_best_weights():
    stages = [stage("first", 9, 0.1, patience=2), stage("second", 9, 0.2, patience=1)]
    model = fitted(Counter(stages, [1, 3, 2, 2, 0.5, 0.1]))
    assert model.seen == [*[("first", n, 0.1) for n in (1, 2, 3, 4)], ("second", 3, 0.2), ("second", 4, 0.2)]
    assert int(model.weight) == 3
    assert model.schedule.best_epochs == [2, 1]


def test_a_cap_on_the_epochs_shortens_every_stage():
    stages = [stage("first", 20, 0.1, check_every=0), stage("second", 20, 1.0, lr_decay=True, check_every=50)]
    model = fitted(Counter(stages, [1]), max_epochs=4)
    assert model.seen == [("first", 1, 0.1), ("first", 2, 0.1), ("second", 3, 1.0), ("second", 4, 0.5)]
    assert [("val/figure" in row) for row in model.schedule.history] == [False, False, False, True]


def test_a_model_refuses_other_training_data():
    model = fitted(Counter([stage("only", 1, 0.1)], [1]))
    with pytest.raises(KgzooError, match="other training data"):
        fitted(model, clubs(seed=1))


def test_an_epoch_logs_each_parts_mean_and_keeps_no_steps_loss():
    alive = []

    class Steps(Counter):
        rows = range(1, 9)

        def loss(self, batch):
            value = self.weight * 0 + batch
            alive.append(StorageWeakRef(value.untyped_storage()))
            assert all(earlier.expired() for earlier in alive[:-2])
            return {"odd" if batch % 2 else "even": value}

    model = Steps([stage("only", 1, 0.0, check_every=0)], [])
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    Trainer(accelerator="cpu", max_epochs=-1, **quiet).fit(model, KGDataModule(clubs()))
    (row,) = model.schedule.history
    assert [row[f"train/{name}"] for name in ("loss", "odd_loss", "even_loss")] == [4.5, 4, 5]
