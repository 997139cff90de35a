"""What every layout makes of its files."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kgzoo.data.dataset import InteractionData
from kgzoo.data.layouts.earlier import columns_as_before, described, with_earlier_ids
from kgzoo.data.options import DataOptions, Task
from kgzoo.data.tables.columns import OPTIONAL, ROLE_NAMES, Columns, choose_columns
from kgzoo.data.tables.headers import REQUIRED
from kgzoo.data.tables.opening import Table, open_table
from kgzoo.data.tables.sheet import Sheet, equal_to
from kgzoo.data.tables.text import unpacked_name
from kgzoo.data.wording import quote
from kgzoo.errors import KgzooError

TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt):?")


@dataclass
class Source:
    """Tables under the names of the plain layout, and what a layout knows beyond them."""

    tables: dict[str, Table]
    notes: list[str] = field(default_factory=list)
    # What the rows of train, valid and test are, where the layout tells.
    task: Task | None = None
    # (id, name) sheets. Users that are only in `idle_users` have no interactions.
    user_names: Sheet | None = None
    relation_names: Sheet | None = None
    idle_users: list[str] = field(default_factory=list)
    linked_items_only: bool = False
    items_have_attributes: bool = True
    # The tables that lay in a folder or a workbook, and that the user did not name.
    found: frozenset[str] = frozenset()
    # Rows to add to other data need not make a graph by themselves.
    is_addition: bool = False
    # The recommender's data that they are added to.
    earlier: InteractionData | None = None
    # How each kind of table was read, as `InteractionData.columns`.
    columns: dict[str, Any] = field(default_factory=dict)

    def open(self, name: str, kinds: tuple[str, ...], options: DataOptions) -> Sheet:
        sheet = open_table(self.tables[name], name, kinds, options)
        if not len(sheet):
            raise KgzooError(f"{sheet.origin} has a header and no rows. Fill it or leave it out.")
        return sheet

    def take(self, name: str, kind: str, options: DataOptions, asks: bool = True) -> Columns:
        """Open a table and note how it was read. It leaves `tables`, so that its text can be freed after use."""
        sheet = self.open(name, (kind,), options)
        columns = self.as_before(sheet, kind, options) or choose_columns(sheet, kind, options, asks)
        self.columns.setdefault(kind, described(columns))
        columns = with_earlier_ids(columns, self.earlier) if self.earlier else columns
        del self.tables[name]
        self.notes += [*columns.sheet.notes, columns.describe(with_others=kind not in ("items", "users"))]
        return self._without_skipped_ids(self._without_total(columns), kind, options)

    def as_before(self, sheet: Sheet, kind: str, options: DataOptions) -> Columns | None:
        """The columns that the earlier table of this kind had, unless a flag names one."""
        before = self.earlier.columns.get(kind) if self.earlier else None
        if before is None or any(map(options.column, (*REQUIRED[kind], *OPTIONAL.get(kind, ())))):
            return None
        return columns_as_before(sheet, kind, before)

    def _without_total(self, columns: Columns) -> Columns:
        """A spreadsheet may end in a row of sums, which has a word for that and gaps."""
        sheet = columns.sheet
        last = [cells[-1].as_py() for cells in sheet.columns]
        if len(sheet) < 2 or all(last) or not TOTAL.fullmatch(next(filter(None, last))):
            return columns
        self.notes.append(f"{sheet.name}: skipped the last row, which is a total.")
        return columns.where(np.arange(len(sheet)) < len(sheet) - 1)

    def _without_skipped_ids(self, columns: Columns, kind: str, options: DataOptions) -> Columns:
        """Skip and count the rows with no user, and those with an id that the options say stands for nothing."""
        skipped = [str(text) for text in options.skip_ids or ()]
        for role in REQUIRED[kind] if kind not in ("names", "nodes") else ():
            for text in dict.fromkeys([""] * (role in ("user", "user_id")) + skipped):
                if not (rows := equal_to(columns.cells(role), text)).any():
                    continue
                name = ROLE_NAMES.get(role, role)
                what = f"the {name} {quote([text])}" if text else f"no {name}"
                if rows.all():
                    raise KgzooError(f"Every row of {columns.sheet.origin} has {what}. Check the file and its columns.")
                guests = columns.sheet.where(rows) if (role, text) == ("user", "") else columns.guests
                columns = replace(columns.skipping(rows, what, self.notes), guests=guests)
        return columns


class Folder:
    """A folder's files, found in any letter case, compressed or not."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.files = sorted(f for f in path.iterdir() if f.is_file() and f.name[0] not in ".~")
        except OSError as error:
            raise KgzooError(f"Cannot list {path}: {error.strerror}. Check its permissions.") from error

    def matching(self, *patterns: str) -> list[Path]:
        """The files that match. An archive is passed over where its unpacked copy lies beside it."""
        found: dict[Path, Path] = {}
        for file in self.files:
            if any(map(unpacked_name(file).match, patterns)):
                found.setdefault(unpacked_name(file), file)
        return list(found.values())

    def with_suffixes(self, suffixes: tuple[str, ...]) -> list[Path]:
        return self.matching(*(f"*{suffix}" for suffix in suffixes))

    def find(self, *patterns: str) -> Path | None:
        found = self.matching(*patterns)
        if len(found) > 1:
            names = " and ".join(file.name for file in found)
            raise KgzooError(f"{self.path} has {names} for one table. Keep one of them there.")
        return found[0] if found else None

    def find_each(self, pattern: str, words: tuple[str, ...]) -> dict[str, Path]:
        """The files whose names are the pattern with one of these words in place of {}."""
        return {word: file for word in words if (file := self.find(pattern.format(word)))}

    def require(self, name: str, layout: str) -> Path:
        found = self.find(name)
        if found is None:
            raise KgzooError(f"{self.path} has no {name}, which the {layout} layout needs. Put it there.")
        return found
