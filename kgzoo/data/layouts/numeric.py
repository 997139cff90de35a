"""The files of whole numbers that research code writes."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.options import DataOptions
from kgzoo.data.tables.sheet import TEXT, Sheet, as_mask, equal_to
from kgzoo.data.tables.text import read_text
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError


class NumberLines(NamedTuple):
    """The lines of a file that are not blank: their numbers, and the list of cells in each."""

    path: Path
    lines: np.ndarray
    cells: pa.ListArray

    @classmethod
    def read(cls, path: Path, options: DataOptions) -> "NumberLines":
        text = pa.array([read_text(path, options)], pa.large_binary()).view(TEXT)
        lines = pc.utf8_trim_whitespace(pc.split_pattern(text, "\n").flatten())
        wrong = ~as_mask(pc.match_substring_regex(lines, r"^[0-9 \t]*$"))
        if wrong.any():
            raise KgzooError(
                f"{path}, line {wrong.argmax() + 1}: {quote([lines[int(wrong.argmax())].as_py()])} is not whole "
                "numbers separated by spaces or tabs, as this layout has them. Correct the line or remove it."
            )
        filled = ~equal_to(lines, "")
        return cls(path, np.flatnonzero(filled) + 1, pc.ascii_split_whitespace(lines.filter(filled)))

    @property
    def lengths(self) -> np.ndarray:
        return pc.list_value_length(self.cells).to_numpy()

    def sheet(self, *header: str) -> Sheet:
        """The lines as a table with these columns."""
        wrong = self.lengths != len(header)
        if wrong.any():
            raise KgzooError(
                f"{self.path}, line {self.lines[wrong][0]}: the row has {count(self.lengths[wrong][0], 'number')}, "
                f"not {len(header)} ({', '.join(header)}). Correct the line or remove it."
            )
        columns = {name: pc.list_element(self.cells, position) for position, name in enumerate(header)}
        lines = self.lines
        return replace(Sheet.of(str(self.path), **columns), locate=lambda row: f"line {lines[row]}")
