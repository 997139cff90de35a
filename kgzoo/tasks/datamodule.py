"""The data module of every model."""

from collections.abc import Iterator
from typing import Any

from pytorch_lightning import LightningDataModule

from kgzoo.data.dataset import Dataset
from kgzoo.data.loading import load


class KGDataModule(LightningDataModule):
    """Reads a source once, and hands Lightning the batches that the model asks for.

    Args:
        source: A catalogue name, a folder, a file, DataFrames, or data that is already loaded.
        **options: Fields of `kgzoo.data.options.DataOptions`.
    """

    def __init__(self, source: Any = None, **options: Any) -> None:
        super().__init__()
        self.source, self.options = source, options
        self._loaded: dict[str, Dataset] = {}

    def dataset(self, task: Any) -> Dataset:
        if isinstance(self.source, Dataset):
            return self.source
        if task not in self._loaded:
            self._loaded[task] = load(self.source, task=task, **self.options)
        return self._loaded[task]

    def train_dataloader(self) -> Any:
        assert self.trainer is not None
        return _Epochs(self.trainer.lightning_module)

    def val_dataloader(self) -> Any:
        # One step evaluates a whole split. The model divides it among processes itself, so nothing is padded.
        return range(1)

    test_dataloader = val_dataloader


class _Epochs:
    """Has no length, because stages differ in theirs."""

    def __init__(self, task: Any) -> None:
        self.task = task

    def __iter__(self) -> Iterator[Any]:
        yield from self.task.schedule.batches(self.task)
