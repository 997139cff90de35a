"""A recommender's graph, words and attributes with more of each. A new value in a table replaces the old one."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.dataset import InteractionData
from kgzoo.data.indexing.item_tables import ItemTables
from kgzoo.data.indexing.knowledge import LINKED_TO, Graph, index_knowledge, item_links
from kgzoo.data.indexing.numbering import MISSING, Numbering, is_first, local_names, positions, row_keys, rows_in
from kgzoo.data.indexing.user_table import UserTable
from kgzoo.data.indexing.words import index_words
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import DataOptions
from kgzoo.data.tables.sheet import TEXT, text_column
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.data.wording import count

_NO_ROWS = np.zeros((0, 3), np.int64)


def joined_knowledge(
    old: InteractionData, data: InteractionData, source: Source, about: ItemTables, options: DataOptions
) -> InteractionData:
    """`data` has all items. They come first, so the other entities of `old` get new numbers."""
    notes, item_ids, graph = source.notes, data.items.ids, Graph.read(source, options)
    new = index_knowledge(source, graph, about, item_ids, options, notes)
    is_named = np.arange(len(new.entities)) >= len(item_ids)
    is_named[item_links(about.links, item_ids, old, [])[0].rows] = True
    others = old.entities.ids[len(old.items) :]
    found = positions(others, pc.if_else(is_named, new.entities.ids, None))
    kept = np.flatnonzero(found == MISSING)
    found[kept] = len(new.entities) + np.arange(len(kept))
    entities, ids = np.append(np.arange(len(old.items)), found), pa.concat_arrays([new.entities.ids, others.take(kept)])
    names = _names(len(ids), (new.entities, np.arange(len(new.entities))), (old.entities, entities))
    numbers, relations = _extended(old.relations, new.relations)

    before = np.column_stack([entities[old.triples[:, 0]], old.triples[:, 1], entities[old.triples[:, 2]]])
    more = np.column_stack([new.triples[:, 0], numbers[new.triples[:, 1]], new.triples[:, 2]])
    is_column = (np.arange(len(new.relations)) >= len(graph.relations)) & (np.array(list(new.relations)) != LINKED_TO)
    listed = more[is_column[new.triples[:, 1]], :2]
    is_replaced = rows_in(before[:, :2], listed) & ~rows_in(before, more)
    added = more[~rows_in(more, before)]
    if len(more):
        notes.append(f"Added {count(len(added), 'triple')}, which replace {int(is_replaced.sum()):,}.")
    data = replace(
        data,
        items=Vocabulary("item", item_ids, None if names is None else names[: len(item_ids)]),
        entities=Vocabulary("entity", ids, names),
        relations=relations,
        triples=np.concatenate([before[~is_replaced], added]),
        item_numbers=_joined_numbers(old.item_numbers, new.item_numbers, numbers, listed),
    )
    personal = None if old.personal_entities is None else entities[old.personal_entities]
    data = replace(data, personal_entities=_personal(data, personal, added))
    if old.words is None or old.item_words is None:
        return data
    words, pairs = index_words(about, new.items, source.items_have_attributes, options, [], are_more=True)
    if words is None or pairs is None:
        return data
    numbers, words = _extended(old.words, words)
    pairs = np.concatenate([old.item_words, np.column_stack([pairs[:, 0], numbers[pairs[:, 1]]])])
    return replace(data, words=words, item_words=pairs[is_first(row_keys(pairs))])


def joined_user_facts(data: InteractionData, table: UserTable | None) -> InteractionData:
    new: dict = table.facts(data.users.ids) if table else {}
    if not new:
        return data
    relations, user_relations = _extended(data.user_relations, new["user_relations"])
    values, user_values = _extended(data.user_values, new["user_values"])
    users, own_relations, own_values = new["user_facts"].T
    before = _NO_ROWS if data.user_facts is None else data.user_facts
    more = np.column_stack([users, relations[own_relations], values[own_values]])
    return replace(
        data,
        user_relations=user_relations,
        user_values=user_values,
        user_facts=np.concatenate([before[~rows_in(before[:, :2], more[:, :2])], more]),
        user_numbers=_joined_numbers(data.user_numbers, new["user_numbers"], relations, more[:, :2]),
    )


def _joined_numbers(
    old: np.ndarray | None, new: np.ndarray | None, relations: np.ndarray, replaced: np.ndarray
) -> np.ndarray | None:
    """`relations` renumbers those of the `new` rows, and the (owner, relation) pairs `replaced` have new values."""
    parts = [] if old is None else [old[~rows_in(old[:, :2].astype(np.int64), replaced)]]
    if new is not None:
        parts.append(np.column_stack([new[:, 0], relations[new[:, 1].astype(np.int64)], new[:, 2]]))
    return np.concatenate(parts) if parts else None


def _extended(old: Vocabulary | None, new: Vocabulary) -> tuple[np.ndarray, Vocabulary]:
    """The numbers of the new ids among all, in which the old ones keep theirs."""
    old = old or Vocabulary(new.kind, [])
    numbers = (numbering := Numbering(old.ids)).add(text_column(new.ids)).astype(np.int64)
    names = _names(len(numbering.ids), (new, numbers), (old, np.arange(len(old))))
    return numbers, Vocabulary(old.kind, numbering.ids, names)


def _names(size: int, *sources: tuple[Vocabulary, np.ndarray]) -> pa.Array | None:
    """From vocabularies with the number that each of their ids has now. The first one's names win."""
    choices = []
    for vocabulary, numbers in (each for each in sources if each[0].names is not None):
        origins = np.full(size, MISSING)
        origins[numbers] = np.arange(len(numbers))
        choices.append(vocabulary.names.cast(TEXT).take(pa.array(origins, mask=origins == MISSING)))  # type: ignore[union-attr]
    return pc.coalesce(*choices) if choices else None


def _personal(data: InteractionData, known: np.ndarray | None, added: np.ndarray) -> np.ndarray | None:
    """Also the new entities that stand where users' entities do, or that are named as a user who has their item."""
    found, size = [] if known is None else [known], len(data.items)
    users = positions(local_names(data.entities.ids), local_names(data.users.ids)) if len(added) else None
    for end in (0, 2) if users is not None else ():
        edges = added[(added[:, end] >= size) & (added[:, 2 - end] < size)]
        pairs = np.column_stack([users[edges[:, end]], edges[:, 2 - end]])  # type: ignore[index]
        is_copy = rows_in(pairs + 1, np.concatenate(data.splits) + 1)
        is_known = np.isin(data.triples[:, end], [] if known is None else known)
        kinds = np.union1d(
            _mostly(edges[:, 1], is_copy), _mostly(data.triples[:, 1], is_known, among=len(data.triples) - len(added))
        )
        found.append(edges[np.isin(edges[:, 1], kinds), end])
    return personal if found and len(personal := np.unique(np.concatenate(found))) else None


def _mostly(relations: np.ndarray, flags: np.ndarray, among: int | None = None) -> np.ndarray:
    """The relations for which most of the first rows are flagged."""
    return np.flatnonzero(2 * np.bincount(relations[:among], flags[:among]) > np.bincount(relations[:among]))
