"""Typed tables, from a DataFrame, Parquet or JSON, as text."""

from collections.abc import Callable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.tables.sheet import TEXT, Column, Sheet, by_number, text_column

LIST_SEPARATOR = "|"


def read_frame(frame: pd.DataFrame, origin: str, locate: Callable[[int], str] = by_number) -> Sheet:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    names = [str(name) for name in frame.columns]
    header = None if names == [str(n) for n in range(len(names))] else [name.strip() for name in names]
    return Sheet(origin, header, [_as_text(cells) for _, cells in frame.items()], locate).tidied()


def cell_text(cell: object) -> str:
    """A list's values, or a mapping's as `key: value`, with bars between them."""
    if isinstance(cell, dict):
        cell = [f"{key}: {value}" for key, value in cell.items() if value is not None]
    if isinstance(cell, list | tuple | set):
        return LIST_SEPARATOR.join(map(cell_text, sorted(cell, key=str) if isinstance(cell, set) else cell))
    return "" if cell is None else str(cell)


def _as_text(cells: pd.Series) -> Column:
    try:
        column = pa.chunked_array(pa.array(cells, from_pandas=True))
    except pa.ArrowException, OverflowError:
        # Mixed types, or integers past 64 bits.
        column = text_column(pa.array(cells.map(cell_text, na_action="ignore"), TEXT, from_pandas=True))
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
