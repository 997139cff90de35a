"""Numbering and splitting a graph for link prediction."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.dataset import Splits, TripleData
from kgzoo.data.indexing.lookalikes import note_lookalikes
from kgzoo.data.indexing.nodes import read_nodes
from kgzoo.data.indexing.numbering import Numbering, Order, names_for, positions, rows_in
from kgzoo.data.indexing.pair_split import hold_out_pairs
from kgzoo.data.indexing.splitting import (
    TRAIN,
    UNUSED_SEED,
    Plan,
    as_splits,
    in_order_of_splits,
    into_train,
    note_unseen,
    without_repeats,
)
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import NO_COLUMN, SPLIT_TABLES, DataOptions, flag
from kgzoo.data.reading import Reading
from kgzoo.data.row_blocks import BLOCK
from kgzoo.data.tables import values
from kgzoo.data.tables.columns import Columns, position_of
from kgzoo.data.tables.headers import closeness
from kgzoo.data.tables.sheet import TEXT, Column, Sheet, joined
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError

TRIPLE = ["head", "relation", "tail"]
METHOD = "at random, keeping every entity and relation in train, and all triples between two entities together"
BARE_VALUE = f"{values.NUMBER}|true|false|yes|no"
NOT_A_LABEL = f"is not a label. Write 0 or 1, or set {flag('label_column')} to none."
KEEP_TOGETHER = f"Given splits stay as they are, and {flag('split')} random keeps such twins together."


def number_triples(
    table: Columns, entities: Numbering, relations: Numbering, bare_values: bool, options: DataOptions, notes: list[str]
) -> pd.DataFrame:
    """The numbers of each row, and whether it is `true`. One that is labelled both ways is not."""
    if table.sheet.header is None and options.column("relation") is None and options.layout is None:
        _check_order(table)
    true = np.ones(len(table.sheet), bool)
    if "label" in table.positions:
        labels = values.parsed(table.sheet, table.positions["label"], values.as_labels, NOT_A_LABEL)
        table, true = table.skipping(np.isnan(labels), "no label", notes), labels[~np.isnan(labels)] == 1
    if closeness(table.name("tail"), "value"):
        missing = values.is_missing(table.cells("tail"))
        table, true = table.skipping(missing, "no value", notes), true[~missing]
    ends = table.ids("head"), _with_relation_in_values(table) if bare_values else table.ids("tail")
    heads, tails = np.split(entities.add(joined(ends)), 2)
    rows = pd.DataFrame({"head": heads, "relation": relations.add(table.ids("relation")), "tail": tails, "true": true})
    if not true.all():
        rows["true"] = _never_false(rows)
        notes.append(f"{table.sheet.name}: set aside {count((~rows['true']).sum(), 'row')} labelled false.")
    return rows


def _never_false(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby(TRIPLE, sort=False)["true"].transform("all")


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
    blocks: list[pd.DataFrame] = []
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
        rows = number_triples(table, entities, relations, bare_values, options, notes)
        blocks.append(rows.assign(given=np.int8(part), part=np.int8(part)))
    if not labelled:
        options.refuse("label_column", because="no table of triples has that column")
    del table, sheet, rows
    pa.default_memory_pool().release_unused()
    rows = pd.concat(blocks, ignore_index=True)
    del blocks
    if plan.kind != "given" and not rows["true"].all():
        rows["true"] = _never_false(rows)
    rows = without_repeats(rows, TRIPLE, "triple", notes)
    if not (rows["true"] & (rows["part"] == TRAIN)).any() and not source.is_addition:
        raise KgzooError(f"No training triple is labelled true. Check the labels, or set {flag('label_column')}.")
    names, nodes = read_names(source, options), read_nodes(source, entities.ids, options)
    targets = _target_ids(named_vocabulary("relation", relations.ids, source.relation_names), options)
    if plan.holds_out:
        chosen = None if targets is None else positions(targets, relations.ids)
        rows["part"] = hold_out_pairs(rows, plan, options, chosen)
    # With one table for all splits, a refit on a large graph needs no second copy of it.
    is_one_table = len(rows) > BLOCK and plan.kind != "given" and bool(rows["true"].all())
    if is_one_table:
        ordered, ends = in_order_of_splits(rows[TRIPLE].to_numpy(), rows["part"].to_numpy())
        rows = rows[:0].copy()

    def dataset(learned: tuple[str, ...], all_ids: bool = False) -> TripleData:
        """The data with the splits `learned` moved into train. It knows the ids of true triples that start there."""
        known = rows["true"] & (into_train(rows["given"], learned) == TRAIN) | all_ids
        triples, entity_ids, unseen, relation_ids = _known_first(rows, known, entities.ids, relations.ids)
        splits, negatives = as_splits(triples, into_train(rows["part"], learned), rows["true"])
        if is_one_table:
            splits = Splits(*np.split(ordered, np.maximum(ends, [*ends, len(ordered)][_last_of(learned)])))
        types, entity_types = nodes.types_of(entity_ids)
        return TripleData(
            entities=named_vocabulary("entity", entity_ids, nodes.names if names is None else names),
            relations=named_vocabulary("relation", relation_ids, source.relation_names),
            splits=splits,
            negatives=negatives,
            unseen_entities=Vocabulary("entity", unseen) if len(unseen) else None,
            types=types,
            entity_types=entity_types,
            target_relations=None if targets is None else positions(targets, relation_ids).tolist(),
            holds_out_pairs=bool(plan.valid),
        )

    data = dataset(())
    data.notes.extend([*notes, plan.describe(METHOD, data.splits, "triple")])
    if targets is not None:
        _check_targets(data, targets.to_pylist())
    if data.negatives:
        data.notes.append("False triples: {:,} train, {:,} valid, {:,} test.".format(*map(len, data.negatives)))
    sizes = len(data.entities), len(data.relations), len(data.entities)
    note_unseen(data.splits, sizes, "an entity or relation that is not in train; each counts as a miss", data.notes)
    if plan.kind == "given":
        _note_twins(data.splits, data.notes)
    note_lookalikes("entity", entities.ids, data.notes)
    note_lookalikes("relation", relations.ids, data.notes)
    return Reading(data, plan.own_splits, dataset, lambda: dataset((), all_ids=True))


def _last_of(learned: tuple[str, ...]) -> int:
    """The last split that train takes in. A graph's test split never joins it without the validation split."""
    return max(map(SPLIT_TABLES.index, learned), default=TRAIN)


