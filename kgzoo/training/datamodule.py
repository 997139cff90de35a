"""The data module of every model."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from kgzoo.data.dataset import Dataset, InteractionData
from kgzoo.data.loading import load

_QUERIES_A_BATCH = 1024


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

    def predict_dataloader(self) -> Any:
        """Batches of all users, or of the (head, relation, None) that the last split with rows asks, by id."""
        assert self.trainer is not None
        data = self.dataset(self.trainer.lightning_module.kind)
        if isinstance(data, InteractionData):
            queries: list[Any] = list(data.users)
        else:
            asked = np.unique(next(rows for rows in data.splits[::-1] if len(rows))[:, :2], axis=0)
            heads, relations = asked[(asked < [len(data.entities), len(data.relations)]).all(1)].T
            queries = list(zip(data.entities.ids_at(heads), data.relations.ids_at(relations), repeat(None)))
        return DataLoader(queries, batch_size=_QUERIES_A_BATCH, collate_fn=list)  # type: ignore[arg-type]


class _Epochs:
    """Has no length, because stages differ in theirs."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def __iter__(self) -> Iterator[Any]:
        yield from self.model.schedule.steps(self.model)
