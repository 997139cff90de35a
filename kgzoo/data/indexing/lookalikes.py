"""Ids that were probably meant to be the same, or to be none."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.indexing.numbering import is_first
from kgzoo.data.options import flag
from kgzoo.data.tables.sheet import encode, text_column
from kgzoo.data.tables.values import PLACEHOLDER, matching
from kgzoo.data.wording import count, quote


def note_lookalikes(kind: str, ids: pa.Array, notes: list[str]) -> None:
    """Ids are exact, so these stay apart. The user is told, as one of them is often a slip."""
    words = f"{PLACEHOLDER}|guest|anon(ymous)?|-1" if kind == "user" else PLACEHOLDER
    if found := ids.filter(matching(ids, words)).to_pylist():
        notes.append(
            f"Ids are exact, so {quote(found)} is {'an' if kind[0] in 'ei' else 'a'} {kind} like any other. If that "
            f"stands for no {kind}, leave its rows out with {flag('skip_ids')} '{json.dumps(found[:12])}'."
        )
    if rounded := ids.filter(pc.match_substring_regex(ids, r"^\d[.,]\d+E\+\d+$")).to_pylist():
        notes.append(
            f"A spreadsheet may have rounded {count(len(rounded), f'{kind} id')}, such as "
            f"{quote(rounded[:1])}, and so joined different ones. If so, export that column as text."
        )
    # What typing and spreadsheets add or strip: the ".0" of a float, a full stop, and leading zeros.
    plain = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(ids, "NFKC")), r"\.0$", "")
    plain = pc.ascii_ltrim(pc.ascii_rtrim(plain, "."), "0")
    codes, distinct = encode(text_column(plain))
    if alike := len(ids) - len(distinct):
        pair = ids.filter(codes == codes[is_first(codes).argmin()])[:2].to_pylist()
        notes.append(
            f"Kept {count(alike, f'{kind} id')} apart from a look-alike that differs only in letter case, "
            f"zeros or the form of a character, such as {' and '.join(quote([each]) for each in pair)}."
        )
