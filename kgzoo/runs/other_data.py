"""A finished run, measured on a graph that it was not fitted on."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kgzoo.data import loading
from kgzoo.data.dataset import Splits, TripleData
from kgzoo.data.joining.triples import fitted_rows, under_relations, were_fitted
from kgzoo.data.wording import count
from kgzoo.errors import KgzooError
from kgzoo.evaluation.links import LinkEvaluator
from kgzoo.training.seeding import seeded

Say = Callable[[str], None]
_POOLED = "mrr", "hits@1", "hits@3", "hits@10"


def test_on(run: Any, source: Any, options: dict[str, Any], say: Say) -> dict[str, float]:
    """The figures on another graph's test split, from that graph's own training triples."""
    if not getattr(run.model, "answers_new_entities", False):
        other = " PathPredictor can." if run.task == "link" else ""
        raise KgzooError(f"This {run.model_name} run cannot run on another graph.{other} Fit a new run on that data.")
    old = run.data
    targets = old.target_relations and {"target_relations": old.relations.ids_at(np.array(old.target_relations))}
    reading = loading.read(source, task="link", **(targets or {}) | options)
    given: Any = reading.learning_from(("valid",)) if reading.own_splits == ("valid",) else reading.held_out
    data, notes = under_relations(given, old.relations), list(reading.held_out.notes)
    # Two graphs may number their entities alike by chance. Shared triples show that an id means the same in both.
    shared = were_fitted(data, data.splits.train, old).sum()
    is_same_world = 2 * shared > min(len(data.splits.train), len(fitted_rows(old)))
    with seeded(0):
        model = run.model.for_data(data).eval()
    if not is_same_world:
        model.forget_entities()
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
