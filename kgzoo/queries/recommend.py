"""Recommendations by name: for known users, for new ones, and for what either has just chosen."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from kgzoo.data.dataset import InteractionData
from kgzoo.data.known import Known
from kgzoo.data.wording import count
from kgzoo.errors import KgzooError
from kgzoo.predictors.base import NOBODY, Visits
from kgzoo.queries.answers import ROWS_A_BLOCK, Answers, Columns, in_blocks
from kgzoo.queries.conditions import Facts
from kgzoo.queries.inputs import by_user, ids_of, is_table, listed
from kgzoo.queries.lists import for_users, for_visits, has_history
from kgzoo.queries.lookups import Lookups
from kgzoo.queries.rules import NO_FILTERS, Filters, Rules
from kgzoo.queries.user_attributes import user_facts

NEW_USER = "new user"
_BASES = np.array(["history", "attributes", "bestsellers"], object)
_MOST_USERS_A_BLOCK = 4096


class Recommendations:
    """`predictor(histories)` gives a predictor, if asked one that takes histories. Ids are checked before that."""

    def __init__(self, data: InteractionData, predictor: Callable[[bool], Any]) -> None:
        self.data, self.predictor = data, predictor

    def answer(
        self,
        users: Any = None,
        k: int = 10,
        filters: Filters = NO_FILTERS,
        exclude_known: bool | None = None,
        *,
        history: Any = None,
        histories: Any = None,
        attributes: Mapping[str, Any] | None = None,
        new_users: bool = False,
    ) -> Answers:
        data, lookups = self.data, Lookups()
        rules = filters.rules(data.items, lambda: self.facts, lookups, data.users, new_users)
        if histories is not None:
            if any(each is not None for each in (users, history, attributes)):
                raise KgzooError("histories names its own users. Leave out users, history and attributes.")
            asked, added = self._of_histories(histories, new_users, lookups)
        elif history is not None or attributes is not None or new_users:
            asked, added = self._of_history(users, history, new_users, lookups)
        elif users is not None:
            asked, added = self._users(users, lookups), None
        else:
            asked = np.arange(len(data.users)) if rules.candidates is None else np.unique(rules.candidates.keys)
            added = None
        self._note_strangers(rules, asked, users is None and added is None, lookups)
        facts, has_added = user_facts(data, attributes or {}), added is not None and len(added.keys) > 0
        predictor = self.predictor(has_added)
        if len(facts) and not predictor.reads_attributes:
            raise KgzooError("This model reads no attributes of users. PathRanker does, with its default paths.")
        excludes_added = not data.repeats if exclude_known is None else exclude_known
        rules = rules.leaving_out(self.known(exclude_known), added if excludes_added else None)
        knows = predictor.knows(asked) if predictor.serves_everyone else (has_history(data, asked), False)
        reads_items = knows[0] | (np.isin(asked, added.keys) if added is not None else False)
        bases = np.where(reads_items, 0, 2 - (knows[1] | (len(facts) > 0)))
        ids = lookups.ids_at(data.users, asked)

        def blocks() -> Iterator[Columns]:
            for block in in_blocks(len(asked), min(max(1, ROWS_A_BLOCK // k), _MOST_USERS_A_BLOCK), "users"):
                some = asked[block]
                if added is not None and (has_added or len(facts)):
                    own = np.column_stack([np.zeros(len(facts), np.int64), facts])
                    ranked = for_visits(
                        predictor, data, Visits(some, np.column_stack(added.lookup(some)), own), k, rules
                    )
                else:
                    ranked = for_users(predictor, data, some, k, rules)
                columns: Columns = {"user": ids[block][ranked.queries].tolist(), "rank": ranked.ranks}
                columns |= {"item": data.items.ids_at(ranked.answers), "score": ranked.scores}
                if data.items.names is not None:
                    columns["name"] = data.items.labels_at(ranked.answers)
                if predictor.serves_everyone or bases.any():
                    columns["basis"] = _BASES[bases[block][ranked.queries]].tolist()
                yield columns

        return Answers(len(asked), blocks, lookups)

    def _note_strangers(self, rules: Rules, asked: np.ndarray, asks_all: bool, lookups: Lookups) -> None:
        """A rule for a misspelled user would do nothing."""
        for argument, own in (("candidates", rules.candidates), *(("exclude", each) for each in rules.left_out)):
            if own is not None and len(
                strangers := np.setdiff1d(own.keys[own.keys >= NOBODY], () if asks_all else asked)
            ):
                outcome = "Gave the bestsellers to" if np.isin(strangers, asked).all() else "Skipped the rows of"
                lookups.count(self.data.users, list(lookups.ids_at(self.data.users, strangers)), argument, outcome)
        if rules.candidates is not None and (idle := len(np.setdiff1d(asked, rules.candidates.keys))):
            lookups.notes.append(f"No list for {count(idle, 'user')} with no candidate.")

    def _users(self, users: Any, lookups: Lookups) -> np.ndarray:
        names: Any = ids_of(users, self.data.users, "users")
        return lookups.numbered(names, lookups.find(self.data.users, names, "users", "Gave the bestsellers to"))

    def _of_history(self, users: Any, history: Any, is_new: bool, lookups: Lookups) -> tuple[np.ndarray, Known]:
        if users is None:
            asked = lookups.numbered([NEW_USER], np.array([-1]))
        elif is_new:
            raise KgzooError("A new user has no id. Give either users or new_users.")
        elif len(asked := self._users(users, lookups)) != 1:
            raise KgzooError("A history or attributes belong to one user. For several users, give histories.")
        if isinstance(history, Mapping) or is_table(history):
            raise KgzooError("history takes one list of items. For several users, give histories.")
        items = lookups.known(self.data.items, [] if history is None else listed(history), "history", needed=False)
        return asked, _latest_mentions(asked.repeat(len(items)), items)

    def _of_histories(self, histories: Any, are_new: bool, lookups: Lookups) -> tuple[np.ndarray, Known]:
        (names, items), users = by_user(histories, "histories"), self.data.users
        everyone = list(histories) if isinstance(histories, Mapping) else names
        asked, owners = (
            lookups.numbered(each, np.full(len(each), -1) if are_new else users.find(each))
            for each in (everyone, names)
        )
        found = lookups.find(self.data.items, items, "histories", lone=False)
        return asked[np.sort(np.unique(asked, return_index=True)[1])], _latest_mentions(
            owners[found >= 0], found[found >= 0]
        )

    def known(self, exclude_known: bool | None = None) -> Known | None:
        """What the lists leave out. With repeats that is by default only what a user has rejected."""
        if exclude_known is None and self.data.repeats:
            return self._rejected
        return self._known if exclude_known in (None, True) else None

    @cached_property
    def facts(self) -> Facts:
        return Facts.of_items(self.data)

    @cached_property
    def _known(self) -> Known:
        return self._as_known([*self.data.splits, *(self.data.negatives or ())])

    @cached_property
    def _rejected(self) -> Known | None:
        return self.data.negatives and self._as_known(self.data.negatives)

    def _as_known(self, splits: Sequence[np.ndarray]) -> Known:
        rows = np.concatenate(splits)
        return Known(*rows[rows[:, 1] < len(self.data.items)].T)


def _latest_mentions(users: np.ndarray, items: np.ndarray) -> Known:
    """Each user's distinct items in the order of their last mention, since a later one may count more."""
    rows = np.sort(len(items) - 1 - np.unique((users * NOBODY + items)[::-1], return_index=True)[1])
    return Known(users[rows], items[rows])
