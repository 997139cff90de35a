"""From what the user gave to a source of named tables."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

from kgzoo.data.layouts.plain import read_plain, read_workbook
from kgzoo.data.layouts.published import KGCN_LINKS, read_kgat, read_kgcn, read_openke, read_recbole
from kgzoo.data.layouts.source import Folder, Source
from kgzoo.data.options import SPLIT_TABLES, TABLES, DataOptions, flag
from kgzoo.data.tables.opening import RDF, USUAL, Table
from kgzoo.data.tables.text import unpacked_name
from kgzoo.data.tables.workbooks import WORKBOOKS, Workbook
from kgzoo.data.wording import quote
from kgzoo.errors import KgzooError, unknown_name

# The name of a table that came alone, until its content tells what it is.
LONE = "data"
PUBLISHED = {"recbole": read_recbole, "kgcn": read_kgcn, "kgat": read_kgat, "openke": read_openke}


def find_source(given: object, options: DataOptions, needs_rows: bool = True) -> Source:
    """The tables of a folder, file, DataFrame, dict or Source, with those that flags name laid over them.

    Without `needs_rows`, a table of items or users is enough.
    """
    flagged = {table: value for table in TABLES if (value := getattr(options, table)) is not None}
    if isinstance(given, Source):
        source = given
    elif isinstance(given, Path) and given.is_dir():
        source = _from_folder(Folder(given), options, bool(flagged) or not needs_rows)
    elif isinstance(given, Mapping) or given is None:
        source = Source(dict(given or {}))
    elif isinstance(given, Path) and unpacked_name(given).suffix in WORKBOOKS:
        workbook = Workbook.read(given, options)
        source = read_workbook(workbook) or Source({_lone_name(given): workbook})
    else:
        source = Source({_lone_name(given) if isinstance(given, Path) else LONE: given})
    if "interactions" in flagged or "train" in flagged:
        for table in ("interactions", *SPLIT_TABLES) if "interactions" in flagged else ("interactions",):
            source.tables.pop(table, None)
    for name in source.tables:
        if name not in (*TABLES, LONE):
            raise unknown_name("table", str(name), TABLES)
    tables = {**source.tables, **flagged}
    source.tables = {name: _table(value, name) for name, value in tables.items() if value is not None}
    _check_tables(source, needs_rows)
    return source


def _lone_name(path: Path) -> str:
    name = unpacked_name(path)
    if name.stem in ("interactions", "triples"):
        return name.stem
    return ({".inter": "interactions"} | dict.fromkeys((".kg", *RDF), "triples")).get(name.suffix, LONE)


def _table(value: object, name: str) -> Table:
    if isinstance(value, str | PathLike):
        path = Path(value).expanduser()
        if not path.is_file():
            raise KgzooError(f"The {name} table should be the file {path}, and there is no such file. Check the path.")
        return path
    if not isinstance(value, Table.__value__):
        raise KgzooError(f"The {name} table is a {type(value).__name__}. Give a path or a pandas DataFrame.")
    return value


def _from_folder(folder: Folder, options: DataOptions, has_flagged_files: bool) -> Source:
    layout = options.layout or _layout_of(folder)
    source = PUBLISHED.get(layout, read_plain)(folder, options)
    if not source.tables.keys() & {"interactions", "triples", *SPLIT_TABLES} and not has_flagged_files:
        held = quote(sorted(entry.name for entry in folder.path.iterdir())) or "nothing"
        raise KgzooError(
            f"{folder.path} has no file named interactions, train or triples (such as interactions.csv). "
            f"It holds {held}. Rename the files, or name them with {flag('interactions')}, {flag('items')} "
            f"and {flag('triples')}."
        )
    source.notes.insert(0, f"Layout: {layout}.")
    source.columns["layout"] = layout
    return replace(source, found=frozenset(source.tables))


def _layout_of(folder: Folder) -> str:
    if folder.matching("*.inter", "*.kg"):
        return "recbole"
    if folder.matching(KGCN_LINKS, "ratings_final.txt"):
        return "kgcn"
    if folder.find("train.txt") and folder.matching("kg_final.txt", "user_list.txt", "item_list.txt"):
        return "kgat"
    if folder.find("train2id.txt"):
        return "openke"
    return "ntriples" if folder.with_suffixes(RDF) and not folder.with_suffixes(USUAL) else "plain"


def _check_tables(source: Source, needs_rows: bool) -> None:
    tables = source.tables.keys()
    if LONE in tables and tables & {"interactions", "train"}:
        raise KgzooError(f"The source is one table and a flag names another. Name both, as with {flag('triples')}.")
    if LONE in tables and tables & {"valid", "test"}:
        source.tables["train"] = source.tables.pop(LONE)
    if "train" not in tables and (held_out := sorted(tables & {"valid", "test"})):
        raise KgzooError(
            f"There is a {held_out[0]} table and no train table. Call the training rows train, "
            f"or name them with {flag('train')}."
        )
    if not tables & {LONE, "interactions", "train", "triples"} and (needs_rows or not tables):
        raise KgzooError(
            f"There is no data to read. Give a folder or a name such as demo-films with {flag('source')}, "
            f"or a file with {flag('interactions')} or {flag('triples')}."
        )
    if {"interactions", "train"} <= tables:
        del source.tables["interactions"]
        source.notes.append("The interactions table is not read, as there is a train table.")
