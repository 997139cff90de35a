"""The checkpoint that an interrupted fit resumes from."""

import time
import zipfile
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins import TorchCheckpointIO

from kgzoo.errors import KgzooError
from kgzoo.files import atomic
from kgzoo.runs.folder import CHECKPOINT, RunFolder

_TRAINING_PER_SAVING = 30


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes beside the target and renames, and never unpickles code."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with atomic(Path(path)) as scratch, scratch.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch reports a full disk this way, over the real cause.
                raise (error.__context__ or error) from None

    def load_checkpoint(self, path: Any, *_args: Any, **_kwargs: Any) -> dict[str, Any]:
        return torch.load(path, map_location="cpu", weights_only=True)


class LastCheckpoint(Checkpoint):
    """Saves after an epoch whenever that costs about 3% of the time or less, and always after the last.

    An epoch that was cut short is never saved, so a fit that goes on with a higher limit trains it whole.
    """

    def __init__(self, folder: RunFolder, progress: dict[str, Any], enabled: bool) -> None:
        self.path, self.progress, self.enabled = folder.path / CHECKPOINT, progress, enabled
        self._due = self._since = 0.0

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        self._since = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        now = time.perf_counter()
        self.progress["seconds"] += now - self._since
        self._since = now
        last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        last = last or trainer.global_step == trainer.max_steps
        if self.enabled and model.schedule.cut_at is None and trainer.strategy.broadcast(now >= self._due or last):
            trainer.save_checkpoint(self.path, weights_only=False)
            self._due = now + _TRAINING_PER_SAVING * (time.perf_counter() - now)

    def on_save_checkpoint(self, trainer: Trainer, model: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["kgzoo"] = self.progress


def saved_progress(folder: RunFolder) -> dict[str, Any] | None:
    """What the fit had noted at its last checkpoint, or None if it stopped before the first."""
    path = folder.path / CHECKPOINT
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)["kgzoo"]
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise KgzooError(f"{path} is damaged. Delete it, and --resume will train from the start.") from error
