"""The user's own ids, numbered."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa

from kgzoo.errors import KgzooError, unknown_name

_MANY = 2**20
"""Past so many ids, a Python string for each would take more memory than the graph's nodes do."""


class Vocabulary:
    """Ids in index order, with an optional display name for each (null where there is none)."""

    def __init__(self, kind: str, ids: pa.Array | Iterable[str], names: pa.Array | None = None) -> None:
        self.kind = kind
        self.ids = ids if isinstance(ids, pa.Array) else pa.array(ids, pa.large_string())
        self.names = names

    def __getstate__(self) -> dict[str, object]:
        """Without the indexes, since another process hashes strings otherwise."""
        return {name: getattr(self, name) for name in ("kind", "ids", "names")}

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[str]:
        return (id_ for start in range(0, len(self), _MANY) for id_ in self.ids[start : start + _MANY].to_pylist())

    def ids_at(self, indices: np.ndarray) -> list[str]:
        return self.ids.take(indices).to_pylist() if len(self) > _MANY else self._objects.take(indices).tolist()

    def labels_at(self, indices: np.ndarray) -> list[str]:
        """What to show a person: the display name, or else the id."""
        ids = self.ids_at(indices)
        if self.names is None:
            return ids
        return [name or id_ for name, id_ in zip(self.names.take(indices).to_pylist(), ids, strict=True)]

    def indices(self, wanted: Iterable[object]) -> np.ndarray:
        """Look up ids. A display name also works where it belongs to one id only."""
        return np.array([self._index(as_id(text)) for text in wanted], dtype=np.int64)

    def find(self, wanted: Iterable[object]) -> np.ndarray:
        """`indices`, with -1 for a name that is unknown or that several ids have."""
        by_id, texts = self._by_id, (text if type(text) is str else as_id(text) for text in wanted)
        return np.array([by_id[text] if text in by_id else self._by_other_name(text) for text in texts], np.int64)

    @cached_property
    def _objects(self) -> np.ndarray:
        return np.array(self.ids.to_pylist(), object)

    @cached_property
    def _by_id(self) -> Mapping[str, int]:
        if len(self) > _MANY:
            return _ByHash(self)
        # Reversed, so that the first of two equal ids wins.
        return {id_: index for index, id_ in reversed(list(enumerate(self)))}

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, name in enumerate([] if self.names is None else self.names.to_pylist()):
            if name:
                found.setdefault(name, []).append(index)
        return found

    def _by_other_name(self, text: str) -> int:
        if (named := self._by_name.get(text)) is not None:
            return named[0] if len(named) == 1 else -1
        # An export through pandas writes customer 31000 as 31000.0.
        return self._by_id.get(text.removesuffix(".0") if text.endswith(".0") else f"{text}.0", -1)

    def _index(self, text: str) -> int:
        if (index := self._by_id[text] if text in self._by_id else self._by_other_name(text)) >= 0:
            return index
        if (named := self._by_name.get(text)) is None:
            raise unknown_name(self.kind, text, [*islice(self._by_id, _MANY), *self._by_name])
        ids = ", ".join(map(repr, self.ids_at(np.array(named[:10]))))
        raise KgzooError(f"{len(named)} ids have the name {text!r}. Give the {self.kind} by its id: {ids}.")


class _ByHash(Mapping[str, int]):
    """Each id's index, in 16 bytes an id."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        hashes = np.fromiter(map(hash, vocabulary), np.int64, len(vocabulary))
        self.vocabulary, self.order = vocabulary, hashes.argsort()
        self.hashes = hashes[self.order]

    def __getitem__(self, text: str) -> int:
        alike = self.order[self.hashes.searchsorted(hash(text)) : self.hashes.searchsorted(hash(text), "right")]
        for index in sorted(alike.tolist()):
            if self.vocabulary.ids[index].as_py() == text:
                return index
        raise KeyError(text)

    def __iter__(self) -> Iterator[str]:
        return iter(self.vocabulary)

    def __len__(self) -> int:
        return len(self.order)


def as_id(value: object) -> str:
    """Whole numbers that pandas holds as floats were read without their `.0`."""
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)
