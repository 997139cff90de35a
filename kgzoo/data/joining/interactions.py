"""Bringing more interactions, users, items and triples under the ids of a recommender's data."""

from dataclasses import replace
from pathlib import Path

from kgzoo.data.dataset import InteractionData
from kgzoo.data.events import recent_sales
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
from kgzoo.data.options import DataOptions
from kgzoo.data.tables.columns import Columns
from kgzoo.data.tables.headers import same_name
from kgzoo.data.tables.sheet import Sheet, joined, text_column
from kgzoo.data.wording import count

_SAMPLE_ROWS = 100_000


def joined_interactions(old: InteractionData, source: Source, options: DataOptions) -> InteractionData:
    """The users and items of `old` keep their numbers. `old` must have its events, if its run has kept any."""
    if LONE in source.tables:
        _name_lone_table(source, options)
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


def _name_lone_table(source: Source, options: DataOptions) -> None:
    """A table is one of items or users if its header or its file's name says so."""
    assert source.earlier is not None
    given = source.tables[LONE]
    told = told_by_words([given.name.partition(".")[0]]) if isinstance(given, Path) else {}
    kind: str | None = next((kind for kind in ("items", "users") if kind in told), None)
    sheet = source.open(LONE, (kind or "interactions", "triples"), options)
    first = sheet.header or [column[0].as_py() for column in sheet.columns]

    def is_like(kind: str) -> bool:
        before = (source.earlier.columns.get(kind) or {}).get("header") or []  # type: ignore[union-attr]
        shared = sum(any(same_name(cell, name) for name in before) for cell in first)
        return source.as_before(sheet, kind, options) is not None and shared >= min(2, len(first))

    if source.as_before(sheet, "interactions", options) and sheet.header:
        kind = "interactions"
    kind = kind or next(filter(is_like, ("interactions", "triples", "items", "users")), None)
    if kind is None or kind in source.tables:
        source.tables[LONE] = sheet
        settle_content(source, "recommendation", options)
    else:
        del source.tables[LONE]
        source.tables[kind] = sheet if kind in ("interactions", "triples") else given


def _some_rows(old: InteractionData) -> Columns:
    """Tables of items and users are matched to these, where the update has no interactions."""
    users, items = old.splits.train[:: 1 + len(old.splits.train) // _SAMPLE_ROWS].T
    sheet = Sheet("the run", None, [text_column(old.users.ids.take(users)), text_column(old.items.ids.take(items))])
    return Columns(sheet, {"user": 0, "item": 1})
