"""A new user's attributes, as the indices that the users table gave them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kgzoo.data.dataset import InteractionData
from kgzoo.errors import KgzooError, unknown_name

_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_DATE = r"\d{4}-\d\d-\d\d"


def user_facts(data: InteractionData, attributes: Mapping[str, Any]) -> np.ndarray:
    """Distinct (relation, value) rows. An attribute may have several values. Letter case does not matter."""
    if not isinstance(attributes, Mapping):
        raise KgzooError(f"attributes must map each name to its value, as in {{'country': 'France'}}: {attributes!r}.")
    rows = []
    for name, given in attributes.items():
        if data.user_relations is None or data.user_values is None or data.user_facts is None:
            raise KgzooError(
                "This run knows no attributes of users. Fit it with a table of them, as with --data.users."
            )
        names = list(data.user_relations)
        relation = _position("attribute", str(name), names)
        own = np.unique(data.user_facts[data.user_facts[:, 1] == relation, 2])
        values = [value.removeprefix(f"{names[relation]}=") for value in data.user_values.ids_at(own)]
        for value in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
            nearest = _nearest_range(text := str(value).strip(), values)
            rows.append((relation, own[_position(names[relation], text, values) if nearest is None else nearest]))
    return np.unique(np.array(rows, np.int64).reshape(-1, 2), axis=0)


def _position(kind: str, text: str, known: list[str]) -> int:
    for spelled in (str, str.casefold):
        if spelled(text) in (spellings := list(map(spelled, known))):
            return spellings.index(spelled(text))
    raise unknown_name(kind, text, known)


def _nearest_range(text: str, values: list[str]) -> int | None:
    """Where numbers or dates were grouped, the last group that starts at or below this one."""
    for pattern, read in ((_NUMBER, float), (_DATE, str)):
        ranges = [re.fullmatch(rf"({pattern})(\.\.{pattern})?", value) for value in values]
        starts: list[Any] = sorted((read(found[1]), n) for n, found in enumerate(ranges) if found)
        if re.fullmatch(pattern, text) and starts:
            below = [(start, n) for start, n in starts if start <= read(text)]
            if any(found and found[2] for found in ranges) or (below and below[-1][0] == read(text)):
                return (below or starts[:1])[-1][1]
    return None
