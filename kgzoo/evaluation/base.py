"""What the evaluators of all tasks share."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch

from kgzoo.predictors.calibration import Calibration

HeldOut = Literal["valid", "test"]
PREFIXES = {"valid": "val", "test": "test"}
_MOST_BATCHES = 4


class Processes(NamedTuple):
    """This process's rank, and how many work together."""

    rank: int = 0
    size: int = 1

    @classmethod
    def of(cls, trainer: Any) -> Processes:
        return cls(trainer.global_rank, trainer.world_size)

    def batch(self, alone: int) -> int:
        """A batch that keeps each process as busy as one `alone` would be. Past four, too few steps would be left."""
        return alone * min(self.size, _MOST_BATCHES)

    def map(self, function: Callable[[np.ndarray], np.ndarray], queries: np.ndarray) -> np.ndarray:
        """`function(queries)`, one result a query, with the queries divided among the processes and none repeated."""
        if self.size == 1 or len(queries) < self.size:
            return function(queries)
        parts: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(parts, function(np.array_split(queries, self.size)[self.rank]))
        return np.concatenate(parts)


ALONE = Processes()


class Evaluation(NamedTuple):
    figures: dict[str, float]
    groups: Callable[[], list[dict[str, Any]]]
    """Gives the figures of each group of queries, such as a relation, as records that start with group and count."""
    by_query: dict[str, np.ndarray]
    """The figures that are means, with a value for each query. The main one comes first."""
    queries: np.ndarray
    """A row of indices for each: a user, or a triple."""

    def prefixed(self, split: HeldOut) -> dict[str, float]:
        """The figures under their names in logs and in metrics.json."""
        return {f"{PREFIXES[split]}/{name}": value for name, value in self.figures.items()}


class Evaluator(Protocol):
    """Measures predictors on the held-out splits of one data set. A split that is asked for must have rows."""

    def evaluate(self, predictor: Any, split: HeldOut, processes: Processes = ALONE) -> Evaluation: ...

    def monitored(self, predictor: Any, processes: Processes = ALONE) -> float:
        """The validation figure that picks the best weights, on a fixed sample of a large split."""

    def calibration(self, predictor: Any, processes: Processes = ALONE) -> Calibration | None:
        """From a sample of the validation rows, and as many false ones."""
