"""Reading an update's table as the fit read its own. A few new rows could not show what each column holds."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.dataset import InteractionData
from kgzoo.data.tables.columns import Columns, position_of
from kgzoo.data.tables.headers import REQUIRED, same_name
from kgzoo.data.tables.sheet import TEXT, Sheet, encode, text_column


def described(columns: Columns) -> dict[str, Any]:
    """An entry of `InteractionData.columns`."""
    positions = {role: int(position) for role, position in columns.positions.items()}
    return {"header": columns.sheet.header, "width": len(columns.sheet.columns), "positions": positions}


def columns_as_before(sheet: Sheet, kind: str, before: dict[str, Any]) -> Columns | None:
    header, positions = before["header"], before["positions"]
    if sheet.header is None and header is not None:
        first = sheet.first_row
        if all(any(same_name(cell, header[positions[role]]) for cell in first) for role in REQUIRED[kind]):
            sheet = replace(sheet.where(np.arange(len(sheet)) > 0), header=first)
    if sheet.header is None:
        return Columns(sheet, positions) if len(sheet.columns) == before["width"] else None
    if header is None:
        return None
    found = {role: position_of(sheet, header[position]) for role, position in positions.items()}
    # In a log, a column that has another name now may be one that says which rows are positives.
    if any(found[role] is None for role in (positions if kind == "interactions" else REQUIRED[kind])):
        return None
    return Columns(sheet, {role: position for role, position in found.items() if position is not None})


def with_earlier_ids(columns: Columns, earlier: InteractionData) -> Columns:
    cells = list(columns.sheet.columns)
    known = dict.fromkeys(("user", "user_id"), earlier.users) | dict.fromkeys(("item", "item_id"), earlier.items)
    for role, vocabulary in (known | dict.fromkeys(("head", "tail", "entity", "named"), earlier.entities)).items():
        if role in columns.positions:
            codes, ids = encode(columns.cells(role))
            cells[columns.positions[role]] = text_column(respelled(ids, vocabulary.ids).take(codes))
    return replace(columns, sheet=replace(columns.sheet, columns=cells))


def respelled(ids: pa.Array, known: pa.Array) -> pa.Array:
    """One export writes customer 31000 as 31000.0, and the next does not. The known spelling wins."""
    bare = pc.replace_substring_regex(ids, r"^(-?\d+)\.0$", r"\1")
    for other in (bare, pc.binary_join_element_wise(bare, pa.scalar(".0", TEXT), pa.scalar("", TEXT))):
        ids = pc.if_else(pc.and_not(pc.is_in(other, known), pc.is_in(ids, known)), other, ids)
    return ids
