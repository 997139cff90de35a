"""A table of text cells that knows where each row came from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.options import flag
from kgzoo.data.wording import quote
from kgzoo.errors import KgzooError

TEXT = pa.large_string()
type Column = pa.ChunkedArray


def text_column(cells: Iterable[str] | pa.Array) -> Column:
    return pa.chunked_array([cells.cast(TEXT) if isinstance(cells, pa.Array) else pa.array(cells, TEXT)])


def joined(columns: Iterable[Column]) -> Column:
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], TEXT)


def as_mask(flags: Column | pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False).astype(bool, copy=False)


def encode(column: Column) -> tuple[np.ndarray, pa.Array]:
    """Each cell's number, and the distinct cells in order of first appearance."""
    if len(column) == 0:
        return np.empty(0, np.int32), pa.array([], TEXT)
    chunks = column.dictionary_encode().chunks
    return np.concatenate([chunk.indices.to_numpy() for chunk in chunks]), chunks[-1].dictionary


def _trimmed(column: Column) -> Column:
    # As signed bytes, every byte of a space in any script is 32 or less. Most columns of ids have none.
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in column.chunks)
    return pc.utf8_trim_whitespace(column) if any(text.min(initial=127) <= ord(" ") for text in texts) else column


def equal_to(cells: Column | pa.Array, text: str) -> np.ndarray:
    return as_mask(pc.equal(cells, text))


def by_number(row: int) -> str:
    return f"row {row + 1}"


@dataclass(frozen=True)
class Sheet:
    """Columns of text, in which an empty cell is "". `locate` says where a row is, for messages."""

    origin: str
    header: list[str] | None
    columns: list[Column]
    locate: Callable[[int], str] = by_number
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, origin: str, **columns: Iterable[str] | pa.Array) -> Sheet:
        return cls(origin, list(columns), [text_column(cells) for cells in columns.values()])

    @classmethod
    def of_triples(cls, origin: str, triples: Iterable[tuple[str, str, str]]) -> Sheet:
        heads, relations, tails = zip(*triples, strict=True)
        return cls.of(origin, head=heads, relation=relations, tail=tails)

    @classmethod
    def end_to_end(cls, parts: list[Sheet]) -> Sheet:
        """The rows of sheets that have the same columns."""
        starts = np.cumsum([0, *map(len, parts)])

        def locate(row: int) -> str:
            part = int(starts.searchsorted(row, side="right")) - 1
            return parts[part].locate(row - int(starts[part]))

        return replace(
            parts[0], columns=list(map(joined, zip(*(p.columns for p in parts), strict=True))), locate=locate
        )

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def name(self) -> str:
        """How a note names the table."""
        return Path(self.origin).name

    @property
    def first_row(self) -> list[str]:
        return [cell for column in self.columns for cell in column[:1].to_pylist()]

    def title(self, column: int) -> str:
        """How a message names a column."""
        return f"column {quote([self.header[column]]) if self.header and self.header[column] else column + 1}"

    def error(self, row: int, problem: str) -> KgzooError:
        return KgzooError(f"{self.origin}, {self.locate(row)}: {problem}")

    def reject(self, column: int, wrong: np.ndarray, problem: str) -> None:
        """Raise for the first cell that is `wrong`, if there is one."""
        if wrong.any():
            row = int(wrong.argmax())
            where = f" in {self.title(column)}" if len(self.columns) > 1 else ""
            raise self.error(row, f"{quote([self.columns[column][row].as_py()])}{where} {problem}")

    def ids(self, column: int, role: str) -> Column:
        """A column in which every cell must be filled."""
        empty = equal_to(self.columns[column], "")
        if empty.any():
            fix = f"""Fill it in, or skip such rows with {flag("skip_ids")} '[""]'."""
            others = f" Rows like it: {empty.sum() - 1:,} more." if empty.sum() > 1 else ""
            raise self.error(int(empty.argmax()), f"the {role} ({self.title(column)}) is empty. {fix}{others}")
        return self.columns[column]

    def where(self, keep: np.ndarray) -> Sheet:
        if keep.all():
            return self
        locate, rows = self.locate, np.flatnonzero(keep)
        return replace(
            self, columns=[column.filter(keep) for column in self.columns], locate=lambda row: locate(int(rows[row]))
        )

    def rows_equal_to(self, cells: list[str]) -> np.ndarray:
        return np.all([equal_to(column, cell) for column, cell in zip(self.columns, cells, strict=True)], axis=0)

    def tidied(self) -> Sheet:
        """Without spaces round cells, blank rows, and blank columns at either side."""
        columns = list(map(_trimmed, self.columns))
        header = self.header or [""] * len(columns)
        filled = [n for n, cells in enumerate(columns) if header[n] or not equal_to(cells, "").all()]
        if not filled:
            raise KgzooError(f"{self.origin} is empty. Fill it or leave it out.")
        span = slice(filled[0], filled[-1] + 1)
        sheet = replace(self, header=self.header and self.header[span], columns=columns[span])
        return sheet.where(~sheet.rows_equal_to([""] * len(sheet.columns)))
