"""What a fit shows in the terminal, on standard error."""

from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ProgressBar
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_LINES_A_STAGE = 10


class StageProgress(ProgressBar):
    """One bar a stage in a terminal, and about ten lines a stage in a log."""

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        console = Console(stderr=True, quiet=not trainer.is_global_zero, highlight=False)
        columns = [TextColumn("{task.description}"), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()]
        self.bars = Progress(*columns, TextColumn("{task.fields[figures]}"), console=console)
        self.bars.disable = not console.is_terminal
        self.bars.start()
        self._stage: int | None = None
        self._validated: tuple[int, str] | None = None

    def on_train_epoch_start(self, trainer: Trainer, task: Any) -> None:
        schedule = task.schedule
        if schedule.index != self._stage:
            self._stage, self._length, self._done = schedule.index, schedule.length, schedule.epoch
            self._validated = None
            self._bar = self.bars.add_task(task.stage.name, total=self._length, completed=self._done, figures="")
            self._steps_an_epoch = 0
        self._steps = 0

    def on_train_batch_end(self, *_args: Any, **_kwargs: Any) -> None:
        self._steps += 1
        if self._steps < self._steps_an_epoch:
            self.bars.update(self._bar, completed=self._done + self._steps / self._steps_an_epoch)

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        row, self._done, self._steps_an_epoch = task.schedule.history[-1], self._done + 1, self._steps
        if validated := _figures(row, "val/"):
            self._validated = self._done, validated
        elif self._validated:
            validated = f"{self._validated[1]} (epoch {self._validated[0]})"
        figures = f"{_figures(row, 'train/loss')}  {validated}".strip()
        self.bars.update(self._bar, completed=self._done, figures=figures)
        if self.bars.disable and figures and self._done % max(1, self._length // _LINES_A_STAGE) == 0:
            self.bars.console.out(f"{row['stage']}: epoch {self._done}/{self._length}  {figures}")
            self._validated = None  # A log keeps its lines, so it has each figure once.

    def teardown(self, *_args: Any, **_kwargs: Any) -> None:
        if hasattr(self, "bars") and not self.bars.disable:
            self.bars.stop()

    on_train_end = on_exception = teardown

    def disable(self) -> None:
        """Other processes than the first are silenced through their console."""


def _figures(row: dict[str, Any], prefix: str) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in row.items() if name.startswith(prefix))
