"""A run with more data, as a new run. The old one never changes."""

import secrets
import shutil
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import yaml
from pytorch_lightning import Trainer

from kgzoo.checks import require_positive
from kgzoo.data import loading
from kgzoo.data.dataset import Dataset
from kgzoo.data.joining.triples import joined, with_relations_of
from kgzoo.data.wording import count
from kgzoo.errors import KgzooError
from kgzoo.runs.folder import CONFIG, DETAILS, METRICS, MODEL, RunFolder
from kgzoo.runs.report import Report
from kgzoo.runs.saving import about_model, save_model
from kgzoo.runs.trainers import usual_signals, without_lightning_chatter
from kgzoo.text import speaker
from kgzoo.tracking.progress import StageProgress
from kgzoo.training.datamodule import KGDataModule
from kgzoo.training.model import Model
from kgzoo.training.seeding import seeded


def update(run: Any, source: Any, options: dict[str, Any], out: Path, epochs: int | None, quiet: bool) -> Any:
    """Write the new run into `out`, and return it. The folder appears whole or not at all."""
    folder, say, earlier = RunFolder(out), speaker(quiet), run.model
    if folder.path.resolve().is_relative_to(run.path.resolve()):
        raise KgzooError(f"{out} lies in the run that is updated, which never changes. Choose another --out.")
    folder.require_unused()
    require_positive(epochs=epochs)
    if epochs is not None and earlier.stage.objective is None:
        raise KgzooError(f"{run.model_name} is solved and not trained, so leave out epochs.")
    started, config = time.perf_counter(), yaml.safe_load(run.folder.existing(CONFIG).read_bytes())
    data = _joined(run, source, options, config)
    for note in data.notes:
        say(note)
    with seeded(config["seed_everything"]):
        model = earlier.for_data(data)
        if epochs or not model.updates_without_training:
            with without_lightning_chatter() if quiet else nullcontext():
                _train(model.go_on(earlier, epochs), quiet)
            data.notes.append(f"The model went on from its weights for {count(model.stage.epochs, 'epoch')}.")
        else:
            data.notes.append("The model needed no training.")
    say(data.notes[-1])
    _write(run, model.eval(), folder, say, started)
    return type(run)(folder.path, model)


def _joined(run: Any, source: Any, options: dict[str, Any], config: dict[str, Any]) -> Dataset:
    if run.task == "recommendation":
        return loading.with_more_interactions(run.data_with_events, source, options, config["data"])
    more = loading.read_addition(source, **options)
    if run.model.updates_without_training:
        return joined(run.data, more)
    return replace(joined(with_relations_of(run.data, more), more), fitted=None)


def _train(model: Model, quiet: bool) -> None:
    trainer = Trainer(
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        devices=1,
        max_epochs=-1,
        logger=False,
        callbacks=[model.schedule, *[StageProgress()] * (not quiet)],
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=not quiet,
        num_sanity_val_steps=0,
    )
    with usual_signals():
        trainer.fit(model, KGDataModule(model.data))
    model.trainer = None


def _write(run: Any, model: Model, folder: RunFolder, say: Callable[[str], None], started: float) -> None:
    scratch = RunFolder(folder.path.parent / f".{folder.path.name}.{secrets.token_hex(4)}.part")
    try:
        scratch.model.mkdir(parents=True)
        save_model(model, scratch)
        shutil.copyfile(run.folder.existing(CONFIG), scratch.path / CONFIG)
        seconds = round(time.perf_counter() - started, 3)
        scratch.write_json(METRICS, run.metrics | {"updated": True, "update_seconds": seconds})
        details = {"notes": run.details["notes"] + model.data.notes, "calibration": run.calibration}
        scratch.write_json(f"{MODEL}/{DETAILS}", run.details | details)
        about = {name: run.folder.manifest[name] for name in ("task", "model", "refit")}
        about |= about_model(model) | {"settings": run.folder.manifest["settings"] | model.sized_settings()}
        report = Report(scratch, say, name=folder.path.resolve().name)
        report.write_figures(about)
        scratch.seal(about)
        report.add_predictions(type(run)(scratch.path, model))
        folder.require_unused()
        scratch.path.rename(folder.path)
    finally:
        shutil.rmtree(scratch.path, ignore_errors=True)
