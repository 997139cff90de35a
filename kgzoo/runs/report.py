"""Gathers a run's report. A part that fails is named on the page and in a note, and never costs the model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from kgzoo.data.summary import summarise
from kgzoo.evaluation.base import Evaluation, HeldOut
from kgzoo.files import write_text
from kgzoo.runs.baselines import baseline_results
from kgzoo.runs.folder import CONFIG, DETAILS, METRICS, MODEL, REPORT, RunFolder
from kgzoo.runs.samples import samples_of
from kgzoo.tracking.content import Content
from kgzoo.tracking.page import bare_page, report_page


class Report:
    """Written twice. The first page needs no query, so it is in place before the run counts as finished."""

    def __init__(self, folder: RunFolder, say: Callable[[str], None], name: str | None = None) -> None:
        self.folder, self.say, self.name = folder, say, name or folder.path.resolve().name
        self.faults: list[str] = []

    def held_out_details(self, model: Any, first: Any, evaluations: dict[HeldOut, Evaluation]) -> dict[str, Any]:
        """What the page needs from the held-out data, which a refitted run does not keep.

        `model` has the `evaluations`, and `first` is the model whose data still has its validation rows.
        """
        counts = {name: value for name, value in summarise(first.data).items() if isinstance(value, int)}
        split = next(reversed(evaluations), None)
        breakdown = {"split": split, "groups": evaluations[split].groups() if split else []}
        details = {"counts": counts, "breakdown": breakdown, "baseline": None}
        with self._part("The baseline"):
            details["baseline"] = split and baseline_results(model, first, split, evaluations[split])
        return details

    def write_figures(self, about: dict[str, Any]) -> None:
        """The page without the parts that ask the model. `about` is what the run is sealed with."""
        self.content = Content(
            name=self.name,
            model=about["model"],
            task=about["task"],
            refit=about["refit"],
            config=yaml.safe_load(self.folder.existing(CONFIG).read_bytes()),
            metrics=self.folder.read_json(METRICS),
            details=self.folder.read_json(f"{MODEL}/{DETAILS}"),
            faults=self.faults,
        )
        self._write()

    def add_predictions(self, run: Any) -> Content:
        self.content.samples = []
        with self._part("The sample predictions"):
            self.content.samples = samples_of(run)
        with self._part("Attention by relation"):
            if run.can_explain:
                rows = run.attention_by_relation().to_dict("records")
                self.content.attention = sorted(rows, key=lambda row: (-row["edges"], row["relation"]))
        self._write()
        return self.content

    def _write(self) -> None:
        page = None
        with self._part("The full page"):
            page = report_page(self.content)
        write_text(self.folder.path / REPORT, page or bare_page(self.content))

    @contextmanager
    def _part(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            fault = f"{name} could not be made for the report ({type(error).__name__}: {error})."
            if fault not in self.faults:
                self.faults.append(fault)
                self.say(f"{fault} The model is not affected.")
