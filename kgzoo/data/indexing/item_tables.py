"""The tables that name and describe items, matched to the interactions."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.indexing.numbering import MISSING, local_names, positions, row_keys, rows_in
from kgzoo.data.indexing.triples import read_names
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables.columns import Columns, choose_columns
from kgzoo.data.tables.extras import is_basket
from kgzoo.data.tables.headers import closeness, folded, same_name
from kgzoo.data.tables.sheet import Column, Sheet, encode, equal_to, text_column
from kgzoo.data.tables.text import unpacked_name
from kgzoo.data.tables.values import NUMBER, matching
from kgzoo.data.wording import quote
from kgzoo.errors import KgzooError

SAMPLE_ROWS = 2000
LONGEST_NAME = 60
# In a table of orders, a column describes the item if at most this share of the items' second rows differ in it.
MOST_VARYING = 0.2


@dataclass(frozen=True)
class ItemTables:
    links: Columns | None
    items: Columns | None
    names: Sheet | None
    of_orders: frozenset[int] = frozenset()
    """The columns of `items` that describe an order and not an item, and would carry held-out rows into the graph."""

    @classmethod
    def read(cls, source: Source, interactions: Columns, given: DataOptions) -> tuple[Self, Columns, DataOptions]:
        """The tables, and the interactions and their options with the item in the column that the tables match."""
        options = given
        if interactions.sheet.header:
            # These tables most likely call the item what the interactions do.
            options = replace(options, item_column=interactions.name("item"))
        links = source.take("links", "links", options) if "links" in source.tables else None
        if links and names_its_pairs(links.cells("entity"), links.cells("item"), interactions):
            raise KgzooError(
                f"{links.sheet.origin} joins items to their own users, so held-out rows would reach the model through "
                f"it. Links say which entity each item is. Leave it out, or give it as {flag('triples')}."
            )
        if "items" not in source.tables:
            return cls(links, None, read_names(source, options)), interactions, given
        sheet = source.open("items", ("items",), options)
        if source.as_before(sheet, "items", options) is None:
            sheet, options = _with_header_and_id(sheet, interactions, options)
        source.tables["items"] = sheet
        table = source.take("items", "items", options)
        better = None if given.item_column else _better_item_column(interactions, table)
        if better is not None:
            source.notes.append(
                f"{interactions.sheet.name}: the item is {interactions.sheet.title(better)} after all, as it matches "
                f"more of {table.sheet.name}. {flag('item_column')} chooses another."
            )
            interactions = replace(interactions, positions=interactions.positions | {"item": better})
            given = replace(given, item_column=interactions.name("item"))
        of_orders = _order_columns(table, interactions, source.notes)
        return cls(links, table, read_names(source, options), of_orders), interactions, given

    @property
    def item_columns(self) -> list[Column]:
        return [table.ids(role) for table, role in ((self.links, "item"), (self.items, "item_id")) if table]


def _with_header_and_id(sheet: Sheet, interactions: Columns, options: DataOptions) -> tuple[Sheet, DataOptions]:
    """The sheet, and options that name its id and title where its header does not."""
    items, table = interactions.cells("item").unique(), choose_columns(sheet, "items", options)
    top = table.name("item_id")
    is_named_id = closeness(top, "item_id") > 0
    if top and options.header is None and not is_named_id and equal_to(items, top).any():
        rows = Sheet(sheet.origin, None, [text_column([cell]) for cell in sheet.header or []], notes=sheet.notes)
        sheet = Sheet.end_to_end([rows, sheet])
        if not _has_titles(sheet) and options.item_name_column is None:
            raise KgzooError(
                f"{sheet.origin} starts with the item {top!r} and not with a header. Add one: the names of its "
                f"columns become relations. Or set {flag('header')} false to number them, and give any column of "
                f"names with {flag('item_name_column')}."
            )
    if sheet.header is None and _has_titles(sheet) and options.item_name_column is None:
        options = replace(options, item_name_column=2)
        if unpacked_name(Path(sheet.origin)).name == "movies.dat" and len(sheet.columns) == 3:
            sheet = replace(sheet, header=["movie_id", "title", "genres"])
    if "item_name" not in table.positions and options.item_name_column is None:
        short = (n for n in table.others if sheet.header and _is_short_description(sheet, n))
        options = replace(options, item_name_column=next(((sheet.header or [])[n] for n in short), None))
    if options.item_id_column is None and not (is_named_id and _matches(table.cells("item_id"), items)):
        matches = [_matches(cells, items) for cells in sheet.columns]
        own, best = matches[table.positions["item_id"]], int(np.argmax(matches))
        # Other numbers, such as prices, meet a few numeric ids by chance.
        cells = sheet.columns[best]
        is_key = not own and len(cells.unique()) == len(cells) and not matching(cells, NUMBER).all()
        if matches[best] >= (1 if is_key else max(2 * own, min(len(items), len(sheet)) / 2)):
            options = replace(options, item_id_column=(sheet.header[best] if sheet.header else "") or best + 1)
    return sheet, options


def _has_titles(sheet: Sheet) -> bool:
    """Whether the second column is phrases that nearly all differ."""
    if len(sheet.columns) < 2:
        return False
    cells = sheet.columns[1]
    return len(cells.unique()) >= 0.9 * len(cells) >= 4 and pc.mean(pc.match_substring(cells, " ")).as_py() > 0.5


def _is_short_description(sheet: Sheet, column: int) -> bool:
    """Shops' exports often call a product's name its description."""
    cells, name = sheet.columns[column], folded((sheet.header or [])[column])
    described = name.removeprefix("item").removeprefix("product") in ("description", "desc")
    return (
        described and pc.mean(pc.utf8_length(cells)).as_py() <= LONGEST_NAME and len(cells.unique()) > 0.9 * len(cells)
    )


def _matches(cells: Column, ids: pa.Array) -> int:
    return pc.is_in(ids, cells.unique()).true_count


def _better_item_column(interactions: Columns, items: Columns) -> int | None:
    """A column of the interactions that is named as the items' id is, and finds more of its rows there."""
    header, columns, ids = interactions.sheet.header or [], interactions.sheet.columns, items.cells("item_id").unique()

    def found(column: int) -> int:
        return pc.sum(pc.is_in(columns[column], ids)).as_py()

    alike = (n for n in interactions.others if header and same_name(header[n], items.name("item_id")))
    own = interactions.positions["item"]
    return next((n for n in alike if found(n) > found(own) and not equal_to(columns[n], "").any()), None)


