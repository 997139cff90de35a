"""The words of items' names and descriptions."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.indexing.item_tables import ItemTables
from kgzoo.data.indexing.numbering import is_first, positions
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables.columns import Columns, find_column, position_of
from kgzoo.data.tables.headers import words_of
from kgzoo.data.tables.sheet import encode, joined, text_column
from kgzoo.data.tables.values import is_missing
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.data.wording import count, quote

TEXT_NAMES = {"description", "desc", "summary", "overview", "plot", "synopsis", "abstract", "text", "tagline", "blurb"}
LONGEST_TEXT = 2000
SAMPLE_ROWS, SENTENCE = 1000, 5


def index_words(
    about: ItemTables,
    items: Vocabulary,
    by_default: bool,
    options: DataOptions,
    notes: list[str],
    are_more: bool = False,
) -> tuple[Vocabulary | None, np.ndarray | None]:
    """The words and the distinct (item, word) rows, if any two items share one or they `are_more` of a run's."""
    if not options.words:
        return None, None
    if are_more and about.items and options.text_columns:
        sheet = about.items.sheet
        options = replace(
            options, text_columns=[n for n in options.text_columns if position_of(sheet, str(n)) is not None]
        )
    table, owners, texts = about.items, [np.arange(len(items))[:0]], []
    if items.names is not None:
        owners, texts = [np.arange(len(items))], [text_column(items.names.fill_null(""))]
    columns = [n for n in _text_columns(table, by_default, options) if n not in about.of_orders] if table else []
    if table:
        owners += [positions(table.ids("item_id"), items.ids)] * len(columns)
        texts += [table.sheet.columns[n] for n in columns]
    cells = joined(texts).combine_chunks()
    filled = np.flatnonzero(~is_missing(cells))
    rows, words = split_words(cells.take(filled))
    codes, distinct = encode(text_column(words))
    pairs = np.column_stack([np.concatenate(owners)[filled][rows], codes]).astype(np.int64)
    pairs = pairs[is_first(pairs @ [len(distinct), 1])]
    if len(pairs) == len(distinct) and not are_more:
        return None, None
    whence = ["the items' names"] * (items.names is not None)
    whence += [f"the columns {quote(table.sheet.title(n) for n in columns)}"] if table and columns else []
    notes.append(
        f"PathRanker reads {count(len(distinct), 'word')} in {' and in '.join(whence)}. "
        f"{flag('words')} false turns that off."
    )
    return Vocabulary("word", distinct), pairs


def split_words(texts: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each word in lower case, with the row of its text. A Chinese character is a word of its own."""
    texts = pc.utf8_lower(pc.utf8_normalize(pc.utf8_slice_codeunits(texts, 0, LONGEST_TEXT), "NFKC"))
    texts = pc.replace_substring_regex(
        pc.replace_substring_regex(texts, r"</?\w[^<>]*>|&\w+;", " "), r"\p{Han}", r" \0 "
    )
    lists = pc.split_pattern_regex(texts, r"[^\pL\pN\pM]+")
    words = lists.flatten()
    kept = pc.match_substring_regex(words, r"..|\p{Han}")
    return pc.list_parent_indices(lists).filter(kept).to_numpy(), words.filter(kept)


def _text_columns(table: Columns, by_default: bool, options: DataOptions) -> list[int]:
    """Those that are named as text or hold sentences, unless the options say which columns to use."""
    sheet = table.sheet
    if options.text_columns is not None:
        return [find_column(sheet, str(name), "text_columns") for name in options.text_columns]

    def is_text(column: int) -> bool:
        sample = sheet.columns[column][:SAMPLE_ROWS]
        spaces, bars = (pc.mean(pc.count_substring(sample, mark)).as_py() for mark in " |")
        return bool(sheet.header and words_of(sheet.header[column]) & TEXT_NAMES) or spaces >= SENTENCE * (1 + bars)

    return list(filter(is_text, table.others)) if by_default and options.attributes is None else []
