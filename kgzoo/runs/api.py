"""`kgzoo.fit` and `kgzoo.tune`: those two commands, from Python."""

from contextlib import nullcontext
from datetime import date
from importlib import import_module
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from kgzoo.data.loading import DataSource
from kgzoo.errors import KgzooError
from kgzoo.runs.classes import import_path
from kgzoo.runs.config import FitConfig
from kgzoo.runs.run import Run
from kgzoo.runs.trainers import without_lightning_chatter
from kgzoo.runs.training import Fit
from kgzoo.text import speaker
from kgzoo.training.model import Model


def fit(
    model: str | type | Model | None = None,
    data: DataSource = None,
    out: str | PathLike | None = None,
    *,
    recipe: str | None = None,
    config: str | PathLike | None = None,
    resume: str | PathLike | None = None,
    seed_everything: int | None = None,
    refit: bool | None = None,
    wandb: Literal["offline", "online", "disabled"] | None = None,
    wandb_project: str | None = None,
    wandb_artifact: bool | None = None,
    data_options: dict[str, Any] | None = None,
    trainer: dict[str, Any] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train a model, test its best weights and write a run folder. An argument does what the flag of its name does.

    With several processes, only the first one returns a run. The others return `None`.

    Args:
        model: A model's name, its class, or a new instance, which then gets the trained weights. By default, the
            one that the data asks for.
        data: A catalogue name, a folder, a file, a DataFrame, or a dict of DataFrames by table name.
        data_options: The `--data.*` flags.
        trainer: The `--trainer.*` flags. Callbacks, loggers and strategies may be objects.
        quiet: Print neither notes nor progress, and silence Lightning until the call returns.
        **settings: The `--model.*` flags, such as `epochs=10`.
    """
    given = model if isinstance(model, Model) else None
    if given is not None:
        model, settings = type(given), _settings_of(given, settings)
    paths = {"resume": resume, "recipe": recipe, "config": config, "model": model, "out": out}
    tracking = {"wandb": wandb, "wandb_project": wandb_project, "wandb_artifact": wandb_artifact}
    others = tracking | {"seed_everything": seed_everything, "refit": refit, "trainer": trainer}
    flags, overrides, source = _as_flags(paths, data, data_options, settings, others, quiet)
    job = Fit(FitConfig(flags, overrides, source), speaker(quiet), source, given)
    with without_lightning_chatter() if quiet else nullcontext():
        return job()  # type: ignore[return-value]


def tune(
    model: str | type | None = None,
    data: DataSource = None,
    out: str | PathLike | None = None,
    *,
    trials: int | None = None,
    recipe: str | None = None,
    config: str | PathLike | None = None,
    resume: str | PathLike | None = None,
    seed_everything: int | None = None,
    refit: bool | None = None,
    wandb: Literal["offline", "online", "disabled"] | None = None,
    wandb_project: str | None = None,
    data_options: dict[str, Any] | None = None,
    trainer: dict[str, Any] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Search the model's `search_space` on validation data, and return the run of the best settings.

    The arguments are those of `fit`. Any of the `settings` stays fixed, and `trials.csv` in `out` lists the trials.

    Args:
        trials: How many to have in all, 30 by default. The first has the settings as they are given.
        wandb: If given, each trial is logged too.
    """
    if isinstance(model, Model):
        raise KgzooError("A search builds many models, so give the model's name or class, and its fixed settings.")
    paths = {"resume": resume, "recipe": recipe, "config": config, "model": model, "out": out}
    others = {"wandb": wandb, "wandb_project": wandb_project, "seed_everything": seed_everything, "refit": refit}
    flags, overrides, source = _as_flags(paths, data, data_options, settings, others | {"trainer": trainer}, quiet)
    with without_lightning_chatter():
        return import_module("kgzoo.runs.tuning").Search(flags, trials, speaker(quiet), overrides, source)()


def _as_flags(
    paths: dict[str, Any],
    data: DataSource,
    data_options: dict[str, Any] | None,
    settings: dict[str, Any],
    others: dict[str, Any],
    quiet: bool,
) -> tuple[list[str], dict[str, Any], Any]:
    """The arguments of a `FitConfig`."""
    paths = {name: import_path(value) if isinstance(value, type) else value for name, value in paths.items()}
    flags = [f"--{name}={fspath(value)}" for name, value in paths.items() if value is not None]
    by_name = isinstance(data, str | PathLike)
    options, settings = _plain(data_options or {}), _plain(settings)
    if tables := [name for name, value in options.items() if isinstance(value, pd.DataFrame)]:
        raise KgzooError(f"data_options takes paths. Pass a DataFrame as in data={{{tables[0]!r}: frame, ...}}.")
    if data is not None:
        options["source"] = fspath(data) if by_name else None  # type: ignore[arg-type]
    overrides = others | {
        "seed_everything": _plain(others["seed_everything"]),
        "model": {"init_args": settings} if settings else None,
        "data": options,
        "trainer": ({"enable_progress_bar": False} if quiet else {}) | (others["trainer"] or {}),
    }
    return (
        flags,
        {name: value for name, value in overrides.items() if value not in (None, {})},
        None if by_name else data,
    )


def _settings_of(model: Model, others: dict[str, Any]) -> dict[str, Any]:
    """The arguments that build the model again. `hparams` also has those that its class passes on to its base."""
    name = type(model).__name__
    if others:
        raise KgzooError(f"This {name} is already set up, so give {', '.join(others)} to its constructor.")
    if model.data is not None:
        raise KgzooError(f"This {name} has weights already, which may have seen the held-out rows. Pass a new one.")
    accepted = FitConfig([f"--model={import_path(type(model))}"]).config.model.get("init_args", {})
    return {setting: value for setting, value in model.hparams.items() if setting in accepted}


def _plain(value: Any) -> Any:
    """Paths, dates and NumPy's numbers as the plain values that a config holds."""
    if isinstance(value, dict):
        return {name: _plain(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, date | np.datetime64):
        return str(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return fspath(value) if isinstance(value, Path) else value
