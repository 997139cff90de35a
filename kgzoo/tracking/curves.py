"""The geometry of the report's curves: one chart for each logged figure, over the epochs of all stages."""

import math
from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

WIDTH, HEIGHT = 440, 230
LEFT, RIGHT, TOP, BOTTOM = 48, 426, 26, 204
_TICKS = 5
_LETTER_WIDTH = 6


class Band(NamedTuple):
    """A stage. Its line is its own, since each stage may have another loss."""

    name: str
    left: float
    width: float
    points: list[tuple[float, float]]

    @property
    def has_room_for_name(self) -> bool:
        return _LETTER_WIDTH * len(self.name) <= self.width


class Curve(NamedTuple):
    key: str
    bands: list[Band]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    best: tuple[float, float, float, int] | None
    """Where the last stage's best validation lies, its value and its epoch."""


def curves_of(history: list[dict[str, Any]]) -> list[Curve]:
    """Validation first, then the loss, then its parts if there are several."""
    keys = list(dict.fromkeys(key for row in history for key in row))
    losses = [key for key in keys if key.startswith("train/")]
    shown = [key for key in keys if key.startswith("val/")] + (losses if len(losses) > 2 else losses[:1])
    return [_curve(history, key) for key in shown]


def round_ticks(low: float, high: float, least_step: float = 0.0) -> list[float]:
    """About five round values that enclose `low` and `high`."""
    if high - low <= 1e-6 * abs(high):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    rough = max((high - low) / _TICKS, least_step)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _curve(history: list[dict[str, Any]], key: str) -> Curve:
    values = [row[key] for row in history if key in row]
    levels, epochs = round_ticks(min(values), max(values)), len(history)
    x, y = scale(0.5, epochs + 0.5, LEFT, RIGHT), scale(levels[0], levels[-1], BOTTOM, TOP)
    stages = [list(rows) for _, rows in groupby(history, lambda row: row["stage"])]
    bands = []
    for rows in stages:
        left, right = x(rows[0]["epoch"] - 0.5), x(rows[-1]["epoch"] + 0.5)
        points = [(x(row["epoch"]), y(row[key])) for row in rows if key in row]
        bands.append(Band(rows[0]["stage"], left, round(right - left, 1), points))
    best, judged = None, [row for row in stages[-1] if key in row]
    if key.startswith("val/") and judged:
        row = max(reversed(judged), key=lambda row: row[key])  # The schedule gives a tie to the later weights.
        best = (x(row["epoch"]), y(row[key]), row[key], row["epoch"])
    x_ticks = [(x(epoch), f"{epoch:,.0f}") for epoch in round_ticks(0, epochs, 1) if 1 <= epoch <= epochs]
    return Curve(key, bands, x_ticks, [(y(level), f"{level:.6g}") for level in levels], best)


def scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(start + (value - low) / (high - low) * (end - start), 1)
