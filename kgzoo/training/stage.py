"""What a stage of training is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from kgzoo.evaluation.base import ALONE, Processes

Losses = dict[str, Tensor]
"""The named parts of a loss, which are logged and summed."""
Network = Callable[[Any, Any], Any]
"""Takes a graph and a query."""


class Objective(Protocol):
    """What a network is trained for. It holds settings only, and keeps what it derives from a graph with that graph."""

    def batches(self, graph: Any, generator: torch.Generator) -> Sequence[Any]:
        """One epoch, usually as positions of training rows. It is the same in all processes."""

    def loss(self, network: Network, graph: Any, rows: Any, processes: Processes = ALONE) -> Losses:
        """The loss of this process's share of a batch."""


@dataclass(frozen=True)
class Stage:
    """A stretch of training with a fresh optimiser. It ends on its best weights, if it validates.

    Attributes:
        name: Shown in the progress bar and the logs.
        objective: The batches and their loss. A stage without one only runs `start`.
        epochs: The most that it runs.
        lr: AdamW's learning rate.
        weight_decay: AdamW's decoupled weight decay.
        lr_decay: Lower the rate along half a cosine, to zero after the last epoch.
        check_every: Epochs between validations. With 0 the stage never validates.
        patience: Validations without a gain that end the stage early.
        network: What it trains and validates. By default the model's `forward`.
        start: Called once as the stage starts, with the best weights of the stage before it.
        prepare: Makes the graph that an epoch or a predictor runs on, without gradient.
        closing_loss: A second loss, whose steps end each epoch.
        closing_steps: How many those are. By default as many as the epoch's batches.
    """

    name: str
    objective: Objective | None = None
    epochs: int = 1
    lr: float = 0.0
    weight_decay: float = 0.0
    lr_decay: bool = False
    check_every: int = 1
    patience: int | None = None
    network: Network | None = None
    start: Callable[[], None] | None = None
    prepare: Callable[[Any], Any] | None = None
    closing_loss: Callable[[], Losses] | None = None
    closing_steps: int | None = None

    @classmethod
    def of(cls, objective: Objective, settings: Any) -> Stage:
        """The usual stage for a task's settings. Without `check_every` it validates five times."""
        given = {name: getattr(settings, name) for name in ("epochs", "lr", "weight_decay", "lr_decay", "patience")}
        return cls("train", objective, check_every=settings.check_every or -(-settings.epochs // 5), **given)

    def begin(self) -> None:
        if self.start is not None:
            self.start()


def shuffled(count: int, batch_size: int, generator: torch.Generator) -> Sequence[Tensor]:
    """Batches of nearly equal size from a random order of `count` rows."""
    order = torch.randperm(count, generator=generator, device=generator.device)
    return order.tensor_split(-(-count // batch_size)) if count else ()