def _target_ids(relations: Vocabulary, options: DataOptions) -> pa.Array | None:
    if (given := options.target_relations) is None:
        return None
    if not (wanted := given if isinstance(given, list | tuple) else [given]):
        raise KgzooError(f"{flag('target_relations')} lists no relation. Name some, or leave it out.")
    return relations.ids.take(np.unique(relations.indices(wanted)))


def _check_targets(data: TripleData, ids: list[str]) -> None:
    assert data.target_relations is not None
    if unlearned := [id_ for id_, number in zip(ids, data.target_relations, strict=True) if number < 0]:
        raise KgzooError(f"Train has no true triple of {quote(unlearned)}, so no model could learn it.")
    sizes = [len(data.of_targets(rows)) for rows in data.splits]
    for name, size, rows in zip(("valid", "test"), sizes[1:], data.splits[1:], strict=True):
        if len(rows) and not size:
            raise KgzooError(
                f"The {name} split has no triple of {quote(ids)}. Set {flag('split')} to random to hold some out."
            )
    data.notes.append("Figures are for {} alone: {:,} train, {:,} valid, {:,} test triples.".format(quote(ids), *sizes))


def _known_first(
    rows: pd.DataFrame, known: pd.Series, entity_ids: pa.Array, relation_ids: pa.Array
) -> tuple[np.ndarray, pa.Array, pa.Array, pa.Array]:
    """The triples with the ids of the `known` rows numbered first, those entities, the others, and those relations."""
    if known.all():
        return rows[TRIPLE].to_numpy(), entity_ids, entity_ids[:0], relation_ids
    entities = Order.of(entity_ids, [rows["head"][known], rows["tail"][known]])
    relations = Order.of(relation_ids, [rows["relation"][known]])
    columns = entities.new[rows["head"]], relations.new[rows["relation"]], entities.new[rows["tail"]]
    return np.column_stack(columns), entities.known, entities.ids[len(entities.known) :], relations.known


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
