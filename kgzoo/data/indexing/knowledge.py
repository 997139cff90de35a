"""The graph about the items, numbered so that item i is entity i."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.indexing.attributes import read_attributes
from kgzoo.data.indexing.item_tables import ItemTables
from kgzoo.data.indexing.lookalikes import note_lookalikes
from kgzoo.data.indexing.numbering import Numbering, is_first, names_for, positions, row_keys, rows_where
from kgzoo.data.indexing.splitting import without_repeats
from kgzoo.data.indexing.triples import has_bare_values, named_vocabulary, number_triples
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables.columns import Columns
from kgzoo.data.tables.sheet import TEXT, Column, Sheet, encode, equal_to, text_column
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.data.wording import count, quote

LINKED_TO = "linked_to"


class Graph(NamedTuple):
    """The distinct rows of the triples table, numbered with no regard to the items."""

    entities: Numbering
    relations: Numbering
    triples: np.ndarray
    notes: list[str]

    @classmethod
    def read(cls, source: Source, options: DataOptions) -> "Graph":
        entities, relations, triples = Numbering(), Numbering(), np.empty((0, 3), np.int32)
        if "triples" in source.tables:
            # The label flag is about the interactions.
            table = source.take("triples", "triples", replace(options, label_column=None), asks=False)
            bare_values = has_bare_values(table, source.notes)
            triples, true = number_triples(table, entities, relations, bare_values, options, source.notes)
            triples = rows_where(triples, true)
        return cls(entities, relations, _distinct(triples, source.notes), source.notes)


class Knowledge(NamedTuple):
    items: Vocabulary
    entities: Vocabulary
    relations: Vocabulary
    triples: np.ndarray


class Links(NamedTuple):
    """Pairs of an item's index and an entity's id."""

    items: np.ndarray
    entities: Column


def index_knowledge(
    source: Source, graph: Graph, about: ItemTables, item_ids: pa.Array, options: DataOptions, notes: list[str]
) -> Knowledge:
    notes += graph.notes
    same, further = _links(about.links, item_ids, notes)
    named, relations = Numbering(), Numbering()
    relations.add(text_column(graph.relations.ids))
    _, renumbered = named.add(same.entities, text_column(graph.entities.ids))

    facts = [(LINKED_TO, *further)] if len(further.items) else []
    if about.items is not None:
        owners = positions(about.items.ids("item_id"), item_ids)
        found = read_attributes(about, named.ids, len(same.items), source.items_have_attributes, options, notes)
        facts += [(each.relation, owners[each.rows], each.values) for each in found]
    kinds = relations.add(text_column([relation for relation, _, _ in facts]))[0]
    tails = named.add(*(values for _, _, values in facts))

    # An entity that is an item takes the item's index, and the others follow the items.
    index = np.concatenate([same.items, len(item_ids) + np.arange(len(named) - len(same.items))])
    triples = graph.triples.astype(np.int64)
    for column in (0, 2):
        triples[:, column] = index[renumbered].take(graph.triples[:, column])
    extra = [
        np.column_stack([heads, np.full(len(heads), kind), index[tail]])
        for (_, heads, _), kind, tail in zip(facts, kinds, tails, strict=True)
    ]
    if extra:
        triples = _distinct(np.concatenate([triples, *extra]), notes)

    # An item with no entity stands for itself, apart from any entity of the same name.
    origin = np.concatenate([len(named) + np.arange(len(item_ids)), np.arange(len(same.items), len(named))])
    origin[same.items] = np.arange(len(same.items))
    entity_ids = pa.concat_arrays([named.ids, item_ids]).take(origin)
    names = _names(about.names, about.items, item_ids, entity_ids, origin < len(named))
    if len(triples):
        note_lookalikes("entity", named.ids, notes)
        note_lookalikes("relation", relations.ids, notes)
    return Knowledge(
        Vocabulary("item", item_ids, None if names is None else names[: len(item_ids)]),
        Vocabulary("entity", entity_ids, names),
        named_vocabulary("relation", relations.ids, source.relation_names),
        triples,
    )


def _distinct(triples: np.ndarray, notes: list[str]) -> np.ndarray:
    return rows_where(triples, without_repeats(triples, np.zeros(len(triples), np.int8), "triple", notes))


def _links(table: Columns | None, item_ids: pa.Array, notes: list[str]) -> tuple[Links, Links]:
    """The links that make an item and an entity one, and the rest, which become triples."""
    if table is None:
        return Links(np.arange(len(item_ids)), text_column(item_ids)), Links(np.empty(0, np.int64), text_column([]))
    items, entities = positions(table.ids("item"), item_ids), table.cells("entity")
    codes = encode(entities)[0]
    filled = ~equal_to(entities, "")
    distinct = is_first(row_keys(np.column_stack([items, codes]))) & filled
    same = distinct.copy()
    same[distinct] = is_first(items[distinct]) & is_first(codes[distinct])
    further = distinct & ~same
    if not filled.all():
        notes.append(f"Links with an empty entity leave their item unlinked: {count(int((~filled).sum()), 'row')}.")
    if repeats := int(filled.sum() - distinct.sum()):
        notes.append(f"Removed {count(repeats, 'repeated link')}.")
    if further.any():
        notes.append(f"Links that are not one-to-one became {count(int(further.sum()), f'{LINKED_TO} triple')}.")
    return Links(items[same], entities.filter(same)), Links(items[further], entities.filter(further))


def _names(
    names: Sheet | None, items: Columns | None, item_ids: pa.Array, entity_ids: pa.Array, is_entity: np.ndarray
) -> pa.Array | None:
    """Each entity's display name. An item's own name comes before that of its entity."""
    choices = []
    others = pa.nulls(len(entity_ids) - len(item_ids), TEXT)
    if items is not None and "item_name" in items.positions:
        own = names_for(item_ids, items.ids("item_id"), items.cells("item_name"))
        choices.append(pa.concat_arrays([own, others]))
    if names is not None:
        choices.append(pc.if_else(is_entity, names_for(entity_ids, *names.columns), None))
        # The table may name items by their own ids too, where no entity has that id.
        free = pc.invert(pc.is_in(item_ids, entity_ids.filter(is_entity)))
        choices.append(pa.concat_arrays([pc.if_else(free, names_for(item_ids, *names.columns), None), others]))
    return pc.coalesce(*choices) if choices else None


def describe_coverage(knowledge: Knowledge, trained: np.ndarray) -> str:
    """How many items have a triple. `trained` marks those with a positive in train."""
    if not len(knowledge.triples):
        return "There is no knowledge graph, so models learn from the interactions alone."
    in_graph = np.zeros(len(knowledge.entities), bool)
    in_graph[knowledge.triples[:, 0]] = in_graph[knowledge.triples[:, 2]] = True
    covered = in_graph[: len(trained)]
    note = f"The graph covers {covered.sum():,} of {count(len(covered), 'item')} ({covered.mean():.1%})."
    if not (covered & trained).any():
        items, entities = knowledge.items.ids_at(np.flatnonzero(trained)[:2]), knowledge.entities.ids.filter(in_graph)
        return (
            f"{note} It has none of the items in train, which are written like {quote(items)}, while its own ids are "
            f"like {quote(entities[:2].to_pylist())}. Use the same ids, or join them with {flag('links')}."
        )
    return note if covered.all() else f"{note} The others can still be recommended."
