"""Turning the columns of an items table into triples."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.indexing.cell_values import split_cells
from kgzoo.data.indexing.item_tables import ItemTables
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.spelling import normaliser
from kgzoo.data.tables.columns import find_column
from kgzoo.data.tables.headers import closeness, same_name
from kgzoo.data.tables.sheet import TEXT, Column, Sheet, encode, text_column
from kgzoo.data.tables.times import DATE_LIKE, DAY, VERSION_LIKE, Times, read_times
from kgzoo.data.tables.values import as_amounts, is_binary, matching
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError, unknown_name

MOST_EXACT_NUMBERS = 20
RANGES = 10
# Below this many cells, values that all differ may do so by chance.
FEWEST_CELLS_TO_JUDGE = 30
MOSTLY_UNIQUE = 0.95
CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(ids?|no)$|code$|zip|(category|brand|parent|group|shop|seller)id$)|[a-z](Id|ID)s?$"
)
PRICE_NAME = re.compile(r"(?i)price|cost|msrp|preis|prix|precio|prezzo|preço")
RANGE = re.compile(r"(\d{4}-\d\d-\d\d|-?\d+(?:\.\d+)?(?:e[-+]\d+)?)(\.\..+)?")
ROW_NUMBERS = re.compile(r"|Unnamed: \d+")


class Attribute(NamedTuple):
    """A relation, the rows of the items table that have it, and the value in each. Ranges come with their `numbers`."""

    relation: str
    rows: np.ndarray
    values: Column
    numbers: np.ndarray | None = None


class Earlier(NamedTuple):
    """How a run has read the columns that an update brings more of: each one's values, and the whole header."""

    values: dict[str, list[str]]
    header: list[str]

    @classmethod
    def of(cls, relations: Vocabulary | None, values: Vocabulary | None, rows: Any, table: dict | None) -> Earlier:
        found = {}
        if relations is not None and values is not None:
            groups = pd.Series(rows[:, 2]).groupby(rows[:, 1]).unique()
            found = {relations.ids[relation].as_py(): values.ids_at(own) for relation, own in groups.items()}
        return cls(found, (table or {}).get("header") or [])

    def name_of(self, column: str) -> str | None:
        """The run's own spelling of a column's name. None if it has left that column out."""
        own = column if column in self.values else next((name for name in self.values if same_name(name, column)), None)
        return own or (None if any(same_name(name, column) for name in self.header) else column)


NOTHING_EARLIER = Earlier({}, [])


def read_attributes(
    about: ItemTables,
    entities: pa.Array,
    items: int,
    by_default: bool,
    options: DataOptions,
    notes: list[str],
    earlier: Earlier = NOTHING_EARLIER,
) -> list[Attribute]:
    """The attribute columns. `entities` are the ids known so far, of which the first `items` are items."""
    assert about.items is not None
    sheet, others = about.items.sheet, about.items.others
    header = sheet.header or [f"column{n + 1}" for n in range(len(sheet.columns))]
    usable = [n for n in others if n not in about.of_orders]
    items_repeat = len(about.items.encoded("item_id")[1]) < len(sheet)
    pair = _property_and_value(header, usable) if items_repeat or len(others) == 2 else []
    if pair:
        wanted, columns = pair, _by_property(sheet, pair[0], pair[1], options.attributes)
    else:
        wanted = [n for n in others if by_default and not ROW_NUMBERS.fullmatch(header[n])]
        if options.attributes is not None:
            wanted = [find_column(sheet, str(name), "attributes") for name in options.attributes]
        kept = (n for n in wanted if n not in about.of_orders)
        columns = (Attribute(header[n] or f"column{n + 1}", np.arange(len(sheet)), sheet.columns[n]) for n in kept)
    # Indexed once, as there may be hundreds of properties.
    known, items_known = pd.Index(entities.to_pylist(), object), pd.Index(entities[:items].to_pylist(), object)
    found = []
    remarks: list[str] = []
    for column, owners, cells, _ in columns:
        if (name := earlier.name_of(column)) is None:
            continue
        rows, values = split_cells(cells, name, options.value_separator, remarks)
        if not len(values):
            continue
        tails, numbers = as_entities(values, name, items_known, remarks, earlier.values.get(name, []))
        if options.attributes is None and name not in earlier.values and is_unshared(tails, known):
            remarks.append(
                f"Column {name!r} is left out, as nearly all of its {len(values):,} values differ and would join "
                f"no items. To keep it, list it in {flag('attributes')}."
            )
        else:
            found.append(Attribute(name, owners[rows], tails, numbers))
    if found:
        made = count(sum(len(each.rows) for each in found), "triple")
        whence = "properties" if pair else "columns"
        notes.append(f"{sheet.name}: {made} from the {whence} {quote((each.relation for each in found), 30)}.")
    if unused := [sheet.title(n) for n in others if n not in wanted]:
        notes.append(f"{sheet.name}: not used: {', '.join(unused)}. {flag('attributes')} lists the columns to use.")
    notes += remarks
    return found


