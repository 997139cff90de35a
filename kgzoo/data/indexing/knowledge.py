"""The graph about the items, numbered so that item i is entity i."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.dataset import InteractionData
from kgzoo.data.indexing.attributes import NOTHING_EARLIER, Attribute, Earlier, ranged_numbers, read_attributes
from kgzoo.data.indexing.item_tables import ItemTables
from kgzoo.data.indexing.lookalikes import note_lookalikes
from kgzoo.data.indexing.numbering import MISSING, Numbering, names_for, positions
from kgzoo.data.indexing.splitting import TRAIN, without_repeats
from kgzoo.data.indexing.triples import TRIPLE, has_bare_values, named_vocabulary, number_triples
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables.columns import Columns
from kgzoo.data.tables.sheet import TEXT, Sheet, encode, equal_to, joined, text_column
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.data.wording import count, quote

LINKED_TO = "linked_to"


class Graph(NamedTuple):
    """The distinct rows of the triples table, numbered with no regard to the items."""

    entities: pa.Array
    relations: pa.Array
    triples: np.ndarray
    notes: list[str]

    @classmethod
    def read(cls, source: Source, options: DataOptions) -> Graph:
        source = replace(source, notes=[])  # These follow the notes on the splits.
        entities, relations, triples = Numbering(), Numbering(), np.empty((0, 3), np.int32)
        if "triples" in source.tables:
            # The label flag is about the interactions.
            table = source.take("triples", "triples", replace(options, label_column=None), asks=False)
            bare_values = has_bare_values(table, source.notes)
            rows = number_triples(table, entities, relations, bare_values, options, source.notes)
            triples = _distinct(rows.loc[rows["true"], TRIPLE], source.notes)
        return cls(entities.ids, relations.ids, triples, source.notes)


class Knowledge(NamedTuple):
    items: Vocabulary
    entities: Vocabulary
    relations: Vocabulary
    triples: np.ndarray
    item_numbers: np.ndarray | None


def index_knowledge(
    source: Source, graph: Graph, about: ItemTables, item_ids: pa.Array, options: DataOptions, notes: list[str]
) -> Knowledge:
    notes += graph.notes
    same, further = item_links(about.links, item_ids, source.earlier, notes)
    # The entities that are items come first.
    named, relations = Numbering(same.values.combine_chunks()), Numbering(graph.relations)
    renumbered = named.add(text_column(graph.entities))
    facts = [further] if len(further.rows) else []
    if about.items is not None:
        owners = positions(about.items.ids("item_id"), item_ids)
        old, by_default = source.earlier, source.items_have_attributes
        earlier = (
            Earlier.of(old.relations, old.entities, old.triples, old.columns.get("items")) if old else NOTHING_EARLIER
        )
        found = read_attributes(about, named.ids, len(same.rows), by_default, options, notes, earlier)
        facts += [each._replace(rows=owners[each.rows]) for each in found]
    kinds = relations.add(text_column([each.relation for each in facts]))
    tails = named.add(joined(each.values for each in facts))

    # An entity that is an item takes the item's index, and the others follow the items.
    others = np.arange(len(same.rows), len(named.ids))
    index = np.concatenate([same.rows, len(item_ids) + np.arange(len(others))])
    triples = graph.triples.astype(np.int64)
    triples[:, ::2] = index[renumbered][graph.triples[:, ::2]]
    if facts:
        heads = [each.rows for each in facts]
        extra = np.column_stack([np.concatenate(heads), kinds.repeat(list(map(len, heads))), index[tails]])
        triples = _distinct(np.concatenate([triples, extra]), notes)

    # An item with no entity stands for itself, apart from any entity of the same name.
    origin = np.concatenate([len(named.ids) + np.arange(len(item_ids)), others])
    origin[same.rows] = np.arange(len(same.rows))
    entity_ids = pa.concat_arrays([named.ids, item_ids]).take(origin)
    names = _names(about.names, about.items, item_ids, entity_ids, origin < len(named.ids))
    if len(triples):
        note_lookalikes("entity", named.ids, notes)
        note_lookalikes("relation", relations.ids, notes)
    return Knowledge(
        Vocabulary("item", item_ids, None if names is None else names[: len(item_ids)]),
        Vocabulary("entity", entity_ids, names),
        named_vocabulary("relation", relations.ids, source.relation_names),
        triples,
        ranged_numbers(facts, kinds),
    )


def _distinct(triples: np.ndarray | pd.DataFrame, notes: list[str]) -> np.ndarray:
    rows = pd.DataFrame(triples, columns=TRIPLE).assign(part=np.int8(TRAIN))
    return np.array(without_repeats(rows, TRIPLE, "triple", notes)[TRIPLE], order="C")


def item_links(
    table: Columns | None, item_ids: pa.Array, earlier: InteractionData | None, notes: list[str]
) -> tuple[Attribute, Attribute]:
    """The links that make an item and an entity one, and the rest, which become triples. Their rows are items."""
    items, entities = np.arange(len(item_ids)), text_column(item_ids)
    if table is not None:
        items, entities = positions(table.ids("item"), item_ids), table.cells("entity")
    if earlier is not None and (
        table is not None or not earlier.items.ids.equals(earlier.entities.ids[: len(earlier.items)])
    ):
        # An item whose id another entity has too stands for itself.
        own, given = earlier.entities.ids[: len(earlier.items)], len(items) * (table is not None)
        linked = np.flatnonzero(positions(own, earlier.entities.ids[len(own) :]) == MISSING)
        items, entities = np.append(linked, items[:given]), joined([text_column(own.take(linked)), entities[:given]])
    filled = ~equal_to(entities, "")
    links = pd.DataFrame({"item": items, "entity": encode(entities)[0]})[filled].drop_duplicates()
    is_same = ~links["item"].duplicated() & ~links["entity"].duplicated()
    same, further = links.index[is_same].to_numpy(), links.index[~is_same].to_numpy()
    if not filled.all():
        notes.append(f"Links with an empty entity leave their item unlinked: {count(int((~filled).sum()), 'row')}.")
    if repeats := filled.sum() - len(links):
        notes.append(f"Removed {count(repeats, 'repeated link')}.")
    if len(further):
        notes.append(f"Links that are not one-to-one became {count(len(further), f'{LINKED_TO} triple')}.")
    return Attribute("", items[same], entities.take(same)), Attribute(LINKED_TO, items[further], entities.take(further))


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
