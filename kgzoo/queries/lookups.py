"""Finding a query's ids. A lone unknown name is an error, and those in a batch are counted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kgzoo.data.vocabulary import Vocabulary, as_id
from kgzoo.data.wording import count, quote
from kgzoo.predictors.base import NOBODY

_EXAMPLES = 5


class Lookups:
    """
    Attributes:
        counts: The distinct unknown names in each argument.
        notes: What was done about them, and anything else that the caller should hear.
    """

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.notes: list[str] = []
        self._strangers: dict[str, int] = {}

    def find(
        self, vocabulary: Vocabulary, names: Sequence[Any], argument: str, outcome: str = "Skipped", lone: bool = True
    ) -> np.ndarray:
        """Each name's index, or -1. Without `lone`, even a single unknown name is only counted."""
        found = vocabulary.find(names)
        if unknown := dict.fromkeys(as_id(names[row]) for row in np.flatnonzero(found < 0).tolist()):
            if lone and len(unknown) == 1 and (found < 0).all():
                vocabulary.indices(unknown)  # Raises, with the nearest names.
            self.count(vocabulary, list(unknown), argument, outcome)
        return found

    def count(self, vocabulary: Vocabulary, unknown: Sequence[str], argument: str, outcome: str) -> None:
        self.counts[argument] = self.counts.get(argument, 0) + len(unknown)
        what = count(len(unknown), f"unknown {vocabulary.kind}")
        self.notes.append(f"{outcome} {what} in {argument}: {quote(unknown, _EXAMPLES)}.")

    def known(self, vocabulary: Vocabulary, names: Sequence[Any], argument: str, needed: bool = True) -> np.ndarray:
        """The indices of the known names, in their order. If they are `needed`, one at least must be known."""
        found = self.find(vocabulary, names, argument)
        if needed and len(found) and (found < 0).all():
            vocabulary.indices(names[:1])
        return found[found >= 0]

    def numbered(self, names: Sequence[Any], found: np.ndarray) -> np.ndarray:
        """`found`, with a number from `NOBODY` on for each unknown name. It is the same throughout the query."""
        numbers, strangers = found.copy(), self._strangers
        for row in np.flatnonzero(found < 0).tolist():
            numbers[row] = NOBODY + strangers.setdefault(as_id(names[row]), len(strangers))
        return numbers

    def ids_at(self, vocabulary: Vocabulary, numbers: np.ndarray) -> np.ndarray:
        """The reverse of `numbered`, as an array of objects."""
        ids, is_known = np.empty(len(numbers), object), numbers < NOBODY
        ids[is_known] = vocabulary.ids_at(numbers[is_known])
        if not is_known.all():
            ids[~is_known] = np.array(list(self._strangers), object)[numbers[~is_known] - NOBODY]
        return ids
