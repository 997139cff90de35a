"""The parts of a finished run, each read when it is first needed."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors.numpy import load as load_arrays

from kgzoo.data import storage
from kgzoo.errors import KgzooError
from kgzoo.predictors.calibration import Calibration
from kgzoo.predictors.saved import KINDS, NEW_USERS, load_predictor
from kgzoo.runs.folder import ATTENTION, DETAILS, METRICS, WEIGHTS, RunFolder

if TYPE_CHECKING:
    import pandas as pd

_QUERY_OF = {"recommendation": "recommend", "link": "predict"}


class SavedRun:
    def __init__(self, path: str | PathLike, model: Any = None) -> None:
        self.folder = RunFolder(Path(path).expanduser().absolute()).or_best_trial()
        self.task: str = self.folder.manifest["task"]
        self.model_name: str = self.folder.manifest["model"]
        if model is not None:
            vars(self).update(model=model, data=model.data)

    @property
    def path(self) -> Path:
        return self.folder.path

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return self.folder.read_json(METRICS)

    @cached_property
    def details(self) -> dict[str, Any]:
        """The data's notes, the history of training and the figures by group, all of the held-out fit."""
        return json.loads(self.folder.read(DETAILS))

    @cached_property
    def data(self) -> Any:
        return storage.unpack(self.folder.read)

    def events(self) -> pd.DataFrame:
        """Every row of the interactions as it was read, with repeats and returns.

        The columns are user, item, positive and split, and those that the data has of time, quantity, rating, event
        and returned.
        """
        self.require_task("recommendation")
        if not self.folder.has(storage.EVENTS):
            raise KgzooError(f"{self.path} has kept only its distinct pairs, as runs of format 1 do. Fit it again.")
        return storage.read_table(self.folder.read(storage.EVENTS)).to_pandas()

    @cached_property
    def model(self) -> Any:
        """The LightningModule, on the CPU. Move it with `run.model.to(device)`."""
        return import_module("kgzoo.runs.saving").restore_model(self.folder, self.data)

    @property
    def predictor(self) -> Any:
        """What answers the queries: the saved predictor, or if its kind is not saved, the model's."""
        return self._saved_predictor or self.model.predictor

    @property
    def data_with_events(self) -> Any:
        if not self.folder.has(storage.EVENTS):
            return self.data
        return replace(self.data, events=storage.read_table(self.folder.read(storage.EVENTS)))

    @cached_property
    def calibration(self) -> Calibration | None:
        """A run from before there were probabilities has none saved, but it may still have its validation rows."""
        if "calibration" in self.details:
            return (saved := self.details["calibration"]) and Calibration(*saved)
        return self.model.evaluator.calibration(self.predictor) if len(self.data.splits.valid) else None

    def require_task(self, task: str) -> None:
        if task != self.task:
            raise KgzooError(f"This {self.model_name} run answers `{_QUERY_OF[self.task]}`, not `{_QUERY_OF[task]}`.")

    @cached_property
    def _saved_predictor(self) -> Any:
        file = next(filter(self.folder.has, KINDS), None)
        return file and self._load(file)

    @cached_property
    def _saved_with_new_users(self) -> Any:
        has_both = self._saved_predictor is not None and self.folder.has(NEW_USERS)
        return self._saved_predictor.with_new_users(self._load(NEW_USERS)) if has_both else None

    def _load(self, file: str) -> Any:
        return load_predictor(file, lambda name: load_arrays(self.folder.read(name)), WEIGHTS, self.data)

    @cached_property
    def _attention(self) -> dict[str, Any] | None:
        if self.folder.has(ATTENTION):
            return load_arrays(self.folder.read(ATTENTION))
        return self.model.attention() if self.folder.manifest.get("may_attend", True) else None
