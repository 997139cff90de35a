"""Numbering and splitting a graph for link prediction."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.dataset import Splits, TripleData
from kgzoo.data.indexing.lookalikes import note_lookalikes
from kgzoo.data.indexing.numbering import Numbering, Order, names_for, row_keys, rows_in, rows_where
from kgzoo.data.indexing.splitting import TRAIN, UNUSED_SEED, Plan, as_splits, into_train, note_unseen, without_repeats
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import NO_COLUMN, DataOptions, flag
from kgzoo.data.reading import Reading
from kgzoo.data.tables import values
from kgzoo.data.tables.columns import Columns, position_of
from kgzoo.data.tables.headers import closeness
from kgzoo.data.tables.sheet import TEXT, Column, Sheet
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.data.wording import count
from kgzoo.errors import KgzooError

METHOD = "at random, keeping every entity and relation in train, and all triples between two entities together"
BARE_VALUE = f"{values.NUMBER}|true|false|yes|no"
NOT_A_LABEL = f"is not a label. Write 0 or 1, or set {flag('label_column')} to none."
KEEP_TOGETHER = f"Given splits stay as they are, and {flag('split')} random keeps such twins together."


def number_triples(
    table: Columns, entities: Numbering, relations: Numbering, bare_values: bool, options: DataOptions, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows, and which of them are true. One that is labelled both ways is not."""
    if table.sheet.header is None and options.column("relation") is None and options.layout is None:
        _check_order(table)
    true = np.ones(len(table.sheet), bool)
    if "label" in table.positions:
        labels = values.parsed(table.sheet, table.positions["label"], values.as_labels, NOT_A_LABEL)
        table, true = table.skipping(np.isnan(labels), "no label", notes), labels[~np.isnan(labels)] == 1
    if closeness(table.name("tail"), "value"):
        missing = values.is_missing(table.cells("tail"))
        table, true = table.skipping(missing, "no value", notes), true[~missing]
    heads, tails = entities.add(
        table.ids("head"), _with_relation_in_values(table) if bare_values else table.ids("tail")
    )
    rows = np.column_stack([heads, *relations.add(table.ids("relation")), tails])
    if not true.all():
        true &= ~rows_in(rows, rows[~true])
        notes.append(f"{table.sheet.name}: set aside {count(int((~true).sum()), 'row')} labelled false.")
    return rows, true


def has_bare_values(table: Columns, notes: list[str]) -> bool:
    """Whether the tails are a property's values, of which the numbers are no ids: category 5 is not item 5."""
    if not closeness(table.name("tail"), "value"):
        return False
    distinct = table.cells("tail").unique()
    distinct = distinct.filter(values.matching(distinct, BARE_VALUE))
    are_ids = pc.is_in(distinct, table.cells("head")).true_count >= 0.9 * len(distinct)
    if not len(distinct) or (are_ids and not closeness(table.name("head"), "item")):
        return False
    notes.append(
        f"{table.sheet.name}: a number in {table.sheet.title(table.positions['tail'])} becomes relation=number, and "
        "so is no id. If they are ids, call that column tail."
    )
    return True


def _with_relation_in_values(table: Columns) -> Column:
    tails = table.ids("tail")
    prefixed = pc.binary_join_element_wise(table.ids("relation"), tails, pa.scalar("=", TEXT))
    return pc.if_else(pa.array(values.matching(tails, BARE_VALUE)), prefixed, tails)


def _check_order(table: Columns) -> None:
    """Many published files have the relation last. Relations are few, so the counts give that away."""
    heads, relations, tails = (table.cells(role)[:100_000] for role in ("head", "relation", "tail"))
    distinct = relations.unique()
    if len(distinct) > 2 * len(tails.unique()) and pc.is_in(distinct, heads).true_count > len(distinct) / 2:
        raise KgzooError(
            f"{table.sheet.origin} has no header, and its second column looks like entities and its third like "
            f"relations. Add a header, or set {flag('relation_column')} to 2 or 3."
        )


def named_vocabulary(kind: str, ids: pa.Array, names: Sheet | None) -> Vocabulary:
    """The ids, with their names from a sheet of (id, name)."""
    return Vocabulary(kind, ids, None if names is None else names_for(ids, *names.columns))


def read_names(source: Source, options: DataOptions) -> Sheet | None:
    if "names" not in source.tables:
        return None
    table = source.take("names", "names", options)
    return Sheet(table.sheet.origin, None, [table.ids("named"), table.cells("name")])


