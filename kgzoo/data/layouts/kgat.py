"""The KGAT authors' layout: lines of a user and its items, kg_final.txt, and lists of names."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.layouts.numeric import NumberLines
from kgzoo.data.layouts.source import Folder, Source, numbered_lines
from kgzoo.data.options import SPLIT_TABLES, DataOptions
from kgzoo.data.tables.sheet import Sheet, joined
from kgzoo.data.tables.values import as_numbers
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError


def read(folder: Folder, options: DataOptions) -> Source:
    source = Source({}, task="recommendation")
    folder.require("train.txt", "kgat")
    sheets = {
        split: _interactions(file, split, source, options)
        for split in SPLIT_TABLES
        if (file := folder.find(f"{split}.txt"))
    }
    if graph := folder.find("kg_final.txt"):
        sheets["triples"] = NumberLines.read(graph, options).sheet("head", "relation", "tail")
    elif options.triples is None:
        source.notes.append(f"The graph is missing: put kg_final.txt or kg_final.txt.zip in {folder.path}.")

    lists = {
        kind: _names(file, kind, options)
        for kind in ("user", "item", "entity", "relation")
        if (file := folder.find(f"{kind}_list.txt"))
    }
    source.user_names, source.relation_names = lists.get("user"), lists.get("relation")
    if "entity" in lists and graph:
        sheets["names"] = lists["entity"]
    if "item" in lists:
        sheets["items"] = lists["item"]
    elif graph:
        sheets["items"] = _first_entities(sheets["train"], sheets["triples"])
    source.tables.update(sheets)
    return source


def _interactions(path: Path, split: str, source: Source, options: DataOptions) -> Sheet:
    lines = NumberLines.read(path, options)
    users, lengths = pc.list_element(lines.cells, 0), lines.lengths - 1
    if idle := users.filter(lengths == 0).to_pylist():
        source.notes.append(f"{path.name}: {count(len(idle), 'line')} with a user and no item, left out of averages.")
        source.idle_users += idle if split == "train" else []
    owners = np.repeat(np.arange(len(users)), lengths)
    return Sheet.of(str(path), user=users.take(owners), item=pc.list_slice(lines.cells, 1).flatten())


def _names(path: Path, kind: str, options: DataOptions) -> Sheet:
    """Rows of a name and a number, and for items an entity too. Names hold spaces, so rows split from the right."""
    row = re.compile(r"(.*?)\s+(\d+)\s+\S+" if kind == "item" else r"(.*?)\s*(?<!\S)(\d+)")
    ids: list[str] = []
    names: list[str] = []
    for number, line in numbered_lines(path, options):
        if not ids and line.startswith("org_id"):
            continue
        # Yelp's item list has no space between its last two columns, but its rows count up from 0.
        found = row.fullmatch(line) or re.fullmatch(rf"(.*?)\s+({len(ids)})\S*", line)
        if not found:
            raise KgzooError(f"{path}, line {number}: {quote([line])} is not a name and then a number. Correct it.")
        names.append(found[1])
        ids.append(found[2])
    return Sheet.of(str(path), id=ids, name=names)


def _first_entities(train: Sheet, triples: Sheet) -> Sheet:
    """With no list of items, they are the entities up to the highest item in train."""
    items = train.columns[1].unique()
    entities = joined([triples.columns[0], triples.columns[2]]).unique()
    first = entities.filter(as_numbers(entities) <= as_numbers(items).max(initial=-1))
    return Sheet.of("the first entities", id=pa.concat_arrays([items, first]).unique())
