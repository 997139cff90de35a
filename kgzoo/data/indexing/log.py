"""Every row of the interactions, with all that it says, before any is merged or held out."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.indexing.item_tables import ItemTables
from kgzoo.data.indexing.leaks import aliases_in
from kgzoo.data.indexing.numbering import Numbering
from kgzoo.data.indexing.positives import NEGATIVE, POSITIVE, Rule, require_known_kinds, returns_of
from kgzoo.data.indexing.splitting import TRAIN, Plan
from kgzoo.data.indexing.user_table import UserTable
from kgzoo.data.layouts.earlier import described
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables import values
from kgzoo.data.tables.columns import Columns
from kgzoo.data.tables.sheet import TEXT, Column, as_mask, encode, equal_to, joined, text_column
from kgzoo.data.tables.times import DAY, Times, read_times
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError

_SAMPLED_TIMES = 64


@dataclass
class Log:
    """Each row has a `user` and an `item` by number, a `verdict`, the split it is `given` in, and its `part`.

    Some data also has a `rating`, `quantity`, `event`, `returned` or `time`, with NaN for no value. The `moment` is the
    time to split by: an order's rows share their first one, and a row with none is older than all.
    """

    rows: pd.DataFrame
    users: pa.Array
    items: pa.Array
    kinds: pa.Array
    is_click: bool
    are_dates: bool
    about: ItemTables
    about_users: UserTable | None
    listed: dict[str, np.ndarray]
    """The users and items that a table declares, with or without rows."""
    aliases: list[pa.Table]

    @property
    def has_negatives(self) -> bool:
        return (self.rows["verdict"] == NEGATIVE).any()


def read_log(source: Source, plan: Plan, options: DataOptions, has_graph: bool) -> Log:
    users, items, kinds, notes = Numbering(), Numbering(), Numbering(), source.notes
    blocks: list[pd.DataFrame] = []
    are_dates, aliases = True, []
    for name, part in plan.tables.items():
        table = source.take(name, "interactions", options)
        if not blocks:
            about, table, options = ItemTables.read(source, table, options)
            about_users = UserTable.read(source, table, options)
        if source.linked_items_only:
            table = _linked_only(table, about, notes)
        if not blocks:
            rule = Rule.of(table, options)
            source.columns["interactions"] = described(table) | {"is_click": rule.is_click}
        rows = pd.DataFrame(_numbers_of(table, kinds), range(len(table.sheet)))
        rows["user"] = users.add(table.ids("user"))
        rows["item"] = items.add(table.ids("item"))
        rows["verdict"] = rule.verdicts(table, rows, options, notes)
        rows["given"] = rows["part"] = np.int8(part)
        if (times := _times(table, plan, options, source)) is not None:
            rows["time"] = times.values
            rows["moment"] = _basket_times(table, rows) if "basket" in table.positions else rows["time"]
            are_dates &= times.are_dates
        aliases += aliases_in(table, rows["user"].to_numpy()) if has_graph else []
        blocks.append(rows)
    rows = pd.concat(blocks, ignore_index=True).fillna({"moment": -np.inf})
    positive = rows["verdict"] == POSITIVE
    notes.append(rule.description if positive.all() else rule.description.replace("Every", "Every other"))
    if not source.is_addition:
        _check_rows(rows, kinds.ids.to_pylist(), rule, options)
    declared = joined([text_column(source.idle_users), *([about_users.ids] if about_users else [])])
    listed = {"user": users.add(declared), "item": items.add(joined(about.item_columns))}
    return Log(rows, users.ids, items.ids, kinds.ids, rule.is_click, are_dates, about, about_users, listed, aliases)


def _check_rows(rows: pd.DataFrame, kinds: list[str], rule: Rule, options: DataOptions) -> None:
    if "event" not in rows:
        options.refuse("positive_events", because=f"no column has kinds of event ({flag('event_column')} names one)")
    if "time" not in rows:
        options.refuse("time_format", because=f"no column has times ({flag('time_column')} names one)")
    require_known_kinds(kinds, options)
    if not ((rows["verdict"] == POSITIVE) & (rows["part"] == TRAIN)).any():
        raise KgzooError(
            f"No training row is a positive. {rule.description} Check the labels and quantities, or lower "
            f"{flag('rating_threshold')}."
        )


def _numbers_of(table: Columns, kinds: Numbering) -> dict[str, np.ndarray]:
    found, roles = {}, table.positions
    if "rating" in roles:
        found["rating"] = values.parsed(table.sheet, roles["rating"], values.as_amounts, None).astype(np.float32)
    if "quantity" in roles:
        problem = f"is not a quantity. Write a number, or set {flag('quantity_column')} to none."
        found["quantity"] = values.parsed(table.sheet, roles["quantity"], values.as_amounts, problem).astype(np.float32)
    if "event" in roles:
        found["event"] = kinds.add(table.cells("event"))
    if "return" in roles:
        found["returned"] = returns_of(table)
    return found


def _times(table: Columns, plan: Plan, options: DataOptions, source: Source) -> Times | None:
    sheet, roles, notes = table.sheet, table.positions, source.notes
    if "time" not in roles:
        if plan.kind in ("calendar", "time"):
            raise KgzooError(
                f"{sheet.origin} has no column of times to split by. Name it with {flag('time_column')}, "
                f"or set {flag('split')} to random."
            )
        if plan.kind == "auto" and table.others and options.time_column is None:
            notes.append(f"No column of times was found. If there is one, name it with {flag('time_column')}.")
        return None
    cells = table.cells("time")
    if "month" in roles:
        cells = pc.binary_join_element_wise(cells, table.cells("month"), table.cells("day"), pa.scalar("-", TEXT))
    if "clock" in roles:
        # A workbook gives its dates a midnight. A date with another time of day needs no second one.
        days = pc.replace_substring_regex(cells, r"[ T]00:00(:00(\.0+)?)?$", "")
        whole = pc.or_(pc.match_substring(days, ":"), pc.equal(days, ""))
        cells = pc.if_else(whole, days, pc.binary_join_element_wise(days, table.cells("clock"), pa.scalar(" ", TEXT)))
    try:
        times = _read_times(cells, partial(sheet.reject, roles["time"]), options.time_format, source)
        undated = np.isnan(times.values)
        if 0.5 < undated.mean() < 1 or (undated.all() and plan.kind != "auto"):
            sheet.reject(roles["time"], undated, "is no time, and neither are most of the others. Fill them in.")
    except KgzooError as error:
        if plan.kind in ("auto", "calendar", "time") or options.time_format or options.time_column:
            raise KgzooError(f"{error} To do without times, set {flag('time_column')} to none.") from error
        notes.append(f"The times are not kept, and this split does not need them. {error}")
        return None
    if undated.any():
        notes.append(f"{sheet.name}: took {count(int(undated.sum()), 'row')} with no time as the oldest.")
    return None if undated.all() else times


def _read_times(cells: Column, reject: Any, form: str | None, source: Source) -> Times:
    """An update's times may be written in another way. If they could be read in two, some of the fit's settle it."""
    sample = cells.take(np.arange(0, len(cells), 1 + len(cells) // _SAMPLED_TIMES)).unique().to_pylist()
    source.columns["interactions"].setdefault("times", sample)
    try:
        return read_times(cells, reject, form)
    except KgzooError:
        if source.earlier is None:
            raise
        sample = source.earlier.columns.get("interactions", {}).get("times", [])
        for earlier in (sample[:0], sample):
            with suppress(KgzooError):
                times = read_times(joined([cells, text_column(earlier)]), _refuse)
                return times._replace(values=times.values[: len(cells)])
        raise


def _refuse(_wrong: np.ndarray, problem: str) -> None:
    raise KgzooError(problem)


def _basket_times(table: Columns, rows: pd.DataFrame) -> pd.Series:
    """The time of each order's first line. Lines more than a day later are a visit of their own."""
    first = rows.groupby(["user", encode(table.cells("basket"))[0]], sort=False)["time"].transform("min")
    together = (rows["time"] - first <= DAY) & ~equal_to(table.cells("basket"), "")
    return first.where(together, rows["time"])


def _linked_only(table: Columns, about: ItemTables, notes: list[str]) -> Columns:
    linked = as_mask(pc.is_in(table.ids("item"), about.item_columns[0]))
    if not linked.any():
        raise KgzooError(
            f"No item in {table.sheet.origin} has a link. Its items are written like "
            f"{quote(table.ids('item')[:2].to_pylist())} and those of the links like "
            f"{quote(about.item_columns[0][:2].to_pylist())}. Use the same ids in both."
        )
    if not linked.all():
        users = table.ids("user")
        lost = len(users.unique()) - len(users.filter(linked).unique())
        notes.append(
            f"Left out {count(int((~linked).sum()), 'row')} whose item has no link, as this layout's authors do, "
            f"and with them {count(lost, 'user')}."
        )
    return table.where(linked)
