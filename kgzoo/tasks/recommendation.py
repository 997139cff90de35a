"""The base of all recommenders: what they score, and how that is evaluated."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from kgzoo.data.dataset import InteractionData
from kgzoo.data.known import Known
from kgzoo.errors import KgzooError, unknown_name
from kgzoo.metrics import clicks
from kgzoo.metrics.finite import require_finite
from kgzoo.metrics.top_k import top_k_metrics
from kgzoo.ops import best, top_k
from kgzoo.tasks.base import HeldOut, Task
from kgzoo.tasks.sampling import NegativeSampler

_SCORES_AT_ONCE = 2**22
_QUICK_USERS = 4096
_ACTIVITY_GROUPS = 4
_T = TypeVar("_T")


class Recommender(Task):
    """Ranks all items for each user, and predicts clicks. A subclass gives `score_items`.

    Args:
        cutoffs: The list lengths k to report.
        monitor: The validation figure that picks the best weights, such as `auc`. By default NDCG at the last cut-off.
        click_threshold: The probability from which F1 counts a click. By default the best one on validation data.
        kgat_ndcg: Also report the NDCG of KGAT's authors, as `kgat_ndcg@k`.
    """

    kind = "recommendation"
    data: InteractionData

    def __init__(
        self,
        cutoffs: Sequence[int] = (20,),
        monitor: str | None = None,
        click_threshold: float | None = None,
        kgat_ndcg: bool = False,
    ) -> None:
        super().__init__()
        if not cutoffs or min(cutoffs) < 1:
            raise KgzooError(f"cutoffs must be list lengths of at least 1, not {list(cutoffs)}.")
        if click_threshold is not None and not 0 < click_threshold < 1:
            raise KgzooError(f"click_threshold is a probability between 0 and 1, not {click_threshold}.")
        self.cutoffs, self.click_threshold, self.kgat_ndcg = list(cutoffs), click_threshold, kgat_ndcg
        self.monitor = monitor or f"ndcg@{cutoffs[-1]}"
        self.f1_threshold: float | None = None
        """The score that validation chose for an earlier model, where this one has learned from those rows."""
        self._kept_for_data: tuple[Any, dict[tuple[str, str], Any]] = None, {}
        offered = [*self._list_metrics(np.zeros((0, 1), bool), np.zeros(0, int)), "auc", "f1"]
        if self.monitor not in offered:
            raise unknown_name("figure to monitor", self.monitor, offered)

    def score_items(self, users: Tensor) -> Tensor:
        """A new [users, items] tensor of scores."""
        raise NotImplementedError

    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """The score of each (user, item) pair. Models that can do without scoring all items override this."""
        distinct, place = users.unique(return_inverse=True)
        scores = torch.empty(len(users), device=users.device)
        for start in range(0, len(distinct), self.users_at_once):
            inside = (place >= start) & (place < start + self.users_at_once)
            block = self.score_items(distinct[start : start + self.users_at_once])
            scores[inside] = block[place[inside] - start, items[inside]].float()
        return scores

    def score_history(self, items: Tensor) -> Tensor:
        """The [items] scores for a new user who has interacted with `items`."""
        raise KgzooError(f"{type(self).__name__} cannot serve a user it was not trained on. KGAT, KGCN and EASE can.")

    @property
    def users_at_once(self) -> int:
        return max(16, _SCORES_AT_ONCE // len(self.data.items))

    @property
    def users_a_tile(self) -> int:
        return self.users_at_once

    def score_tiles(self, users: Tensor) -> Iterator[Tensor]:
        """`score_items` of up to `users_a_tile` users, in ranges of items. Narrow ones stay in a CPU's cache."""
        yield self.score_items(users)

    @torch.no_grad()
    def evaluate(self, split: HeldOut, quick: bool = False) -> dict[str, float]:
        if quick and self.monitor in ("auc", "f1"):
            figures = self._click_figures(split)
            if not figures:
                raise KgzooError(f"The validation rows have no negatives, so {self.monitor} cannot be monitored.")
            return {self.monitor: figures[self.monitor]}
        rows = getattr(self.data.splits, split)
        users, relevant = np.unique(rows[:, 0], return_counts=True)
        if quick:
            sample = np.sort(np.random.default_rng(0).permutation(len(users))[:_QUICK_USERS])
            metrics = self._list_metrics(self._hits(split, users[sample]), relevant[sample])
            return {self.monitor: float(metrics[self.monitor].mean())}
        hits = self.kept[f"{split} hits"] = self._hits(split, users)
        figures = {name: float(values.mean()) for name, values in self._list_metrics(hits, relevant).items()}
        seen = self._is_seen(rows)
        if not seen.all() and seen.any():
            kept, relevant = np.unique(rows[seen, 0], return_counts=True)
            metrics = self._list_metrics(hits[np.searchsorted(users, kept)], relevant)
            figures |= {f"seen_{name}": float(values.mean()) for name, values in metrics.items()}
        counts = {
            "users": len(users),
            "users_left_out": len(self.data.users) - int((users < len(self.data.users)).sum()),
            "new_users": int((~self._has_history(users)).sum()),
            "unseen_rows": int((~seen).sum()),
        }
        return figures | self._click_figures(split) | counts

    @torch.no_grad()
    def breakdown(self, split: HeldOut) -> list[dict[str, Any]]:
        """Figures by how many training interactions a user has."""
        users, relevant = np.unique(getattr(self.data.splits, split)[:, 0], return_counts=True)
        metrics = self._list_metrics(self.keep(f"{split} hits", lambda: self._hits(split, users)), relevant)
        activity = np.bincount(self.data.splits.train[:, 0], minlength=users.max() + 1)[users]
        limits = np.unique(np.quantile(activity, np.arange(1, _ACTIVITY_GROUPS + 1) / _ACTIVITY_GROUPS, method="lower"))
        group = np.searchsorted(limits, activity)
        return [
            {"group": f"{activity[inside].min()} to {limit} interactions", "count": int(inside.sum())}
            | {name: float(values[inside].mean()) for name, values in metrics.items()}
            for inside, limit in ((group == index, limit) for index, limit in enumerate(limits))
        ]

    def _list_metrics(self, hits: np.ndarray, relevant: np.ndarray) -> dict[str, np.ndarray]:
        by_cutoff = (top_k_metrics(hits, relevant, k, self.kgat_ndcg) for k in self.cutoffs)
        return {name: values for metrics in by_cutoff for name, values in metrics.items()}

    def _is_seen(self, rows: np.ndarray) -> np.ndarray:
        return (rows[:, 0] < len(self.data.users)) & (rows[:, 1] < len(self.data.items))

    def _rows_of(self, splits: Sequence[str]) -> np.ndarray:
        rows = np.concatenate([getattr(self.data.splits, split) for split in splits])
        return rows.compress(self._is_seen(rows), 0)

    def _has_history(self, users: np.ndarray) -> np.ndarray:
        return np.append(self.data.has_history, False)[users.clip(max=len(self.data.users))]

    def _hits(self, split: HeldOut, users: np.ndarray) -> np.ndarray:
        """For each user and rank of the list that they would be served, whether the item is in `split`."""
        num_items = len(self.data.items)
        length = min(max(self.cutoffs), num_items)
        masked, wanted = self._once(self._answers, split)
        trained = self._has_history(users)
        fused = best.suits_kernel(self.device, len(users) * num_items, length)
        step = self.users_a_tile if fused else self.users_at_once

        def best_items(share: np.ndarray) -> np.ndarray:
            chunks = (share[start : start + step] for start in range(0, len(share), step))
            lists = (self._best_items(self.tensor(chunk), masked.lookup(chunk), length, fused) for chunk in chunks)
            return np.concatenate([np.zeros((0, length), np.int64), *lists])

        items = np.empty((len(users), length), np.int64)
        items[trained] = self.map_shared(best_items, users[trained])
        if not trained.all():
            items[~trained] = self._lists_for_new_users(users[~trained], masked, length)
        pairs = users[:, None] * num_items + items
        return (wanted[np.searchsorted(wanted, pairs)] == pairs) & (items >= 0)

    def _lists_for_new_users(self, users: np.ndarray, earlier: Known, length: int) -> np.ndarray:
        """From their rows in earlier splits, where they have some and the model can. Else the most popular items."""
        popularity = self.tensor(self.data.popularity)
        lists = np.tile(top_k(popularity[None], length)[1].cpu().numpy(), (len(users), 1))
        rows, items = earlier.lookup(users)
        owners, starts = np.unique(rows, return_index=True)
        for row, history in zip(owners, map(self.tensor, np.split(items, starts)[1:]), strict=True):
            scores = popularity
            with suppress(KgzooError):
                scores = self.score_history(history)
            require_finite(scores)
            lists[row] = top_k(scores.index_fill(0, history, -torch.inf)[None], length)[1].cpu().numpy()
        return lists

    def _best_items(self, users: Tensor, masked: tuple[np.ndarray, np.ndarray], length: int, fused: bool) -> np.ndarray:
        if fused:
            items, faults = best.best_columns(self.score_tiles(users), len(users), masked, length)
            require_finite(faults)
            return items
        scores = self.score_items(users)
        require_finite(scores)
        scores[tuple(map(self.tensor, masked))] = -torch.inf
        return top_k(scores, length)[1].cpu().numpy()

    def _answers(self, split: HeldOut) -> tuple[Known, np.ndarray]:
        """The items to mask, and the split's pairs as rising numbers with an end mark."""
        splits, num_items = self.data.splits, len(self.data.items)
        earlier, own = np.concatenate(splits[: 1 if split == "valid" else 2]), getattr(splits, split)
        masked = Known(*earlier.compress(earlier[:, 1] < num_items, 0).T)
        users, items = own.compress(own[:, 1] < num_items, 0).T
        return masked, np.append(np.sort(users * num_items + items), np.iinfo(np.int64).max)

    def _once(self, compute: Callable[[HeldOut], _T], split: HeldOut) -> _T:
        """`compute(split)`, kept until the data changes."""
        data, kept = self._kept_for_data
        if data is not self.data:
            _, kept = self._kept_for_data = self.data, {}
        if (key := (compute.__name__, split)) not in kept:
            kept[key] = compute(split)
        return kept[key]

    @torch.no_grad()
    def chosen_f1_threshold(self) -> float:
        """The score from which a row counts as a click."""
        if self.click_threshold is not None:
            return float(np.log(self.click_threshold / (1 - self.click_threshold)))
        if len(self.data.splits.valid):
            return _best_threshold(*self._click_scores("valid"))
        return self.f1_threshold or 0.0

    def _click_figures(self, split: HeldOut) -> dict[str, float]:
        scores, labels = self._click_scores(split)
        if labels.all():
            return {}
        chooses = split == "valid" and self.click_threshold is None
        threshold = _best_threshold(scores, labels) if chooses else self.chosen_f1_threshold()
        figures = {"auc": clicks.auc(scores, labels), "f1": clicks.f1(scores, labels, threshold)}
        seen = np.isfinite(scores)
        scores, labels = scores[seen], labels[seen]
        if not seen.all() and labels.any() and not labels.all():
            figures |= {"seen_auc": clicks.auc(scores, labels), "seen_f1": clicks.f1(scores, labels, threshold)}
        return figures

    def _click_scores(self, split: HeldOut) -> tuple[np.ndarray, np.ndarray]:
        """Scores and labels of the positives and negatives. A row with an unseen id counts as wrong."""
        positives = getattr(self.data.splits, split)
        rows = np.concatenate([positives, self._once(self._click_negatives, split)])
        labels, seen = np.arange(len(rows)) < len(positives), self._is_seen(rows)
        scores = np.where(labels, -np.inf, np.inf)
        scores[seen] = self.map_shared(
            lambda pairs: self.score_pairs(*self.tensor(pairs).T).cpu().numpy(), rows.compress(seen, 0)
        )
        require_finite(scores[seen])
        return scores, labels

    def _click_negatives(self, split: HeldOut) -> np.ndarray:
        """The split's rows labelled 0, or else one fixed draw a positive among the items the user never chose."""
        if self.data.negatives is not None and len(getattr(self.data.negatives, split)):
            return getattr(self.data.negatives, split)
        known = torch.from_numpy(self._rows_of(["train", "valid", split]))
        sampler = NegativeSampler(known[:, 0], known[:, 1], len(self.data.users), len(self.data.items))
        users = torch.from_numpy(self._rows_of([split]))[:, 0]
        items, possible = sampler(users, torch.Generator().manual_seed(0))
        return torch.stack([users, items], 1)[possible].numpy()


def _best_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    """Chosen among real scores. One below them all would call the rows that have none."""
    seen = np.isfinite(scores)
    return clicks.best_f1_threshold(scores[seen], labels[seen]) if seen.any() else 0.0
