"""Other names by which a graph may know a user, such as an email address or the number of an order."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.tables.columns import Columns
from kgzoo.data.tables.extras import FIRST_ROWS, follows_from
from kgzoo.data.tables.sheet import encode, equal_to

LONGEST_ALIAS = 100


class Aliases(NamedTuple):
    names: pa.Array
    users: np.ndarray

    @classmethod
    def of(cls, table: Columns, users: np.ndarray) -> list["Aliases"]:
        """The values of each spare column in which a value belongs to one user."""
        found = []
        for position in (*table.others, *(n for role, n in table.positions.items() if role == "basket")):
            cells = table.sheet.columns[position]
            filled = np.flatnonzero(~equal_to(cells, ""))[:FIRST_ROWS]
            first = cells.take(filled)
            if (
                len(first)
                and pc.mean(pc.binary_length(first)).as_py() <= LONGEST_ALIAS
                and follows_from(table.cells("user").take(filled), first)
            ):
                codes, names = encode(cells)
                owners = np.zeros(len(names), np.int32)
                owners[codes] = users
                found.append(cls(names, owners))
        return found
