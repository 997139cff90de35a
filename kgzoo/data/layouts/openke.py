"""OpenKE's layout: files that open with a count, and triples in the order head, tail, relation."""

from pathlib import Path

import pyarrow.compute as pc

from kgzoo.data.layouts.numeric import NumberLines
from kgzoo.data.layouts.source import Folder, Source, numbered_lines
from kgzoo.data.options import SPLIT_TABLES, DataOptions
from kgzoo.data.tables.sheet import Sheet, as_mask, text_column
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError

KINDS = {"head": "entity", "tail": "entity", "relation": "relation"}


def read(folder: Folder, options: DataOptions) -> Source:
    folder.require("train2id.txt", "openke")
    names = {kind: _names(file, options) for kind in ("entity", "relation") if (file := folder.find(f"{kind}2id.txt"))}
    files = {split: file for split in SPLIT_TABLES if (file := folder.find(f"{split}2id.txt"))}
    return Source({split: _triples(file, names, options) for split, file in files.items()}, task="link")


def _check_count(path: Path, first_line: str, rows: int) -> None:
    if not first_line.isdecimal() or int(first_line) != rows:
        raise KgzooError(
            f"{path}, line 1: the file must open with its number of rows, which is {rows}, and it opens with "
            f"{quote([first_line])}. Check that the file is whole, then correct that line."
        )


def _names(path: Path, options: DataOptions) -> dict[str, str]:
    """Each number's name."""
    (_, first_line), *rows = numbered_lines(path, options)
    _check_count(path, first_line, len(rows))
    names: dict[str, str] = {}
    for number, line in rows:
        cells = line.rsplit(maxsplit=1)
        if len(cells) != 2 or not cells[1].isdecimal() or cells[1] in names:
            raise KgzooError(f"{path}, line {number}: {quote([line])} is not a name and a new number. Correct it.")
        names[cells[1]] = cells[0]
    if repeats := len(names) - len(set(names.values())):
        raise KgzooError(f"{path} repeats {count(repeats, 'name')}. Give each number a name of its own.")
    return names


def _triples(path: Path, names: dict[str, dict[str, str]], options: DataOptions) -> Sheet:
    whole = NumberLines.read(path, options)
    _check_count(path, " ".join(whole.cells[0].as_py()), len(whole.lines) - 1)
    sheet = NumberLines(path, whole.lines[1:], whole.cells[1:]).sheet(*KINDS)
    for column, kind in enumerate(KINDS.values()):
        if kind in names:
            found = pc.index_in(sheet.columns[column], text_column(names[kind]))
            sheet.reject(column, as_mask(found.is_null()), f"is not in {kind}2id.txt. Add it there.")
            sheet.columns[column] = text_column(names[kind].values()).take(found)
    return sheet
