"""Bringing triples that were read later under the ids of a run's data."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.dataset import Splits, TripleData
from kgzoo.data.entity_types import UNTYPED
from kgzoo.data.indexing.numbering import MISSING, Numbering, positions, rows_in
from kgzoo.data.indexing.splitting import note_unseen
from kgzoo.data.layouts.earlier import respelled
from kgzoo.data.tables.sheet import text_column
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError

_NO_ROWS = np.zeros((0, 3), np.int64)


def under_relations(data: TripleData, relations: Vocabulary) -> TripleData:
    """The same data, with its relations numbered as a model knows them."""
    numbers = positions(data.relations.ids, relations.ids)
    if unknown := data.relations.ids_at(np.flatnonzero(numbers == MISSING)):
        raise KgzooError(
            f"The model has not learned {count(len(unknown), 'relation')} of this data: {quote(unknown)}. It knows "
            f"{quote(list(relations))}. Spell them alike, leave their triples out, or fit a new run on all the data."
        )
    targets = data.target_relations and numbers[data.target_relations].tolist()
    entities = np.arange(len(data.entities))
    renumbered = _renumbered(data, entities, numbers, len(entities), len(relations))
    return replace(renumbered, relations=relations, target_relations=targets)


def with_relations_of(old: TripleData, more: TripleData) -> TripleData:
    """`old`, with the relations that only `more` has after its own."""
    (numbering := Numbering(old.relations.ids)).add(text_column(more.relations.ids))
    entities, relations = np.arange(len(old.entities)), np.arange(len(old.relations))
    # An unseen entity keeps its number, which `unseen_entities` explains.
    renumbered = _renumbered(old, entities, relations, len(entities), len(numbering.ids))
    names = _joined_names(numbering.ids, old.relations, more.relations)
    return replace(renumbered, relations=Vocabulary("relation", numbering.ids, names))


def joined(old: TripleData, more: TripleData) -> TripleData:
    """`old` with the rows of `more`, split by split. Its ids keep their numbers. Of two labels the later one counts."""
    more, numbering, size = under_relations(more, old.relations), Numbering(old.entities.ids), len(old.entities)
    spelled = Vocabulary("entity", respelled(more.entities.ids, old.entities.ids), more.entities.names)
    more = replace(more, entities=spelled)
    numbering.add(text_column(more.entities.ids.take(np.unique(more.splits.train[:, ::2]))))
    ids, relations = numbering.ids, np.arange(len(old.relations))
    unseen = numbering.add(text_column(ids[:0] if old.unseen_entities is None else old.unseen_entities.ids))
    numbers = numbering.add(text_column(more.entities.ids))
    before = _renumbered(old, np.append(np.arange(size), unseen), relations, len(numbering.ids), len(relations))
    more = _renumbered(more, numbers, relations, len(numbering.ids), len(relations))
    true, false = _joined_splits(before, more)
    if not len(true.train):
        raise KgzooError("The new rows label every triple of the graph false, so nothing would be left.")
    types, entity_types = _joined_types(old, more, numbers, len(ids))
    notes = [*more.notes, *_changes(before.splits, more.splits, true, len(ids) - size)]
    note_unseen(true, (len(ids), len(relations), len(ids)), "an id that is not in train; each counts as a miss", notes)
    return replace(
        old,
        entities=Vocabulary("entity", ids, _joined_names(ids, old.entities, more.entities)),
        unseen_entities=Vocabulary("entity", numbering.ids[len(ids) :]),
        splits=true,
        negatives=false if any(map(len, false)) else None,
        fitted=fitted_rows(old),
        types=types,
        entity_types=entity_types,
        notes=notes,
    )


def fitted_rows(data: TripleData) -> np.ndarray:
    return data.splits.train if data.fitted is None else data.fitted


def were_fitted(data: TripleData, rows: np.ndarray, other: TripleData) -> np.ndarray:
    """Whether a model of `other`, which numbers the relations alike, has trained on each of these rows of `data`."""
    numbers = np.append(positions(data.entities.ids, other.entities.ids), MISSING)
    heads, tails = numbers[np.minimum(rows[:, ::2], len(data.entities))].T
    return rows_in(np.column_stack([heads, rows[:, 1], tails]) + 1, fitted_rows(other) + 1)


def _changes(old: Splits, more: Splits, now: Splits, new_entities: int) -> list[str]:
    added, (held_before, held_now) = ~rows_in(now.train, old.train), (np.concatenate(each[1:]) for each in (old, now))
    newly_held = int((~rows_in(held_now, held_before)).sum())
    counts = {
        "The graph already had {} of the new rows.": len(more.train) - added.sum(),
        "Removed {} that the new rows label false.": len(old.train) + added.sum() - len(now.train),
        "The new rows settle {} that the run held out.": len(held_before) + newly_held - len(held_now),
        "Held out {} of the new valid and test tables.": newly_held,
        "Skipped {} of the new valid and test tables that the run has.": sum(map(len, more[1:])) - newly_held,
    }
    others = (note.format(count(int(number), "triple")) for note, number in counts.items() if number)
    return [f"Added {count(int(added.sum()), 'triple')}. New entities: {new_entities:,}.", *others]


def _renumbered(data: TripleData, entities: np.ndarray, relations: np.ndarray, size: int, kinds: int) -> TripleData:
    """Rows under new numbers, for `size` entities and so many `kinds` of relation. Unseen ids stay past the ends."""

    def column(old: np.ndarray, numbers: np.ndarray, end: int) -> np.ndarray:
        return np.where(old < len(numbers), numbers.take(old, mode="clip"), old - len(numbers) + end)

    def rows(triples: np.ndarray) -> np.ndarray:
        heads, tails = column(triples[:, ::2], entities, size).T
        return np.column_stack([heads, column(triples[:, 1], relations, kinds), tails])

    negatives = data.negatives and Splits(*map(rows, data.negatives))
    return replace(data, splits=Splits(*map(rows, data.splits)), negatives=negatives)


def _joined_splits(old: TripleData, more: TripleData) -> tuple[Splits, Splits]:
    """The true and the false rows. None is held out that train has."""
    earlier, later = ([*data.splits, *(data.negatives or [_NO_ROWS] * 3)] for data in (old, more))
    taught = np.concatenate(later[::3])
    train = [
        np.concatenate([own[~rows_in(own, taught)], new]) for own, new in zip(earlier[::3], later[::3], strict=True)
    ]
    seen, held_out = np.concatenate([*train, *earlier]), []
    for own, new in zip(earlier, later, strict=True):
        held_out.append(np.concatenate([own[~rows_in(own, taught)], new[~rows_in(new, seen)]]))
    return Splits(train[0], *held_out[1:3]), Splits(train[1], *held_out[4:])


def _joined_names(ids: pa.Array, *vocabularies: Vocabulary) -> pa.Array | None:
    named = [each.names.take(pc.index_in(ids, each.ids)) for each in vocabularies if each.names is not None]
    return pc.coalesce(*named[::-1]) if named else None


def _joined_types(
    old: TripleData, more: TripleData, numbers: np.ndarray, size: int
) -> tuple[Vocabulary | None, np.ndarray | None]:
    if old.types is None and more.types is None:
        return None, None
    spellings: dict[str, str] = {}
    types = np.full(size, UNTYPED)
    for data, entities in ((old, np.arange(len(old.entities))), (more, numbers)):
        if data.types is not None and data.entity_types is not None:
            spellings |= {name.lower(): name for name in data.types if name.lower() not in spellings}
            index = {folded: number for number, folded in enumerate(spellings)}
            typed = (data.entity_types != UNTYPED) & (entities < size)
            types[entities[typed]] = np.array([index[name.lower()] for name in data.types])[data.entity_types[typed]]
    return Vocabulary("type", list(spellings.values())), types
