"""The layouts in which data sets are published: those of RecBole, KGAT, KGCN and OpenKE."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.layouts.source import Folder, Source
from kgzoo.data.options import SPLIT_TABLES, DataOptions, flag
from kgzoo.data.tables.frames import LIST_SEPARATOR
from kgzoo.data.tables.headers import closeness
from kgzoo.data.tables.opening import USUAL, Table
from kgzoo.data.tables.sheet import TEXT, Sheet, as_mask, joined, text_column
from kgzoo.data.tables.text import read_text
from kgzoo.data.tables.values import as_numbers, matching
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError

KGCN_LINKS = "item_index2entity_id.txt"


def read_recbole(folder: Folder, options: DataOptions) -> Source:
    """NAME.inter or NAME.train.inter and its like, NAME.kg, NAME.link, NAME.item and NAME.user."""
    patterns = {split: f"*.{split}.inter" for split in SPLIT_TABLES}
    patterns |= {"triples": "*.kg", "links": "*.link", "items": "*.item", "users": "*.user"}
    tables: dict[str, Table] = {table: file for table, pattern in patterns.items() if (file := folder.find(pattern))}
    if "train" not in tables and (whole := folder.find("*.inter")):
        tables["interactions"] = whole
    if not tables:
        raise KgzooError(f"{folder.path} has no .inter or .kg file, which the recbole layout needs. Put one there.")
    # Beside a graph, the .item file gives only names, so that results compare with RecBole's.
    attributes = "triples" not in tables or options.attributes is not None
    source = Source(tables, task="recommendation", items_have_attributes=attributes)
    for name in tables.keys() & {"items", "users"}:
        tables[name] = _with_plain_fields(source.open(name, (name,), options))
    return source


def _with_plain_fields(sheet: Sheet) -> Sheet:
    """A token_seq field holds values separated by spaces, unless it is the title."""
    header = sheet.header or []
    columns = [
        pc.replace_substring(cells, " ", LIST_SEPARATOR)
        if name.endswith(":token_seq") and not closeness(name, "item_name")
        else cells
        for name, cells in zip(header, sheet.columns, strict=False)
    ]
    return replace(sheet, header=[name.partition(":")[0] for name in header], columns=columns) if header else sheet


def read_kgat(folder: Folder, options: DataOptions) -> Source:
    """Lines of a user and its items, kg_final.txt, and lists of names."""
    source = Source({}, task="recommendation")
    folder.require("train.txt", "kgat")
    files = folder.find_each("{}.txt", SPLIT_TABLES)
    sheets = {split: _kgat_interactions(file, split, source, options) for split, file in files.items()}
    if graph := folder.find("kg_final.txt"):
        sheets["triples"] = _as_table(_number_lines(graph, options), "head", "relation", "tail")
    elif options.triples is None:
        source.notes.append(f"The graph is missing: put kg_final.txt or kg_final.txt.zip in {folder.path}.")

    files = folder.find_each("{}_list.txt", ("user", "item", "entity", "relation"))
    lists = {kind: _kgat_names(file, kind, options) for kind, file in files.items()}
    source.user_names, source.relation_names = lists.get("user"), lists.get("relation")
    if "entity" in lists and graph:
        sheets["names"] = lists["entity"]
    if "item" in lists:
        sheets["items"] = lists["item"]
    elif graph:
        sheets["items"] = _first_entities(sheets["train"], sheets["triples"])
    source.tables.update(sheets)
    return source


def _kgat_interactions(path: Path, split: str, source: Source, options: DataOptions) -> Sheet:
    lines = pc.ascii_split_whitespace(_number_lines(path, options).columns[0]).combine_chunks()
    users, items = pc.list_element(lines, 0), pc.list_slice(lines, 1)
    if idle := users.filter(pc.equal(items.value_lengths(), 0)).to_pylist():
        source.notes.append(f"{path.name}: {count(len(idle), 'line')} with a user and no item, left out of averages.")
        source.idle_users += idle if split == "train" else []
    return Sheet.of(str(path), user=users.take(items.value_parent_indices()), item=items.flatten())


def _kgat_names(path: Path, kind: str, options: DataOptions) -> Sheet:
    """Rows of a name and a number, and for items an entity too. Names hold spaces, so rows split from the right."""
    pattern = re.compile(r"(.*?)\s+(\d+)\s+\S+" if kind == "item" else r"(.*?)\s*(?<!\S)(\d+)")
    lines = _lines(path, options)
    rows: list[re.Match[str]] = []
    for row, line in enumerate(lines.columns[0].to_pylist()):
        if not rows and line.startswith("org_id"):
            continue
        # Yelp's item list has no space between its last two columns, but its rows count up from 0.
        found = pattern.fullmatch(line) or re.fullmatch(rf"(.*?)\s+({len(rows)})\S*", line)
        if not found:
            raise lines.error(row, f"{quote([line])} is not a name and then a number. Correct it.")
        rows.append(found)
    return Sheet.of(str(path), id=[found[2] for found in rows], name=[found[1] for found in rows])


def _first_entities(train: Sheet, triples: Sheet) -> Sheet:
    """With no list of items, they are the entities up to the highest item in train."""
    items = train.columns[1].unique()
    entities = joined([triples.columns[0], triples.columns[2]]).unique()
    first = entities.filter(as_numbers(entities) <= as_numbers(items).max(initial=-1))
    return Sheet.of("the first entities", id=pa.concat_arrays([items, first]).unique())


def read_kgcn(folder: Folder, options: DataOptions) -> Source:
    """The authors' files, before or after their preprocessing."""
    if ratings := folder.find("ratings_final.txt"):
        graph = folder.require("kg_final.txt", "kgcn")
        interactions = _as_table(_number_lines(ratings, options), "user", "item", "label")
        triples = _as_table(_number_lines(graph, options), "head", "relation", "tail")
        return Source({"interactions": interactions, "triples": triples})
    graph, links = folder.require("kg.txt", "kgcn"), folder.require(KGCN_LINKS, "kgcn")
    source = Source({"triples": graph, "links": links}, linked_items_only=True)
    for table, header in (("triples", ["head", "relation", "tail"]), ("links", ["item", "entity"])):
        sheet = source.open(table, (table,), options)
        source.tables[table] = replace(sheet, header=header) if len(sheet.columns) == len(header) else sheet
    if options.interactions is None and options.train is None:
        ratings = folder.find("user_artists.dat", *(f"*ratings{suffix}" for suffix in USUAL))
        if ratings is None:
            raise KgzooError(
                f"{folder.path} has no ratings file, such as ratings.csv or user_artists.dat. "
                f"Put it there, or name it with {flag('interactions')}."
            )
        source.tables["interactions"] = ratings
    return source


