"""Tables in Excel and OpenDocument workbooks."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from kgzoo.data.options import DataOptions
from kgzoo.data.tables.delimited import read_delimited
from kgzoo.data.tables.headers import MOST_TITLE_ROWS, find_header
from kgzoo.data.tables.sheet import Sheet
from kgzoo.data.tables.text import check_size, read_bytes
from kgzoo.data.wording import quote
from kgzoo.errors import KgzooError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class Workbook:
    """The worksheets that have cells, by name."""

    path: Path
    worksheets: dict[str, pd.DataFrame]

    @classmethod
    def read(cls, path: Path, options: DataOptions) -> Workbook:
        from python_calamine import CalamineError

        content = io.BytesIO(read_bytes(path, options))
        try:
            if zipfile.is_zipfile(content):
                check_size(path, sum(part.file_size for part in zipfile.ZipFile(content).infolist()), options)
            content.seek(0)
            found = pd.read_excel(content, None, header=None, dtype=object, na_filter=False, engine="calamine")
        except (CalamineError, zipfile.BadZipFile) as error:
            raise KgzooError(f"Cannot read {path} as a workbook: {error}. Save it again, with no password.") from error
        if not (filled := {name: cells for name, cells in found.items() if cells.size}):
            raise KgzooError(f"{path} is empty. Fill it or leave it out.")
        return cls(path, filled)

    def only(self, name: str) -> Workbook:
        return Workbook(self.path, {name: self.worksheets[name]})

    def table(self, kinds: Sequence[str], options: DataOptions) -> Sheet:
        """The table of one of these kinds. Worksheets with the same header are its parts."""
        headers = {name: _header(cells, kinds, options) for name, cells in self.worksheets.items()}
        chosen = [name for name, header in headers.items() if header] or list(headers)
        if len(chosen) > 1 and (headers[chosen[0]] is None or len({headers[name] for name in chosen}) > 1):
            raise KgzooError(
                f"{self.path} has the worksheets {quote(chosen)}, and each could be the table. Keep one, or name "
                "them for what they hold, such as purchases and products."
            )
        parts = [self._parsed(name, kinds, options) for name in chosen]
        notes = [f"{self.path.name}: read as a workbook, from {quote(chosen)}."]
        if others := [name for name in headers if name not in chosen]:
            notes.append(f"{self.path.name}: worksheets not read: {quote(others)}.")
        return replace(Sheet.end_to_end(parts), notes=notes + [note for part in parts for note in part.notes])

    def _parsed(self, name: str, kinds: Sequence[str], options: DataOptions) -> Sheet:
        # As text, a worksheet gets what a text file does: a search for its header, under any title.
        text = self.worksheets[name].to_csv(header=False, index=False, lineterminator="\r\n")
        content = text.replace("\r\n", "\n").replace("\r", "\n").encode()
        sheet = read_delimited(lambda _notes: content, str(self.path), kinds, replace(options, separator=","))
        return replace(sheet, locate=lambda row: f"{sheet.locate(row)} of {quote([name])}")


def _header(cells: pd.DataFrame, kinds: Sequence[str], options: DataOptions) -> tuple[str, ...] | None:
    rows = [[str(cell).strip() for cell in row] for row in cells.head(2 * MOST_TITLE_ROWS).itertuples(index=False)]
    start = find_header(rows, kinds, options)
    return None if start is None else tuple(rows[start])