def names_its_pairs(cells: Column, owners: Column, interactions: Columns) -> bool:
    """Whether most of these cells name a user who has an interaction with the cell's item."""
    sample = np.arange(0, len(cells), max(1, len(cells) // SAMPLE_ROWS))
    sample = sample[~equal_to(cells.take(sample), "")]
    # A cell may list several users, and the first stands for them.
    names = local_names(pc.replace_substring_regex(cells.take(sample), r"^[\[{]|[|;,\]}].*", "").combine_chunks())
    users, user_ids = interactions.encoded("user")
    named = positions(names, local_names(user_ids))
    if not len(sample) or (named != MISSING).mean() <= 0.5:
        return False
    items, item_ids = interactions.encoded("item")
    rows = np.column_stack([named, positions(owners.take(sample).combine_chunks(), item_ids)])
    rows, pairs = rows[(rows != MISSING).all(1)], np.column_stack([users, items])
    # Small numbers are users' ids too, so the same cells beside other items show what chance gives.
    shuffled = np.column_stack([np.random.default_rng(0).permutation(rows[:, 0]), rows[:, 1]])
    hits, by_chance = (int(rows_in(each, pairs).sum()) for each in (rows, shuffled))
    return hits >= max(0.5 * len(sample), 5) and len(rows) - hits < 0.5 * (len(rows) - by_chance)


def _order_columns(table: Columns, interactions: Columns, notes: list[str]) -> frozenset[int]:
    """If the table is one of orders: its users and order numbers, and all else that varies within an item."""
    sheet, owners = table.sheet, table.cells("item_id")
    codes, distinct = table.encoded("item_id")
    header = sheet.header or [""] * len(sheet.columns)
    repeats = len(codes) - len(distinct)
    of_orders = {n for n in table.others if names_its_pairs(sheet.columns[n], owners, interactions)}
    of_orders |= {n for n in table.others if repeats and is_basket(header[n])}
    if not of_orders:
        return frozenset()
    left_out = [n for n in table.others if n in of_orders or varies_within(table, "item_id", n)]
    notes.append(
        f"{sheet.name} repeats the interactions, so its columns {quote(header[n] or str(n + 1) for n in left_out)} "
        "make no triples: held-out rows would reach the model through them."
    )
    return frozenset(left_out)


def varies_within(table: Columns, role: str, column: int) -> bool:
    """Whether the rows of one id often differ in this column."""
    codes, distinct = table.encoded(role)
    kinds = len(np.unique(row_keys(np.column_stack([codes, encode(table.sheet.columns[column])[0]]))))
    return kinds - len(distinct) > MOST_VARYING * min(len(codes) - len(distinct), len(distinct))
