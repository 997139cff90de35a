"""RecBole's atomic files: NAME.inter or NAME.train.inter and its like, NAME.kg, NAME.link and NAME.item."""

from dataclasses import replace

import pyarrow.compute as pc

from kgzoo.data.layouts.source import Folder, Source
from kgzoo.data.options import SPLIT_TABLES, DataOptions
from kgzoo.data.tables.frames import LIST_SEPARATOR
from kgzoo.data.tables.headers import closeness
from kgzoo.data.tables.opening import Table
from kgzoo.data.tables.sheet import Sheet
from kgzoo.errors import KgzooError

PATTERNS = {
    **{split: f"*.{split}.inter" for split in SPLIT_TABLES},
    "triples": "*.kg",
    "links": "*.link",
    "items": "*.item",
}


def read(folder: Folder, options: DataOptions) -> Source:
    tables: dict[str, Table] = {table: file for table, pattern in PATTERNS.items() if (file := folder.find(pattern))}
    if "train" not in tables and (whole := folder.find("*.inter")):
        tables["interactions"] = whole
    if not tables:
        raise KgzooError(f"{folder.path} has no .inter or .kg file, which the recbole layout needs. Put one there.")
    # Beside a graph, the .item file gives only names, so that results compare with RecBole's.
    attributes = "triples" not in tables or options.attributes is not None
    source = Source(tables, task="recommendation", items_have_attributes=attributes)
    if "items" in tables:
        tables["items"] = _with_plain_fields(source.open("items", ("items",), options))
    return source


def _with_plain_fields(sheet: Sheet) -> Sheet:
    """A token_seq field holds values separated by spaces, unless it is the title."""
    header = sheet.header or []
    columns = [
        pc.replace_substring(cells, " ", LIST_SEPARATOR)
        if name.endswith(":token_seq") and not closeness(name, "item_name")
        else cells
        for name, cells in zip(header, sheet.columns, strict=False)
    ]
    return replace(sheet, header=[name.partition(":")[0] for name in header], columns=columns) if header else sheet
