"""What an answer may be: the candidates, less those excluded, that meet the conditions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kgzoo.data.known import Known
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.predictors.ranking import NO_CELLS, Cells
from kgzoo.queries.conditions import Facts, Where
from kgzoo.queries.inputs import ByUser, ids_of
from kgzoo.queries.lookups import Lookups


class Rules(NamedTuple):
    """
    Attributes:
        left_out: Answers by user.
        allowed: The rising answers that anybody may get. By default all.
        candidates: The only answers that each user may get.
    """

    left_out: Sequence[Known] = ()
    allowed: np.ndarray | None = None
    candidates: Known | None = None

    def leaving_out(self, *known: Known | None) -> Rules:
        return self._replace(left_out=[*self.left_out, *filter(None, known)])

    def masked(self, users: np.ndarray) -> Cells:
        found = [each.lookup(users) for each in self.left_out]
        if len(found) < 2:
            return found[0] if found else NO_CELLS
        rows, columns = map(np.concatenate, zip(*found, strict=True))
        return rows[order := rows.argsort(kind="stable")], columns[order]


@dataclass(frozen=True)
class Filters:
    """The rules as a caller gives them."""

    candidates: Any = None
    exclude: Any = None
    where: Where | None = None

    @property
    def are_given(self) -> bool:
        return self.candidates is not None or self.exclude is not None or self.where is not None

    def rules(
        self,
        answers: Vocabulary,
        facts: Callable[[], Facts],
        lookups: Lookups,
        users: Vocabulary | None = None,
        are_new: bool = False,
    ) -> Rules:
        """With `users`, the candidates and the excluded answers may differ from user to user, who may all be new."""
        if not self.are_given:
            return Rules()
        is_allowed = np.ones(len(answers), bool) if self.where is None else facts().meeting(self.where)
        own: dict[str, Known] = {}
        for argument, given in (("candidates", self.candidates), ("exclude", self.exclude)):
            if given is None:
                continue
            if isinstance(ids := ids_of(given, answers, argument, users), ByUser):
                assert users is not None
                found, owners = lookups.find(answers, ids.items, argument, lone=False), users.find(ids.users)
                owners = np.full_like(owners, -1) if are_new else owners
                own[argument] = Known(lookups.numbered(ids.users, owners)[found >= 0], found[found >= 0])
                continue
            is_listed = np.zeros(len(answers), bool)
            if argument == "candidates":
                is_listed[lookups.known(answers, ids, argument)] = True
            else:  # A list of what is out of stock may well hold just one product, and a new one.
                found = lookups.find(answers, ids, argument, lone=isinstance(given, str | int))
                is_listed[found[found >= 0]] = True
            is_allowed &= is_listed if argument == "candidates" else ~is_listed
        allowed = None if is_allowed.all() else np.flatnonzero(is_allowed)
        return Rules([own["exclude"]] if "exclude" in own else [], allowed, own.get("candidates"))


NO_FILTERS = Filters()
