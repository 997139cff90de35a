"""Which interactions are positives."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables import values
from kgzoo.data.tables.columns import Columns
from kgzoo.data.tables.sheet import TEXT, as_mask, encode
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError, unknown_name

# What a row says of its pair. A return, for one, says neither.
POSITIVE, NEGATIVE, NEITHER = 1, 0, -1
MOSTLY_LABELS = 0.95
MOST_WORDS = 5
_NOT_A_RATING = "is not a rating. Write a number such as 4 or 4.5, or remove the row."
_NOT_A_LABEL = (
    f"is not a label. Write 0 or 1, or name the column with {flag('rating_column')} if it holds ratings. "
    "Its flag also takes none."
)


@dataclass(frozen=True)
class Rule:
    """The role of the column that decides, and the threshold if it holds ratings and not labels."""

    role: str | None
    threshold: float | None
    description: str
    is_click: bool = False
    """A click is not taken back by a later showing with none, as an opinion is by a later one."""

    @classmethod
    def of(cls, train: Columns, options: DataOptions) -> Rule:
        """The rule comes from the training table alone, so that no held-out row can change it."""
        roles, threshold = train.positions, options.rating_threshold
        if threshold is not None:
            options.refuse("label_column", because=f"{flag('rating_threshold')} says which rows are positives")
            if "rating" not in roles:
                raise KgzooError(
                    f"{flag('rating_threshold')} is set, and {train.sheet.origin} has no column of ratings. "
                    f"Name it with {flag('rating_column')}."
                )
            return cls("rating", threshold, f"Rows rated {threshold:g} or more are positives, and the rest negatives.")
        for role in ("label", "rating"):
            if role in roles and (role == "label" or _holds_labels(train)):
                title = train.sheet.title(roles[role])
                is_click = role == "label" and ("time" not in roles or re.search("(?i)click|interact", title))
                description = f"Rows labelled 1 in {title} are positives, and those labelled 0 negatives."
                return cls(role, None, description, bool(is_click))
        if "rating" in roles:
            return cls(None, None, f"Every rated row is a positive. Set {flag('rating_threshold')} for high ones only.")
        return cls(None, None, "Every row is a positive.")

    def verdicts(self, table: Columns, read: pd.DataFrame, options: DataOptions, notes: list[str]) -> np.ndarray:
        """`read` has the quantities and the marks of returns, where the table has them."""
        sheet, verdicts = table.sheet, np.full(len(table.sheet), POSITIVE, np.int8)

        def set_aside(rows: np.ndarray, why: str) -> None:
            if number := int((rows & (verdicts != NEITHER)).sum()):
                notes.append(f"{sheet.name}: {why.format(count(number, 'row'))}.")
            verdicts[rows] = NEITHER

        if "event" in table.positions:
            verdicts = _by_kind(table, options, notes)
        if (quantities := read.get("quantity")) is not None:
            position = table.positions["quantity"]
            of_guests = table.guests and (values.parsed(table.guests, position, values.as_amounts, None) < 0).sum()
            in_all = f" ({(quantities < 0).sum() + of_guests:,} with those that have no user)" if of_guests else ""
            set_aside(quantities < 0, f"kept {{}} with a negative quantity as returns, not as purchases{in_all}")
            set_aside(quantities == 0, "kept {} with a quantity of 0, but not as purchases")
        if "returned" in read:
            set_aside(read["returned"], "kept {} marked as returned or cancelled, but not as purchases")
        # A held-out table may list just its positives, but its own labels count where train has none.
        role = next((role for role in (self.role, "label") if role in table.positions), None)
        if role is not None:
            by_rating = role == "rating" and self.threshold is not None
            parse, problem = (values.as_amounts, _NOT_A_RATING) if by_rating else (values.as_labels, _NOT_A_LABEL)
            said = values.parsed(sheet, table.positions[role], parse, problem)
            set_aside(np.isnan(said), f"skipped {{}} with no {role}")
            verdicts[(said < (self.threshold if by_rating else 1)) & (verdicts != NEITHER)] = NEGATIVE
        return verdicts


def _holds_labels(train: Columns) -> bool:
    """Whether the ratings are yes and no. A stray cell among those is then refused, and makes no dislike a positive."""
    cells = train.cells("rating")
    yes, no = values.label_shares(cells)
    distinct = cells.unique()
    worded = len(distinct) <= MOST_WORDS and values.matching(distinct, values.NO).any()
    return values.is_binary(cells) or bool(worded) or (min(yes, no) > 0 and yes + no >= MOSTLY_LABELS)


def returns_of(table: Columns) -> np.ndarray:
    returned = np.any(
        [values.returns(table.cells(role)) for role in ("return", "cancellation") if role in table.positions], 0
    )
    if returned.all():
        raise KgzooError(
            f"{table.sheet.origin}: {table.sheet.title(table.positions['return'])} marks every row as a return. "
            f"Give {flag('return_column')} a column of yes and no, or one that is empty for purchases."
        )
    return returned


def _by_kind(table: Columns, options: DataOptions, notes: list[str]) -> np.ndarray:
    codes, kinds = encode(table.cells("event"))
    if options.positive_events is None:
        positive = ~values.is_undoing(kinds)
    else:
        chosen = pa.array([str(kind).lower() for kind in options.positive_events], TEXT)
        positive = as_mask(pc.is_in(pc.utf8_lower(kinds), chosen))
    verdicts = np.where(positive, POSITIVE, NEITHER).astype(np.int8)
    verdicts[values.matching(kinds, values.DISLIKE) & (~positive | (options.positive_events is None))] = NEGATIVE
    sizes = np.bincount(codes)
    for verdict, role in ((POSITIVE, "are positives"), (NEGATIVE, "are negatives"), (NEITHER, "are only kept")):
        if listed := [f"{quote([kinds[n].as_py()])} ({sizes[n]:,})" for n in np.flatnonzero(verdicts == verdict)[:12]]:
            choice = f" {flag('positive_events')} lists the kinds to recommend from." * (verdict == POSITIVE)
            notes.append(f"{table.sheet.name}: the kinds of event {', '.join(listed)} {role}.{choice}")
    return verdicts[codes]


def require_known_kinds(kinds: list[str], options: DataOptions) -> None:
    for kind in map(str, options.positive_events or ()):
        if kind.lower() not in map(str.lower, kinds):
            raise unknown_name("kind of event", kind, kinds)