def ranged_numbers(attributes: list[Attribute], relations: np.ndarray) -> np.ndarray | None:
    """(row, relation, number) for the attributes that were grouped into ranges."""
    ranged = (
        (each, relation) for each, relation in zip(attributes, relations, strict=True) if each.numbers is not None
    )
    rows = [np.column_stack(np.broadcast_arrays(each.rows, relation, each.numbers)) for each, relation in ranged]  # type: ignore[arg-type]
    return np.concatenate(rows) if rows else None


def _property_and_value(header: list[str], others: list[int]) -> list[int]:
    """Those two columns, if the table has a row for each of an item's properties."""
    found = [[n for n in others if closeness(header[n], role)] for role in ("attribute", "value")]
    return [found[0][0], found[1][0]] if all(len(columns) == 1 for columns in found) else []


def _by_property(sheet: Sheet, names: int, values: int, wanted: list[str] | None) -> Iterator[Attribute]:
    codes, distinct = encode(sheet.ids(names, "property"))
    groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    rows = dict(zip(distinct.to_pylist(), groups, strict=True))
    for name in map(str, rows if wanted is None else wanted):
        if name not in rows:
            raise unknown_name("property", name, rows)
        yield Attribute(name, rows[name], sheet.columns[values].take(rows[name]))


def as_entities(
    values: pa.Array, name: str, items: pd.Index, remarks: list[str], earlier: list[str]
) -> tuple[Column, np.ndarray | None]:
    """A value is the entity of its name, unless that would join things that only share a spelling.

    Values that become ranges come with their numbers. The column's `earlier` entities settle its ranges and spellings.
    """
    codes, distinct = encode(text_column(values))
    if before := [text.removeprefix(f"{name}=") for text in earlier]:
        normal, exact = normaliser(before), set(before)
        usual = {normal(text): text for text in reversed(before)}
        distinct = pa.array(
            [text if text in exact else usual.get(normal(text), text) for text in distinct.to_pylist()], TEXT
        )
    numbers, dates = _numbers(distinct, name, remarks)
    numeric, spell = np.isfinite(numbers), dates.spelled if dates else "{:.12g}".format
    # A few words may stand among the numbers, such as "on request".
    is_quantity = numeric[codes].mean() > 0.9 and not CODE_NAME.search(name)
    ranges = _earlier_ranges(earlier, name)
    if is_quantity and not earlier and len(np.unique(numbers[numeric])) > MOST_EXACT_NUMBERS:
        ranges = _ranges(numbers[codes][numeric[codes]], spell)
        remarks.append(
            f"The {'dates' if dates else 'numbers'} in column {name!r} are grouped into {len(ranges[0])} ranges."
        )
    if ranges:
        holding = (np.searchsorted(ranges[0], numbers, side="right") - 1).clip(0)
        distinct, is_quantity = pc.if_else(numeric, ranges[1].take(holding), distinct), True
    elif is_quantity:
        # So that 1995, 1995.0 and 1995,0 are one value.
        spelled = map(dates.spelled if dates else "{:.15g}".format, np.where(numeric, numbers, 0))
        distinct = pc.if_else(numeric, pa.array(spelled, TEXT), distinct)
    is_item, entities = _among(distinct, items), pd.Index(earlier, object).unique()
    # A number or a yes means nothing without its column, and a brand is not the product that has its name.
    needs_prefix = numeric | is_quantity | is_binary(text_column(distinct)) | (is_item & ~is_item.all())
    prefixed = pc.binary_join_element_wise(pa.scalar(name, TEXT), distinct, pa.scalar("=", TEXT))
    needs_prefix = (needs_prefix | _among(prefixed, entities)) & ~_among(distinct, entities)
    return text_column(pc.if_else(needs_prefix, prefixed, distinct).take(codes)), numbers[codes] if ranges else None


