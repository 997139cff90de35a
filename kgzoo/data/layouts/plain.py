"""Tables named for what they hold."""

from pathlib import Path

from kgzoo.data.layouts.source import Folder, Source
from kgzoo.data.options import TABLES, DataOptions
from kgzoo.data.tables.headers import words_of
from kgzoo.data.tables.opening import JSON, RDF, READABLE, UNREADABLE, USUAL, Table
from kgzoo.data.tables.text import unpacked_name
from kgzoo.data.tables.workbooks import WORKBOOKS, Workbook
from kgzoo.data.wording import quote

OTHER_NAMES = {
    "interactions": ("ratings", "purchases", "orders"),
    "valid": ("validation", "val", "dev"),
    "triples": ("kg", "graph"),
    "items": ("products", "movies"),
    "users": ("customers",),
    "nodes": ("node_types", "entity_types"),
}
# Words inside a longer name, as in BX-Book-Ratings.csv. The first table that has one of a name's words takes it.
KEYWORDS = {
    "interactions": "interactions ratings purchases orders transactions events reviews behavior behaviour",
    "triples": "triples kg graph facts edges",
    "items": "items item products movies books articles meta metadata catalog catalogue",
    "users": "users customers",
}
MAIN_TABLES = {"interactions", "train", "triples"}


def _find_table(folder: Folder, table: str) -> Path | None:
    # A workbook often lies beside the CSV that was saved from it. Unreadable files come last, for their message.
    for suffixes in ((*USUAL, ".nt"), (*WORKBOOKS, *JSON, ".ttl"), UNREADABLE):
        for names in ((table,), OTHER_NAMES.get(table, ())):
            if found := folder.find(*(name + suffix for name in names for suffix in suffixes)):
                return found
    return None


def told_by_words(names: list[str]) -> dict[str, int]:
    """For each table, the position of the one name that has a word for it."""
    found: dict[str, list[int]] = {}
    folded = [name.casefold() for name in names]
    for position, name in enumerate(names):
        words = words_of(name)
        table = next((table for table, keywords in KEYWORDS.items() if words & set(keywords.split())), None)
        # Amazon's reviews come as Garden.jsonl and meta_Garden.jsonl.
        if table := "interactions" if f"meta_{folded[position]}" in folded else table:
            found.setdefault(table, []).append(position)
    return {table: positions[0] for table, positions in found.items() if len(positions) == 1}


def read_plain(folder: Folder, options: DataOptions) -> Source:
    wanted = [table for table in TABLES if getattr(options, table) is None]
    files = {table: file for table in wanted if (file := _find_table(folder, table))}
    flagged = {Path(file).name for table in TABLES if (file := getattr(options, table))}

    def unread(suffixes: tuple[str, ...]) -> list[Path]:
        return [
            file for file in folder.with_suffixes(suffixes) if file not in files.values() and file.name not in flagged
        ]

    if "triples" in wanted and "triples" not in files and len(graphs := unread(RDF)) == 1:
        files["triples"] = graphs[0]
    if not files.keys() & MAIN_TABLES and MAIN_TABLES.issubset(wanted):
        others = unread(READABLE)
        told = told_by_words([file.name[: len(unpacked_name(file).stem)] for file in others])
        files = {table: others[position] for table, position in told.items() if table in wanted} | files
    tables: dict[str, Table] = dict(files)
    notes = []
    main = [file for table, file in files.items() if table in MAIN_TABLES] or unread(WORKBOOKS)[: not flagged]
    for file in (file for file in main if unpacked_name(file).suffix in WORKBOOKS):
        if inner := read_workbook(Workbook.read(file, options)):
            tables = inner.tables | {table: given for table, given in tables.items() if given is not file}
            notes += inner.notes
            flagged.add(file.name)
    names = [file.name for file in unread((*READABLE, *RDF))]
    notes += [f"Not read, as their names say nothing of what they hold: {quote(names)}."] * bool(names)
    return Source(tables, notes)


def read_workbook(workbook: Workbook) -> Source | None:
    """Worksheets that are named as a folder's files would be. None if no main table is among them."""
    by_name = {name.strip().casefold(): name for name in workbook.worksheets}
    found = {
        table: by_name[name] for table in TABLES for name in (*OTHER_NAMES.get(table, ()), table) if name in by_name
    }
    if not found.keys() & MAIN_TABLES:
        return None
    unread = [name for name in workbook.worksheets if name not in found.values()]
    notes = [f"Worksheets not read, as their names say nothing of what they hold: {quote(unread)}."] * bool(unread)
    return Source({table: workbook.only(name) for table, name in found.items()}, notes, found=frozenset(found))
