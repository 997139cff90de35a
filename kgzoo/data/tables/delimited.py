"""Reading CSV, TSV and similar text."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables.dialect import Dialect, Row, find_dialect, usual_width
from kgzoo.data.tables.headers import find_header, looks_like_header, names_all
from kgzoo.data.tables.sheet import TEXT, Column, Sheet, text_column
from kgzoo.data.tables.text import read_text
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError

BATCH_ROWS = 100_000
# Programs write these files, and quote nothing.
RECBOLE_SUFFIXES = (".inter", ".kg", ".link", ".item")


def read_delimited(path: Path, kinds: Sequence[str], options: DataOptions) -> Sheet:
    """Read a file that holds one of these kinds of table."""
    notes: list[str] = []
    text = read_text(path, options, notes)
    # The text is read again for an error's line, so that it need not be kept for an error that seldom comes.
    sheet = parse_delimited(text, str(path), kinds, options, lambda: read_text(path, options))
    sheet.notes[:0] = notes
    return sheet


def parse_delimited(
    text: bytes, origin: str, kinds: Sequence[str], options: DataOptions, text_again: Callable[[], bytes]
) -> Sheet:
    name = Path(origin).name

    def is_header(cells: list[str]) -> bool:
        return any(names_all(cells, kind, options) for kind in kinds)

    dialect = find_dialect(text, origin, options.separator, is_header)
    if "items" in kinds and options.separator is None and dialect.separator == " ":
        # A bare list of items, whose names hold spaces.
        dialect = Dialect(",", quoted=True)
    if Path(origin).suffix in RECBOLE_SUFFIXES and dialect.literal_quotes:
        dialect = Dialect("\t", quoted=False)
    sample = list(dialect.sample(text, origin))
    if not sample or not re.search(rb"[^\s,;|]", text):
        raise KgzooError(f"{origin}, line 1: every cell of the file is empty. Fill it or remove it.")

    start = find_header([row.cells for row in sample], kinds, options)
    headed = start is not None
    if start is None:
        start, headed = _unnamed_start(sample, "items" in kinds, options.header)
    first = sample[start]
    below = sample[start + headed :]
    width = max(n for n, cell in enumerate(first.cells, 1) if cell) if headed else usual_width(below)[0]
    body = _Body(origin, dialect, below[0].line if below else 0, width)

    notes = [f"{name}: skipped {count(start, 'line')} above the table."] if start else []
    columns = body.columns(dialect.prepared(text), notes) if below else [text_column([])] * width

    def locate(row: int) -> str:
        return f"line {next(islice(body.rows(dialect.prepared(text_again())), row, None)).line}"

    sheet = Sheet(origin, first.cells[:width] if headed else None, columns, notes=notes).tidied()
    return _without_repeated_header(replace(sheet, locate=locate))


def _unnamed_start(sample: list[Row], needs_header: bool, header: bool | None) -> tuple[int, bool]:
    """Where a table starts if no row names all its columns, and whether that row is a header."""
    width = usual_width(sample)[0]
    full = next((n for n, row in enumerate(sample) if sum(map(bool, row.cells)) >= min(width, 2)), 0)
    if header is None:
        below = [row.cells for row in sample[full + 1 :]]
        header = (needs_header and width > 1) or looks_like_header(sample[full].cells, below)
    # With no header under it, a short line may be a broken row, so only comments are passed over.
    return full if header or all(row.cells[0].startswith("#") for row in sample[:full]) else 0, header


def _without_repeated_header(sheet: Sheet) -> Sheet:
    """Files that were joined end to end have their header more than once."""
    if sheet.header is None:
        return sheet
    repeated = sheet.rows_equal_to(sheet.header)
    if repeated.any():
        sheet.notes.append(f"{sheet.name}: skipped {count(repeated.sum(), 'repeat')} of the header.")
    return sheet.where(~repeated)


@dataclass(frozen=True)
class _Body:
    """The rows of data in a file, which start at `first_line` and have `width` cells each."""

    origin: str
    dialect: Dialect
    first_line: int
    width: int

    def rows(self, text: bytes) -> Iterator[Row]:
        return (row for row in self.dialect.rows(text, self.origin) if row.line >= self.first_line)

    def columns(self, text: bytes, notes: list[str]) -> list[Column]:
        offset = 0
        for _ in range(self.first_line - 1):
            offset = text.index(b"\n", offset) + 1
        has_quotes = self.dialect.quoted and text.find(b'"', offset) >= 0
        columns = self._regular_columns(text, offset, has_quotes) or self._columns_row_by_row(text)
        if has_quotes and (broken := sum(pc.sum(pc.match_substring(cells, "\n")).as_py() for cells in columns)):
            self._check_quotes_close(text)
            notes.append(f"{Path(self.origin).name}: quote marks carry {count(broken, 'cell')} over a line break.")
        return columns

    def _regular_columns(self, text: bytes, offset: int, has_quotes: bool) -> list[Column] | None:
        """The fast path, for rows of one length with no padding that hides a quote mark or a separator."""
        delimiter = self.dialect.delimiter
        padding = [b"  ", b"\n "] if delimiter == " " else [f'{delimiter} "'.encode(), b'\n "'] * has_quotes
        if padding and b" " in text and any(each in text for each in padding):
            return None
        names = [str(n) for n in range(self.width)]
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(text).slice(offset)),
                pyarrow.csv.ReadOptions(column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter, quote_char='"' if has_quotes else False, newlines_in_values=has_quotes
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
            ).columns
        except pa.ArrowInvalid:
            return None

    def _columns_row_by_row(self, text: bytes) -> list[Column]:
        chunks: list[list[pa.Array]] = [[] for _ in range(self.width)]
        rows = map(self._checked, self.rows(text))
        while batch := list(islice(rows, BATCH_ROWS)):
            for column, cells in zip(chunks, zip(*batch, strict=True), strict=True):
                column.append(pa.array(cells, TEXT))
        return [pa.chunked_array(column, TEXT) for column in chunks]

    def _checked(self, row: Row) -> list[str]:
        if len(row.cells) >= self.width and not any(row.cells[self.width :]):
            return row.cells[: self.width]
        separator = self.dialect.separator
        if any("\n" in cell for cell in row.cells):
            fix = "Close the quote mark that opens there."
        elif separator == " ":
            fix = (
                f"Separate cells with tabs or commas. If each line is a user and its items, set {flag('layout')} kgat."
            )
        elif len(row.cells) < self.width:
            fix = "Complete the row, or remove it if it is a title or a total."
        else:
            fix = f"Remove the extra {separator!r}" + (
                "." if self.dialect.literal_quotes or not self.dialect.quoted else ", or put its cell in quotes."
            )
        raise KgzooError(
            f"{self.origin}, line {row.line}: the row has {count(len(row.cells), 'cell')} ({quote(row.cells, 5)}) "
            f"where the table has {self.width}, separated by {separator!r}. {fix}"
        )

    def _check_quotes_close(self, text: bytes) -> None:
        """A cell may span lines, but a stray quote mark would swallow the rows after it."""
        reader = csv.reader(io.StringIO(text.decode()), delimiter=self.dialect.delimiter, strict=True)
        line = 1
        try:
            for _ in reader:
                line = reader.line_num + 1
        except csv.Error as error:
            raise KgzooError(
                f'{self.origin}, line {line}: a quote mark opens a cell and does not close it. Close it, and write "" '
                "for a quote mark inside a quoted cell."
            ) from error