def _numbers(distinct: pa.Array, name: str, remarks: list[str]) -> tuple[np.ndarray, Times | None]:
    dates = _as_dates(distinct, name, remarks)
    return dates.values if dates else as_amounts(_bare_prices(distinct) if PRICE_NAME.search(name) else distinct), dates


def _earlier_ranges(entities: list[str], name: str) -> tuple[np.ndarray, pa.Array] | None:
    found = [RANGE.fullmatch(text.removeprefix(f"{name}=")) for text in entities if text.startswith(f"{name}=")]
    if not any(each and each[2] for each in found):
        return None
    ranges = sorted((_start(each[1]), each[0]) for each in found if each)
    return np.array([start for start, _ in ranges]), pa.array([text for _, text in ranges], TEXT)


def _start(text: str) -> float:
    return float(np.datetime64(text, "s").astype(np.int64) if text.count("-") == 2 and text[0] != "-" else text)


def _bare_prices(cells: pa.Array) -> pa.Array:
    """Beside a price, a few letters are its currency."""
    bare = pc.replace_substring_regex(cells, r"^[\pL\p{Sc}][\pL\p{Sc} ]{0,4}(\. )?| ?[\pL\p{Sc}]{1,4}\.?$", "")
    return pc.if_else(matching(cells, "free( to play)?|gratis"), pa.scalar("0", TEXT), bare)


def _as_dates(distinct: pa.Array, name: str, remarks: list[str]) -> Times | None:
    """The days of a column of dates. Other cells get NaN."""
    dated = matching(distinct, DATE_LIKE)
    # Versions such as 1.2.3 have the shape of dates too.
    if dated.mean() <= 0.8 or matching(distinct, VERSION_LIKE).any():
        return None

    def reject(wrong: np.ndarray, _problem: str) -> None:
        raise KgzooError(quote(distinct.filter(wrong)[:1].to_pylist()))

    try:
        times = read_times(text_column(pc.if_else(dated, distinct, "")), reject)
    except KgzooError as error:
        remarks.append(f"Column {name!r} stays text, as {error} is not clear as a date. Write dates as 2024-01-31.")
        return None
    return Times(np.floor(times.values / DAY) * DAY, True)


def _ranges(population: np.ndarray, spell: Callable[[float], str]) -> tuple[np.ndarray, pa.Array]:
    """The starts and the names of ranges with about equal shares of the population."""
    ordered = np.sort(population)
    starts = np.unique(ordered[np.arange(RANGES) * len(ordered) // RANGES])
    ends = ordered[np.append(np.searchsorted(ordered, starts[1:]), len(ordered)) - 1]
    names = [spell(a) if a == b else f"{spell(a)}..{spell(b)}" for a, b in zip(starts, ends, strict=True)]
    return starts, pa.array(names, TEXT)


def _among(cells: pa.Array, ids: pd.Index) -> np.ndarray:
    return ids.get_indexer(pd.Index(cells.to_pylist(), object)) >= 0


def is_unshared(values: Column, entities: pd.Index) -> bool:
    distinct = values.unique()
    unique = len(values) >= FEWEST_CELLS_TO_JUDGE and len(distinct) > MOSTLY_UNIQUE * len(values)
    return unique and _among(distinct, entities).sum() < len(distinct) / 2
