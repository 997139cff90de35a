"""Recommendations by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kgzoo.data.known import Known
from kgzoo.errors import KgzooError
from kgzoo.runs.folder import MIXTURES
from kgzoo.runs.frames import frame_of
from kgzoo.runs.ranking import Ranked, best_answers
from kgzoo.runs.scorers import MixtureScorer

if TYPE_CHECKING:
    import pandas as pd

NEW_USER = "new user"
_SCORES_AT_ONCE = 2**22
_FEW_USERS = 8
# NumPy takes as long over these as importing torch and Lightning does.
_SCORES_WORTH_LOADING = 2**23


class Recommendations:
    def __init__(self, run: Any) -> None:
        self.run, self.users, self.items = run, run.data.users, run.data.items

    def table(
        self, users: list | None, k: int, history: list | None, candidates: list | None, exclude_known: bool
    ) -> pd.DataFrame:
        allowed = None if candidates is None else np.unique(self.items.indices(candidates))
        if history is None:
            asked = np.arange(len(self.users)) if users is None else self.users.indices(users)
            ranked = self.for_users(asked, k, allowed, exclude_known)
            who = self.users.ids_at(ranked.queries)
        else:
            if users is not None:
                raise KgzooError("A history describes a new user. Give either users or a history, not both.")
            ranked = self.for_history(np.unique(self.items.indices(history)), k, allowed, exclude_known)
            who = [NEW_USER] * len(ranked.queries)
        columns: dict[str, Any] = {
            "user": who,
            "rank": ranked.ranks,
            "item": self.items.ids_at(ranked.answers),
            "score": ranked.scores,
        }
        if self.items.names is not None:
            columns["name"] = self.items.labels_at(ranked.answers)
        return frame_of(columns)

    def for_users(self, users: np.ndarray, k: int, allowed: np.ndarray | None, exclude_known: bool) -> Ranked:
        step, parts = max(16, _SCORES_AT_ONCE // len(self.items)), []
        score = self._scorer(len(users))
        for start in range(0, max(1, len(users)), step):
            chunk = users[start : start + step]
            scores = score(chunk)
            scores[~self.run.data.has_history[chunk]] = self.run.data.popularity
            ranked = best_answers(scores, k, self._known.lookup(chunk) if exclude_known else None, allowed)
            parts.append(ranked._replace(queries=chunk[ranked.queries]))
        return parts[0] if len(parts) == 1 else Ranked(*map(np.concatenate, zip(*parts, strict=True)))

    def for_history(self, items: np.ndarray, k: int, allowed: np.ndarray | None, exclude_known: bool) -> Ranked:
        if not len(items):
            return best_answers(self.run.data.popularity[None].copy(), k, None, allowed)
        model = self.run.model
        scores = model.score_history(model.tensor(items)).detach().cpu().numpy()[None]
        return best_answers(scores, k, (np.zeros_like(items), items) if exclude_known else None, allowed)

    def _scorer(self, count: int) -> Callable[[np.ndarray], np.ndarray]:
        """The quickest way to score all items for that many users."""
        run = self.run
        if not count:
            return lambda _: np.zeros((0, len(self.items)), np.float32)
        if run.vectors is not None:
            return lambda users: run.vectors["users"].take(users, 0) @ run.vectors["items"].T
        few = count <= _FEW_USERS or (run.few_queries and count * len(self.items) <= _SCORES_WORTH_LOADING)
        if few and self._mixtures is not None:
            return self._mixtures.score_items
        return lambda users: run.model.score_items(run.model.tensor(users)).numpy(force=True)

    @cached_property
    def _mixtures(self) -> MixtureScorer | None:
        arrays = self.run.folder.arrays(MIXTURES)
        return arrays and MixtureScorer(arrays)

    @cached_property
    def _known(self) -> Known:
        rows = np.concatenate([*self.run.data.splits, *(self.run.data.negatives or ())])
        return Known(*rows[rows[:, 1] < len(self.items)].T)
