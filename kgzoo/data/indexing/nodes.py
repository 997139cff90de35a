"""A table of nodes: each entity's type and name."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.indexing.numbering import MISSING, names_for, positions
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import NO_COLUMN, DataOptions, flag
from kgzoo.data.tables.sheet import Column, Sheet
from kgzoo.data.tables.values import is_missing
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError


class Nodes(NamedTuple):
    """`names` is a sheet of (id, name). `typed` holds the ids that have one of `types`, row by row."""

    names: Sheet | None = None
    typed: Column | None = None
    types: Column | None = None

    def types_of(self, ids: pa.Array) -> tuple[Vocabulary | None, np.ndarray | None]:
        """The types that these entities have, and each one's index among them."""
        if self.typed is None or self.types is None:
            return None, None
        own = names_for(ids, self.typed, self.types)
        distinct = own.drop_null().unique()
        return Vocabulary("type", distinct), positions(own, distinct)


def read_nodes(source: Source, entities: pa.Array, options: DataOptions) -> Nodes:
    if "nodes" not in source.tables:
        options.refuse("type_column", because="there is no table of nodes")
        return Nodes()
    table, notes = source.take("nodes", "nodes", options), source.notes
    ids, sheet = table.ids("named"), table.sheet
    listed = positions(entities, ids.combine_chunks()) != MISSING
    if not listed.any():
        fault = (
            f"{sheet.origin} lists none of the triples' entities. It has ids such as {quote(ids[:2].to_pylist())}, and "
            f"they have {quote(entities[:2].to_pylist())}."
        )
        if options.nodes or options.column("type") not in (None, NO_COLUMN):
            raise KgzooError(f"{fault} Write them alike.")
        notes.append(f"{fault} So it is not used.")
        return Nodes()
    if unused := int((positions(ids, entities) == MISSING).sum()):
        notes.append(f"{sheet.name}: no triple has {count(unused, 'node')} of it, so those are never predicted.")
    names = Sheet(sheet.origin, None, [ids, table.cells("name")]) if "name" in table.positions else None
    if "type" not in table.positions:
        notes.append(f"{sheet.name} gives no types. If a column holds them, name it with {flag('type_column')}.")
        return Nodes(names)
    filled = pa.array(~is_missing(table.cells("type")))
    typed, types = ids.filter(filled), _spelled_alike(table.cells("type").filter(filled))
    differs = pc.not_equal(types, names_for(typed.combine_chunks(), typed, types))
    if pc.any(differs).as_py():
        raise KgzooError(
            f"{sheet.origin} gives {quote(typed.filter(differs).unique()[:3].to_pylist())} more than one type. "
            f"Keep one for each, or set {flag('type_column')} to none."
        )
    if untyped := int((positions(entities, typed.combine_chunks()) == MISSING).sum()):
        notes.append(
            f"{sheet.name} has no type for {untyped:,} of the entities. Those are candidates for any relation."
        )
    notes.append("Only entities of the types that a relation has in train are ranked for it.")
    return Nodes(names, typed, types)


def _spelled_alike(types: Column) -> Column:
    """Types that differ only in letter case are one, in its first spelling."""
    folded = pc.utf8_lower(types)
    return types.take(pc.index_in(folded, folded.combine_chunks()))
