"""A finished run, and the questions that it answers."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load as load_arrays

from kgzoo.checks import require_choice
from kgzoo.data import storage
from kgzoo.errors import KgzooError
from kgzoo.files import write_text
from kgzoo.predictors.base import Side
from kgzoo.predictors.saved import KINDS, load_predictor
from kgzoo.queries.explain import Explanations, QueryExplanations
from kgzoo.queries.export import export
from kgzoo.queries.predict import Predictions
from kgzoo.queries.reasons import Reasons
from kgzoo.queries.recommend import Recommendations
from kgzoo.runs.folder import ATTENTION, DETAILS, METRICS, RunFolder
from kgzoo.text import say

if TYPE_CHECKING:
    import pandas as pd

Ids = str | int | Iterable[str | int]
_QUERY_OF = {"recommendation": "recommend", "link": "predict"}


def load(folder: str | PathLike) -> Run:
    """Open a run folder. It may have been moved, and its source data may be gone."""
    return Run(folder)


class Run:
    """A trained model with its names and graph. Parts are read when first needed, and the graph is propagated once."""

    def __init__(self, path: str | PathLike, model: Any = None) -> None:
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

    def test(self, data: Any = None, *, quiet: bool = False, **options: Any) -> dict[str, float]:
        """Evaluate on the test split again. A refitted run returns the figures of its held-out fit.

        Args:
            data: Another graph with the same relations, as `kgzoo.fit` takes it. Its test split is then predicted from
                its own training triples.
            quiet: Print no notes about that data.
            **options: The `--data.*` flags.
        """
        if data is not None or options:
            return import_module("kgzoo.runs.other_data").test_on(self, data, options, _silent if quiet else say)
        figures = {}
        if self.keeps_its_figures:
            figures = {name: value for name, value in self.metrics.items() if name.startswith("test/")}
        elif self._has_test_rows:
            if self.details.get("tested_later"):
                self.model.evaluator.f1_threshold = self.details["f1_threshold"]
            figures = {f"test/{name}": value for name, value in self.model.evaluate("test").items()}
        if not figures:
            raise KgzooError(f"This run's data has no test split. Its validation figures are in {self.path / METRICS}.")
        return figures

    @property
    def keeps_its_figures(self) -> bool:
        """Whether it has learned from the rows that its figures are about, and an update has brought no others."""
        return self.folder.manifest["refit"] and not (self.metrics.get("updated") and self._has_test_rows)

    def update(
        self, data: Any = None, out: str | PathLike | None = None, *, quiet: bool = False, **options: Any
    ) -> Run:
        """A new run that also knows these triples and their entities. Nothing is trained, and this run stays as it is.

        Args:
            data: More triples, as `kgzoo.fit` takes them.
            out: The run folder to make. By default a new one beside this.
            quiet: Print no notes.
            **options: The `--data.*` flags.
        """
        folder = Path(out) if out else RunFolder.new_under(self.path.parent, self.model_name.lower()).path
        return import_module("kgzoo.runs.other_data").update(self, data, options, folder, _silent if quiet else say)

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        history: Ids | None = None,
        candidates: Ids | None = None,
        exclude_known: bool | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """The best `k` items, as the columns user, rank, item and score, and name where items have display names.

        The column basis says whether a list comes from a history, from attributes or from the bestsellers. Only
        PathRanker has it when all come from histories.

        Args:
            users: Ids of users. By default all of them.
            k: Items for each user.
            history: The items of a new user, the latest last, in place of `users`. It may be empty.
            candidates: Only these items are ranked.
            exclude_known: Leave out what the data holds for the user, in any split, or what the history holds.
                By default it does, unless the data has repeats.
            attributes: Those of a new user, such as {"country": "France"}, with or without a history.
        """
        self.require_task("recommendation")
        return self._recommendations.table(
            _listed(users), _length(k), _listed(history), _listed(candidates), exclude_known, attributes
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
        side: Side = "tail",
        picture: str | PathLike | None = None,
    ) -> pd.DataFrame:
        """The strongest attention paths from a user to an item, or from a head to a tail.

        One row a path: rank, weight, path (as text) and steps (as data). It is empty if no path joins the two within
        the model's layers. `picture` is an SVG file to draw them in.

        A triple's table also has its score and triple_rank, as the answer for the missing `side`. Its `attrs` hold
        those two even when it is empty. PathRanker's has each reason in words, its share, and the score and item_rank.
        """
        ends, others = (
            ((user, item), (head, relation, tail)) if self.task == "recommendation" else ((head, tail), (user, item))
        )
        if any(end is None for end in ends) or any(other is not None for other in others):
            wanted = "a user and an item" if self.task == "recommendation" else "a head, a relation and a tail"
            raise KgzooError(f"To explain a {self.model_name} run, give {wanted}.")
        if picture is not None and Path(picture).suffix.lower() != ".svg":
            raise KgzooError(f"The picture is an SVG file, so its name must end in .svg, unlike {picture}.")
        require_choice(Side, side=side)
        if relation is None:
            table = self._between(*ends, _length(k))
        else:
            table = self._explain_triple(head, relation, tail, side, _length(k))
        if picture is not None:
            from kgzoo.tracking.picture import paths_svg

            write_text(Path(picture), paths_svg(table["steps"].tolist()))
        return table

    @property
    def can_explain(self) -> bool:
        return self._walks or self._gives_reasons or self._attention is not None

    def attention_by_relation(self) -> pd.DataFrame:
        """For each relation and direction: its edges, their mean attention, and its lift over an equal share."""
        if self._gives_reasons:
            return self._reasons.by_relation()
        return (QueryExplanations(self.data, self.predictor) if self._walks else self._explanations).by_relation()

    def export(self, to: str | PathLike) -> str:
        """Write the embeddings and their names into a folder. Returns a sentence on how they give the scores."""
        return export(self.model_name, self.data, self.predictor, Path(to).expanduser())

    def require_task(self, task: str) -> None:
        if task != self.task:
            raise KgzooError(f"A {self.model_name} run answers `{_QUERY_OF[self.task]}`, not `{_QUERY_OF[task]}`.")

    @property
    def _has_test_rows(self) -> bool:
        rows = self.data.splits.test
        return bool(len(self.data.of_targets(rows) if self.task == "link" else rows))

    @property
    def _walks(self) -> bool:
        """Whether its paths depend on the query."""
        return self.task == "link" and hasattr(self.predictor, "hops")

    @property
    def _gives_reasons(self) -> bool:
        return self.task == "recommendation" and hasattr(self._saved_predictor, "reasons")

    @property
    def _reasons(self) -> Reasons:
        marks = self.folder.manifest["settings"].get("marks", ())
        return Reasons(self.data, self.predictor, "bought" if "quantity" in marks else "chose")

    def _between(self, start: Any, end: Any, k: int) -> pd.DataFrame:
        if self._gives_reasons:
            user, item, known = (
                self.data.users.indices([start]),
                self.data.items.indices([end]),
                self._recommendations.known(),
            )
            return self._reasons.of_pair(int(user[0]), int(item[0]), known.lookup(user)[1] if known else user[:0], k)
        if self._walks:
            raise KgzooError(f"A {self.model_name} follows other paths for each relation, so give the relation too.")
        return self._explanations.between(start, end, k)

    def _explain_triple(self, head: Any, relation: Any, tail: Any, side: Side, k: int) -> pd.DataFrame:
        triple = np.insert(self.data.entities.indices([head, tail]), 1, self.data.relations.indices([relation]))
        predictor, missing = self.predictor, 2 if side == "tail" else 0
        if self._walks:  # A known triple's own edge would explain nothing.
            predictor = predictor.without(triple[None])
            table = QueryExplanations(self.data, predictor).of_triple(triple, missing, k)
        else:
            table = self._explanations.between(head, tail, k)
        standing = dict(
            zip(("score", "triple_rank"), self._predictions.standing(triple, missing, predictor), strict=True)
        )
        table = table.assign(**standing)
        table.attrs.update(standing)
        return table

    @cached_property
    def _saved_predictor(self) -> Any:
        file = next(filter(self.folder.has, KINDS), None)
        return file and load_predictor(file, load_arrays(self.folder.read(file)), self.data)

    def _item_predictor(self, for_histories: bool) -> Any:
        if not for_histories or self.predictor.takes_histories:
            return self.predictor
        if not self.model.predictor.takes_histories:
            raise KgzooError(
                f"This {self.model_name} cannot serve a user it was not trained on. PathRanker and EASE can, and so "
                "can KGAT and KGCN with their defaults: history_users, and in KGAT also the interactions and its own "
                "attention."
            )
        return self.model.predictor

    @cached_property
    def _attention(self) -> dict[str, Any] | None:
        return load_arrays(self.folder.read(ATTENTION)) if self.folder.has(ATTENTION) else self.model.attention()

    @cached_property
    def _recommendations(self) -> Recommendations:
        return Recommendations(self.data, self._item_predictor)

    @cached_property
    def _predictions(self) -> Predictions:
        return Predictions(self.data, lambda: self.predictor)

    @cached_property
    def _explanations(self) -> Explanations:
        if self._attention is None:
            models = {
                "recommendation": "PathRanker, or KGAT with its layers and interactions",
                "link": "KBGAT with layers, or a PathPredictor whose scores are not overridden",
            }
            raise KgzooError(f"This {self.model_name} model has no attention paths to show. Fit {models[self.task]}.")
        return Explanations(self.data, self._attention)

    def __repr__(self) -> str:
        return f"Run({self.model_name}, {str(self.path)!r})"


def _silent(_note: str) -> None:
    pass


def _listed(ids: Ids | None) -> list[Any] | None:
    if ids is None:
        return None
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]


def _length(k: int) -> int:
    if not hasattr(k, "__index__") or k < 1:
        raise KgzooError(f"k must be a whole number of at least 1, not {k!r}.")
    return int(k)
