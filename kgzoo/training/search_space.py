"""How a model says which of its settings are worth tuning."""

from typing import Any, NamedTuple


class Range(NamedTuple):
    """Positive numbers, searched on a logarithmic scale. Whole bounds give whole numbers."""

    low: float
    high: float


type SearchSpace = dict[str, Range | tuple[Any, ...]]
"""For each setting, a range or a tuple of choices."""
