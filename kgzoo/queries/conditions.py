"""Conditions on attributes, such as brand=Acme or price<20, and who meets them."""

import operator
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kgzoo.data.dataset import InteractionData, TripleData
from kgzoo.data.spelling import normaliser
from kgzoo.data.vocabulary import Vocabulary, as_id
from kgzoo.errors import KgzooError, unknown_name
from kgzoo.queries.inputs import listed

type Where = str | Iterable[str] | Mapping[str, Any]
_CONDITION = re.compile(r"(?s)(.+?)(!=|<=|>=|==?|<|>)(.*)")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_RANGE, _DATE = re.compile(r"-?\d[^ ]*\.\.-?\d[^ ]*"), re.compile(r"\d{4}-\d\d-\d\d([ T][\d:]+)?")
_TYPE = "type"


class Condition(NamedTuple):
    name: str
    sign: str
    value: str


def parse(where: Where) -> list[Condition]:
    if isinstance(where, Mapping):
        lists = {str(name): [] if each is None else listed(each) for name, each in where.items()}
        if empty := [name for name, values in lists.items() if not values]:
            raise KgzooError(f"where gives {empty[0]!r} no value. Give one, or a list of them.")
        return [Condition(name, "=", as_id(value)) for name, values in lists.items() for value in values]
    found = []
    for text in listed(where):
        if not (parts := _CONDITION.fullmatch(str(text).strip())):
            raise KgzooError(f"Write a condition as in brand=Acme, brand!=Acme or price<20, and not as {text!r}.")
        found.append(Condition(parts[1].strip(), parts[2].replace("==", "="), parts[3].strip()))
    return found


class _Column(NamedTuple):
    """One row for each value that an owner has. `spellings` has the values that go by each text."""

    owners: np.ndarray
    values: np.ndarray
    spellings: dict[str, list[int]]
    numbers: tuple[np.ndarray, np.ndarray] | None


class Facts:
    """The attributes of `size` items, users or entities, as (owner, relation, value) rows."""

    def __init__(
        self,
        size: int,
        relations: Vocabulary,
        values: Vocabulary,
        rows: np.ndarray,
        numbers: np.ndarray | None = None,
        types: tuple[Vocabulary, np.ndarray] | None = None,
    ) -> None:
        self.size, self.relations, self.values, self.rows = size, relations, values, rows
        self.numbers, self.types = numbers, types
        self._column = lru_cache(64)(self._read_column)

    @classmethod
    def of_items(cls, data: InteractionData) -> Facts:
        """An item has what a triple joins it to, in either direction."""
        triples, size = data.impersonal().triples, len(data.items)
        rows = np.concatenate([triples[triples[:, 0] < size], triples[triples[:, 2] < size, ::-1]])
        is_forward = np.arange(len(rows)) < (triples[:, 0] < size).sum()
        rows = rows[is_forward | (rows[:, 2] >= size)]  # Between two items, only the head has the attribute.
        return cls(size, data.relations, data.entities, rows, data.item_numbers)

    @classmethod
    def of_users(cls, data: InteractionData) -> Facts:
        nothing = Vocabulary("attribute", [])
        rows = np.zeros((0, 3), np.int64) if data.user_facts is None else data.user_facts
        return cls(
            len(data.users), data.user_relations or nothing, data.user_values or nothing, rows, data.user_numbers
        )

    @classmethod
    def of_entities(cls, data: TripleData) -> Facts:
        types = None if data.types is None or data.entity_types is None else (data.types, data.entity_types)
        return cls(len(data.entities), data.relations, data.entities, data.splits.train, types=types)

    def meeting(self, where: Where) -> np.ndarray:
        """Whether each owner meets all conditions. Of several values for one name with =, any will do."""
        wanted: dict[Any, np.ndarray] = {}
        for position, (name, sign, value) in enumerate(parse(where)):
            has, key = np.zeros(self.size, bool), name.casefold() if sign == "=" else position
            has[self._owners(name, "=" if sign == "!=" else sign, value)] = True
            wanted[key] = (~has if sign == "!=" else has) | wanted.get(key, False)
        return np.logical_and.reduce([np.ones(self.size, bool), *wanted.values()])

    def _owners(self, name: str, sign: str, text: str) -> np.ndarray:
        column, number = self._column(name), _number(text)
        if sign == "=":
            normal = normaliser(column.spellings)
            if values := [n for each, own in column.spellings.items() if normal(each) == normal(text) for n in own]:
                return column.owners[np.isin(column.values, values)]
            if np.isnan(number) or column.numbers is None:
                raise unknown_name(name, text, column.spellings)
        if column.numbers is None:
            raise KgzooError(f"The run has no numbers or dates for {name!r}, so {sign} cannot compare it. Use = or !=.")
        has_dates = any(map(_DATE.match, column.spellings))
        if np.isnan(number) or bool(_DATE.fullmatch(text)) != has_dates:
            raise KgzooError(f"{name}{sign}{text} needs {'a date, as in 2024-01-31' if has_dates else 'a number'}.")
        owners, numbers = column.numbers
        return owners[_ORDERS.get(sign, operator.eq)(numbers, number)]

    def _read_column(self, name: str) -> _Column:
        used = np.unique(self.rows[:, 1])
        names = list(zip(self.relations.ids_at(used), self.relations.labels_at(used), strict=True))
        found = [n for n, own in enumerate(names) if name in own]
        found = found or [n for n, own in enumerate(names) if name.casefold() in map(str.casefold, own)]
        if self.types is not None and name.casefold() == _TYPE and not found:
            return _Column(
                np.arange(self.size), self.types[1], {text: [n] for n, text in enumerate(self.types[0])}, None
            )
        if not found:
            if not names:
                raise KgzooError(f"This run knows no attributes to find {name!r} among. Fit it with a table of them.")
            raise unknown_name("attribute", name, [label for _, label in names] + [_TYPE] * (self.types is not None))
        relation, prefix = used[found[0]], f"{names[found[0]][0]}="
        owners, _, values = self.rows[self.rows[:, 1] == relation].T
        distinct, codes = np.unique(values, return_inverse=True)
        ids = [text.removeprefix(prefix) for text in self.values.ids_at(distinct)]
        spellings: dict[str, list[int]] = {}
        for value, *texts in zip(distinct.tolist(), ids, self.values.labels_at(distinct), strict=True):
            for text in texts:
                spellings.setdefault(text.removeprefix(prefix), []).append(value)
        if self.numbers is not None and len(own := self.numbers[self.numbers[:, 1] == relation]):
            return _Column(owners, values, spellings, (own[:, 0].astype(np.int64), own[:, 2]))
        numbers = np.array(list(map(_number, ids)))
        is_exact = not np.isnan(numbers).all() and not any(map(_RANGE.fullmatch, ids))
        return _Column(owners, values, spellings, (owners, numbers[codes]) if is_exact else None)


def _number(text: str) -> float:
    """A date counts in seconds. NaN for any other text."""
    with suppress(ValueError):
        return float(np.datetime64(text, "s").astype(np.int64)) if _DATE.fullmatch(text) else float(text)
    return np.nan
