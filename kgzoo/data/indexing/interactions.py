"""Numbering and splitting interactions for recommendation."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from kgzoo.data.dataset import InteractionData
from kgzoo.data.indexing.holding_out import HeldOut, hold_out
from kgzoo.data.indexing.knowledge import Graph, describe_coverage, index_knowledge
from kgzoo.data.indexing.leaks import without_held_out_pairs
from kgzoo.data.indexing.log import Log, read_log
from kgzoo.data.indexing.lookalikes import note_lookalikes
from kgzoo.data.indexing.numbering import Order, rows_where
from kgzoo.data.indexing.positives import NEITHER, POSITIVE
from kgzoo.data.indexing.splitting import TRAIN, Plan, as_splits, into_train, note_unseen
from kgzoo.data.indexing.triples import named_vocabulary
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import SPLIT_TABLES, DataOptions
from kgzoo.data.reading import Reading
from kgzoo.data.wording import count


def index_interactions(source: Source, options: DataOptions) -> Reading:
    if "triples" not in source.tables:
        options.refuse("head_column", "relation_column", "tail_column", because="there is no table of triples")
    if "items" not in source.tables:
        unused = "item_id_column", "item_name_column", "attributes", "value_separator"
        options.refuse(*unused, because="there is no table of items")
    has_graph = bool(source.tables.keys() & {"triples", "items"})
    # The graph is about half of the work, and needs nothing of the interactions until it is joined to the items.
    triples = Source({name: source.tables.pop(name) for name in source.tables.keys() & {"triples"}})
    with ThreadPoolExecutor(1) as pool:
        graph = pool.submit(Graph.read, triples, options)
        plan = Plan.of(source, "interactions", options)
        log = read_log(source, plan, options, has_graph)
        held = hold_out(log, plan, options, source.notes)
        indexer = _Indexer(source, options, plan, log, held, graph.result())
    return Reading(indexer.dataset((), source.notes), plan.own_splits, partial(indexer.dataset, notes=[]))


@dataclass(frozen=True)
class _Indexer:
    source: Source
    options: DataOptions
    plan: Plan
    log: Log
    held: HeldOut
    graph: Graph

    def dataset(self, learned: tuple[str, ...], notes: list[str]) -> InteractionData:
        """The data with the splits `learned` moved into train, and its ids numbered for that."""
        log, rows, notes = self.log, self.held.rows_for(self.log, learned), list(notes)
        parts = into_train(rows.parts, learned)
        # A split at random knows every id that it splits. One by date knows nothing that the future will bring.
        known = (parts if self.held.kind == "calendar" else into_train(log.parts[rows.origins], learned)) == TRAIN
        columns = zip((log.users, log.items), rows.pairs.T, log.listed, strict=True)
        users, items = (_order(len(ids), column, listed, known, rows.parts) for ids, column, listed in columns)
        user_ids, item_ids = log.users.take(users.old), log.items.take(items.old)
        pairs = _renumbered(rows.pairs, users, items)
        splits, negatives = as_splits(pairs, parts, rows.positive)
        sizes = users.known, items.known
        notes.append(self.plan.describe(self.held.method, splits, "positive"))
        if negatives:
            notes.append("Negatives: {:,} train, {:,} valid, {:,} test.".format(*map(len, negatives)))
        note_unseen(splits, sizes, "a user that is not in train or an item that is not in train, links or items", notes)
        active = [np.bincount(column, minlength=size) > 0 for column, size in zip(splits.train.T, sizes, strict=True)]
        for kind, trained in zip(("user", "item"), active, strict=True):
            if idle := int((~trained).sum()):
                notes.append(f"Kept {count(idle, kind)} with no positive in train.")

        if not learned:
            note_lookalikes("user", user_ids, notes)
            note_lookalikes("item", item_ids, notes)
        knowledge = index_knowledge(self.source, self.graph, log.about, item_ids[: items.known], self.options, notes)
        aliases = [each._replace(users=users.new[each.users]) for each in log.aliases]
        knowledge = without_held_out_pairs(knowledge, user_ids, item_ids, aliases, pairs, parts != TRAIN, notes)
        notes.append(describe_coverage(knowledge, active[1]))
        events = {"user": user_ids, "item": item_ids}
        return InteractionData(
            users=named_vocabulary("user", user_ids[: users.known], self.source.user_names),
            items=knowledge.items,
            entities=knowledge.entities,
            relations=knowledge.relations,
            triples=knowledge.triples,
            splits=splits,
            negatives=negatives,
            negatives_are_sampled=bool(self.options.sample_negatives),
            is_cut_by_date=self.held.kind == "calendar",
            events=self._events(events, _renumbered(log.pairs, users, items), learned),
            notes=notes,
        )

    def _events(self, ids: dict[str, pa.Array], pairs: np.ndarray, learned: tuple[str, ...]) -> pa.Table:
        log, extras = self.log, self.log.extras
        columns = {name: pa.DictionaryArray.from_arrays(pairs[:, n], ids[name]) for n, name in enumerate(ids)}
        if "time" in extras:
            columns["time"] = pa.array(extras["time"], from_pandas=True)
        if "time" in extras and log.are_dates:
            microseconds = pa.array((extras["time"] * 1e6).round(), from_pandas=True).cast(pa.int64())
            columns["time"] = microseconds.cast(pa.timestamp("us"))
        columns |= {name: pa.array(extras[name], from_pandas=True) for name in ("quantity", "rating") if name in extras}
        if "event" in extras:
            kinds = pa.array(extras["event"], from_pandas=True).cast(pa.int32())
            columns["event"] = pa.DictionaryArray.from_arrays(kinds, log.kinds)
        if "returned" in extras or "quantity" in extras:
            columns["returned"] = (extras.get("returned", 0) == 1) | (extras.get("quantity", 0) < 0)
        columns["positive"] = pa.array(log.verdicts == POSITIVE, mask=log.verdicts == NEITHER)
        columns["split"] = pa.DictionaryArray.from_arrays(into_train(self.held.log_parts, learned), SPLIT_TABLES)
        return pa.table(columns)


def _order(size: int, column: np.ndarray, listed: np.ndarray, known: np.ndarray, parts: np.ndarray) -> Order:
    """Known ids come first, then those of each later split, so that no split's numbers depend on a later one."""
    later = [column[~known & (parts == part)] for part in range(len(SPLIT_TABLES))]
    return Order.of(size, [rows_where(column, known), listed], later)


def _renumbered(pairs: np.ndarray, users: Order, items: Order) -> np.ndarray:
    return np.column_stack([users.new[pairs[:, 0]], items.new[pairs[:, 1]]])
