"""A fit from start to end: read, train, test, refit, and write the run folder."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml
from pytorch_lightning import Trainer
from safetensors.torch import save as save_tensors

from kgzoo.allocator import collect_garbage
from kgzoo.data import storage
from kgzoo.data.dataset import Dataset
from kgzoo.data.reading import Reading
from kgzoo.data.row_blocks import BLOCK
from kgzoo.errors import DivergedError, KgzooError
from kgzoo.evaluation.base import ALONE, HeldOut, Processes
from kgzoo.files import write_bytes, write_text
from kgzoo.runs.checkpoints import LastCheckpoint, saved_progress
from kgzoo.runs.config import FitConfig
from kgzoo.runs.folder import (
    CHECKPOINT,
    CONFIG,
    DETAILS,
    MANIFEST,
    METRICS,
    MODEL,
    OUTCOMES,
    REPORT,
    STARTED,
    RunFolder,
)
from kgzoo.runs.outcomes import Outcomes
from kgzoo.runs.processes import alone_on, first_seed
from kgzoo.runs.report import Report
from kgzoo.runs.run import Run
from kgzoo.runs.saving import about_model, save_model
from kgzoo.runs.trainers import new_trainer, usual_signals
from kgzoo.tracking.wandb_run import WandbRun
from kgzoo.training.datamodule import KGDataModule
from kgzoo.training.model import Model
from kgzoo.training.seeding import seeded

_NEGLIGIBLE = 0.01


class Fit:
    """`say` is given each note.

    `source` replaces the config's data source, for data that a config cannot hold. `given` is an instance of the
    config's model. Each fit then starts from a copy of it, and it ends up with the weights that are saved.
    `reading` is the source, if it has been read already.
    """

    def __init__(
        self,
        config: FitConfig,
        say: Callable[[str], None],
        source: Any = None,
        given: Model | None = None,
        reading: Reading | None = None,
    ) -> None:
        self.given, self._reading = given, reading
        self.parsed, self.options, self.settings, self.say = config, config.config, config.saved, say
        self.source = self.options.data.source if source is None else source
        self.model_name = self.settings["model"]["class_path"].rpartition(".")[2]
        if self.options.resume and self.options.out and Path(self.options.out) != Path(self.options.resume):
            raise KgzooError("--resume continues a run in its own folder, so leave out --out.")
        path = self.options.resume or self.options.out
        runs = Path(self.options.trainer.default_root_dir or "", "runs")
        self.folder = RunFolder(path) if path else RunFolder.new_under(runs, self.model_name.lower())
        self.tracker = WandbRun(self.options.wandb, self.options.wandb_project, self.settings, say)
        self.report = Report(self.folder, say)
        self.progress: dict[str, Any] = {"seconds": 0.0}
        self.divergence: DivergedError | None = None
        self.is_first, self.processes = True, ALONE
        self.resume_from: Path | None = None

    def __call__(self) -> Run | None:
        """Returns the run in the first process, and None in the others."""
        if self.options.resume and self.folder.is_finished:
            self._require_as_finished()
            self.say(f"{self.folder.path} has already finished.")
            return Run(self.folder.path)
        model = self._new_model()
        strategy = new_trainer(self.parsed).strategy
        self.is_first, self.device = strategy.is_global_zero, strategy.root_device
        if self.is_first and not self.options.resume:
            self.folder.require_unused()
        self.reading = self._read(model)
        model.check_memory(self.reading.held_out)
        self._attach(model, self.reading.held_out)
        self._open_folder(model.data)
        with self._tracked():
            run = self._save(*self._train_and_measure(model))
        if self.divergence and run:
            raise KgzooError(f"{self.divergence} The best weights before that are saved in {self.folder.path}.")
        return run

    def _new_model(self) -> Model:
        with seeded(self.options.seed_everything + 1):  # Not `_attach`'s numbers, should a constructor draw weights.
            return self.parsed.new_model() if self.given is None else copy.deepcopy(self.given)

    def _attach(self, model: Model, data: Dataset) -> Model:
        with seeded(self.options.seed_everything):
            return model.attach(data)

    def _read(self, model: Model) -> Reading:
        self.reads_log = model.reads_log
        return self._reading or self.parsed.read(model, self.source)

    def _fixed(self, data: Dataset) -> dict[str, Any]:
        """What must be the same after a resume, and in all processes."""
        fixed = {name: self.settings[name] for name in ("model", "seed_everything", "refit")}
        digest = storage.digest(data, log=self.reads_log)
        return fixed | {"trainer.max_epochs": self.options.trainer.max_epochs, "data": digest}

    def _require_as_finished(self) -> None:
        """Nothing is trained again, so any other setting or data would be ignored."""
        if changed := self.parsed.changes_from(FitConfig([f"--resume={self.folder.path}"])):
            raise KgzooError(
                f"{self.folder.path} has already finished, so --resume cannot change {', '.join(changed)}. "
                f"Start a new run with --config {self.folder.path / CONFIG} in place of --resume."
            )
        in_memory = self.source is not self.options.data.source
        if self.folder.manifest["format"] == 1 or not (self.folder.path / STARTED).exists():
            if in_memory:
                raise KgzooError(f"{self.folder.path} has already finished, and takes no data. Use kgzoo.load.")
        elif in_memory or (self.source and Path(self.source).exists()):  # A finished run's source may be gone.
            self.folder.require_started_with(self._fixed(self._read(self._new_model()).held_out))

    def _open_folder(self, data: Dataset) -> None:
        fixed = self.fixed = self._fixed(data)
        if self.options.resume:
            self.folder.require_started_with(fixed)
            self.progress.update(saved_progress(self.folder) or {})
        if not self.is_first:
            return
        for note in (*data.notes, *self.parsed.notes):
            self.say(note)
        if self.options.resume:
            self.folder.tidy()
        else:
            self.folder.claim(fixed)
        write_text(self.folder.path / CONFIG, yaml.safe_dump(self.parsed.shareable, sort_keys=False))

    @contextmanager
    def _tracked(self) -> Iterator[None]:
        """Log to W&B meanwhile. A mistake that leaves nothing worth resuming also frees the folder for another try."""
        failed, mistaken = True, False
        try:
            if self.is_first:
                self.tracker.start(self.folder.path)
            yield
            failed = False
        except KgzooError:
            mistaken = self.is_first and not self.options.resume and not (self.folder.path / CHECKPOINT).exists()
            raise
        finally:
            self.tracker.finish(failed)
            if mistaken and not self.folder.is_finished:
                self.folder.release()

    def _train_and_measure(self, first: Model) -> tuple[Model, bool]:
        """The model to keep, and whether it is a refit, which has learned from rows that the figures are about."""
        checkpoint = self.folder.path / CHECKPOINT
        self.resume_from = checkpoint if self.options.resume and checkpoint.exists() else None
        # After a cut by date, the test period is predicted from all that came before it.
        tests_later = getattr(first.data, "is_cut_by_date", False) and all(map(len, first.data.splits))
        if "results" in self.progress:  # A later fit's checkpoints carry the earlier ones.
            first.load_state_dict(self.progress["results"]["weights"])
        else:
            self._train(first, self.tracker)
            schedule = first.schedule
            results = {"epochs": schedule.best_epochs, "batches": schedule.best_batches, "weights": first.state_dict()}
            notes = first.describe_choices()
            for note in notes if self.is_first else ():
                self.say(note)
            details = {"monitor": first.monitor, "notes": first.data.notes + notes, "history": schedule.history}
            self.progress["results"] = results | {"figures": {}, "details": details}
            self._measure(first, first, ("valid",) if tests_later else ("valid", "test"))
        model, results = first, self.progress["results"]
        if tests_later and "tested_weights" in results:
            model = self._repeating(first, ("valid",))
            model.load_state_dict(results["tested_weights"])
        elif tests_later:
            model = self._refitted(first, ("valid",), "Training again on all rows before the test period.") or first
            self._measure(model, first, ("test",))
            results["tested_weights"] = model.state_dict()
        refit = self.options.refit
        learned = self.reading.filled(("valid", "test") if refit else self.reading.own_splits * (refit is None))
        if not learned:
            return model, False
        for each in (first, model):
            each.free_graphs()
        _tidy_after(first)
        splits, same_figures = " and ".join(learned), "The run's figures stay those of the held-out fit."
        added = sum(len(getattr(first.data.splits, split)) for split in learned)
        if model.updates_without_training and added < _NEGLIGIBLE * len(first.data.splits.train):
            data = self.reading.learning_from(learned)
            if len(data.relations) == len(first.data.relations):  # A new relation needs training.
                if self.is_first:
                    self.say(f"Adding the {splits} rows, which are too few to train again for. {same_figures}")
                with seeded(self.options.seed_everything):
                    return model.for_data(data).eval(), True
        refitted = self._refitted(first, learned, f"Refitting with the {splits} rows too. {same_figures}")
        return refitted or model, refitted is not None

    def _save(self, model: Model, refit: bool) -> Run | None:
        if not self.is_first:
            return None
        results = self.progress["results"]
        figures = results["figures"] | {"fit_seconds": round(self.progress["seconds"], 3)}
        save_model(model, self.folder)
        if "outcomes" in results:
            write_bytes(self.folder.model / OUTCOMES, save_tensors(results["outcomes"]))
        self.folder.write_json(f"{MODEL}/{DETAILS}", results["details"])
        self.folder.write_json(METRICS, figures | ({"refit": True} if refit else {}))
        settings = self.settings["model"].get("init_args", {}) | self.settings["model"].get("dict_kwargs", {})
        settings |= model.sized_settings()
        about = {"task": model.kind, "model": self.model_name, "settings": settings, "refit": refit}
        about |= about_model(model)
        self.report.write_figures(about)
        self.folder.seal(about)
        if model.predictor.file is not None:  # The run reads that, and a large graph should not exist twice.
            model.free_graphs()
            _tidy_after(model)
        if self.given is not None:
            self._attach(self.given.keep_sizes(model), model.data).to(model.device, model.dtype)
            self.given.load_state_dict(model.state_dict())
            model = self.given.eval()
        run = Run(self.folder.path, model)
        self.tracker.log_results(self.report.add_predictions(run), run.path / REPORT)
        if self.options.wandb_artifact:
            self.tracker.log_model(run.path / name for name in (MANIFEST, CONFIG, METRICS, REPORT, MODEL))
        return run

    def _measure(self, model: Model, first: Model, splits: tuple[HeldOut, ...]) -> None:
        """Note the model's figures on these splits. `first` is the model that validation chose."""
        processes = self.processes if any(True for _ in model.parameters()) else ALONE
        if not self.is_first and processes is ALONE:
            return
        figures, details = self.progress["results"]["figures"], self.progress["results"]["details"]
        evaluator: Any = model.evaluator
        if model is not first:  # It has learned from the validation rows, so they cannot choose its threshold.
            threshold = first.evaluator.chosen_f1_threshold(first.predictor, processes)  # type: ignore[attr-defined]
            evaluator.f1_threshold = details["f1_threshold"] = threshold
        filled = [split for split in splits if len(getattr(model.data.splits, split))]
        evaluations = {split: evaluator.evaluate(model.predictor, split, processes) for split in filled}
        if "valid" in splits:
            calibration = evaluator.calibration(model.predictor, processes) if "valid" in filled else None
            details["calibration"] = calibration and list(calibration)
        if not self.is_first:
            return
        for split, evaluation in evaluations.items():
            figures |= evaluation.prefixed(split)
        if filled:
            outcomes = Outcomes.of(evaluations[filled[-1]], filled[-1], model.data, first.data)
            self.progress["results"]["outcomes"] = {
                name: torch.tensor(each) for name, each in outcomes.arrays().items()
            }
        if "test" in splits:
            details |= {"tested_later": model is not first} | self.report.held_out_details(model, first, evaluations)

    def _repeating(self, first: Model, learned: tuple[str, ...]) -> Model:
        """A new model for more rows, with the lengths of training and all else that validation chose for `first`."""
        model = self._attach(self._new_model().keep_sizes(first), self.reading.learning_from(learned))
        model.schedule.stop_after = self.progress["results"]["epochs"]
        model.schedule.last_batches = self.progress["results"].get("batches")
        model.adopt_choices(first)
        return model

    def _refitted(self, first: Model, learned: tuple[str, ...], note: str) -> Model | None:
        """That model, trained. None if it diverges, or an earlier one did."""
        if self.divergence:
            return None
        model = self._repeating(first, learned)
        if self.is_first:
            self.say(note)
        try:
            self._train(model)
        except DivergedError as error:
            self.divergence = DivergedError(f"The refit failed, so the run keeps the held-out model. {error}")
            return None
        return model

    def _train(self, model: Model, *callbacks: Any) -> None:
        # Only the first fit that a resumed command trains is the one that was cut short.
        resume_from, self.resume_from = self.resume_from, None
        closed_form = not any(True for _ in model.parameters())
        if closed_form and not self.is_first:  # It has no gradients to share.
            return
        last = LastCheckpoint(self.folder, self.progress, self.options.trainer.enable_checkpointing is not False)
        changes: dict[str, Any] = {"enable_checkpointing": True} | (alone_on(self.device) if closed_form else {})
        repeats = sum(model.schedule.stop_after) if model.schedule.stop_after else None
        # The schedule goes first, since the others read what it has recorded.
        trainer = new_trainer(self.parsed, model.schedule, *callbacks, last, repeats=repeats, **changes)
        try:
            self._take_first_seed(trainer, model)
            with usual_signals(), seeded(self.options.seed_everything):
                trainer.fit(model, KGDataModule(model.data), ckpt_path=resume_from, weights_only=True)
        except DivergedError as error:
            if not model.schedule.fall_back(model):
                raise
            self.divergence = error
        if model.schedule.stopped_in is not None:
            go_on = f", with --resume {self.folder.path}" if last.path.exists() else ""
            raise KgzooError(
                f"{model.schedule.shortfall} No run is saved. Raise --trainer.max_steps or --trainer.max_time, or "
                f"let the callback wait{go_on}. For a short fit use --trainer.max_epochs, which shortens all stages."
            )
        self.processes, model.trainer = Processes.of(trainer), None
        model.to(trainer.strategy.root_device).eval()

    def _take_first_seed(self, trainer: Trainer, model: Model) -> None:
        """Where each process has drawn a seed of its own, the others build their model again from the first's."""
        seed = first_seed(trainer, self.fixed, self.parsed.seed_is_drawn)
        if seed != self.options.seed_everything:
            self.options.seed_everything = self.fixed["seed_everything"] = seed
            self._attach(model, model.data)


def _tidy_after(model: Model) -> None:
    if len(model.data.splits.train) > BLOCK:
        collect_garbage()
