"""A model's final figures, under the flat names of metrics.json."""

from typing import Any

SPLIT_PREFIXES = {"valid": "val", "test": "test"}


def held_out_figures(model: Any, splits: tuple[str, ...] = ("valid", "test")) -> dict[str, float]:
    return {
        f"{SPLIT_PREFIXES[split]}/{name}": value
        for split in splits
        if len(getattr(model.data.splits, split))
        for name, value in model.evaluate(split).items()
    }


def inherit_f1_threshold(model: Any, validated: Any) -> float:
    """A recommender that has learned from the validation rows takes the threshold of one that has not."""
    model.f1_threshold = validated.chosen_f1_threshold()
    return model.f1_threshold


def last_breakdown(model: Any) -> dict[str, Any]:
    """Figures by group on the test split, or else on the validation split."""
    for split in ("test", "valid"):
        if len(getattr(model.data.splits, split)):
            return {"split": split, "groups": model.breakdown(split)}
    return {"split": None, "groups": []}
