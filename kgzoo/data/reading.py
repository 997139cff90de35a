"""A source that has been read once, and the data sets that a fit makes of it."""

from collections.abc import Callable
from dataclasses import dataclass

from kgzoo.data.dataset import Dataset


@dataclass(frozen=True)
class Reading:
    """
    Attributes:
        held_out: The data with all its splits.
        own_splits: Those of "valid" and "test" that kgzoo held out itself, and no file gave.
        learning_from: Makes the data with the named splits moved into train, and their ids in the vocabulary.
        with_all_ids: For triples, makes `held_out` with the ids of its held-out and false rows in the vocabulary too.
    """

    held_out: Dataset
    own_splits: tuple[str, ...]
    learning_from: Callable[[tuple[str, ...]], Dataset]
    with_all_ids: Callable[[], Dataset] | None = None

    def filled(self, splits: tuple[str, ...] = ("valid", "test")) -> tuple[str, ...]:
        """Those of these splits that have rows."""
        labelled = [self.held_out.splits, *filter(None, [self.held_out.negatives])]
        return tuple(name for name in splits if any(len(getattr(rows, name)) for rows in labelled))
