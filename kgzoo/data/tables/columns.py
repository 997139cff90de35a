"""Choosing the column that plays each role."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from kgzoo.data.options import NO_COLUMN, DataOptions, flag
from kgzoo.data.tables.extras import EXTRAS, find_extras
from kgzoo.data.tables.headers import OWN_NAME, REQUIRED, closeness, same_name
from kgzoo.data.tables.sheet import Column, Sheet, encode
from kgzoo.data.tables.values import is_binary, label_shares
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError

OPTIONAL = {
    "interactions": ("label", "rating", *EXTRAS),
    "triples": ("label",),
    "items": ("item_name",),
    "nodes": ("type", "name"),
}
ROLE_NAMES = {"named": "entity", "item_id": "id", "user_id": "id", "item_name": "name", "clock": "time of day"}
# The other optional roles are told by their cells too.
BY_HEADER_ALONE = {"interactions": ("label", "rating"), "items": ("item_name",), "nodes": ("type", "name")}


@dataclass(frozen=True)
class Columns:
    """A sheet, and the position of the column for each role that it has."""

    sheet: Sheet
    positions: dict[str, int]
    guests: Sheet | None = None
    """The rows that were skipped for having no user."""

    def ids(self, role: str) -> Column:
        return self.sheet.ids(self.positions[role], ROLE_NAMES.get(role, role))

    def cells(self, role: str) -> Column:
        return self.sheet.columns[self.positions[role]]

    def encoded(self, role: str) -> tuple[np.ndarray, pa.Array]:
        return encode(self.cells(role))

    def name(self, role: str) -> str:
        """The header of a role's column, or "" where there is none."""
        return self.sheet.header[self.positions[role]] if self.sheet.header else ""

    def where(self, keep: np.ndarray) -> Columns:
        return replace(self, sheet=self.sheet.where(keep))

    def skipping(self, rows: np.ndarray, what: str, notes: list[str]) -> Columns:
        """Without these rows, which a note counts as those with `what`."""
        if rows.any():
            notes.append(f"{self.sheet.name}: skipped {count(rows.sum(), 'row')} with {what}.")
        return self.where(~rows)

    @property
    def others(self) -> list[int]:
        return _free(self.sheet, self.positions)

    def describe(self, *, with_others: bool = True) -> str:
        sheet = self.sheet
        roles = [self._described(role, order) for order, role in enumerate(self.positions)]
        note = f"{sheet.name}: {count(len(sheet), 'row')} of {', '.join(roles)}"
        if sheet.header is None:
            note += f"; no header, so {quote(sheet.first_row[:1])} starts the data"
        if with_others and self.others:
            note += f"; not used: {', '.join(map(sheet.title, self.others))}"
        return f"{note}."

    def _described(self, role: str, order: int) -> str:
        """The role, with its column unless that goes without saying."""
        name, position = ROLE_NAMES.get(role, role), self.positions[role]
        if self.sheet.header:
            is_obvious = closeness(self.name(role), role) == OWN_NAME
        else:
            is_obvious = position == order and role not in OPTIONAL["interactions"]
        return name if is_obvious else f"{name} ({self.sheet.title(position)})"


def choose_columns(sheet: Sheet, kind: str, options: DataOptions, asks: bool = True) -> Columns:
    """Find each role's column by flag, then by header, then by position. `asks` refuses a doubtful label."""
    required = REQUIRED[kind]
    roles = (*required, *OPTIONAL.get(kind, ()))
    if len(sheet.columns) < len(required):
        raise KgzooError(
            f"{sheet.origin} has {count(len(sheet.columns), 'column')} ({quote(sheet.header or sheet.first_row)}), "
            f"and {kind} need {len(required)}: {', '.join(ROLE_NAMES.get(role, role) for role in required)}. "
            f"Add what is missing, or set {flag('separator')} if the cells were not told apart."
        )
    declined = {role for role in roles if role not in required and options.column(role) == NO_COLUMN}
    # The item flag is about the interactions: a links table may call that column something else.
    positions = {} if kind == "links" else _by_flags(sheet, [role for role in roles if role not in declined], options)
    for role in (*required, *BY_HEADER_ALONE.get(kind, ())):
        if role in positions or role in declined:
            continue
        if (position := _by_header(sheet, role, kind, positions, options)) is not None:
            positions[role] = position
        elif role in ("item_id", "user_id") or (kind, role) == ("nodes", "named"):
            # Settled before the name, as the ids may be titles. A column with no name is a spreadsheet's row numbers.
            positions[role] = next((n for n, name in enumerate(sheet.header or []) if name), 0)
    if sheet.header is None:
        _fill_by_position(sheet, kind, positions)
    wanted = set(roles) - {*positions, *declined}
    if kind == "interactions":
        free, ids = _free(sheet, positions), {role: positions[role] for role in required if role in positions}
        # A column that the user or the item needs is not spare, whatever it looks like.
        spare = max(len(free) - (len(required) - len(ids)), 0)
        positions.update(islice(find_extras(sheet, free, wanted, ids).items(), spare))
    if kind == "nodes" and sheet.header is None:
        _find_types(sheet, positions, wanted)
    if kind == "triples":
        _find_values(sheet, positions)
        positions |= _find_truth(sheet, positions, asks) if "label" in wanted else {}
    _fill_by_position(sheet, kind, positions)
    return Columns(sheet, {role: positions[role] for role in roles if role in positions})


