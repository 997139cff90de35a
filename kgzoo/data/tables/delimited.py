"""Reading CSV, TSV and similar text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kgzoo.data.buffers import arrow_reader
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables.dialect import Dialect, Row, find_dialect, usual_width
from kgzoo.data.tables.headers import find_header, looks_like_header, names_all
from kgzoo.data.tables.sheet import TEXT, Column, Sheet, joined, text_column
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError

BATCH_ROWS = 100_000
# Programs write these files, and quote nothing.
RECBOLE_SUFFIXES = (".inter", ".kg", ".link", ".item")


def read_delimited(
    read: Callable[[list[str]], bytes], origin: str, kinds: Sequence[str], options: DataOptions
) -> Sheet:
    """A table of one of these kinds. `read` gives its text, and adds to a list of notes."""
    notes: list[str] = []
    text = read(notes)

    def is_header(cells: list[str]) -> bool:
        return any(names_all(cells, kind, options) for kind in kinds)

    dialect = find_dialect(text, origin, options.separator, is_header)
    has_one_role = bool({"items", "users"} & {*kinds})
    if has_one_role and options.separator is None and dialect.separator == " ":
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
        start, headed = _unnamed_start(sample, has_one_role, options.header)
    first = sample[start]
    below = sample[start + headed :]
    width = max(n for n, cell in enumerate(first.cells, 1) if cell) if headed else usual_width(below)[0]

    def body(whole: bytes) -> bytes:
        """The rows of data. The lines above them are left blank, so that each keeps its number."""
        above = below[0].line - 1
        whole, start = dialect.prepared(whole), 0
        for _ in range(above):
            start = whole.find(b"\n", start) + 1
        return b"".join([b"\n" * above, memoryview(whole)[start:]]) if above else whole

    def locate(row: int) -> str:
        # The text is read again, so that it need not be kept for an error that seldom comes.
        return f"line {next(islice(dialect.rows(body(read([])), origin), row, None)).line}"

    if start:
        notes.append(f"{Path(origin).name}: skipped {count(start, 'line')} above the table.")
    text = body(text) if below else text  # So that only one copy of a large file is kept.
    columns = _columns(text, origin, dialect, width, notes) if below else [text_column([])] * width
    header = first.cells[:width] if headed else None
    sheet = replace(Sheet(origin, header, columns, notes=notes).tidied(), locate=locate)
    # Files that were joined end to end have their header more than once.
    if sheet.header and (repeated := sheet.rows_equal_to(sheet.header)).any():
        notes.append(f"{sheet.name}: skipped {count(repeated.sum(), 'repeat')} of the header.")
        return sheet.where(~repeated)
    return sheet


def _unnamed_start(sample: list[Row], needs_header: bool, header: bool | None) -> tuple[int, bool]:
    """Where a table starts if no row names all its columns, and whether that row is a header."""
    width = usual_width(sample)[0]
    full = next((n for n, row in enumerate(sample) if sum(map(bool, row.cells)) >= min(width, 2)), 0)
    if header is None:
        below = [row.cells for row in sample[full + 1 :]]
        header = (needs_header and width > 1) or looks_like_header(sample[full].cells, below)
    # With no header under it, a short line may be a broken row, so only comments are passed over.
    return full if header or all(row.cells[0].startswith("#") for row in sample[:full]) else 0, header


def _columns(text: bytes, origin: str, dialect: Dialect, width: int, notes: list[str]) -> list[Column]:
    has_quotes = dialect.quoted and b'"' in text
    columns = _regular_columns(text, dialect.delimiter, width, has_quotes)
    if columns is None:
        batches = []
        rows = (_checked(row, origin, dialect, width) for row in dialect.rows(text, origin))
        while batch := list(islice(rows, BATCH_ROWS)):
            batches.append([text_column(cells) for cells in zip(*batch, strict=True)])
        columns = [joined(parts) for parts in zip(*batches, strict=True)]
    if has_quotes and (broken := sum(pc.sum(pc.match_substring(cells, "\n")).as_py() for cells in columns)):
        _check_quotes_close(text, origin, dialect.delimiter)
        notes.append(f"{Path(origin).name}: quote marks carry {count(broken, 'cell')} over a line break.")
    return columns


def _regular_columns(text: bytes, delimiter: str, width: int, has_quotes: bool) -> list[Column] | None:
    """The fast path, for rows of one length with no padding that hides a quote mark or a separator."""
    padding = [b"  ", b"\n "] if delimiter == " " else [f'{delimiter} "'.encode(), b'\n "'] * has_quotes
    if any(each in text for each in padding):
        return None
    names = [str(n) for n in range(width)]
    quote_char = '"' if has_quotes else False
    try:
        return pyarrow.csv.read_csv(
            arrow_reader(text),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=quote_char, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
        ).columns
    except pa.ArrowInvalid:
        return None


def _checked(row: Row, origin: str, dialect: Dialect, width: int) -> list[str]:
    if len(row.cells) >= width and not any(row.cells[width:]):
        return row.cells[:width]
    if any("\n" in cell for cell in row.cells):
        fix = "Close the quote mark that opens there."
    elif dialect.separator == " ":
        fix = f"Separate cells with tabs or commas. If each line is a user and its items, set {flag('layout')} kgat."
    elif len(row.cells) < width:
        fix = "Complete the row, or remove it if it is a title or a total."
    elif dialect.quoted and not dialect.literal_quotes:
        fix = f"Remove the extra {dialect.separator!r}, or put its cell in quotes."
    else:
        fix = f"Remove the extra {dialect.separator!r}."
    raise KgzooError(
        f"{origin}, line {row.line}: the row has {count(len(row.cells), 'cell')} ({quote(row.cells, 5)}) "
        f"where the table has {width}, separated by {dialect.separator!r}. {fix}"
    )


def _check_quotes_close(text: bytes, origin: str, delimiter: str) -> None:
    """A cell may span lines, but a stray quote mark would swallow the rows after it."""
    reader = csv.reader(io.StringIO(text.decode()), delimiter=delimiter, strict=True)
    line = 1
    try:
        for _ in reader:
            line = reader.line_num + 1
    except csv.Error as error:
        raise KgzooError(
            f'{origin}, line {line}: a quote mark opens a cell and does not close it. Close it, and write "" '
            "for a quote mark inside a quoted cell."
        ) from error
