"""Opening a table, whatever holds it."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from kgzoo.data.buffers import arrow_reader
from kgzoo.data.options import DataOptions
from kgzoo.data.tables.delimited import read_delimited
from kgzoo.data.tables.frames import read_frame
from kgzoo.data.tables.sheet import Sheet
from kgzoo.data.tables.text import check_size, read_bytes, read_text, unpacked_name
from kgzoo.data.tables.workbooks import WORKBOOKS, Workbook
from kgzoo.data.wording import count
from kgzoo.errors import KgzooError

type Table = Path | pd.DataFrame | Workbook | Sheet

PARQUET, JSON, RDF = (".parquet", ".pq"), (".jsonl", ".ndjson", ".json"), (".nt", ".ttl")
USUAL = (".csv", ".tsv", ".txt", ".tab", ".dat", ".sif", *PARQUET)
READABLE = (*USUAL, *WORKBOOKS, *JSON)
UNREADABLE = (".numbers", ".xml", ".pkl", ".npy", ".rdf", ".owl")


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
    for suffixes, read in ((PARQUET, _read_parquet), (JSON, _read_json), (RDF, _read_rdf)):
        if suffix in suffixes:
            return read(table, options)
    return read_delimited(partial(read_text, table, options), str(table), kinds, options)


def _read_parquet(path: Path, options: DataOptions) -> Sheet:
    try:
        file = pyarrow.parquet.ParquetFile(arrow_reader(read_bytes(path, options)))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(path, sum(group.total_byte_size for group in groups), options)
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise KgzooError(f"Cannot read {path} as Parquet: {error} Write the file again.") from error
    # Column by column, as Table.to_pandas mixes up the types of columns that share a name.
    frame = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, table.columns))))
    frame.columns = table.column_names
    # pandas stores an index that has no name under this prefix.
    return read_frame(frame.loc[:, [not name.startswith("__index_level_") for name in frame]], str(path))


def _read_json(path: Path, options: DataOptions) -> Sheet:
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
    locate = (lambda row: f"record {row + 1}") if whole else (lambda row: f"line {lines[row][0]}")
    return replace(read_frame(pd.DataFrame(records, dtype=object), str(path), locate), notes=notes)


def _read_rdf(path: Path, options: DataOptions) -> Sheet:
    import pyoxigraph as ox

    form = ox.RdfFormat.from_extension(unpacked_name(path).suffix[1:])
    assert form is not None
    notes = [f"{path.name}: read as {form.name}."]
    text = read_text(path, options, notes)
    labels = {label.rstrip(b".") for label in re.findall(rb"_:([^\s<>\"',;()\[\]#]+)", text)}
    unnamed: dict[str, str] = {}

    def name(term: object) -> str:
        if isinstance(term, ox.NamedNode):
            return term.value
        if isinstance(term, ox.BlankNode) and term.value.encode() not in labels:
            # The parser names Turtle's [] at random, and a file must give the same ids each time.
            return unnamed.setdefault(term.value, f"_:{path.name}#{len(unnamed) + 1}")
        return str(term)

    rows, literals = [], 0
    try:
        # Published dumps have IRIs that the standard forbids, and here they are only names.
        for triple in ox.parse(text, form, base_iri="file:///", lenient=True):
            if isinstance(triple.object, ox.Literal):
                literals += 1
            else:
                rows.append((name(triple.subject), name(triple.predicate), name(triple.object)))
    except SyntaxError as error:
        raise KgzooError(f"{path}, line {error.lineno}: this is not {form.name}. {error.msg}") from error
    if not rows:
        raise KgzooError(f"{path} has no triple between two entities, and literals are skipped. Give a file with some.")
    if literals:
        notes.append(f"{path.name}: skipped {count(literals, 'triple')} whose object is a literal.")
    return replace(Sheet.of_triples(str(path), rows), notes=notes)
