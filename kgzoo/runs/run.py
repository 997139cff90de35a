"""A finished run, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kgzoo.data import storage
from kgzoo.errors import KgzooError
from kgzoo.files import write_text
from kgzoo.runs.explain import Explanations
from kgzoo.runs.export import export
from kgzoo.runs.figures import held_out_figures
from kgzoo.runs.folder import ATTENTION, DETAILS, METRICS, MODEL, NOT_DATA, VECTORS, RunFolder
from kgzoo.runs.predict import Predictions
from kgzoo.runs.recommend import Recommendations

if TYPE_CHECKING:
    import pandas as pd

Ids = str | int | Iterable[str | int]
_QUERY_OF = {"recommendation": "recommend", "link": "predict"}


def load(folder: str | PathLike) -> Run:
    """Open a run folder. It may have been moved, and its source data may be gone."""
    return Run(folder)


class Run:
    """A trained model with its names and graph. Parts are read when first needed, and the graph is propagated once.

    With `few_queries`, a query does without the model wherever loading it would cost more than it saves.
    """

    def __init__(self, path: str | PathLike, model: Any = None, few_queries: bool = False) -> None:
        self.few_queries = few_queries
        self.folder = RunFolder(Path(path).expanduser().absolute())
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
        self.folder.verify([DETAILS])
        return self.folder.read_json(f"{MODEL}/{DETAILS}")

    @cached_property
    def data(self) -> Any:
        self.folder.verify(self.folder.manifest["files"].keys() - NOT_DATA)
        return storage.restore(self.folder.model)

    def events(self) -> pd.DataFrame:
        """Every row of the interactions as it was read, with repeats and returns.

        The columns are user, item, positive and split, and those that the data has of time, quantity, rating, event
        and returned.
        """
        self.require_task("recommendation")
        if storage.EVENTS not in self.folder.manifest["files"]:
            raise KgzooError(f"{self.path} has kept only its distinct pairs, as runs of format 1 do. Fit it again.")
        self.folder.verify([storage.EVENTS])
        return storage.read_table(self.folder.model / storage.EVENTS).to_pandas()

    @cached_property
    def model(self) -> Any:
        """The LightningModule, on the CPU. Move it with `run.model.to(device)`."""
        return import_module("kgzoo.runs.saving").restore_model(self.folder, self.data)

    def test(self) -> dict[str, float]:
        """Evaluate on the test split again. A refitted run returns the figures of its held-out fit."""
        if self.folder.manifest["refit"]:
            figures = {name: value for name, value in self.metrics.items() if name.startswith("test/")}
        else:
            if self.details.get("tested_later"):
                self.model.f1_threshold = self.details["f1_threshold"]
            figures = held_out_figures(self.model, ("test",))
        if not figures:
            raise KgzooError(f"This run's data has no test split. Its validation figures are in {self.path / METRICS}.")
        return figures

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        history: Ids | None = None,
        candidates: Ids | None = None,
        exclude_known: bool = True,
    ) -> pd.DataFrame:
        """The best `k` items, as the columns user, rank, item and score, and name where items have display names.

        Args:
            users: Ids of users. By default all of them.
            k: Items for each user.
            history: The items of a new user, in place of `users`. With none, the most popular items are served.
            candidates: Only these items are ranked.
            exclude_known: Leave out what the data holds for the user, in any split, or what the history holds.
        """
        self.require_task("recommendation")
        return self._recommendations.table(
            _listed(users), _length(k), _listed(history), _listed(candidates), exclude_known
        )

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        k: int = 10,
        candidates: Ids | None = None,
        exclude_known: bool = True,
    ) -> pd.DataFrame:
        """The best `k` ways to fill the missing part, as the columns head, relation, tail, rank and score.

        Args:
            head: An entity. Give any two of `head`, `relation` and `tail`.
            relation: A relation.
            tail: An entity.
            k: Number of answers.
            candidates: Only these entities or relations are ranked.
            exclude_known: Leave out the triples that the data holds, in any split.
        """
        self.require_task("link")
        return self._predictions.table((head, relation, tail), _length(k), _listed(candidates), exclude_known)

    def explain(
        self,
        user: str | None = None,
        item: str | None = None,
        *,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        k: int = 3,
        picture: str | PathLike | None = None,
    ) -> pd.DataFrame:
        """The strongest attention paths from a user to an item, or from a head to a tail.

        One row a path: rank, weight, path (as text) and steps (as data). It is empty if no path joins the two within
        the model's layers. `picture` is an SVG file to draw them in.
        """
        ends, others = (
            ((user, item), (head, relation, tail)) if self.task == "recommendation" else ((head, tail), (user, item))
        )
        if any(end is None for end in ends) or any(other is not None for other in others):
            wanted = "a user and an item" if self.task == "recommendation" else "a head, a relation and a tail"
            raise KgzooError(f"To explain a {self.model_name} run, give {wanted}.")
        if picture is not None and Path(picture).suffix.lower() != ".svg":
            raise KgzooError(f"The picture is an SVG file, so its name must end in .svg, unlike {picture}.")
        if relation is not None:
            self.data.relations.indices([relation])
        table = self._explanations.between(*ends, _length(k))
        if picture is not None:
            from kgzoo.tracking.picture import paths_svg

            write_text(Path(picture), paths_svg(table["steps"].tolist()))
        return table

    @property
    def can_explain(self) -> bool:
        return ATTENTION in self.folder.manifest["files"] or getattr(self.model, "attention_depth", 0) > 0

    def attention_by_relation(self) -> pd.DataFrame:
        """For each relation and direction: its edges, their mean attention, and its lift over an equal share."""
        return self._explanations.by_relation()

    def export(self, to: str | PathLike) -> str:
        """Write the embeddings and their names into a folder. Returns a sentence on how they give the scores."""
        return export(self, Path(to).expanduser())

    @cached_property
    def vectors(self) -> dict[str, np.ndarray] | None:
        """The arrays `users` and `items`, if the model's score is their dot product."""
        return self.folder.arrays(VECTORS)

    def require_task(self, task: str) -> None:
        if task != self.task:
            raise KgzooError(f"A {self.model_name} run answers `{_QUERY_OF[self.task]}`, not `{_QUERY_OF[task]}`.")

    @cached_property
    def _recommendations(self) -> Recommendations:
        return Recommendations(self)

    @cached_property
    def _predictions(self) -> Predictions:
        return Predictions(self)

    @cached_property
    def _explanations(self) -> Explanations:
        if not self.can_explain:
            model = "KGAT, with its layers and interactions" if self.task == "recommendation" else "KBGAT with layers"
            raise KgzooError(f"This {self.model_name} model has no attention paths to show. Fit {model}.")
        return Explanations(self, self.folder.arrays(ATTENTION))

    def __repr__(self) -> str:
        return f"Run({self.model_name}, {str(self.path)!r})"


def _listed(ids: Ids | None) -> list[Any] | None:
    if ids is None:
        return None
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]


def _length(k: int) -> int:
    if not hasattr(k, "__index__") or k < 1:
        raise KgzooError(f"k must be a whole number of at least 1, not {k!r}.")
    return int(k)
