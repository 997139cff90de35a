"""Cells as numbers, labels and kinds of event, and the cells that stand for no value."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.tables.sheet import Column, Sheet, as_mask, encode, equal_to

YES = (
    r"true|t|yes|y|liked?|(thumbs?[ _-]?)?up(vote)?|pos(itive)?|recommended|clicked|correct|👍|"
    "valid|right|support(s|ed)|"
    "ja|oui|s[ií]|sim|wahr|vrai|verdadero"
)
NO = (
    r"false|f|no|n|disliked?|(thumbs?[ _-]?)?down(vote)?|neg(ative)?|"
    "not[ _-]?(liked|recommended|clicked)|incorrect|👎|invalid|wrong|refute[sd]|nein|non|não|falsch|faux|falso"
)
PLACEHOLDER = (
    r"[(<\[]?(null|none|nil|nan|nat|na|n/a|n\.a\.?|#n/a|#nv|\\n|unknown|undefined|unspecified|missing|blank|empty|"
    r"tbd|not[ _](set|available|applicable|specified|known))[)>\]]?|[-–—?]+|#(value|ref|div/0|null|num)!|#name\?"
)
# Kinds of event, by what they say of the user's interest.
INTEREST = (
    r"pv|(.*[ _.-]|(?-i:[A-Z][a-z]+))?"
    r"(view|click|buy|bought|purchase|transaction|order|sale|fav|like|play|watch|listen|share|checkout)"
    r"(s|e?d)?([ _.-].*|(?-i:[A-Z].*))?|.*(cart|basket|wishlist|favou?rite|pageview|bookmark).*"
)
_UNDOING = (
    r"(.*[^a-z])?((return|refund|remove|void|fail|unlike|unfollow|skip|impression|chargeback)(s|d|p?ed)?|"
    r"cancel(l?ed|lation)?|unfav[a-z]*)([^a-z].*)?"
)
_NOT_UNDONE = r"(.*[^a-z])?(not?|non|never|partial(ly)?|denied|rejected)([^a-z].*)?"
DISLIKE = r"disliked?|thumbs?[ _-]?down|downvote|hide|not[ _-]?interested"

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_CURRENCY = (
    r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|AUD|CAD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|RUB|TRY|ZAR|KRW|"
    r"SGD|HKD|AED|(?i:euros?|dollars?|kr|rs|fr|zł|kč|ft|lei|руб)\.?|[円元])"
)
_SPACE = r"[ \x{a0}\x{202f}]"
_AMOUNT = (
    rf"^(?P<before>[-−+(]?{_SPACE}?{_CURRENCY}?{_SPACE}?[-−(]?)(?P<digits>[.,]?\d(?:(?:[\d.,'’]|{_SPACE})*\d)?)"
    rf"(?:[.,][-–]+)?{_SPACE}?(?:{_CURRENCY}|%|(?i:stars?|pcs))?(?P<after>[-)]?)$"
)


def matching(cells: Column | pa.Array, words: str) -> np.ndarray:
    """Which cells are, as a whole and in any letter case, one of these words."""
    return as_mask(pc.match_substring_regex(cells, f"^({words})$", ignore_case=True))


def is_missing(cells: pa.Array) -> np.ndarray:
    return matching(cells, f"|{PLACEHOLDER}")


def is_undoing(cells: pa.Array) -> np.ndarray:
    """Which cells name a return, a removal or the like, as OrderRefunded does and "not returned" does not."""
    spaced = pc.replace_substring_regex(cells, "([a-z])([A-Z])", r"\1 \2")
    return matching(spaced, _UNDOING) & ~matching(spaced, _NOT_UNDONE)


def returns(cells: Column) -> np.ndarray:
    """Which rows a column marks as returns: by a yes, a word, a negative sum, or else by any value but 0."""
    codes, distinct = encode(cells)
    amounts, words = as_amounts(distinct), is_undoing(distinct)
    if is_binary(cells):
        return (as_labels(distinct) == 1)[codes]
    if words.any() or (amounts < 0).any() or matching(distinct, _NOT_UNDONE).any():
        return (words | (amounts < 0))[codes]
    return (~is_missing(distinct) & (amounts != 0))[codes]


def as_numbers(cells: Column | pa.Array) -> np.ndarray:
    """The cells as floats, with NaN where one is not a number as programs write them."""
    numbers = pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, None)
    return numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)


def as_amounts(cells: pa.Array) -> np.ndarray:
    """Numbers as people write them too: with a currency, a decimal comma, groups of digits or a trailing minus."""
    plain = as_numbers(cells)
    # A program that writes 1.200 for 1.2 pads its whole numbers too.
    grouped = matching(cells, r"-?[1-9]\d{0,2}\.\d{3}")
    whole = matching(cells, r"-?\d{1,3}|")
    if whole.any() and (grouped | whole).all() and matching(cells.filter(grouped), ".*0").any():
        return np.where(grouped, (plain * 1000).round(), plain)
    if not np.isnan(plain).any():
        return plain
    parts = pc.extract_regex(pc.utf8_normalize(cells, "NFKC"), _AMOUNT)
    before, digits, after = (pc.struct_field(parts, name).fill_null("") for name in ("before", "digits", "after"))
    by_point, by_comma = _with_decimal_mark(digits, r"\.", ","), _with_decimal_mark(digits, ",", r"\.")
    # 1,234 can be read in both ways, so it follows the cells that cannot.
    usual, other = (by_comma, by_point) if np.isnan(by_comma).sum() < np.isnan(by_point).sum() else (by_point, by_comma)
    amounts = np.where(np.isnan(usual), other, usual)
    negative = as_mask(pc.match_substring_regex(before, "[-−(]")) | equal_to(after, "-")
    return np.where(np.isnan(amounts), plain, np.where(negative, -amounts, amounts))


def _with_decimal_mark(digits: pa.Array, mark: str, other: str) -> np.ndarray:
    between = rf"(?:{other}|['’]|{_SPACE})"
    fits = pc.match_substring_regex(digits, rf"^(\d*|[1-9]\d{{0,2}}({between}\d{{2,3}})*{between}\d{{3}})({mark}\d+)?$")
    bare = pc.replace_substring_regex(pc.replace_substring_regex(digits, between, ""), mark, ".")
    return as_numbers(pc.if_else(fits, bare, ""))


def as_labels(cells: pa.Array) -> np.ndarray:
    """1 for yes, 0 for no, and NaN for anything else."""
    amounts = as_amounts(cells)
    plus = matching(cells, r"\+")
    no = (amounts == 0) | (amounts == -1) | matching(cells, NO + "|-" * bool(plus.any()))
    return np.select([(amounts == 1) | plus | matching(cells, YES), no], [1.0, 0.0], np.nan)


def label_shares(cells: Column) -> tuple[float, float]:
    """The shares of yes and of no among the cells that have a value."""
    codes, distinct = encode(cells)
    found = as_labels(distinct)
    sizes = np.bincount(codes) * (~np.isnan(found) | ~is_missing(distinct))
    total = max(1, sizes.sum())
    return sizes[found == 1].sum() / total, sizes[found == 0].sum() / total


def is_binary(cells: Column) -> bool:
    """Whether a column holds yes or no, and nothing else but gaps."""
    distinct = cells.unique()
    missing = is_missing(distinct)
    return bool((~np.isnan(as_labels(distinct)) | missing).all() and not missing.all())


def parsed(sheet: Sheet, column: int, parse: Callable[[pa.Array], np.ndarray], problem: str | None) -> np.ndarray:
    """A column `as_amounts` or `as_labels`, with NaN for no value. Other text is rejected with `problem`, if given."""
    codes, distinct = encode(sheet.columns[column])
    values = parse(distinct)
    if problem:
        sheet.reject(column, (np.isnan(values) & ~is_missing(distinct))[codes], problem)
    return values[codes]
