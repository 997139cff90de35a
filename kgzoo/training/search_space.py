"""How a model says which of its settings are worth tuning."""

from typing import Any, NamedTuple, TypeAlias


class Range(NamedTuple):
    """Positive numbers, searched on a logarithmic scale. Whole bounds give whole numbers."""

    low: float
    high: float


SearchSpace: TypeAlias = dict[str, Range | tuple[Any, ...]]
"""For each setting, a range or a tuple of choices."""
