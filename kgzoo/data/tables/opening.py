"""Opening a table, whatever holds it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from kgzoo.data.options import DataOptions
from kgzoo.data.tables.delimited import read_delimited
from kgzoo.data.tables.frames import read_frame, read_json, read_parquet
from kgzoo.data.tables.rdf import RDF, read_rdf
from kgzoo.data.tables.sheet import Sheet
from kgzoo.data.tables.text import unpacked_name
from kgzoo.data.tables.workbooks import WORKBOOKS, Workbook
from kgzoo.errors import KgzooError

Table: TypeAlias = Path | pd.DataFrame | Workbook | Sheet

PARQUET, JSON = (".parquet", ".pq"), (".jsonl", ".ndjson", ".json")
USUAL = (".csv", ".tsv", ".txt", ".tab", ".dat", *PARQUET)
READABLE = (*USUAL, *WORKBOOKS, *JSON)
UNREADABLE = (".numbers", ".xml", ".pkl", ".npy", ".rdf", ".owl")
_READERS = dict.fromkeys(PARQUET, read_parquet) | dict.fromkeys(JSON, read_json) | dict.fromkeys(RDF, read_rdf)


def open_table(table: Table, name: str, kinds: Sequence[str], options: DataOptions) -> Sheet:
    """Open the table called `name`, which is of one of these kinds."""
    if isinstance(table, Sheet):
        return table
    if isinstance(table, pd.DataFrame):
        return read_frame(table, f"the {name} DataFrame")
    if isinstance(table, Workbook):
        return table.table(kinds, options)
    suffix = unpacked_name(table).suffix
    if suffix in UNREADABLE:
        raise KgzooError(
            f"Cannot read {table}: {suffix} files are not supported. Save it as CSV, Excel, Parquet or Turtle."
        )
    if suffix in WORKBOOKS:
        return Workbook.read(table, options).table(kinds, options)
    return _READERS[suffix](table, options) if suffix in _READERS else read_delimited(table, kinds, options)
