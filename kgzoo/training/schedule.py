"""Stages of training within one `Trainer.fit`: when each validates and ends, and its best weights."""

import math
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from kgzoo.errors import DivergedError, KgzooError
from kgzoo.training.seeding import seeded
from kgzoo.training.stage import Losses, Stage


class UntrainedWarning(UserWarning):
    """A Trainer has stopped before the model's last stage."""


class Schedule(Callback):
    """Runs a `Model` through its stages. Each epoch's randomness follows from the seed and the epoch alone."""

    _SAVED = ("seed", "index", "epoch", "finished", "best", "best_weights", "stale", "history", "best_epochs")

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.stop_after: list[int] | None = None
        """Fixed lengths for the stages, which replace validation when a model is refitted."""
        self.last_batches: int | None = None
        """With `stop_after`, the batches of the very last epoch: the `best_batches` of the fit that is repeated."""
        self._most_batches: int | None = None
        self._max_steps: int | None = None
        self._epoch_seeding = ExitStack()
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
        self.trained_in: Stage | None = None
        """The stage that has just ended, until the next one starts."""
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

    def epoch_seed(self, stream: int) -> int:
        return int(np.random.SeedSequence([self.seed, self.index, self.epoch, stream]).generate_state(1)[0])

    def steps(self, model: Any) -> list[Callable[[], Losses]]:
        """This epoch's steps. Each is the function that computes its loss."""
        stage, generator = self.stage, torch.Generator(model.device).manual_seed(self.epoch_seed(0))
        batches = stage.objective.batches(model.graph, generator)[: self._most_batches] if stage.objective else ()
        steps: list[Any] = [partial(model.loss, rows) for rows in batches]
        if stage.closing_loss is not None:
            steps += [stage.closing_loss] * (len(steps) if stage.closing_steps is None else stage.closing_steps)
        is_last = self.index == len(self.stages) - 1 and self.epoch + 1 == self.length
        return steps[: self.last_batches if is_last else None]

    def record(self, losses: Losses) -> None:
        # Summed in place. Small tensors kept from each step would lie between the gradients and fragment the heap.
        for name, value in losses.items():
            if name not in self._losses:
                self._losses[name] = torch.zeros((), device=value.device)
            self._losses[name] += value.detach()
        self._steps.update(losses.keys())

    def judge(self, model: Any, figure: float) -> None:
        self._figures[f"val/{model.monitor}"] = figure
        if self.best is not None and figure < self.best:
            self.stale += 1
            return
        # A tie goes to the later weights: on a tiny split the figure saturates long before they are any good.
        self.stale = self.stale + 1 if figure == self.best else 0
        self.best, self.best_epochs[self.index] = figure, self.epoch + 1
        self.best_weights = {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}

    def on_fit_start(self, trainer: Trainer, model: Any) -> None:
        # Lightning would cut off whatever closes an epoch, so `steps` applies this limit for as long as the fit runs.
        if isinstance(trainer.limit_train_batches, int) and trainer.limit_train_batches:
            self._most_batches, trainer.limit_train_batches = trainer.limit_train_batches, 1.0
        # With this limit in place as it loads a checkpoint, Lightning would end that epoch again, with no step.
        self._max_steps, trainer.fit_loop.epoch_loop.max_steps = trainer.max_steps, -1

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        self._restore_max_steps(trainer)
        # A checkpoint from the last epoch leaves nothing to train.
        trainer.should_stop = self.finished

    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        self._epoch_seeding.enter_context(seeded(self.epoch_seed(1 + trainer.global_rank), model.device))
        every, done = self.stage.check_every, self.epoch + 1
        is_due = every > 0 and (done % every == 0 or done == self.length)
        # Lightning validates if this divides its own count of epochs, and its callbacks then expect a figure.
        trainer.check_val_every_n_epoch = 1 if is_due else trainer.current_epoch + 2
        if self.epoch == 0:
            self.trained_in = None
            self.stage.begin()

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        self._epoch_seeding.close()
        losses = {
            f"train/{name}": float(trainer.strategy.reduce(total / self._steps[name]))
            for name, total in self._losses.items()
        }
        if not all(map(math.isfinite, losses.values())):
            raise DivergedError(
                f"The loss is not finite in epoch {self.epoch + 1} of the stage {self.stage.name!r}. Lower --model.lr."
            )
        model.log_dict(losses)
        self.history.append({"epoch": len(self.history) + 1, "stage": self.stage.name, **losses, **self._figures})
        self.cut_at = None if trainer.is_last_batch else self._steps["loss"] or None
        self._losses, self._steps, self._figures = {}, Counter(), {}
        self.epoch += 1
        if self.best is None:
            self.best_epochs[self.index] = self.epoch
        if self.best_epochs[self.index] == self.epoch:
            self.best_batches = self.cut_at
        if self.epoch >= self.length or (self.stage.patience is not None and self.stale >= self.stage.patience):
            self._end_stage(trainer, model)
        trainer.should_stop = trainer.should_stop or self.finished

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        if not self.finished and not self._settled:
            self._settle(model)

    def on_fit_end(self, trainer: Trainer, model: Any) -> None:
        # Lightning skips the hooks of training if a limit is used up from the start, as it can be after a resume.
        self.on_train_end(trainer, model)
        self._leave(trainer)
        if self.stopped_in is not None:
            warnings.warn(self.shortfall, UntrainedWarning, stacklevel=1)

    def on_exception(self, trainer: Trainer, model: Any, exception: BaseException) -> None:
        self._leave(trainer)
        model.teardown("fit")  # Lightning leaves it out, and the model would go on waiting for other processes.

    def _leave(self, trainer: Trainer) -> None:
        self._epoch_seeding.close()
        trainer.check_val_every_n_epoch = 1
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

    def fall_back(self, model: Any) -> bool:
        """After a divergence, go back to the last stage's best weights. False if it has none yet."""
        usable = self.best_weights is not None and self.index == len(self.stages) - 1
        if usable:
            self._settle(model)
        return usable

    def _end_stage(self, trainer: Trainer, model: Any) -> None:
        if self.index == len(self.stages) - 1:
            self._settle(model)
            self.finished = True
        else:
            model.load_state_dict(self.best_weights or model.state_dict())
            self.trained_in = self.stage
            self.index, self.epoch, self.stale, self.best = self.index + 1, 0, 0, None
            trainer.strategy.setup_optimizers(trainer)
        self.best_weights = None

    def _settle(self, model: Any) -> None:
        model.load_state_dict(self.best_weights or model.state_dict())
        last = len(self.stages) - 1
        if self.index < last or not self.epoch:
            # A model scores as its last stage does, which may start from what the earlier ones hand over.
            self.stopped_in, self.trained_in = self.stage.name, None
            for index in range(self.index + bool(self.epoch), last + 1):
                self.index = index
                self.stage.begin()
            model.forget()
        model.finish_training()
        self._settled = True

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._SAVED}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: state_dict[name] for name in self._SAVED})