def _by_flags(sheet: Sheet, roles: list[str], options: DataOptions) -> dict[str, int]:
    positions: dict[str, int] = {}
    for role in roles:
        if (chosen := options.column(role)) is not None:
            position = find_column(sheet, chosen, f"{role}_column")
            if position in positions.values():
                raise KgzooError(f"{flag(f'{role}_column')} names {sheet.title(position)}, as another flag does.")
            positions[role] = position
    return positions


def _free(sheet: Sheet, positions: dict[str, int]) -> list[int]:
    return [n for n in range(len(sheet.columns)) if n not in positions.values()]


def _find_values(sheet: Sheet, positions: dict[str, int]) -> None:
    """Triples may come as rows of an item, a property and its value."""
    header = sheet.header or [""] * len(sheet.columns)
    for role, word in (("tail", "value"), ("relation", "attribute"), ("head", "named")):
        named = [n for n in _free(sheet, positions) if closeness(header[n], word)]
        if role not in positions and len(named) == 1:
            positions[role] = named[0]
        if "tail" not in positions or not closeness(header[positions["tail"]], "value"):
            return


def _find_types(sheet: Sheet, positions: dict[str, int], wanted: set[str]) -> None:
    """Without a header: types repeat, and names mostly do not."""
    for distinct, n in sorted((len(sheet.columns[n].unique()), n) for n in _free(sheet, positions)):
        if (role := "type" if 2 * distinct <= len(sheet) else "name") in wanted:
            positions.setdefault(role, n)


def _find_truth(sheet: Sheet, positions: dict[str, int], asks: bool) -> dict[str, int]:
    """The column that says which triples are true. One that only might is never guessed."""
    free, has_all_parts = _free(sheet, positions), len(positions) == len(REQUIRED["triples"])
    for n in free:
        if sheet.header and closeness(sheet.header[n], "truth"):
            # Two words that are not understood are refused later.
            has_two_words = has_all_parts and len(sheet.columns[n].unique()) == 2
            if has_two_words or sum(label_shares(sheet.columns[n])) > 0.5:
                return {"label": n}
    if not sheet.header and len(free) == 1 and _are_labels(sheet.columns[free[0]]):
        return {"label": free[0]}
    for n in free if asks and has_all_parts else ():
        if is_binary(sheet.columns[n]) and min(label_shares(sheet.columns[n])) > 0:
            raise KgzooError(
                f"{sheet.origin}: {sheet.title(n)} holds yes and no, and may say which triples are true. If so, set "
                f"{flag('label_column')} {n + 1}. If all are true, set it to {NO_COLUMN}."
            )
    return {}


def _are_labels(cells: Column) -> bool:
    """For a column with no header, where ones among other numbers, or zeros alone, may be counts."""
    yes, no = label_shares(cells)
    return yes + no > 0.9 and (no > 0 or yes == 1) and cells.unique().to_pylist() != ["0"]


def position_of(sheet: Sheet, wanted: str) -> int | None:
    """The column that an option gives by name, or by number from 1, if the sheet has it."""
    header = sheet.header or []
    if wanted in header:
        return header.index(wanted)
    for position, cell in enumerate(header):
        if same_name(cell, wanted):
            return position
    return int(wanted) - 1 if wanted.isdecimal() and 1 <= int(wanted) <= len(sheet.columns) else None


def find_column(sheet: Sheet, wanted: str, option: str) -> int:
    if (position := position_of(sheet, wanted)) is not None:
        return position
    header = sheet.header
    known = f"Its columns are {quote(header, 30)}" if header else "It has no header"
    raise KgzooError(
        f"{sheet.origin} has no column {wanted!r}. {known}. "
        f"Give {flag(option)} a name from the header or a number from 1 to {len(sheet.columns)}."
    )


def _by_header(sheet: Sheet, role: str, kind: str, taken: dict[str, int], options: DataOptions) -> int | None:
    also = options.column("item") if role in ("item", "item_id", "named") else None
    scores = {
        n: OWN_NAME + 1 if also and same_name(cell, also) else closeness(cell, role)
        for n, cell in enumerate(sheet.header or [])
        if n not in taken.values()
    }
    best = [n for n, score in scores.items() if score == max(scores.values()) > 0]
    if len(best) > 1 and role == "relation":
        best = [n for n in best if not is_binary(sheet.columns[n])] or best
    if len(best) > 1 and kind in ("interactions", "triples") and role in REQUIRED[kind]:
        raise KgzooError(
            f"{sheet.origin}: {' and '.join(map(sheet.title, best))} could each be the {role}. "
            f"Choose one with {flag(f'{role}_column')}."
        )
    return best[0] if best else None


def _fill_by_position(sheet: Sheet, kind: str, positions: dict[str, int]) -> None:
    missing = [role for role in REQUIRED[kind] if role not in positions]
    free = _free(sheet, positions)
    # Under a header, a position tells a role only beside a named column, and with no spare column to choose from.
    needs_names = sheet.header and kind in ("interactions", "triples")
    is_ambiguous = needs_names and (len(free) > len(missing) or len(missing) == len(REQUIRED[kind]))
    if missing and (len(free) < len(missing) or is_ambiguous):
        flags = " and ".join(flag(f"{role}_column") for role in missing)
        raise KgzooError(
            f"{sheet.origin}: cannot tell which column is the {' and which the '.join(missing)} among "
            f"{quote(sheet.header or sheet.first_row, 30)}. Set {flags}, or {flag('header')} false if that is data."
        )
    positions.update(zip(missing, free, strict=False))
