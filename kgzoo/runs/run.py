"""A finished run, and what can be done with it."""

from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from kgzoo.errors import KgzooError
from kgzoo.runs.asking import Asking
from kgzoo.runs.folder import METRICS, RunFolder
from kgzoo.text import speaker


def load(folder: str | PathLike) -> Run:
    """Open a run folder. It may have been moved, and its source data may be gone."""
    return Run(folder)


class Run(Asking):
    """A trained model with its names and graph. Parts are read when first needed, and the graph is propagated once."""

    def test(self, data: Any = None, *, quiet: bool = False, **options: Any) -> dict[str, float]:
        """Evaluate on the test split again. A refitted run returns the figures of its held-out fit.

        Args:
            data: Another graph with the same relations, as `kgzoo.fit` takes it. Its test split is then predicted from
                its own training triples.
            quiet: Print no notes about that data.
            **options: The `--data.*` flags.
        """
        if data is not None or options:
            return import_module("kgzoo.runs.other_data").test_on(self, data, options, speaker(quiet))
        figures = {}
        if self.keeps_its_figures:
            figures = {name: value for name, value in self.metrics.items() if name.startswith("test/")}
        elif self.has_test_rows:
            if self.details.get("tested_later"):
                self.model.evaluator.f1_threshold = self.details["f1_threshold"]
            figures = {f"test/{name}": value for name, value in self.model.evaluate("test").items()}
        if not figures:
            raise KgzooError(f"This run's data has no test split. Its validation figures are in {self.path / METRICS}.")
        return figures

    @property
    def keeps_its_figures(self) -> bool:
        """Whether it has learned from the rows that its figures are about, and an update has brought no others."""
        return self.folder.manifest["refit"] and not (self.metrics.get("updated") and self.has_test_rows)

    def update(
        self,
        data: Any = None,
        out: str | PathLike | None = None,
        *,
        epochs: int | None = None,
        quiet: bool = False,
        **options: Any,
    ) -> Run:
        """A new run that also knows this data. This run stays as it is.

        Args:
            data: More interactions, users, items or triples, as `kgzoo.fit` takes them.
            out: The run folder to make. By default a new one beside this.
            epochs: To go on training for. By default a sixth of the fit's, and none for a path model.
            quiet: Print no notes and no progress.
            **options: The `--data.*` flags. By default the rows are read as the fit read its own.
        """
        folder = Path(out) if out else RunFolder.new_under(self.folder.outer.parent, self.model_name.lower()).path
        return import_module("kgzoo.runs.updating").update(self, data, options, folder, epochs, quiet)

    @property
    def has_test_rows(self) -> bool:
        rows = self.data.splits.test
        return bool(len(self.data.of_targets(rows) if self.task == "link" else rows))

    def __repr__(self) -> str:
        return f"Run({self.model_name}, {str(self.path)!r})"
