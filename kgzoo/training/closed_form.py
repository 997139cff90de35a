"""Recommenders that need no gradient. Validation chooses those of their settings that are left open."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from kgzoo.evaluation.recommendation import EvaluationSettings
from kgzoo.nn.networks import InteractionGraph
from kgzoo.ops.adjacency import Adjacency
from kgzoo.training.recommenders import Recommender
from kgzoo.training.stage import Stage

Step = Callable[[float], float]
HALVE_OR_DOUBLE: tuple[Step, Step] = (lambda value: 2 * value, lambda value: value / 2)
_MOST_STEPS = 8


class ClosedForm(Recommender):
    """A subclass gives `usual_values` and `make_predictor`, which reads each value from the buffer `fitted_NAME`.

    Args:
        values: The settings that validation may choose. None leaves one open.
    """

    min_triples = None
    updates_without_training = True

    def __init__(self, values: dict[str, float | None], **kwargs: Any) -> None:
        super().__init__(EvaluationSettings(**kwargs))
        self.hparams.pop("values", None)
        self.values = values

    def usual_values(self) -> dict[str, tuple[float, Sequence[Step]]]:
        """For each setting, where the search starts and the steps that it may take."""
        raise NotImplementedError

    def refresh(self) -> None:
        """Called when a value has changed."""

    def release(self) -> None:
        """Called when the values are final."""

    def build(self, graph: InteractionGraph) -> None:
        for name, value in self.values.items():
            self.register_buffer(f"fitted_{name}", torch.tensor(float(value or 0)))

    def stages(self) -> list[Stage]:
        return [Stage("fit", check_every=0, start=self.solve)]

    def fitted(self, name: str) -> Tensor:
        return self.get_buffer(f"fitted_{name}")

    def decayed_histories(self, graph: InteractionGraph, half_life: float, every_row: bool = False) -> Adjacency:
        """Each user's items, with the weights of `Events.decayed`."""
        found = self.data.training_events.decayed(graph.num_items, half_life, every_row)
        pairs, weights = (torch.tensor(each, device=graph.device) for each in found)
        rows, order = Adjacency.sort(pairs[:, 1], pairs[:, 0], graph.num_items, graph.num_users)
        return rows.weighted(weights[order])

    def adopt_choices(self, held_out: ClosedForm) -> None:
        self.values = {name: float(held_out.fitted(name)) for name in self.values}

    def describe_choices(self) -> list[str]:
        chosen = [f"{name} {float(self.fitted(name)):.3g}" for name, value in self.values.items() if value is None]
        return [f"The settings for this data are {' and '.join(chosen)}."] if chosen else []

    def for_data(self, data: Any) -> Self:
        """Solved again with the same values."""
        twin = super().for_data(data)
        twin.refresh()
        twin.release()
        return twin

    def solve(self, searches: bool = True) -> None:
        """Move each open value in turn, for as long as the validation figure rises."""
        with torch.autocast(self.device.type, enabled=False):
            usual = self.usual_values()
            best = {name: usual[name][0] if value is None else value for name, value in self.values.items()}
            names = [name for name, value in self.values.items() if value is None]
            if searches and names and len(self.data.splits.valid):
                highest = self._figure(best)
                for name in names:
                    start = best
                    for step in usual[name][1]:
                        for _ in range(_MOST_STEPS if best is start else 0):
                            if (found := self._figure(trial := best | {name: step(best[name])})) <= highest:
                                break
                            best, highest = trial, found
            self._take_values(best)
        self.release()

    def _figure(self, values: dict[str, float]) -> float:
        self._take_values(values)
        return self.evaluator.monitored(self.predictor)

    def _take_values(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.fitted(name).fill_(value)
        self.forget()
        self.refresh()