def index_triples(source: Source, options: DataOptions) -> Reading:
    notes = source.notes
    plan = Plan.of(source, "triples", options)
    if plan.kind in ("calendar", "time"):
        raise KgzooError(f"Triples have no times to split by. Set {flag('split')} to random, and give no dates.")
    if options.split_seed and not plan.holds_out:
        notes.append(UNUSED_SEED)
    entities, relations = Numbering(), Numbering()
    blocks: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    labelled, flagged = False, options.column("label")
    for name, part in plan.tables.items():
        sheet = source.tables[name] = source.open(name, ("triples",), options)
        # Published sets often label only their held-out triples.
        lacks_flagged = (
            len(plan.tables) > 1 and flagged not in (None, NO_COLUMN) and position_of(sheet, str(flagged)) is None
        )
        table = source.take(name, "triples", replace(options, label_column=None) if lacks_flagged else options)
        labelled |= not lacks_flagged
        if not blocks:  # The first table decides for all, or one value could become two entities.
            bare_values = has_bare_values(table, notes)
        rows, true = number_triples(table, entities, relations, bare_values, options, notes)
        blocks.append((rows, true, np.full(len(rows), part, np.int8)))
    if not labelled:
        options.refuse("label_column", because="no table of triples has that column")
    rows, true, given = blocks[0] if len(blocks) == 1 else map(np.concatenate, zip(*blocks, strict=True))
    del blocks, table, sheet
    if len(plan.tables) > 1 and plan.kind != "given" and not true.all():
        true &= ~rows_in(rows, rows[~true])
    keep = without_repeats(rows, given, "triple", notes)
    rows, true, given = (rows_where(array, keep) for array in (rows, true, given))
    if not true[given == TRAIN].any():
        raise KgzooError(f"No training triple is labelled true. Check the labels, or set {flag('label_column')}.")

    parts, size = given.copy(), np.count_nonzero(given == TRAIN)
    if plan.holds_out:
        parts[:size] = _hold_out_pairs(rows[:size], true[:size], plan, np.random.default_rng(options.split_seed))
    names = read_names(source, options), source.relation_names
    dataset = partial(_dataset, rows, true, given, parts, (entities.ids, relations.ids), names)
    data = dataset(())
    data.notes.extend([*notes, plan.describe(METHOD, data.splits, "triple")])
    if data.negatives:
        data.notes.append("False triples: {:,} train, {:,} valid, {:,} test.".format(*map(len, data.negatives)))
    sizes = len(data.entities), len(data.relations), len(data.entities)
    note_unseen(data.splits, sizes, "an entity or relation that is not in train; each counts as a miss", data.notes)
    if plan.kind == "given":
        _note_twins(data.splits, data.notes)
    note_lookalikes("entity", entities.ids, data.notes)
    note_lookalikes("relation", relations.ids, data.notes)
    return Reading(data, plan.own_splits, dataset)


def _hold_out_pairs(rows: np.ndarray, true: np.ndarray, plan: Plan, random: np.random.Generator) -> np.ndarray:
    """Split whole pairs of entities, since a triple's reverse, inverse or synonym in train would give it away."""
    ends = np.column_stack([np.minimum(rows[:, 0], rows[:, 2]), np.maximum(rows[:, 0], rows[:, 2])])
    pairs, distinct = pd.factorize(row_keys(ends))
    rank = np.empty(len(distinct), np.int64)
    rank[random.permutation(len(distinct))] = np.arange(len(distinct))
    # Only a true triple keeps an id in train, so the ids of false ones are blanked here.
    covered = [ids if true.all() else np.where(true[:, None], ids, -1) for ids in (rows[:, ::2], rows[:, 1:2])]
    return plan.hold_out_rows(np.argsort(rank[pairs], kind="stable"), covered, pairs)


def _dataset(
    rows: np.ndarray,
    true: np.ndarray,
    given: np.ndarray,
    parts: np.ndarray,
    ids: tuple[pa.Array, pa.Array],
    names: tuple[Sheet | None, Sheet | None],
    learned: tuple[str, ...],
) -> TripleData:
    """The data with the splits `learned` moved into train. It knows the ids of the true triples that start there."""
    known, parts = true & (into_train(given, learned) == TRAIN), into_train(parts, learned)
    if known.all():
        sizes = [len(ids[0]), len(ids[1])]
    else:
        first = rows[known]
        orders = Order.of(len(ids[0]), [first[:, 0], first[:, 2]]), Order.of(len(ids[1]), [first[:, 1]])
        rows = np.column_stack([orders[column % 2].new[rows[:, column]] for column in range(3)])
        ids, sizes = (ids[0].take(orders[0].old), ids[1].take(orders[1].old)), [order.known for order in orders]
    splits, negatives = as_splits(rows, parts, true)
    return TripleData(
        entities=named_vocabulary("entity", ids[0][: sizes[0]], names[0]),
        relations=named_vocabulary("relation", ids[1][: sizes[1]], names[1]),
        splits=splits,
        negatives=negatives,
    )


def _note_twins(splits: Splits, notes: list[str]) -> None:
    name, rows = ("test", splits.test) if len(splits.test) else ("valid", splits.valid)
    if not len(rows):
        return
    if linked := int(rows_in(rows[:, ::-2], splits.train[:, ::2]).sum()):
        same = int(rows_in(rows[:, ::-1], splits.train).sum())
        notes.append(
            f"The reverse of {count(linked, f'{name} triple')} ({linked / len(rows):.0%}) is in train, {same:,} of "
            f"them under the same relation. These are easier to predict. {KEEP_TOGETHER}"
        )
    if twins := int(rows_in(rows[:, ::2], splits.train[:, ::2]).sum()):
        notes.append(
            f"Train joins the head and tail of {count(twins, f'{name} triple')} ({twins / len(rows):.0%}) under "
            f"another relation. These may be easier to predict. {KEEP_TOGETHER}"
        )
