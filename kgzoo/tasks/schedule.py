"""Stages of training within one `Trainer.fit`: learning rates, early stopping and the best weights."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from kgzoo.errors import DivergedError, KgzooError


@dataclass(frozen=True)
class Stage:
    """A stretch of training with a fresh optimiser. It ends on its best weights, if it validates.

    Attributes:
        name: Shown in the progress bar and the logs.
        epochs: The most that it runs.
        lr: AdamW's learning rate.
        weight_decay: AdamW's decoupled weight decay.
        decay: Lower the rate along half a cosine, to zero after the last epoch.
        check_every: Epochs between validations. With 0 the stage never validates.
        patience: Validations without a gain that end the stage early.
    """

    name: str
    epochs: int
    lr: float
    weight_decay: float = 0.0
    decay: bool = False
    check_every: int = 1
    patience: int | None = None


class UntrainedWarning(UserWarning):
    """A Trainer has stopped before the model's last stage."""


class Schedule(Callback):
    """Runs a `Task` through its stages. Each epoch's randomness follows from the seed and the epoch alone."""

    _SAVED = ("seed", "index", "epoch", "finished", "best", "best_weights", "stale", "history", "best_epochs")

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.stop_after: list[int] | None = None
        """Fixed lengths for the stages, which replace validation when a model is refitted."""
        self.last_batches: int | None = None
        """With `stop_after`, the batches of the very last epoch: the `best_batches` of the fit that is repeated."""
        self._most_batches: int | None = None
        self._max_steps: int | None = None
        self._reset()

    def _reset(self) -> None:
        self.seed = self.index = self.epoch = self.stale = 0
        self.finished = False
        self.best: float | None = None
        self.best_weights: dict[str, Tensor] | None = None
        self.best_epochs: list[int] = [0] * len(self.stages)
        self.best_batches: int | None = None
        """The batches of the best weights' last epoch, if a limit or a callback cut it short."""
        self.cut_at: int | None = None
        """The same for the latest epoch."""
        self.stopped_in: str | None = None
        """The stage at which training was stopped, if the last stage had not trained by then."""
        self._settled = False
        self.history: list[dict[str, Any]] = []
        self._losses: dict[str, Tensor] = {}
        self._steps: Counter[str] = Counter()
        self._figures: dict[str, float] = {}

    def plan(self, stages: list[Stage]) -> None:
        self.stages = [stage for stage in stages[:-1] if stage.epochs > 0] + stages[-1:]
        if self.stages[-1].epochs < 1:
            raise KgzooError(f"A model must train for at least 1 epoch, not {self.stages[-1].epochs}.")
        self.index = len(self.stages) - 1

    def restart(self, max_epochs: int | None) -> None:
        """Go to the first stage. A cap on the epochs shortens all stages alike, so that the last one still runs."""
        planned = sum(stage.epochs for stage in self.stages)
        if max_epochs is not None and 0 < max_epochs < planned:
            earlier = [replace(stage, epochs=stage.epochs * max_epochs // planned) for stage in self.stages[:-1]]
            self.plan([*earlier, replace(self.stages[-1], epochs=max_epochs - sum(stage.epochs for stage in earlier))])
        self._reset()
        self.seed = torch.initial_seed()

    @property
    def stage(self) -> Stage:
        return self.stages[self.index]

    @property
    def length(self) -> int:
        return self.stage.epochs if self.stop_after is None else self.stop_after[self.index]

    @property
    def validation_is_due(self) -> bool:
        every, done = self.stage.check_every, self.epoch + 1
        return every > 0 and (done % every == 0 or done == self.length)

    def epoch_seed(self, stream: int) -> int:
        return int(np.random.SeedSequence([self.seed, self.index, self.epoch, stream]).generate_state(1)[0])

    def batches(self, task: Any) -> Iterator[Any]:
        """This epoch's batches."""
        # The same in all processes, which then take different parts of each batch.
        generator = torch.Generator(task.device).manual_seed(self.epoch_seed(0))
        most = self._most_batches
        batches = task.batches(generator) if most is None else task.first_batches(generator, most)
        is_last = self.index == len(self.stages) - 1 and self.epoch + 1 == self.length
        return islice(batches, self.last_batches if is_last else None)

    def record(self, losses: dict[str, Tensor]) -> None:
        # Summed in place. Small tensors kept from each step would lie between the gradients and fragment the heap.
        for name, value in losses.items():
            if name not in self._losses:
                self._losses[name] = torch.zeros((), device=value.device)
            self._losses[name] += value.detach()
        self._steps.update(losses.keys())

    def judge(self, task: Any, figure: float) -> None:
        self._figures[f"val/{task.monitor}"] = figure
        if self.best is not None and figure < self.best:
            self.stale += 1
            return
        # A tie goes to the later weights: on a tiny split the figure saturates long before they are any good.
        self.stale = self.stale + 1 if figure == self.best else 0
        self.best, self.best_epochs[self.index] = figure, self.epoch + 1
        self.best_weights = {name: value.to("cpu", copy=True) for name, value in task.state_dict().items()}

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        # Lightning would cut off whatever closes an epoch, so the model applies this limit for as long as it trains.
        if isinstance(trainer.limit_train_batches, int) and trainer.limit_train_batches:
            self._most_batches, trainer.limit_train_batches = trainer.limit_train_batches, 1.0
        # With this limit in place as it loads a checkpoint, Lightning would end that epoch again, with no step.
        self._max_steps, trainer.fit_loop.epoch_loop.max_steps = trainer.max_steps, -1

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self._restore_max_steps(trainer)
        # A checkpoint from the last epoch leaves nothing to train.
        trainer.should_stop = self.finished

    def on_train_epoch_start(self, trainer: Trainer, task: Any) -> None:
        torch.manual_seed(self.epoch_seed(1 + trainer.global_rank))
        if self.epoch == 0:
            task.begin_stage()
        scale = (1 + math.cos(math.pi * self.epoch / self.stage.epochs)) / 2 if self.stage.decay else 1.0
        for optimizer in trainer.optimizers:
            if self.epoch == 0:
                optimizer.state.clear()
            for group in optimizer.param_groups:
                group["lr"] = self.stage.lr * scale * group.get("lr_scale", 1.0)
                group["weight_decay"] = self.stage.weight_decay * group.get("decay_scale", 1.0)

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        losses = {
            f"train/{name}": float(trainer.strategy.reduce(total / self._steps[name]))
            for name, total in self._losses.items()
        }
        if not all(map(math.isfinite, losses.values())):
            raise DivergedError(
                f"The loss is not finite in epoch {self.epoch + 1} of the stage {self.stage.name!r}. Lower --model.lr."
            )
        task.log_dict(losses)
        self.history.append({"epoch": len(self.history) + 1, "stage": self.stage.name, **losses, **self._figures})
        self.cut_at = None if trainer.is_last_batch else self._steps["loss"] or None
        self._losses, self._steps, self._figures = {}, Counter(), {}
        self.epoch += 1
        if self.best is None:
            self.best_epochs[self.index] = self.epoch
        if self.best_epochs[self.index] == self.epoch:
            self.best_batches = self.cut_at
        if self.epoch >= self.length or (self.stage.patience is not None and self.stale >= self.stage.patience):
            self._end_stage(task)
        trainer.should_stop = trainer.should_stop or self.finished

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        if not self.finished and not self._settled:
            self._settle(task)

    def on_fit_end(self, trainer: Trainer, task: Any) -> None:
        # Lightning skips the hooks of training if a limit is used up from the start, as it can be after a resume.
        self.on_train_end(trainer, task)
        self._leave(trainer)
        if self.stopped_in is not None:
            warnings.warn(self.shortfall, UntrainedWarning, stacklevel=1)

    def on_exception(self, trainer: Trainer, task: Any, exception: BaseException) -> None:
        self._leave(trainer)

    def _leave(self, trainer: Trainer) -> None:
        self._restore_max_steps(trainer)
        if self._most_batches is not None:
            trainer.limit_train_batches, self._most_batches = self._most_batches, None

    def _restore_max_steps(self, trainer: Trainer) -> None:
        if self._max_steps is not None:
            trainer.fit_loop.epoch_loop.max_steps, self._max_steps = self._max_steps, None

    @property
    def shortfall(self) -> str:
        """What is wrong with a model that has a `stopped_in`."""
        last = self.stages[-1].name
        if self.stopped_in == last:
            return f"Training was stopped before the first step of the stage {last!r}, so the model is not trained."
        return f"Training was stopped in the stage {self.stopped_in!r}, so the last stage, {last!r}, has not trained."

    def fall_back(self, task: Any) -> bool:
        """After a divergence, go back to the last stage's best weights. False if it has none yet."""
        usable = self.best_weights is not None and self.index == len(self.stages) - 1
        if usable:
            self._settle(task)
        return usable

    def _end_stage(self, task: Any) -> None:
        if self.index == len(self.stages) - 1:
            self._settle(task)
            self.finished = True
        else:
            task.load_state_dict(self.best_weights or task.state_dict())
            self.index, self.epoch, self.stale, self.best = self.index + 1, 0, 0, None
        self.best_weights = None

    def _settle(self, task: Any) -> None:
        task.load_state_dict(self.best_weights or task.state_dict())
        last = len(self.stages) - 1
        if self.index < last or not self.epoch:
            # A model scores as its last stage does, which may start from what the earlier ones hand over.
            self.stopped_in = self.stage.name
            for index in range(self.index + bool(self.epoch), last + 1):
                self.index = index
                task.begin_stage()
            task.kept.clear()
        task.finish_training()
        self._settled = True

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._SAVED}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: state_dict[name] for name in self._SAVED})
