"""Data goes to standard output, and everything else to standard error."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from rich.cells import cell_len

from kgzoo.text import for_spreadsheet, for_terminal

_ROWS_AT_ONCE = 10_000


def set_up_streams(outlast_reader: bool) -> None:
    """Files and pipes get UTF-8, which holds every name. A terminal spells out what its own encoding lacks.

    With `outlast_reader`, output is dropped once its reader has gone, as after `| head`, and the work goes on.
    """
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if not isinstance(stream, io.TextIOWrapper):
            continue
        if stream.isatty():
            stream.reconfigure(errors="backslashreplace")
            continue
        if outlast_reader:
            stream = io.TextIOWrapper(io.BufferedWriter(_Pipe(stream.fileno(), "w", False)), line_buffering=True)
            setattr(sys, name, stream)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


class _Pipe(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


class _CsvLines:
    """`csv` quotes a carriage return only if its own rows end with one, so they do until they are printed."""

    def write(self, row: str) -> None:
        sys.stdout.write(f"{row[:-2]}\n")


def print_json(content: Any) -> None:
    print(json.dumps(content, ensure_ascii=False))


def print_frame(frame: Any, form: str) -> None:
    print_blocks([{name: frame[name].to_numpy() for name in frame}], form)


def print_blocks(blocks: Iterable[dict[str, Any]], form: str) -> None:
    """Each block of columns is printed as it comes."""
    from kgzoo.queries.answers import plain_rows

    first = next(blocks := iter(blocks))
    print_rows(list(first), chain.from_iterable(map(plain_rows, chain([first], blocks))), form)


def print_rows(header: Sequence[str], rows: Iterable[Sequence[Any]], form: str = "table") -> None:
    if form == "json":
        sys.stdout.write("[")
        for number, batch in enumerate(_batches(rows)):
            records = json.dumps([dict(zip(header, row, strict=True)) for row in batch], ensure_ascii=False)
            sys.stdout.write(", " * bool(number) + records[1:-1])
        print("]")
    elif form == "csv":
        writer = csv.writer(_CsvLines(), lineterminator="\r\n")
        writer.writerow(header)
        writer.writerows([for_spreadsheet(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    else:
        _print_table(header, _batches(rows))


def print_figures(figures: dict[str, Any], form: str = "table") -> None:
    """One row a figure, with its validation and test values side by side."""
    if form == "json":
        print_json(figures)
        return
    splits = [split for split in ("val", "test") if any(key.startswith(f"{split}/") for key in figures)]
    names = dict.fromkeys(key.partition("/")[2] for key in figures if key.partition("/")[0] in splits)
    if names:
        rows = [[name, *(figures.get(f"{split}/{name}", "") for split in splits)] for name in names]
        print_rows(["figure", *splits], rows, form)


def _batches(rows: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    rest = iter(rows)
    return iter(lambda: list(islice(rest, _ROWS_AT_ONCE)), [])


def _print_table(header: Sequence[str], batches: Iterator[list[Sequence[Any]]]) -> None:
    """The first rows settle the widths."""
    # Not a rich table, which takes a millisecond a row and cuts long ids short.
    rows = next(batches, [])
    lines = [list(header)] + [[_cell(c) for c in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    numeric = [any(not isinstance(row[column], str) for row in rows) for column in range(len(header))]
    lines.insert(1, ["-" * width for width in widths])
    for line in chain(lines, ([_cell(c) for c in row] for batch in batches for row in batch)):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [gap + cell if right else cell + gap for cell, gap, right in zip(line, gaps, numeric, strict=True)]
        print("  ".join(cells).rstrip())


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, float):
        return for_terminal(str(value))
    return f"{value:.2e}" if 0 < abs(value) < 0.001 else f"{value:.4f}"