def read_openke(folder: Folder, options: DataOptions) -> Source:
    """Files that open with a count, and triples in the order head, tail, relation."""
    folder.require("train2id.txt", "openke")
    lists = folder.find_each("{}2id.txt", ("entity", "relation"))
    names = {kind: _openke_names(file, options) for kind, file in lists.items()}
    source = Source({}, task="link")
    for split, file in folder.find_each("{}2id.txt", SPLIT_TABLES).items():
        sheet = _as_table(_below_count(_number_lines(file, options)), "head", "tail", "relation")
        for column, kind in enumerate(("entity", "entity", "relation")):
            if kind in names:
                found = pc.index_in(sheet.columns[column], text_column(names[kind]))
                sheet.reject(column, as_mask(found.is_null()), f"is not in {kind}2id.txt. Add it there.")
                sheet.columns[column] = text_column(names[kind].values()).take(found)
        source.tables[split] = sheet
    return source


def _openke_names(path: Path, options: DataOptions) -> dict[str, str]:
    """Each number's name."""
    lines = _below_count(_lines(path, options))
    names: dict[str, str] = {}
    for row, line in enumerate(lines.columns[0].to_pylist()):
        cells = line.rsplit(maxsplit=1)
        if len(cells) != 2 or not cells[1].isdecimal() or cells[1] in names:
            raise lines.error(row, f"{quote([line])} is not a name and a new number. Correct it.")
        names[cells[1]] = cells[0]
    if repeats := len(names) - len(set(names.values())):
        raise KgzooError(f"{path} repeats {count(repeats, 'name')}. Give each number a name of its own.")
    return names


def _below_count(lines: Sheet) -> Sheet:
    first, rows = lines.columns[0][0].as_py(), len(lines) - 1
    if not first.isdecimal() or int(first) != rows:
        raise KgzooError(
            f"{lines.origin}, line 1: the file must open with its number of rows, which is {rows}, and it opens with "
            f"{quote([first])}. Check that the file is whole, then correct that line."
        )
    return lines.where(np.arange(len(lines)) > 0)


def _lines(path: Path, options: DataOptions) -> Sheet:
    """The lines that are not blank, as one column."""
    lines = pc.split_pattern(pa.array([read_text(path, options)], TEXT), "\n").flatten()
    return Sheet(str(path), None, [text_column(lines)], lambda row: f"line {row + 1}").tidied()


def _number_lines(path: Path, options: DataOptions) -> Sheet:
    lines = _lines(path, options)
    problem = "is not whole numbers separated by spaces or tabs, as this layout has them."
    lines.reject(0, ~matching(lines.columns[0], r"[0-9 \t]*"), f"{problem} Correct the line or remove it.")
    return lines


def _as_table(lines: Sheet, *header: str) -> Sheet:
    """Lines of numbers, split into these columns."""
    numbers = pc.ascii_split_whitespace(lines.columns[0])
    lengths = pc.list_value_length(numbers).to_numpy()
    if (wrong := lengths != len(header)).any():
        problem = f"the row has {count(lengths[wrong][0], 'number')}, not {len(header)} ({', '.join(header)})."
        raise lines.error(int(wrong.argmax()), f"{problem} Correct the line or remove it.")
    return replace(lines, header=list(header), columns=[pc.list_element(numbers, n) for n in range(len(header))])
