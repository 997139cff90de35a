"""Bringing more interactions, users, items and triples under the ids of a recommender's data."""

from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc

from kgzoo.data.dataset import InteractionData
from kgzoo.data.events import recent_sales
from kgzoo.data.indexing.holding_out import PAIR
from kgzoo.data.indexing.item_tables import ItemTables
from kgzoo.data.indexing.log import Log, read_log
from kgzoo.data.indexing.splitting import Plan
from kgzoo.data.indexing.user_table import UserTable
from kgzoo.data.joining.knowledge import joined_knowledge, joined_user_facts
from kgzoo.data.joining.log import joined_log
from kgzoo.data.layouts.content import settle_content
from kgzoo.data.layouts.finding import LONE
from kgzoo.data.layouts.plain import told_by_words
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables.columns import Columns
from kgzoo.data.tables.headers import closeness, names_all, same_name
from kgzoo.data.tables.sheet import Sheet, joined, text_column
from kgzoo.data.wording import count
from kgzoo.errors import KgzooError

_SAMPLE_ROWS = 100_000


def joined_interactions(old: InteractionData, source: Source, options: DataOptions) -> InteractionData:
    """The users and items of `old` keep their numbers. `old` must have its events, if its run has kept any."""
    if LONE in source.tables:
        _name_lone_table(source, old, options)
    log: Log | None = None
    if source.tables.keys() & {"interactions", "train"}:
        log = read_log(source, Plan.of(source, "interactions", options), options, has_graph=False)
        about, about_users = log.about, log.about_users
    else:
        about, rows, options = ItemTables.read(source, _some_rows(old), options)
        about_users = UserTable.read(source, rows, options)
    listed_users = joined([text_column(source.idle_users), *([about_users.ids] if about_users else [])])
    data = joined_log(old, log, listed_users, joined(about.item_columns), source)
    data = joined_user_facts(joined_knowledge(old, data, source, about, options), about_users)
    users, items = len(data.users) - len(old.users), len(data.items) - len(old.items)
    notes = [*source.notes, f"Added {count(users, 'user')} and {count(items, 'item')}."]
    notes += [f"Tables that a recommender does not use: {', '.join(source.tables)}."] * bool(source.tables)
    data = replace(data, columns=source.columns | old.columns, notes=notes)
    return replace(data, recent_sales=recent_sales(data))


def _name_lone_table(source: Source, old: InteractionData, options: DataOptions) -> None:
    """A table that names only the item is about items, and one that names only the user about users."""
    given = source.tables[LONE]
    told = told_by_words([given.name.partition(".")[0]]) if isinstance(given, Path) else {}
    kind: str | None = next((kind for kind in ("items", "users") if kind in told), None)
    sheet = source.open(LONE, (kind,) if kind else ("interactions", "triples"), options)
    header = sheet.header or sheet.first_row
    named = {role: _position(header, role, old) for role in PAIR}
    if all(position is not None for position in named.values()) or any(map(options.column, PAIR)):
        kind = "interactions"
    elif names_all(header, "triples", options) or (sheet.header and source.as_before(sheet, "triples", options)):
        kind = "triples"
    elif kind is None and (role := next((role for role in PAIR if named[role] is not None), None)):
        kind, others = f"{role}s", old.users if role == "item" else old.items
        if any(
            2 * pc.is_in(cells, others.ids).combine_chunks().true_count > len(cells)
            for n, cells in enumerate(sheet.columns)
            if n != named[role]
        ):
            raise KgzooError(
                f"{sheet.origin} may hold interactions, or be about {kind}. "
                f"Give it as {flag('interactions')} or as {flag(kind)}."
            )
    elif sheet.header is None and len(sheet.columns) > 2 and old.columns.get("layout") == "kgat":
        raise KgzooError(
            f"{sheet.origin} may list a user's items on each line. "
            "If so, give a folder that has it as train.txt. If not, add a header."
        )
    elif kind is None and (rows := source.as_before(sheet, "interactions", options)) and _known(rows, old):
        kind = "interactions"
    if kind is None or kind in source.tables:
        source.tables[LONE] = sheet
        settle_content(source, "recommendation", options)
    else:
        del source.tables[LONE]
        source.tables[kind] = sheet if kind in ("interactions", "triples") else given


def _position(header: list[str], role: str, old: InteractionData) -> int | None:
    """The column that is named as the user or the item was in the fit, or as they usually are."""
    tables = ((old.columns.get(kind), own) for kind, own in (("interactions", role), (f"{role}s", f"{role}_id")))
    names = [table["header"][table["positions"][own]] for table, own in tables if table and table["header"]]
    is_named = (closeness(cell, role) or any(same_name(cell, name) for name in names) for cell in header)
    return next((position for position, found in enumerate(is_named) if found), None)


def _known(rows: Columns, old: InteractionData) -> bool:
    return bool((old.users.find(rows.cells("user").unique().to_pylist()) >= 0).any())


def _some_rows(old: InteractionData) -> Columns:
    """Tables of items and users are matched to these, where the update has no interactions."""
    users, items = old.splits.train[:: 1 + len(old.splits.train) // _SAMPLE_ROWS].T
    sheet = Sheet("the run", None, [text_column(old.users.ids.take(users)), text_column(old.items.ids.take(items))])
    return Columns(sheet, {"user": 0, "item": 1})
