"""Files and DataFrames of ids, read as data is."""

import re
from collections.abc import Callable, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kgzoo.data.options import DataOptions
from kgzoo.data.tables.columns import choose_columns
from kgzoo.data.tables.headers import closeness, names_all
from kgzoo.data.tables.opening import JSON, PARQUET, open_table
from kgzoo.data.tables.sheet import Sheet
from kgzoo.data.tables.text import read_text, unpacked_name
from kgzoo.data.tables.times import read_times
from kgzoo.data.tables.workbooks import WORKBOOKS
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.data.wording import quote
from kgzoo.errors import KgzooError
from kgzoo.queries.inputs import PAIR, ByUser

_SAMPLE = 1000
_HEADER_ROLES = {"item": "item_id", "user": "user_id"}
_QUOTED = re.compile(r'^"([^"]*)"$')
_PLAIN = DataOptions()


def _without_data_flags[**P, T](read: Callable[P, T]) -> Callable[P, T]:
    """The readers' messages advise flags that only a fit has."""

    @wraps(read)
    def reading(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return read(*arguments, **options)
        except KgzooError as error:
            kept = [part for part in re.split(r"(?<=\.) ", str(error)) if "--data." not in part]
            if len(kept) == 0 or "--data." not in str(error):
                raise
            raise KgzooError(f"{' '.join(kept)} Save it as CSV in UTF-8, with dates as in 2024-01-31.") from error

    return reading


@_without_data_flags
def read_ids(given: Any, vocabulary: Vocabulary, argument: str, users: Vocabulary | None) -> list[str] | ByUser:
    """One id a line, the column of a table that has the most of them, or rows of a user and an item."""
    role = _HEADER_ROLES.get(vocabulary.kind, "named")
    if not isinstance(given, pd.DataFrame) and unpacked_name(Path(given)).suffix not in (*PARQUET, *JSON, *WORKBOOKS):
        if argument == "exclude" and (path := _path(given)).is_file() and not path.read_bytes().strip():
            return []
        lines = [line.strip() for line in read_text(_path(given), _PLAIN).decode().split("\n") if line.strip()]
        lines = [
            _QUOTED.sub(r"\1", line) if line[0] == '"' and not _known(vocabulary, [line]) else line for line in lines
        ]
        # An id may hold commas, so whole lines come first.
        if not any(mark in line for line in lines[:_SAMPLE] for mark in ",;\t|") or _known(vocabulary, lines) > 0:
            return lines[1:] if lines and closeness(lines[0], role) and not _known(vocabulary, lines[:1]) else lines
    sheet = _sheet(given, argument, "interactions")
    if sheet is None:
        return []
    if users is not None and len(sheet.columns) > 1 and _has_pairs(sheet, users, vocabulary):
        return ByUser(*_columns(sheet, PAIR))
    header = sheet.header or [""] * len(sheet.columns)
    # Quantities meet numeric ids by chance, so a column's name counts first.
    shares = [_known(vocabulary, column.unique()[:_SAMPLE].to_pylist()) for column in sheet.columns]
    best = max(range(len(header)), key=lambda n: (bool(shares[n] and closeness(header[n], role)), shares[n], -n))
    cells = [cell for cell in sheet.columns[best].to_pylist() if cell]
    return [header[best]] * (not closeness(header[best], role) and _known(vocabulary, [header[best]])) + cells


@_without_data_flags
def read_columns(given: Any, roles: Sequence[str], argument: str, relations: Vocabulary | None) -> list[list[str]]:
    sheet = _sheet(given, argument, "interactions" if tuple(roles) == PAIR else "triples")
    if sheet is None:
        return [[] for _ in roles]
    if relations is not None and len(sheet.columns) == 2:
        return _two_of_three(sheet, roles, relations)
    return _columns(sheet, roles, by_time=argument == "histories")


def _path(given: Any) -> Path:
    if not (path := Path(given).expanduser()).exists():
        raise KgzooError(f"There is no file {path}. Check the path.")
    return path


def _sheet(given: Any, argument: str, kind: str) -> Sheet | None:
    if isinstance(given, pd.DataFrame):
        return open_table(given, argument, (kind,), _PLAIN) if len(given) else None
    return open_table(_path(given), argument, (kind,), _PLAIN)


def _known(vocabulary: Vocabulary, names: list[str]) -> int:
    return int((vocabulary.find(names[:_SAMPLE]) >= 0).sum())


def _has_pairs(sheet: Sheet, users: Vocabulary, items: Vocabulary) -> bool:
    if sheet.header:
        return names_all(sheet.header, "interactions", _PLAIN)
    first, second = (column[:_SAMPLE].to_pylist() for column in sheet.columns[:2])
    has_pairs = 2 * min(_known(users, first), _known(items, second)) > len(first)
    if has_pairs and 2 * _known(items, first) > len(first):
        raise KgzooError(f"The first column of {sheet.origin} may hold users or items. Add a header that says which.")
    return has_pairs


def _columns(sheet: Sheet, roles: Sequence[str], by_time: bool = False) -> list[list[str]]:
    try:
        table = choose_columns(sheet, "interactions" if tuple(roles) == PAIR else "triples", _PLAIN, asks=False)
    except KgzooError as error:
        first = sheet.header or sheet.first_row
        raise KgzooError(
            f"{sheet.origin} needs the columns {', '.join(roles)}, and starts with {quote(first)}."
        ) from error
    order = np.arange(len(sheet))
    if by_time and "time" in table.positions:
        times = read_times(table.cells("time"), partial(sheet.reject, table.positions["time"])).values
        order = np.argsort(np.nan_to_num(times, nan=-np.inf), kind="stable")
    return [table.cells(role).take(order).to_pylist() for role in roles]


def _two_of_three(sheet: Sheet, roles: Sequence[str], relations: Vocabulary) -> list[list[str]]:
    """Without a header, the relation comes after the head or before the tail."""
    columns = [column.to_pylist() for column in sheet.columns]
    header = sheet.header
    if header is None and len(sheet) and all(any(closeness(each[0], role) > 2 for role in roles) for each in columns):
        header, columns = [each[0] for each in columns], [each[1:] for each in columns]
    by_position = roles[1:] if _known(relations, columns[0]) > _known(relations, columns[1]) else roles[:2]
    named = [next((role for role in roles if closeness(cell, role)), None) for cell in header or by_position]
    if None in named or named[0] == named[1]:
        raise KgzooError(
            f"{sheet.origin} must name two of {', '.join(roles)} in its header, not {quote(header or ())}."
        )
    return [columns[named.index(role)] if role in named else [""] * len(columns[0]) for role in roles]
