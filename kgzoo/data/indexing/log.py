"""Every row of the interactions, with all that it says, before any is merged or held out."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.indexing.aliases import Aliases
from kgzoo.data.indexing.item_tables import ItemTables
from kgzoo.data.indexing.numbering import Numbering
from kgzoo.data.indexing.positives import POSITIVE, Rule, require_known_kinds, returns_of
from kgzoo.data.indexing.splitting import TRAIN, Plan
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables import values
from kgzoo.data.tables.columns import Columns
from kgzoo.data.tables.sheet import TEXT, as_mask, encode, equal_to, text_column
from kgzoo.data.tables.times import DAY, Times, read_times
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError


@dataclass
class Log:
    """`pairs` index `users` and `items`. `extras` has the columns that only some data has, with NaN for no value."""

    users: pa.Array
    items: pa.Array
    pairs: np.ndarray
    verdicts: np.ndarray
    parts: np.ndarray
    rule: Rule
    about: ItemTables
    # The users and items that a table declares, with or without rows.
    listed: tuple[np.ndarray, np.ndarray]
    aliases: list[Aliases]
    kinds: pa.Array
    are_dates: bool
    extras: dict[str, np.ndarray]

    @property
    def times(self) -> Times | None:
        """The times to split by: an order's rows share their first one, and a row with none is older than all."""
        if "time" not in self.extras:
            return None
        return Times(np.nan_to_num(self.extras.get("basket", self.extras["time"]), nan=-np.inf), self.are_dates)


def read_log(source: Source, plan: Plan, options: DataOptions, has_graph: bool) -> Log:
    users, items, kinds, notes = Numbering(), Numbering(), Numbering(), source.notes
    blocks: list[dict[str, np.ndarray]] = []
    are_dates, aliases = [], []
    for name, part in plan.tables.items():
        table = source.take(name, "interactions", options)
        if not blocks:
            about, table = ItemTables.read(source, table, options)
            options = options if about.item_column is None else replace(options, item_column=about.item_column)
        if source.linked_items_only:
            table = _linked_only(table, about, notes)
        if not blocks:
            rule = Rule.of(table, options)
        block = _numbers_of(table, kinds)
        block["pairs"] = np.column_stack([*users.add(table.ids("user")), *items.add(table.ids("item"))])
        aliases += Aliases.of(table, block["pairs"][:, 0]) if has_graph else []
        block["verdicts"] = rule.verdicts(table, block, options, notes)
        block["parts"] = np.full(len(table.sheet), part, np.int8)
        if (times := _times(table, plan, options, notes)) is not None:
            block["time"] = times.values
            block |= {"basket": _basket_times(table, block, times)} if "basket" in table.positions else {}
            are_dates.append(times.are_dates)
        if not blocks:
            idle = users.add(text_column(source.idle_users))[0]
            listed = idle, np.concatenate(items.add(text_column([]), *about.item_columns))
        blocks.append(block)
    columns = {name: _joined(blocks, name) for name in dict.fromkeys(name for block in blocks for name in block)}
    pairs, verdicts, parts = (columns.pop(name) for name in ("pairs", "verdicts", "parts"))
    all_count = (verdicts == POSITIVE).all()
    notes.append(rule.description if all_count else rule.description.replace("Every", "Every other"))
    if "event" not in columns:
        options.refuse("positive_events", because=f"no column has kinds of event ({flag('event_column')} names one)")
    if "time" not in columns:
        options.refuse("time_format", because=f"no column has times ({flag('time_column')} names one)")
    require_known_kinds(kinds.ids.to_pylist(), options)
    if not (verdicts[parts == TRAIN] == POSITIVE).any():
        raise KgzooError(
            f"No training row is a positive. {rule.description} Check the labels and quantities, or lower "
            f"{flag('rating_threshold')}."
        )
    return Log(
        users.ids, items.ids, pairs, verdicts, parts, rule, about, listed, aliases, kinds.ids, all(are_dates), columns
    )


def _joined(blocks: list[dict[str, np.ndarray]], name: str) -> np.ndarray:
    if len(blocks) == 1:
        return blocks[0][name]
    stand_in = "time" if name == "basket" else name  # Without orders, each row has its own time.
    return np.concatenate([b.get(name, b.get(stand_in, np.full(len(b["parts"]), np.nan))) for b in blocks])


def _numbers_of(table: Columns, kinds: Numbering) -> dict[str, np.ndarray]:
    found, roles = {}, table.positions
    if "rating" in roles:
        found["rating"] = values.parsed(table.sheet, roles["rating"], values.as_amounts, None).astype(np.float32)
    if "quantity" in roles:
        problem = f"is not a quantity. Write a number, or set {flag('quantity_column')} to none."
        found["quantity"] = values.parsed(table.sheet, roles["quantity"], values.as_amounts, problem).astype(np.float32)
    if "event" in roles:
        (found["event"],) = kinds.add(table.cells("event"))
    if "return" in roles:
        found["returned"] = returns_of(table)
    return found


def _times(table: Columns, plan: Plan, options: DataOptions, notes: list[str]) -> Times | None:
    sheet, roles = table.sheet, table.positions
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
        times = read_times(cells, partial(sheet.reject, roles["time"]), options.time_format)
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


def _basket_times(table: Columns, block: dict[str, np.ndarray], times: Times) -> np.ndarray:
    """The time of each order's first line. Lines more than a day later are a visit of their own."""
    orders = encode(table.cells("basket"))[0]
    first = pd.Series(times.values).groupby([block["pairs"][:, 0], orders], sort=False).transform("min").to_numpy()
    together = (times.values - first <= DAY) & ~equal_to(table.cells("basket"), "")
    return np.where(together, first, times.values)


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
