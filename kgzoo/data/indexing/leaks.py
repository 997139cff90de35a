"""Keeping held-out interactions out of the graph, which may repeat them under any relation and any name."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from kgzoo.data.indexing.knowledge import Knowledge
from kgzoo.data.indexing.numbering import MISSING, Order, is_first, local_names, positions
from kgzoo.data.tables.columns import Columns
from kgzoo.data.tables.extras import FIRST_ROWS, follows_from
from kgzoo.data.tables.sheet import encode, equal_to
from kgzoo.data.tables.values import NUMBER, matching
from kgzoo.data.wording import count, quote

LONGEST_ALIAS = 100
# Each entity's user or MISSING, and the entities that are their user whatever their relation's other edges say.
Guess = tuple[np.ndarray, ArrayLike]


def aliases_in(table: Columns, users: np.ndarray) -> list[pa.Table]:
    """Other names for users, such as emails or order numbers: each spare column in which a value has one user."""
    found = []
    for position in (*table.others, *(n for role, n in table.positions.items() if role == "basket")):
        cells = table.sheet.columns[position]
        filled = np.flatnonzero(~equal_to(cells, ""))[:FIRST_ROWS]
        first = cells.take(filled)
        is_short = len(first) and pc.mean(pc.binary_length(first)).as_py() <= LONGEST_ALIAS
        if is_short and follows_from(table.cells("user").take(filled), first):
            codes, names = encode(cells)
            found.append(pa.table({"name": names, "user": pd.Series(users).groupby(codes).last()}))
    return found


def without_held_out_pairs(
    knowledge: Knowledge,
    users: Order,
    items: pa.Array,
    aliases: list[pa.Table],
    pairs: np.ndarray,
    held_out: pd.Series,
    notes: list[str],
) -> tuple[Knowledge, np.ndarray | None]:
    """Also returns the entities that stand for users, if there are any.

    `users` and `items` are all the ids that `pairs` index, also those that only held-out rows have.
    """
    triples, entities = knowledge.triples, knowledge.entities.ids
    if not len(triples):
        return knowledge, None
    known = len(knowledge.items)
    later = positions(entities[known:], items[known:])
    item_of = np.concatenate([np.arange(known), np.where(later == MISSING, MISSING, later + known)])
    finder = _Copies(triples, item_of, pairs, len(users.ids), len(items))
    leaks, is_personal = np.zeros(len(triples), bool), np.zeros(len(entities), bool)
    for user_of, sure in chain(finder.by_names(entities, users, aliases), finder.by_histories()):
        for edges, rows, ends in finder.repeated_pairs(user_of, sure):
            leaks[edges[held_out.iloc[rows]]] = is_personal[ends] = True
    # An item may have the number of a user.
    personal = known + np.flatnonzero(is_personal[known:]) if is_personal[known:].any() else None
    if not leaks.any():
        return knowledge, personal
    relations = quote(knowledge.relations.ids_at(np.unique(triples[leaks, 1])))
    notes.append(
        f"The graph repeats interactions under {relations}. While figures are measured, the "
        f"{count(int(leaks.sum()), 'triple')} of held-out pairs are left out."
    )
    return knowledge._replace(triples=triples[~leaks]), personal


class _Copies:
    """Finds the triples that join an item to an entity which stands for one of its users."""

    def __init__(self, triples: np.ndarray, item_of: np.ndarray, pairs: np.ndarray, users: int, items: int) -> None:
        self.triples, self.item_of, self.pairs, self.num_users, self.num_items = triples, item_of, pairs, users, items
        self.keys = pd.Index(pairs[:, 0].astype(np.int64) * items + pairs[:, 1])
        self.degrees = np.bincount(pairs[:, 0], minlength=users), np.bincount(pairs[:, 1], minlength=items)

    def by_names(self, entities: pa.Array, users: Order, aliases: list[pa.Table]) -> Iterator[Guess]:
        names, exact = local_names(entities), positions(entities, users.ids)

        def among(ids: pa.Array) -> np.ndarray:
            found = positions(entities, ids)
            return np.where(found == MISSING, positions(names, local_names(ids)), found)

        if ((named := among(users.ids)) != MISSING).any():
            # Entity 17 is seldom user 17, so a number counts only where its relation agrees with the interactions.
            yield named, np.flatnonzero(~matching(pc.if_else(exact != MISSING, entities, names), NUMBER))
            yield self._owners(named), []
        if aliases:
            others = pa.concat_tables(aliases)
            yield np.append(users.new[others["user"]], MISSING)[among(others["name"])], []

    def repeated_pairs(self, user_of: np.ndarray, sure: ArrayLike) -> Iterator[tuple[np.ndarray, ...]]:
        """Rows of the triples, each with the row of `pairs` that it repeats and its end that stands for the user."""
        for ends, relations, others in (self.triples.T, self.triples.T[::-1]):
            edges = np.flatnonzero((user_of != MISSING)[ends] & (self.item_of != MISSING)[others])
            if not len(edges):
                continue
            users, items, kinds = user_of[ends[edges]], self.item_of[others[edges]], relations[edges]
            rows = self.keys.get_indexer(users * self.num_items + items)
            chance = self.degrees[0][users] * self.degrees[1][items] / len(self.pairs)
            sizes, hits, expected = (np.bincount(kinds, each) for each in (None, rows >= 0, chance.clip(max=1)))
            nearly_all = (hits >= 0.95 * sizes) & (hits >= np.clip(len(self.pairs) / 2, 5, 20))
            # A genre may have the number of one of its fans, but a copy of the interactions covers many users.
            hit = (kinds * self.num_users + users)[rows >= 0]
            covered = np.bincount(hit[is_first(hit)] // self.num_users, minlength=len(sizes))
            widely = (hits >= len(self.pairs) / 4) | (covered >= max(self.num_users / 4, 20))
            copies = nearly_all | (widely & (hits > 3 * expected + 4 * np.sqrt(expected)))
            repeats = (rows >= 0) & (copies[kinds] | np.isin(ends[edges], sure))
            yield edges[repeats], rows[repeats], ends[edges[repeats]]

    def _owners(self, user_of: np.ndarray) -> np.ndarray:
        """The user of each entity that has just one, as an order or a review has."""
        is_other = self.item_of == MISSING
        is_user = is_other & (user_of != MISSING)
        lowest, highest = np.full(len(user_of), self.num_users), np.full(len(user_of), MISSING)
        for ends, _, others in (self.triples.T, self.triples.T[::-1]):
            edges = np.flatnonzero(is_user[ends] & is_other[others])
            np.minimum.at(lowest, others[edges], user_of[ends[edges]])
            np.maximum.at(highest, others[edges], user_of[ends[edges]])
        return np.where(lowest == highest, highest, MISSING)

    def by_histories(self) -> Iterator[Guess]:
        """A relation may give most users a twin of another name, which has exactly their items."""
        sizes = np.bincount(self.triples[:, 1])
        for relation in np.flatnonzero((sizes >= len(self.pairs) / 2) & (sizes <= 2 * len(self.pairs))):
            # Sums of these are exact, and equal only for equal sets of items.
            marks = np.append(np.random.default_rng(0).integers(1, 2**36, self.num_items), 0)
            histories = np.bincount(self.pairs[:, 0], marks[self.pairs[:, 1]])
            users = np.flatnonzero(is_first(histories.astype(np.int64)) & (histories > 0))
            heads, _, tails = self.triples[self.triples[:, 1] == relation].T
            for ends, others in ((heads, tails), (tails, heads)):
                sums = np.bincount(ends, marks[self.item_of[others]], len(self.item_of))
                twins = np.append(users, MISSING)[pd.Index(histories[users]).get_indexer(sums)]
                if len(np.unique(twins[twins != MISSING])) >= self.num_users / 2:
                    yield twins, []
