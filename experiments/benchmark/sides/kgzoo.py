"""kgzoo's models, through its Python API."""

import math
import statistics
from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer

import kgzoo
from kgzoo import models
from kgzoo.data.loading import load
from kgzoo.runs.folder import RunFolder
from kgzoo.runs.saving import save_model

from .. import settings
from ..curves import Curve
from ..floors import FLOAT, adam_traffic, floor
from ..measure import Figures, clock, peak_megabytes, seconds
from .model_jobs import ModelJobs


def quiet_trainer(*callbacks: Callback, **options: Any) -> Trainer:
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(devices=1, callbacks=list(callbacks), **quiet, **options)


def _fit(model: Any, callback: Callback, **options: Any) -> None:
    trainer = quiet_trainer(callback, accelerator="cpu", max_epochs=-1, limit_val_batches=0, **options)
    trainer.fit(model, kgzoo.KGDataModule(model.data))
    model.trainer = None


class _EpochTimer(Callback):
    """Stops at the end of the epoch that uses up the budget."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.epochs: list[float] = []

    def on_train_epoch_start(self, *_: Any) -> None:
        self.start, self.step_starts = clock(), []

    def on_train_batch_start(self, *_: Any) -> None:
        self.step_starts.append(clock())

    def on_train_epoch_end(self, trainer: Trainer, _: Any) -> None:
        self.epochs.append(clock() - self.start)
        trainer.should_stop = sum(self.epochs) >= self.budget


class _CurveTaker(Callback):
    def __init__(self) -> None:
        self.curve = Curve()

    def on_train_epoch_start(self, *_: Any) -> None:
        self.start = clock()

    def on_train_epoch_end(self, _: Trainer, model: Any) -> None:
        self.curve.trained += clock() - self.start
        # The quick figure's sample is the whole split on these inputs.
        self.curve.add(model.evaluator.monitored(model.predictor))
        model.forget()  # Or the next epoch would get its attention from off the clock.


class Subject(ModelJobs):
    def read(self) -> Any:
        return load(self.job.folder)

    def time_epochs(self) -> tuple[Figures, Figures]:
        encoder = settings.WITHOUT_ENCODER if self.job.row.model == "KBGAT" else {}
        model, timer = self._built(**self._settings, **encoder, epochs=1000), _EpochTimer(self.job.budget)
        _fit(model, _EpochTimer(0), limit_train_batches=3)  # Loads the kernels.
        _fit(model, timer)
        # KGAT's steps on the TransR loss follow these.
        steps = math.ceil(len(model.data.splits.train) * (2 if model.kind == "link" else 1) / model.settings.batch_size)
        step = statistics.median(after - before for before, after in pairwise(timer.step_starts[:steps]))
        peak, least = peak_megabytes(), floor(traffic=adam_traffic(max(model.parameters(), key=torch.numel)))
        epoch = {"seconds": statistics.median(timer.epochs), "floor": least * len(timer.step_starts)}
        return {"seconds": step, "floor": least, "megabytes": peak}, epoch | {"megabytes": peak}

    def evaluation(self) -> Figures:
        model, test = self._model, self._model.data.splits.test

        def evaluate(rows: np.ndarray) -> None:
            model.forget()  # So that the pass over the graph is timed too.
            if model.kind == "link":
                for part in ("head", "tail"):
                    model.evaluator.ranks(model.predictor, "test", part, rows)
            else:
                model.evaluate("test")

        evaluate(test[:256])
        figures = {"seconds": seconds(partial(evaluate, test), self.job.budget, False), "megabytes": peak_megabytes()}
        given = ([0, 1], [1, 2]) if model.kind == "link" else ([0],)
        return figures | self._scoring_floor(sum(len(np.unique(test[:, columns], axis=0)) for columns in given))

    def query(self) -> Figures:
        return super().query() | self._scoring_floor(1)

    def asker(self) -> Callable[[], object]:
        self.save()
        run, asked = kgzoo.load(self.job.saved), settings.query(self.job.folder)
        ask = partial(run.recommend, asked["user"]) if "user" in asked else partial(run.predict, **asked)
        return partial(ask, k=settings.TOP)

    def save(self) -> Figures:
        """The part of a run folder that a query reads. A fit would also evaluate, which takes far longer."""
        if not (folder := RunFolder(self.job.saved)).is_finished:
            folder.model.mkdir(parents=True)
            save_model(self._model, folder)
            folder.seal(
                {"task": self._model.kind, "model": self.job.row.model, "settings": self._settings, "refit": False}
            )
        return {}

    def training(self) -> Figures:
        taker = _CurveTaker()
        _fit(self._built(), taker)
        return {"curve": taker.curve.points}

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return settings.ours(self.job.row.model, self.job.folder)

    @cached_property
    def _model(self) -> Any:
        return self._built(**self._settings).eval()

    def _built(self, **chosen: Any) -> Any:
        torch.manual_seed(0)
        return getattr(models, self.job.row.model)(**chosen).attach(self.read())

    def _scoring_floor(self, queries: int) -> Figures:
        """A dot product for each query and candidate, and one reading of the candidates."""
        data, chosen = self._model.data, self._settings
        width = chosen.get("width") or chosen["dim"] + sum(chosen.get("layers", []))
        numbers = width * len(data.entities if self._model.kind == "link" else data.items)
        return {"floor": floor(2 * queries * numbers, FLOAT * numbers)}
