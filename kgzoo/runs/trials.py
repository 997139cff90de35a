"""The trials of a search, kept by Optuna in a file. None of them sees a test row."""

import csv
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState
from pytorch_lightning import Callback, Trainer
from sqlalchemy import URL

from kgzoo.data.dataset import Dataset
from kgzoo.errors import KgzooError
from kgzoo.files import atomic
from kgzoo.runs.config import FitConfig
from kgzoo.runs.trainers import new_trainer, usual_signals
from kgzoo.text import for_spreadsheet
from kgzoo.tracking.wandb_run import WandbRun
from kgzoo.training.datamodule import KGDataModule
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.seeding import seeded

STUDY, TABLE = "study.db", "trials.csv"
_RANDOM_TRIALS, _UNPRUNED_TRIALS = 6, 3


class Trials:
    """Trial 0 has the config's own settings, so a search never ends below them on validation data."""

    def __init__(
        self, config: FitConfig, data: Dataset, space: SearchSpace, folder: Path, logs: bool, say: Callable[[str], None]
    ) -> None:
        self.config, self.data, self.space, self.folder, self.logs, self.say = config, data, space, folder, logs, say
        self.seed, self.monitor = config.config.seed_everything, f"val/{config.new_model().monitor}"

    def run(self, count: int) -> tuple[int, dict[str, Any]]:
        """Go on until there are so many. Returns the best one's number and settings."""
        with self._study() as study:
            for trial in study.get_trials(states=[TrialState.RUNNING]):  # It was cut short, and is drawn again.
                study.tell(trial.number, state=TrialState.FAIL)
            while (number := len(self._done(study))) < count:
                study.sampler = optuna.samplers.TPESampler(
                    seed=(self.seed + number) % 2**32, n_startup_trials=_RANDOM_TRIALS
                )
                self._try(study, number, count)
                self._write_table(study)
            done = self._done(study)
        number = max(
            (n for n, each in enumerate(done) if each.state == TrialState.COMPLETE), key=lambda n: done[n].value
        )
        return number, done[number].params

    def _try(self, study: optuna.Study, number: int, count: int) -> None:
        trial, started = study.ask(), time.perf_counter()
        settings = {name: _suggested(trial, name, each) for name, each in self.space.items()} if number else {}
        figure, outcome = None, "complete"
        try:
            figure = self._validated(self.config.changed(settings), trial, number)
        except optuna.TrialPruned:
            outcome = "pruned"
        except KgzooError as error:
            if not number:
                raise
            outcome = f"failed: {error}"
        trial.set_user_attr("outcome", outcome)
        trial.set_user_attr("seconds", round(time.perf_counter() - started, 1))
        study.tell(trial, figure, state=TrialState.PRUNED if figure is None else TrialState.COMPLETE)
        shown = " ".join(
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in settings.items()
        )
        result = outcome if figure is None else f"{self.monitor} {figure:.4f}"
        self.say(
            f"Trial {number} ({number + 1}/{count}): {result}, best {study.best_value:.4f}. {shown or 'As given.'}"
        )

    def _validated(self, config: FitConfig, trial: optuna.Trial, number: int) -> float:
        with seeded(self.seed + 1):  # As a fit does, so that the best trial's fit repeats it.
            model = config.new_model()
        with seeded(self.seed):
            model.attach(self.data)
        options, failed = config.config, True
        tracker = WandbRun(options.wandb if self.logs else "disabled", options.wandb_project, config.saved, self.say)
        quiet: dict[str, Any] = {"enable_checkpointing": False, "enable_progress_bar": False}
        trainer = new_trainer(config, model.schedule, tracker, _Pruning(trial), **quiet)
        try:
            if tracker.mode != "disabled":
                (logs := self.folder / "trials" / f"{self.folder.resolve().name}-{number}").mkdir(
                    parents=True, exist_ok=True
                )
                tracker.start(logs, group=self.folder.resolve().name)
            with usual_signals(), seeded(self.seed):
                trainer.fit(model, KGDataModule(self.data))
            if model.schedule.stopped_in is not None:
                raise KgzooError(model.schedule.shortfall)
            figure, failed = model.evaluator.monitored(model.eval().predictor), False
            tracker.log_summary({self.monitor: figure})
        except optuna.TrialPruned:
            failed = False
            tracker.log_summary({"pruned": True})
            raise
        finally:
            tracker.finish(failed)
        return figure

    @contextmanager
    def _study(self) -> Iterator[optuna.Study]:
        address, level = URL.create("sqlite", database=str(self.folder / STUDY)), optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = optuna.storages.RDBStorage(address.render_as_string())
        try:
            pruner = optuna.pruners.MedianPruner(_UNPRUNED_TRIALS)
            yield optuna.create_study(
                storage=storage, study_name="kgzoo", direction="maximize", pruner=pruner, load_if_exists=True
            )
        finally:
            storage.remove_session()
            storage.engine.dispose()
            optuna.logging.set_verbosity(level)

    @staticmethod
    def _done(study: optuna.Study) -> list[Any]:
        return study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])

    def _write_table(self, study: optuna.Study) -> None:
        with atomic(self.folder / TABLE) as scratch, scratch.open("w", encoding="utf-8", newline="") as text:
            writer = csv.writer(text)
            writer.writerow(["trial", "outcome", self.monitor, "seconds", *self.space])
            for number, trial in enumerate(self._done(study)):
                figure, about = trial.value if trial.state == TrialState.COMPLETE else None, trial.user_attrs
                writer.writerow(
                    [
                        number,
                        for_spreadsheet(about["outcome"]),
                        figure,
                        about["seconds"],
                        *map(trial.params.get, self.space),
                    ]
                )


class _Pruning(Callback):
    """Stops a trial that lags behind the median of the earlier ones, once a third of its last stage has passed."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        schedule = model.schedule
        if schedule.index == len(schedule.stages) - 1 and schedule.best is not None:
            self.trial.report(schedule.best, done := schedule.epoch + 1)
            if schedule.length / 3 <= done < schedule.length and self.trial.should_prune():
                raise optuna.TrialPruned


def _suggested(trial: optuna.Trial, name: str, values: Any) -> Any:
    if not isinstance(values, Range):
        return trial.suggest_categorical(name, values)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return trial.suggest_int(name, values.low, values.high, log=True)
    return trial.suggest_float(name, *values, log=True)
