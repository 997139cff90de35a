"""A table of users and their attributes. Those have ids of their own, so none can be taken for an item or an entity."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.indexing.attributes import (
    NOTHING_EARLIER,
    ROW_NUMBERS,
    Attribute,
    Earlier,
    as_entities,
    is_unshared,
    ranged_numbers,
)
from kgzoo.data.indexing.cell_values import split_cells
from kgzoo.data.indexing.item_tables import names_its_pairs, varies_within
from kgzoo.data.indexing.numbering import MISSING, Numbering, is_first, positions
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables.columns import Columns, choose_columns, find_column
from kgzoo.data.tables.headers import same_name
from kgzoo.data.tables.sheet import TEXT, Column, joined, text_column
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError

_NOTHING = pd.Index([], object)


class UserTable(NamedTuple):
    """Each row's user, and the attributes. A value is written as `column=value`."""

    ids: Column
    attributes: list[Attribute]

    @classmethod
    def read(cls, source: Source, interactions: Columns, options: DataOptions) -> UserTable | None:
        """A file that only lies in the folder may be about something else, so a fault in it stops nothing."""
        if "users" not in source.tables:
            options.refuse("user_id_column", "user_attributes", because="there is no table of users")
            return None
        is_named = (options.users, options.user_id_column, options.user_attributes) != (None, None, None)
        is_named |= "users" not in source.found
        try:
            table = _opened(source, interactions, options)
            return cls(table.ids("user_id"), _attributes(table, interactions, options, source))
        except KgzooError as error:
            if is_named:
                raise
            source.tables.pop("users", None)
            source.notes.append(f"The table of users is not used. {error}")
            return None

    def facts(self, users: pa.Array) -> dict[str, Vocabulary | np.ndarray | None]:
        """The fields of `InteractionData`."""
        if not self.attributes:
            return {}
        owners, values = positions(self.ids, users), Numbering()
        codes = values.add(joined(each.values for each in self.attributes))
        attributes = [each._replace(rows=owners[each.rows]) for each in self.attributes]
        owners = np.concatenate([each.rows for each in attributes])
        relations = np.arange(len(self.attributes)).repeat([len(each.rows) for each in self.attributes])
        return {
            "user_relations": Vocabulary("attribute", [each.relation for each in self.attributes]),
            "user_numbers": ranged_numbers(attributes, np.arange(len(attributes))),
            "user_values": Vocabulary("value", values.ids),
            "user_facts": np.column_stack([owners, relations, codes])[is_first(owners * len(values.ids) + codes)],
        }


def _opened(source: Source, interactions: Columns, options: DataOptions) -> Columns:
    sheet = source.tables["users"] = source.open("users", ("users",), options)
    if source.as_before(sheet, "users", options):
        return source.take("users", "users", options)
    users = interactions.cells("user").unique()
    matches = [pc.is_in(cells.unique(), users).true_count for cells in sheet.columns]
    if options.user_id_column is None:
        alike = [n for n, name in enumerate(sheet.header or []) if same_name(name, interactions.name("user"))]
        own = (*alike, choose_columns(sheet, "users", options).positions["user_id"])[0]
        # Ages meet some numeric ids by chance, so another column must match far more.
        best = own if 2 * matches[own] >= max(matches) else int(np.argmax(matches))
        options = replace(options, user_id_column=(sheet.header[best] if sheet.header else "") or best + 1)
    if not matches[column := choose_columns(sheet, "users", options).positions["user_id"]] and not source.is_addition:
        raise KgzooError(
            f"{sheet.origin} lists none of the interactions' users. It has ids such as "
            f"{quote(sheet.columns[column][:2].to_pylist())}, and they have {quote(users[:2].to_pylist())}. Write them "
            f"alike, or name the column with {flag('user_id_column')}."
        )
    return source.take("users", "users", options)


def _attributes(table: Columns, interactions: Columns, options: DataOptions, source: Source) -> list[Attribute]:
    sheet, found, unshared, notes, earlier = table.sheet, [], [], source.notes, NOTHING_EARLIER
    if old := source.earlier:
        earlier = Earlier.of(old.user_relations, old.user_values, old.user_facts, old.columns.get("users"))
    header = [name or f"column{n + 1}" for n, name in enumerate(sheet.header or [""] * len(sheet.columns))]
    wanted = [n for n in table.others if not (sheet.header and ROW_NUMBERS.fullmatch(sheet.header[n]))]
    if options.user_attributes is not None:
        wanted = [find_column(sheet, str(name), "user_attributes") for name in options.user_attributes]
    if leaking := [n for n in _of_orders(table, interactions) if n in wanted]:
        notes.append(
            f"{sheet.name} repeats the interactions, so its columns {quote(header[n] for n in leaking)} are not used: "
            "held-out rows would reach the model through them."
        )
    for column in (n for n in wanted if n not in leaking):
        if (name := earlier.name_of(header[column])) is None:
            continue
        rows, values = split_cells(sheet.columns[column], name, options.value_separator, notes)
        if not len(values):
            continue
        (values, numbers), prefix = as_entities(values, name, _NOTHING, notes, earlier.values.get(name, [])), f"{name}="
        prefixed = pc.binary_join_element_wise(pa.scalar(prefix, TEXT), values, pa.scalar("", TEXT))
        values = text_column(pc.if_else(pc.starts_with(values, prefix), values, prefixed))
        if options.user_attributes is None and name not in earlier.values and is_unshared(values, _NOTHING):
            unshared.append(name)
        else:
            found.append(Attribute(name, rows, values, numbers))
    if found:
        notes.append(f"{sheet.name}: PathRanker reads the users' {quote((each.relation for each in found), 30)}.")
    if unshared:
        notes.append(f"{sheet.name}: not used, as nearly all their values differ: {quote(unshared, 30)}.")
    unlisted = (positions(interactions.cells("user").unique(), table.cells("user_id").unique()) == MISSING).sum()
    if unlisted and not source.is_addition:
        notes.append(f"{sheet.name} has no row for {count(unlisted, 'user')}, whose lists come from their histories.")
    return found


def _of_orders(table: Columns, interactions: Columns) -> list[int]:
    """The columns that name their user's own items, and if there are any, all that vary within a user."""
    turned = replace(
        interactions, positions={"user": interactions.positions["item"], "item": interactions.positions["user"]}
    )
    naming = [n for n in table.others if names_its_pairs(table.sheet.columns[n], table.cells("user_id"), turned)]
    return [n for n in table.others if naming and (n in naming or varies_within(table, "user_id", n))]
