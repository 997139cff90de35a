"""Numbering and splitting interactions for recommendation."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kgzoo.data.dataset import InteractionData
from kgzoo.data.events import recent_sales
from kgzoo.data.indexing.holding_out import PAIR, hold_out
from kgzoo.data.indexing.knowledge import Graph, describe_coverage, index_knowledge
from kgzoo.data.indexing.leaks import without_held_out_pairs
from kgzoo.data.indexing.log import read_log
from kgzoo.data.indexing.lookalikes import note_lookalikes
from kgzoo.data.indexing.numbering import Order, is_first, row_keys
from kgzoo.data.indexing.positives import NEITHER, POSITIVE
from kgzoo.data.indexing.splitting import TEST, TRAIN, VALID, Plan, as_splits, into_train, note_unseen
from kgzoo.data.indexing.triples import named_vocabulary
from kgzoo.data.indexing.words import index_words
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import SPLIT_TABLES, DataOptions
from kgzoo.data.reading import Reading
from kgzoo.data.wording import count


def index_interactions(source: Source, options: DataOptions) -> Reading:
    if "triples" not in source.tables:
        options.refuse("head_column", "relation_column", "tail_column", because="there is no table of triples")
    if "items" not in source.tables:
        unused = "item_id_column", "item_name_column", "attributes", "text_columns"
        options.refuse(
            *unused, *["value_separator"] * ("users" not in source.tables), because="there is no table of items"
        )
    plan, has_graph = Plan.of(source, "interactions", options), bool(source.tables.keys() & {"triples", "items"})
    # The graph is about half of the work. It needs nothing of the interactions until it is joined to the items.
    triples = replace(source, tables={"triples": source.tables.pop("triples")} if "triples" in source.tables else {})
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(Graph.read, triples, options)
        log = read_log(source, plan, options, has_graph)
        held = hold_out(log, plan, options, source.notes)
    graph = pending.result()

    def dataset(learned: tuple[str, ...]) -> InteractionData:
        """The data with the splits `learned` moved into train, and its ids numbered for that."""
        notes = [] if learned else list(source.notes)
        rows = held.rows_for(log, learned)
        parts = into_train(rows["part"], learned)
        # A split at random knows every id that it splits. One by date knows nothing that the future will bring.
        known = (parts if held.kind == "calendar" else into_train(rows["given"], learned)) == TRAIN
        # Known ids come first, then those of each later split, so that no split's numbers depend on a later one.
        later = [~known & (rows["part"] == part) for part in (TRAIN, VALID, TEST)]
        users, items = (
            Order.of(ids, [rows[kind][known], log.listed[kind]], [rows[kind][each] for each in later])
            for kind, ids in (("user", log.users), ("item", log.items))
        )
        pairs = np.column_stack([users.new[rows["user"]], items.new[rows["item"]]])
        splits, negatives = as_splits(pairs, parts, rows["verdict"] == POSITIVE)
        sizes = len(users.known), len(items.known)
        notes.append(plan.describe(held.method, splits, "positive"))
        if negatives:
            notes.append("Negatives: {:,} train, {:,} valid, {:,} test.".format(*map(len, negatives)))
        note_unseen(splits, sizes, "a user that is not in train or an item that is not in train, links or items", notes)
        active = [np.bincount(column, minlength=size) > 0 for column, size in zip(splits.train.T, sizes, strict=True)]
        for kind, trained in zip(PAIR, active, strict=True):
            if idle := int((~trained).sum()):
                notes.append(f"Kept {count(idle, kind)} with no positive in train.")

        if not learned:
            note_lookalikes("user", users.ids, notes)
            note_lookalikes("item", items.ids, notes)
        knowledge = index_knowledge(source, graph, log.about, items.known, options, notes)
        # With repeats, a pair that train has too is no secret.
        once: Any = slice(None)
        if options.repeats:
            once = (order := np.argsort(parts.to_numpy(), kind="stable"))[is_first(row_keys(pairs[order]))]
        knowledge, personal = without_held_out_pairs(
            knowledge, users, items.ids, log.aliases, pairs[once], (parts != TRAIN).iloc[once], notes
        )
        notes.append(describe_coverage(knowledge, active[1]))
        words, item_words = index_words(log.about, knowledge.items, source.items_have_attributes, options, notes)
        data = InteractionData(
            users=named_vocabulary("user", users.known, source.user_names),
            **knowledge._asdict(),
            **(log.about_users.facts(users.known) if log.about_users else {}),  # type: ignore[arg-type]
            splits=splits,
            negatives=negatives,
            negatives_are_sampled=bool(options.sample_negatives),
            is_cut_by_date=held.kind == "calendar",
            repeats=options.repeats,
            personal_entities=personal,
            words=words,
            item_words=item_words,
            events=events_table(log.rows, log.kinds, log.are_dates, users, items, learned),
            columns=source.columns,
            notes=notes,
        )
        return replace(data, recent_sales=recent_sales(data)) if "time" in log.rows else data

    return Reading(dataset(()), plan.own_splits, dataset)


def events_table(
    rows: pd.DataFrame, kinds: pa.Array, are_dates: bool, users: Order, items: Order, learned: tuple[str, ...] = ()
) -> pa.Table:
    """`InteractionData.events`, from the rows of a `Log`."""
    coded = pa.DictionaryArray.from_arrays
    columns = {"user": coded(users.new[rows["user"]], users.ids), "item": coded(items.new[rows["item"]], items.ids)}
    columns |= {name: rows[name] for name in ("time", "quantity", "rating") if name in rows}
    if "time" in rows and are_dates:
        columns["time"] = pa.array((rows["time"] * 1e6).round()).cast(pa.int64()).cast(pa.timestamp("us"))
    if "event" in rows:
        columns["event"] = coded(pa.array(rows["event"]).cast(pa.int32()), kinds)
    if "returned" in rows or "quantity" in rows:
        columns["returned"] = (rows.get("returned", 0) == 1) | (rows.get("quantity", 0) < 0)
    columns["positive"] = pa.array(rows["verdict"] == POSITIVE, mask=rows["verdict"] == NEITHER)
    columns["split"] = coded(into_train(rows["part"], learned), SPLIT_TABLES)
    return pa.table(columns)
