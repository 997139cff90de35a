"""What counting alone scores on a model's data, evaluated exactly as the model is."""

from typing import Any

from kgzoo.models.frequency import Frequency
from kgzoo.models.popularity import Popularity
from kgzoo.runs.figures import inherit_f1_threshold, last_breakdown


def baseline_results(model: Any, held_out: Any, split: str | None) -> dict[str, Any] | None:
    """The baseline's name, figures and groups on `split`. None without a split, or if `model` is that baseline.

    It counts the rows that the model has learned from. `held_out` is the data that still has its validation rows.
    """
    baseline = Frequency() if model.kind == "link" else Popularity(model.cutoffs, kgat_ndcg=model.kgat_ndcg)
    if split is None or type(model) is type(baseline):
        return None
    baseline.attach(model.data).to(model.device)
    if held_out is not model.data:
        inherit_f1_threshold(baseline, Popularity().attach(held_out))
    figures, groups = baseline.evaluate(split), last_breakdown(baseline)["groups"]  # type: ignore[arg-type]
    return {"name": type(baseline).__name__, "figures": figures, "groups": groups}
