"""Typed tables, from a DataFrame, Parquet or JSON, as text."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from kgzoo.data.options import DataOptions
from kgzoo.data.tables.sheet import TEXT, Column, Sheet, text_column
from kgzoo.data.tables.text import check_size, read_bytes, read_text, unpacked_name
from kgzoo.errors import KgzooError

LIST_SEPARATOR = "|"


def read_parquet(path: Path, options: DataOptions) -> Sheet:
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(read_bytes(path, options)))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(path, sum(group.total_byte_size for group in groups), options)
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise KgzooError(f"Cannot read {path} as Parquet: {error} Write the file again.") from error
    # pandas stores an index that has no name under this prefix.
    kept = [n for n, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    return _sheet(str(path), [table.column_names[n] for n in kept], [table.column(n) for n in kept])


def read_json(path: Path, options: DataOptions) -> Sheet:
    """JSON Lines, or one array of records. Numbers stay as they are written, since they may be long ids."""
    notes = [f"{path.name}: read as JSON."]
    text = read_text(path, options, notes).decode()
    decoder, records = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None), []
    whole = unpacked_name(path).suffix == ".json" and text.lstrip().startswith("[")
    lines = [(n, line) for n, line in enumerate([text] if whole else text.split("\n"), 1) if line.strip()]
    for number, line in lines:
        try:
            records.append(decoder.decode(line))
        except (ValueError, RecursionError) as error:
            raise KgzooError(
                f"{path}, line {number + getattr(error, 'lineno', 1) - 1}: this is not JSON "
                f"({getattr(error, 'msg', 'it is nested too deeply')}). Write one whole record on each line."
            ) from error
    records = records[0] if whole else records
    if {type(record) for record in records} not in ({dict}, {list}):
        raise KgzooError(f'{path} does not hold records. Write each as in {{"user": "ann", "item": "tea"}}.')
    frame = pd.DataFrame(records, dtype=object)
    locate = (lambda row: f"record {row + 1}") if whole else (lambda row: f"line {lines[row][0]}")
    sheet = _sheet(str(path), list(map(str, frame.columns)), [_from_series(frame[name]) for name in frame], locate)
    return replace(sheet, notes=notes)


def read_frame(frame: pd.DataFrame, origin: str) -> Sheet:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    return _sheet(origin, [str(name) for name in frame.columns], [_from_series(cells) for _, cells in frame.items()])


def _from_series(cells: pd.Series) -> Column:
    try:
        array = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Mixed types, or integers past 64 bits.
        array = pa.array(cells.map(cell_text, na_action="ignore"), TEXT, from_pandas=True)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def cell_text(cell: object) -> str:
    """A list's values, or a mapping's as `key: value`, with bars between them."""
    if isinstance(cell, dict):
        cell = [f"{key}: {value}" for key, value in cell.items() if value is not None]
    if isinstance(cell, list | tuple | set):
        return LIST_SEPARATOR.join(map(cell_text, sorted(cell, key=str) if isinstance(cell, set) else cell))
    return "" if cell is None else str(cell)


def _sheet(origin: str, names: list[str], columns: list[Column], locate: Callable[[int], str] | None = None) -> Sheet:
    numbered = names == [str(n) for n in range(len(names))]
    sheet = Sheet(origin, None if numbered else [name.strip() for name in names], list(map(_as_text, columns)))
    return (replace(sheet, locate=locate) if locate else sheet).tidied()


def _as_text(column: Column) -> Column:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        # One missing value turns a column of whole numbers into floats, and id 7 must not become "7.0" or "7e+00".
        if pc.all(pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))).as_py():
            column = column.cast(pa.int64())
    try:
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            column = pc.binary_join(column.cast(pa.large_list(TEXT)), pa.scalar(LIST_SEPARATOR, TEXT))
        return column.cast(TEXT).fill_null("")
    except pa.ArrowException:
        return text_column(map(cell_text, column.to_pylist()))
