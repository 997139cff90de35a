"""A finished run on data that it was not fitted on: more triples, or another graph. The run itself never changes."""

import secrets
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kgzoo.data import loading
from kgzoo.data.dataset import Splits, TripleData
from kgzoo.data.joining import fitted_rows, joined, under_relations, were_fitted
from kgzoo.data.wording import count
from kgzoo.errors import KgzooError
from kgzoo.evaluation.links import LinkEvaluator
from kgzoo.runs.folder import CONFIG, DETAILS, METRICS, MODEL, RunFolder
from kgzoo.runs.report import Report
from kgzoo.runs.saving import save_model
from kgzoo.training.seeding import seeded

Say = Callable[[str], None]
_POOLED = "mrr", "hits@1", "hits@3", "hits@10"


def update(run: Any, source: Any, options: dict[str, Any], out: Path, say: Say) -> Any:
    """Write the run with more triples into `out`, and return it. The folder appears whole or not at all."""
    _require_paths(run, "take new triples without training")
    folder = RunFolder(out)
    if folder.path.resolve().is_relative_to(run.path.resolve()):
        raise KgzooError(f"{out} lies in the run that is updated, which never changes. Choose another --out.")
    folder.require_unused()
    data = joined(run.data, loading.read_addition(source, **options))
    for note in data.notes:
        say(note)
    model = _moved(run.model, data)

    scratch = RunFolder(folder.path.parent / f".{folder.path.name}.{secrets.token_hex(4)}.part")
    try:
        scratch.model.mkdir(parents=True)
        save_model(model, scratch)
        shutil.copyfile(run.folder.existing(CONFIG), scratch.path / CONFIG)
        scratch.write_json(METRICS, run.metrics | {"updated": True})
        scratch.write_json(f"{MODEL}/{DETAILS}", run.details | {"notes": run.details["notes"] + data.notes})
        about = {name: run.folder.manifest[name] for name in ("task", "model", "class", "refit")}
        about["settings"] = run.folder.manifest["settings"] | model.sized_settings()
        report = Report(scratch, say, name=folder.path.resolve().name)
        report.write_figures(about)
        scratch.seal(about)
        report.add_predictions(type(run)(scratch.path, model))
        folder.require_unused()
        scratch.path.rename(folder.path)
    finally:
        shutil.rmtree(scratch.path, ignore_errors=True)
    return type(run)(folder.path, model)


def test_on(run: Any, source: Any, options: dict[str, Any], say: Say) -> dict[str, float]:
    """The figures on another graph's test split, from that graph's own training triples."""
    _require_paths(run, "run on another graph")
    old = run.data
    targets = old.target_relations and {"target_relations": old.relations.ids_at(np.array(old.target_relations))}
    reading = loading.read(source, task="link", **(targets or {}) | options)
    given: Any = reading.learning_from(("valid",)) if reading.own_splits == ("valid",) else reading.held_out
    data, notes = under_relations(given, old.relations), list(reading.held_out.notes)
    # Two graphs may number their entities alike by chance. Shared triples show that an id means the same in both.
    shared = were_fitted(data, data.splits.train, old).sum()
    is_same_world = 2 * shared > min(len(data.splits.train), len(fitted_rows(old)))
    model = _moved(run.model, data, keep_embeddings=is_same_world)
    if is_same_world:
        data = _without_learned(data, old, notes)
    elif run.model.has_embeddings:
        notes.append("This graph shares few triples with the run's, so the paths score alone, without the embeddings.")
    for note in notes:
        say(note)
    if not len(data.of_targets(data.splits.test)):
        raise KgzooError("This data has no test triple that the run could be measured on. Add a test table.")
    figures = LinkEvaluator(data).evaluate(model.predictor, "test").prefixed("test")
    if len(data.of_targets(data.splits.valid)) and not is_same_world:
        figures |= _pooled(model, data, figures)
    return figures


def _require_paths(run: Any, task: str) -> None:
    if not getattr(run.model, "answers_new_entities", False):
        other = " PathPredictor can." if run.task == "link" else ""
        raise KgzooError(f"A {run.model_name} run cannot {task}.{other} Fit a new run on that data.")


def _moved(model: Any, data: TripleData, keep_embeddings: bool = True) -> Any:
    with seeded(0):
        moved = model.for_data(data).eval()
    if not keep_embeddings:
        moved.forget_entities()
    return moved


def _without_learned(data: TripleData, old: TripleData, notes: list[str]) -> TripleData:
    """The held-out triples that the run has trained on still filter the ranks, but are not asked."""
    train, *held_out = data.splits
    learned = [were_fitted(data, rows, old) for rows in held_out]
    if total := int(sum(map(np.sum, learned))):
        notes.append(f"Left out {count(total, 'held-out triple')} that the run has trained on.")
    known = np.concatenate([train, *(rows[flags] for rows, flags in zip(held_out, learned, strict=True))])
    return replace(data, splits=Splits(known, *(rows[~flags] for rows, flags in zip(held_out, learned, strict=True))))


def _pooled(model: Any, data: TripleData, figures: dict[str, float]) -> dict[str, float]:
    """Nothing was chosen on this graph's validation triples, so they can serve as test triples too."""
    swapped = replace(data, splits=Splits(data.splits.train, data.splits.test, data.splits.valid), negatives=None)
    asked = data.of_targets(data.splits.valid)
    others = LinkEvaluator(swapped).entity_figures(model.predictor, "test", asked)
    weights = figures["test/triples"], len(asked)
    pooled = {name: np.average([figures[f"test/{name}"], others[name]], weights=weights) for name in _POOLED}
    return {f"test/pooled_{name}": float(value) for name, value in pooled.items()}
