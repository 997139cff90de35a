"""The ids of a query, from lists, mappings, DataFrames and files."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from os import PathLike
from typing import Any, NamedTuple

from kgzoo.data.vocabulary import Vocabulary
from kgzoo.errors import KgzooError

type Ids = str | int | Iterable[str | int]
type Rows = Any
"""A path, a DataFrame, or a list of tuples or of records."""
PAIR = "user", "item"
_MISSING = "", "?"


class ByUser(NamedTuple):
    """One entry in each list for each of a user's items."""

    users: list[Any]
    items: list[Any]


def is_table(given: Any) -> bool:
    return isinstance(given, PathLike) or hasattr(given, "columns")


def listed(ids: Any) -> list[Any]:
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]


def ids_of(given: Any, vocabulary: Vocabulary, argument: str, users: Vocabulary | None = None) -> list[Any] | ByUser:
    """Ids for all alike. With `users`, they may also be given for each user."""
    if is_table(given):
        found = _files().read_ids(given, vocabulary, argument, users)
    elif isinstance(given, Mapping):
        found = by_user(given, argument)
    else:
        found = listed(given)
        if found and isinstance(found[0], tuple | list | Mapping):
            found = ByUser(*columns_of(found, PAIR, argument))
    if isinstance(found, ByUser) and users is None:
        raise KgzooError(f"{argument} takes one list of ids here, and not one for each user.")
    return found


def by_user(given: Any, argument: str) -> ByUser:
    """From a mapping of users to their items, or from rows."""
    if not isinstance(given, Mapping):
        return ByUser(*columns_of(given, PAIR, argument))
    lists = {user: listed(items) for user, items in given.items()}
    return ByUser([user for user, own in lists.items() for _ in own], [item for own in lists.values() for item in own])


def columns_of(rows: Rows, roles: Sequence[str], argument: str, relations: Vocabulary | None = None) -> list[list[Any]]:
    """A list for each role. Queries come with the known `relations`, and their missing cells are None."""
    optional = relations is not None
    if isinstance(rows, str) or is_table(rows):
        columns = _files().read_columns(rows, roles, argument, relations)
        return [[None if cell in _MISSING else cell for cell in each] for each in columns] if optional else columns
    rows = listed(rows)
    if rows and (isinstance(rows[0], str) or not isinstance(rows[0], Iterable)):  # Just one row.
        rows = [rows]
    cells = [_cells(row, roles, argument, optional) for row in rows]
    return [[row[n] for row in cells] for n in range(len(roles))]


def _cells(row: Any, roles: Sequence[str], argument: str, optional: bool) -> list[Any]:
    cells = [row.get(role) for role in roles] if isinstance(row, Mapping) else listed(row)
    if optional and None not in cells:
        cells = [None if cell in _MISSING or cell != cell else cell for cell in cells]
    if len(cells) != len(roles) or (not optional and any(cell is None for cell in cells)):
        raise KgzooError(f"Each row of {argument} must have {', '.join(roles)}, unlike {row!r:.200}.")
    return cells


def _files() -> Any:
    """Imported late, since the readers take longer to import than a plain query takes."""
    return import_module("kgzoo.queries.files")
