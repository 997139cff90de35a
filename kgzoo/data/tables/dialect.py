"""How a text file separates and quotes its cells."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

from kgzoo.data.options import flag
from kgzoo.data.tables.quoting import with_standard_quotes
from kgzoo.errors import KgzooError

SAMPLE_ROWS = 100
SAMPLE_BYTES = 1 << 20
# The parsers take one character, so this stands in for a longer separator such as MovieLens's "::".
STAND_IN = "\x1f"
SEPARATORS = ("\t", ",", ";", "|", "::", " ")
SPELLED = {"\\t": "\t", "tab": "\t", "space": " "}


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool
    literal_quotes: bool = False
    """Quote marks belong to the name, unless they enclose a cell that a spreadsheet would have quoted."""

    @property
    def delimiter(self) -> str:
        return self.separator if len(self.separator.encode()) == 1 else STAND_IN

    def prepared(self, text: bytes) -> bytes:
        if self.delimiter != self.separator:
            text = text.replace(self.separator.encode(), STAND_IN.encode())
        return with_standard_quotes(text, self.delimiter, self.literal_quotes) if self.quoted else text

    def rows(self, text: bytes, origin: str) -> Iterator[Row]:
        """The rows of prepared text that are not blank, each with the line on which it starts."""
        lines = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", errors="ignore", newline="\n")
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        reader = csv.reader(lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=not self.literal_quotes)
        line = 1
        try:
            for cells in reader:
                if any(stripped := [cell.strip() for cell in cells]):
                    yield Row(line, stripped)
                line = reader.line_num + 1
        except csv.Error as error:
            raise KgzooError(
                f"{origin}, line {line}: a cell is longer than {csv.field_size_limit():,} characters. "
                "Close the quote mark that opens it, or shorten it."
            ) from error

    def sample(self, text: bytes, origin: str) -> Iterator[Row]:
        end = text.find(b"\n", SAMPLE_BYTES)
        return islice(self.rows(self.prepared(text if end < 0 else text[:end]), origin), SAMPLE_ROWS)


def usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells, of those above 1, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(widths.items(), key=lambda pair: (pair[1], pair[0]), default=(1, 0))


def find_dialect(text: bytes, origin: str, separator: str | None, is_header: Callable[[list[str]], bool]) -> Dialect:
    """The dialect under which the first lines make the most regular table."""
    if separator == "":
        raise KgzooError(f"{flag('separator')} is empty. Give a character, or the word tab or space.")
    # Most tab-separated files have no quoting, so their quote marks belong to the names, unless every cell has them.
    all_quoted = re.match(rb'\s*"[^"\t\n]*"(\t("[^"\t\n]*"|[\d.]+))+\n', text) is not None
    separators = SEPARATORS if separator is None else (SPELLED.get(separator, separator),)
    dialects = [
        Dialect(each, quoted=all_quoted or each not in ("::", " "), literal_quotes=each == "\t" and not all_quoted)
        for each in separators
    ]

    def score(dialect: Dialect) -> tuple[bool, bool, bool, float, bool, int]:
        rows: list[Row] = []
        # Under the wrong separator, a quote mark may seem never to close. The rows before it still count.
        with contextlib.suppress(KgzooError):
            rows.extend(dialect.sample(text, origin))
        width, agreeing = usual_width(rows)
        share = agreeing / max(len(rows), 1)
        # Names hold spaces, so a space separates only where nothing else does.
        marked = dialect.separator != " "
        headed = any(len(row.cells) > 1 and is_header(row.cells) for row in rows[:10])
        return headed and marked, share >= 0.5 and marked, share >= 0.5, share, dialect.separator == "\t", width

    return max(dialects, key=score)
