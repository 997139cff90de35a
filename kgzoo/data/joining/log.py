"""A run's log with more rows, and the distinct pairs that follow from both."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.dataset import InteractionData, Splits
from kgzoo.data.indexing.holding_out import PAIR, distinct_pairs
from kgzoo.data.indexing.interactions import events_table
from kgzoo.data.indexing.log import Log
from kgzoo.data.indexing.numbering import Numbering, Order, rows_in
from kgzoo.data.indexing.positives import NEGATIVE, NEITHER, POSITIVE
from kgzoo.data.indexing.splitting import TRAIN, as_splits
from kgzoo.data.indexing.triples import named_vocabulary
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import flag
from kgzoo.data.tables.sheet import TEXT, Column, text_column
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.data.wording import count
from kgzoo.errors import KgzooError

_DETAILS = "time", "quantity", "rating", "event"


def joined_log(
    old: InteractionData, log: Log | None, listed_users: Column, listed_items: Column, source: Source
) -> InteractionData:
    """`old` with the new users, items, events and splits. Its graph is still to be numbered for those items."""
    notes, events = source.notes, old.events
    rows = _rows_of_splits(old, old.splits, old.negatives) if events is None else _rows_of(events)
    ids = {
        name: Numbering(vocabulary.ids if events is None else _dictionary(events, name))
        for name, vocabulary in zip(PAIR, (old.users, old.items), strict=True)
    }
    kinds = Numbering(_dictionary(events, "event") if "event" in rows else None)
    are_dates = "time" in rows and pa.types.is_timestamp(events["time"].type)  # type: ignore[index]
    learned = rows[:0]
    if log is not None:
        more = _like(rows, log, are_dates, kinds, notes)
        for name, own in zip(PAIR, (log.users, log.items), strict=True):
            more[name] = ids[name].add(text_column(own))[more[name]]
        are_new = old.repeats and not ("time" in rows and "time" in log.rows)
        rows, learned = _without_overlap(rows, more, are_new, notes), more[more["part"] == TRAIN]
    known = {
        name: [np.arange(len(vocabulary)), learned[name], ids[name].add(listed)]
        for name, vocabulary, listed in zip(PAIR, (old.users, old.items), (listed_users, listed_items), strict=True)
    }
    users, items = (Order.of(ids[name].ids, known[name]) for name in PAIR)
    rows = rows.sort_values("part", kind="stable", ignore_index=True)
    is_click = (source.columns | old.columns).get("interactions", {}).get("is_click", False)
    pairs = distinct_pairs(rows, is_click, True, [], old.repeats)
    if old.negatives_are_sampled and events is not None:
        sampled = _rows_of_splits(old, None, old.negatives)
        pairs = pd.concat([pairs, sampled[~rows_in(sampled[PAIR], rows[PAIR])]], ignore_index=True)
    numbered = np.column_stack([users.new[pairs["user"]], items.new[pairs["item"]]])
    splits, negatives = as_splits(numbered, pairs["part"], pairs["verdict"] == POSITIVE)
    if not len(splits.train):
        raise KgzooError("The new rows turn every positive into a negative, so nothing would be left.")
    if held_out := len(splits.valid) + len(splits.test):
        notes.append(f"The model does not read {count(held_out, 'held-out pair')}.")
    return replace(
        old,
        users=_named(named_vocabulary("user", users.known, source.user_names), old.users),
        items=Vocabulary("item", items.known),
        splits=splits,
        negatives=negatives,
        events=events_table(rows, kinds.ids, are_dates, users, items),
    )


def _dictionary(events: pa.Table, name: str) -> pa.Array:
    return events[name].combine_chunks().dictionary.cast(TEXT)


def _rows_of(events: pa.Table) -> pd.DataFrame:
    """As a `Log` has them."""
    columns = {name: events[name].combine_chunks() for name in events.column_names}
    positive, columns["part"] = columns.pop("positive"), columns.pop("split")
    columns["verdict"] = positive.cast(pa.int8()).fill_null(NEITHER)
    if "time" in columns and pa.types.is_timestamp(columns["time"].type):
        columns["time"] = pc.divide(columns["time"].cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)
    return pa.table({name: getattr(column, "indices", column) for name, column in columns.items()}).to_pandas()


def _rows_of_splits(data: InteractionData, true: Splits | None, false: Splits | None) -> pd.DataFrame:
    """Those whose ids the data has."""
    blocks = [
        pd.DataFrame(rows[(rows < [len(data.users), len(data.items)]).all(1)], columns=PAIR).assign(
            verdict=np.int8(verdict), part=np.int8(part)
        )
        for verdict, splits in ((POSITIVE, true), (NEGATIVE, false))
        for part, rows in enumerate(splits or ())
    ]
    return pd.concat(blocks, ignore_index=True)


def _like(rows: pd.DataFrame, log: Log, are_dates: bool, kinds: Numbering, notes: list[str]) -> pd.DataFrame:
    """The new rows with the columns of the old ones, since the model has learned to read just those."""
    more = log.rows.copy()
    if unread := [name for name in _DETAILS if name in more and name not in rows]:
        notes.append(f"The run's rows have no {' or '.join(unread)}, so it keeps none for the new rows.")
    if "time" in rows and "time" in more and log.are_dates != are_dates:
        kind, other = ("dates", "plain numbers") if are_dates else ("plain numbers", "dates")
        raise KgzooError(
            f"The run's times are {kind}, and the new ones {other}. Write them alike, or give {flag('time_format')}."
        )
    if "time" in rows and "time" not in more:
        more["time"] = rows["time"].max()
        notes.append("The new rows have no times, so they count as the latest.")
    if "event" in rows and "event" in more:
        more["event"] = kinds.add(text_column(log.kinds))[more["event"]]
    elif "event" in rows:
        more["event"] = rows.loc[rows["verdict"] == POSITIVE, "event"].mode()[0]
    more["returned"] = (more.get("returned", 0) == 1) | (more.get("quantity", 0) < 0)
    return more.reindex(columns=rows.columns).astype(rows.dtypes)


def _without_overlap(rows: pd.DataFrame, more: pd.DataFrame, are_new: bool, notes: list[str]) -> pd.DataFrame:
    """Both, with a row that an export brings again counted once, unless the rows `are_new` whatever they say."""
    if are_new:
        notes.append(f"Added {count(len(more), 'row')}. With no times, each counts as a new event.")
        return pd.concat([rows, more], ignore_index=True)
    old, new = _row_hashes(rows[rows_in(rows[PAIR], more[PAIR])]), _row_hashes(more)
    # A row that comes again to be learned from replaces the old one, which may have been held out.
    is_again, is_replaced = new.isin(old), old.isin(new[more["part"] == TRAIN])
    again = int(is_again.sum())
    notes.append(f"Added {count(len(more) - again, 'row')}." + f" The run had {again:,} more already." * bool(again))
    return pd.concat([rows.drop(old.index[is_replaced]), more[~is_again | (more["part"] == TRAIN)]], ignore_index=True)


def _row_hashes(rows: pd.DataFrame) -> pd.Series:
    """Rows that say the same are told apart by how many such came before."""
    hashes = pd.util.hash_pandas_object(rows.drop(columns="part").round({"time": 3}), index=False)
    return hashes + hashes.groupby(hashes).cumcount().astype(np.uint64)


def _named(new: Vocabulary, old: Vocabulary) -> Vocabulary:
    if old.names is None:
        return new
    before = pa.concat_arrays([old.names, pa.nulls(len(new) - len(old), old.names.type)])
    return Vocabulary(new.kind, new.ids, before if new.names is None else pc.coalesce(new.names, before))
