"""What a fit shows of its progress, on standard error."""

import sys
from contextlib import suppress
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.callbacks.progress.tqdm_progress import Tqdm

_LINES_A_STAGE = 10


class StageProgress(TQDMProgressBar):
    """In a terminal, Lightning's bar, with a new one for each stage. In a log, about ten plain lines a stage."""

    _last_validation = ""

    def init_train_tqdm(self) -> Tqdm:
        hidden = self.is_disabled or not sys.stderr.isatty()
        return Tqdm(file=sys.stderr, disable=hidden, dynamic_ncols=True, bar_format=self.BAR_FORMAT)

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        model: Any = trainer.lightning_module
        self._epoch, self._length = model.schedule.epoch + 1, model.schedule.length
        self._title = f"{model.stage.name}: epoch {self._epoch}/{self._length}"
        if self._epoch == 1:
            self._last_validation = ""
            if self.train_progress_bar.n:
                self.train_progress_bar.close()
                self.train_progress_bar = self.init_train_tqdm()
        self.train_progress_bar.set_description(self._title, refresh=False)
        # The loader has no length, so the last epoch's stands in for it.
        self.train_progress_bar.reset(total=self.train_progress_bar.n or None)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.train_progress_bar.update()  # The stock hook draws after every batch, which slows a fast model.

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        row = model.schedule.history[-1]
        if validation := _figures(row, "val/"):
            self._last_validation = f"{validation} (epoch {self._epoch})"
        figures = f"{_figures(row, 'train/loss')}  {validation or self._last_validation}".strip()
        self.train_progress_bar.set_postfix_str(figures)
        is_due = self._epoch % max(1, self._length // _LINES_A_STAGE) == 0
        if self.is_enabled and self.train_progress_bar.disable and figures and is_due:
            print(f"{self._title}  {figures}", file=sys.stderr)
            self._last_validation = ""  # A log keeps its lines, so it has each figure once.

    def init_validation_tqdm(self) -> Tqdm:
        return Tqdm(disable=True)  # Validation is one step.

    def on_validation_end(self, *_: Any) -> None:
        """The stock hook would clear the figures."""

    def on_exception(self, *_: Any) -> None:
        """End the bar's line before the error is printed."""
        with suppress(TypeError):  # There is no bar before training starts.
            self.train_progress_bar.close()


def _figures(row: dict[str, Any], prefix: str) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in row.items() if name.startswith(prefix))
