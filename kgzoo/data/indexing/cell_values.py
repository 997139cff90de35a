"""The values in an attribute's cells: several, one or none."""

import ast
import json
import re
import warnings
from contextlib import suppress
from html.entities import name2codepoint

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.options import flag
from kgzoo.data.tables.frames import LIST_SEPARATOR, cell_text
from kgzoo.data.tables.sheet import TEXT, Column, encode, equal_to
from kgzoo.data.tables.times import DATE_LIKE
from kgzoo.data.tables.values import as_amounts, is_missing, matching
from kgzoo.data.wording import count, quote

VALUE_SEPARATORS = ("|", ";")
REGION_NAME = re.compile(r"(?i)country|region|continent|market|origin|territory")
HTML_ENTITY = rf"(&(?:{'|'.join(name2codepoint)}|apos|#\d+|#x[[:xdigit:]]+));"
# Stands for an entity's semicolon while a cell is split. Text never holds it.
KEPT_SEMICOLON = "\uffff"


def split_cells(cells: Column, name: str, separator: str | None, remarks: list[str]) -> tuple[np.ndarray, pa.Array]:
    """Each value that is not missing, with its row."""

    def share_with(text: str) -> float:
        return pc.mean(pc.match_substring(values, text)).as_py()

    values, rows = cells.combine_chunks(), np.arange(len(cells))
    if (lists := _written_lists(cells)) is not None:
        values, separator = lists, LIST_SEPARATOR
    if separator in (None, ";") and share_with("&"):
        values = pc.replace_substring_regex(values, HTML_ENTITY, rf"\1{KEPT_SEMICOLON}")
    separator = separator or next(filter(share_with, VALUE_SEPARATORS), None)
    if separator and share_with(separator):
        lists = pc.split_pattern(values, separator)
        values, rows = pc.utf8_trim_whitespace(lists.flatten()), pc.list_parent_indices(lists).to_numpy()
        remarks.append(f"Column {name!r} is split into several values at {separator!r}.")
    elif (
        share_with(",") > 0.2
        and np.isnan(as_amounts(values[:100])).all()
        and not matching(values[:100], DATE_LIKE).any()
    ):
        remarks.append(f"Commas in column {name!r} are part of its values. {flag('value_separator')} , splits at them.")
    values = pc.replace_substring(values, KEPT_SEMICOLON, ";")
    missing = is_missing(values) | matching(values, r"\(no \w+ listed\)")
    if REGION_NAME.search(name) and matching(values.filter(~missing), "(?-i:[A-Z]{2,5})").any():
        missing &= ~equal_to(values, "NA")  # Among such codes it is Namibia or North America.
    if len(words := values.filter(missing & ~equal_to(values, ""))):
        found = f"{count(len(words), 'placeholder')} for no value ({quote(words.unique().to_pylist(), 5)})"
        remarks.append(f"Column {name!r} has {found}. They make no triple.")
    return rows[~missing], values.filter(~missing)


def _written_lists(cells: Column) -> pa.Array | None:
    """The cells with bars between their values, if they are lists or mappings as programs write them."""
    codes, distinct = encode(cells)
    bracketed = matching(distinct, r"""(?s)\[.*\]|\{.*\}|c?\(['"].*\)|\(\)|character\(0\)""")
    # R writes a list of one as its value alone.
    clear = matching(distinct, r"""\[\]|\(\)|character\(0\)|c\(".*""").any()
    if not bracketed.any() or (bracketed.sum() < (~bracketed & ~is_missing(distinct)).sum() and not clear):
        return None
    texts = [_listed(text) if is_list else text for text, is_list in zip(distinct.to_pylist(), bracketed, strict=True)]
    return pa.array(texts, TEXT).take(codes)


def _listed(text: str) -> str:
    text = "()" if text == "character(0)" else text.removeprefix("c")
    # NumPy writes no commas, and Python would join its strings into one.
    with (
        suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return cell_text(ast.literal_eval(re.sub(r"(?<=[^,\[\s]')\s+(?=')", ",", text)))
    with suppress(ValueError, RecursionError):
        return cell_text(json.loads(text))
    return LIST_SEPARATOR.join(value.strip(" '\"") for value in text[1:-1].split(","))
