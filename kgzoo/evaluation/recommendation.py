"""How recommenders are evaluated: on the lists that they would serve, and as predictors of clicks."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from kgzoo.data.dataset import InteractionData
from kgzoo.data.known import Known
from kgzoo.errors import KgzooError, unknown_name
from kgzoo.evaluation import clicks
from kgzoo.evaluation.base import ALONE, Evaluation, HeldOut, Processes
from kgzoo.evaluation.lists import half_interval, top_k_metrics
from kgzoo.nn.sampling import NegativeSampler
from kgzoo.predictors.base import ItemPredictor, Visits
from kgzoo.predictors.calibration import Calibration
from kgzoo.predictors.ranking import require_finite
from kgzoo.queries.lists import for_users, for_visits, has_history
from kgzoo.queries.rules import Rules

_SAMPLE, _MOST_CLICKS = 4096, 500_000
_ACTIVITY_GROUPS = 4


@dataclass(frozen=True)
class EvaluationSettings:
    """Which figures a recommender gets.

    Args:
        cutoffs: The list lengths k to report.
        monitor: The validation figure that picks the best weights, such as `auc`. By default NDCG at the last cut-off.
        click_threshold: The probability from which F1 counts a click. By default the best one on validation data.
        kgat_ndcg: Also report the NDCG of KGAT's authors, as `kgat_ndcg@k`.
    """

    cutoffs: Sequence[int] = (20,)
    monitor: str | None = None
    click_threshold: float | None = None
    kgat_ndcg: bool = False

    def __post_init__(self) -> None:
        if not self.cutoffs or min(self.cutoffs) < 1:
            raise KgzooError(f"cutoffs must be list lengths of at least 1, not {list(self.cutoffs)}.")
        if self.click_threshold is not None and not 0 < self.click_threshold < 1:
            raise KgzooError(f"click_threshold is a probability between 0 and 1, not {self.click_threshold}.")
        offered = [*self.list_metrics(np.zeros((0, 1), bool), np.zeros(0, int)), "auc", "f1"]
        if self.monitored not in offered:
            raise unknown_name("figure to monitor", self.monitored, offered)

    @property
    def monitored(self) -> str:
        return self.monitor or f"ndcg@{self.cutoffs[-1]}"

    def list_metrics(self, hits: np.ndarray, relevant: np.ndarray) -> dict[str, np.ndarray]:
        by_cutoff = (top_k_metrics(hits, relevant, k, self.kgat_ndcg) for k in self.cutoffs)
        return {name: values for metrics in by_cutoff for name, values in metrics.items()}


class RecommendationEvaluator:
    """Ranks all items for each user, without those of the earlier splits unless the data has repeats.

    Attributes:
        f1_threshold: For data without validation rows, the score from which a row counts as a click.
    """

    def __init__(self, data: InteractionData, settings: EvaluationSettings) -> None:
        self.data, self.settings, self.f1_threshold = data, settings, 0.0
        self._answers: dict[HeldOut, tuple[Known, np.ndarray]] = {}
        self._negatives: dict[HeldOut, np.ndarray] = {}
        self._validated: tuple[weakref.ref, tuple[np.ndarray, ...]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_validated": None}

    def monitored(self, predictor: ItemPredictor, processes: Processes = ALONE, split: HeldOut = "valid") -> float:
        name = self.settings.monitored
        if name in ("auc", "f1"):
            if not (figures := self._click_figures(predictor, split, processes)):
                raise KgzooError(f"The validation rows have no negatives, so {name} cannot be monitored.")
            return figures[name]
        users, relevant = np.unique(getattr(self.data.splits, split)[:, 0], return_counts=True)
        sample = np.sort(np.random.default_rng(0).permutation(len(users))[:_SAMPLE])
        hits = self._lists(predictor, split, users[sample], processes)[1]
        return float(self.settings.list_metrics(hits, relevant[sample])[name].mean())

    def evaluate(self, predictor: ItemPredictor, split: HeldOut, processes: Processes = ALONE) -> Evaluation:
        rows, data = getattr(self.data.splits, split), self.data
        users, relevant = np.unique(rows[:, 0], return_counts=True)
        (items, hits), seen = self._lists(predictor, split, users, processes), self._is_seen(rows)
        by_user, is_new = self.settings.list_metrics(hits, relevant), ~has_history(data, rows[:, 0])
        figures = {name: float(values.mean()) for name, values in by_user.items()}
        figures |= {f"ci95_{name}": half_interval(values) for name, values in by_user.items()}
        for k in self.settings.cutoffs:
            listed = np.bincount(items[:, :k].ravel() + 1)[1:]
            figures[f"coverage@{k}"] = int(np.count_nonzero(listed)) / len(data.items)
        # An item past the vocabulary can be in no list, so it is not among the new ones.
        is_unchosen = np.append(data.popularity == 0, False)
        for_new_items = is_unchosen[rows[:, 1].clip(max=len(data.items))]
        for prefix, among, found in (
            ("seen", seen & ~seen.all(), hits),
            ("known_user", ~is_new & is_new.any(), hits),
            ("new_user", is_new, hits),
            ("new_item", for_new_items, hits & is_unchosen[items]),
        ):
            if among.any():
                kept, relevant = np.unique(rows[among, 0], return_counts=True)
                metrics = self.settings.list_metrics(found[np.searchsorted(users, kept)], relevant)
                figures |= {f"{prefix}_{name}": float(values.mean()) for name, values in metrics.items()}
        figures |= self._click_figures(predictor, split, processes) | {
            "users": len(users),
            "users_left_out": len(data.users) - int((users < len(data.users)).sum()),
            "new_users": int((~has_history(data, users)).sum()),
            "new_item_rows": int(for_new_items.sum()),
            "unseen_rows": int((~seen).sum()),
        }
        main = next(name for name in (self.settings.monitored, f"ndcg@{self.settings.cutoffs[-1]}") if name in by_user)
        return Evaluation(
            figures, lambda: self._by_activity(by_user, users), {main: by_user[main]} | by_user, users[:, None]
        )

    def calibration(self, predictor: ItemPredictor, processes: Processes = ALONE) -> Calibration | None:
        rows, labels = self._click_rows("valid")
        is_scored = self._is_seen(rows) & (has_history(self.data, rows[:, 0]) | predictor.serves_everyone)
        sample = np.random.default_rng(0).permutation(np.flatnonzero(is_scored))[:_SAMPLE]
        return Calibration.fit(_pair_scores(predictor, rows[sample], processes), labels[sample])

    def chosen_f1_threshold(self, predictor: ItemPredictor, processes: Processes = ALONE) -> float:
        """The score from which a row counts as a click."""
        if (probability := self.settings.click_threshold) is not None:
            return float(np.log(probability / (1 - probability)))
        if not len(self.data.splits.valid):
            return self.f1_threshold
        scores, labels = self._click_scores(predictor, "valid", processes)
        seen = np.isfinite(scores)  # A threshold below all real scores would call the rows that have none.
        return clicks.best_f1_threshold(scores[seen], labels[seen]) if seen.any() else 0.0

    def _by_activity(self, by_user: dict[str, np.ndarray], users: np.ndarray) -> list[dict[str, Any]]:
        """Figures by how many training interactions a user has."""
        activity = np.bincount(self.data.splits.train[:, 0], minlength=users.max() + 1)[users]
        limits = np.unique(np.quantile(activity, np.arange(1, _ACTIVITY_GROUPS + 1) / _ACTIVITY_GROUPS, method="lower"))
        group = np.searchsorted(limits, activity)
        return [
            {"group": f"{activity[inside].min()} to {limit} interactions", "count": int(inside.sum())}
            | {name: float(values[inside].mean()) for name, values in by_user.items()}
            for inside, limit in ((group == index, limit) for index, limit in enumerate(limits))
        ]

    def _is_seen(self, rows: np.ndarray) -> np.ndarray:
        return (rows[:, 0] < len(self.data.users)) & (rows[:, 1] < len(self.data.items))

    def _lists(
        self, predictor: ItemPredictor, split: HeldOut, users: np.ndarray, processes: Processes
    ) -> tuple[np.ndarray, np.ndarray]:
        """The items that each user would be served, padded with -1, and whether each is in `split`."""
        k, (earlier, wanted) = min(max(self.settings.cutoffs), len(self.data.items)), self._answers_of(split)
        rules = Rules([] if self.data.repeats else [earlier])

        def lists(users: np.ndarray) -> np.ndarray:
            ranked, items = for_users(predictor, self.data, users, k, rules), np.full((len(users), k), -1)
            items[ranked.queries, ranked.ranks - 1] = ranked.answers
            return items

        # A new user who has rows in an earlier split gets a list for that history.
        by_history = ~has_history(self.data, users) & np.isin(users, earlier.keys) & predictor.takes_histories
        items = np.full((len(users), k), -1)
        items[~by_history] = processes.map(lists, users[~by_history])
        if len(rows := np.flatnonzero(by_history)):
            visits = Visits(users[rows], np.unique(np.column_stack(earlier.lookup(users[rows])), axis=0))
            ranked = for_visits(predictor, self.data, visits, k, rules)
            items[rows[ranked.queries], ranked.ranks - 1] = ranked.answers
        pairs = users[:, None] * len(self.data.items) + items
        return items, (wanted[np.searchsorted(wanted, pairs)] == pairs) & (items >= 0)

    def _answers_of(self, split: HeldOut) -> tuple[Known, np.ndarray]:
        """The items to mask, and the split's pairs as rising numbers with an end mark."""
        if split not in self._answers:
            splits, num_items = self.data.splits, len(self.data.items)
            earlier, own = np.concatenate(splits[: 1 if split == "valid" else 2]), getattr(splits, split)
            users, items = own.compress(own[:, 1] < num_items, 0).T
            wanted = np.append(np.sort(users * num_items + items), np.iinfo(np.int64).max)
            self._answers[split] = Known(*earlier.compress(earlier[:, 1] < num_items, 0).T), wanted
        return self._answers[split]

    def _click_figures(self, predictor: ItemPredictor, split: HeldOut, processes: Processes) -> dict[str, float]:
        scores, labels = self._click_scores(predictor, split, processes)
        if labels.all():
            return {}
        threshold, seen = self.chosen_f1_threshold(predictor, processes), np.isfinite(scores)
        figures = {"auc": clicks.auc(scores, labels), "f1": clicks.f1(scores, labels, threshold)}
        scores, labels = scores[seen], labels[seen]
        if not seen.all() and labels.any() and not labels.all():
            figures |= {"seen_auc": clicks.auc(scores, labels), "seen_f1": clicks.f1(scores, labels, threshold)}
        return figures

    def _click_scores(self, predictor: ItemPredictor, split: HeldOut, processes: Processes) -> tuple[np.ndarray, ...]:
        """Scores and labels of the positives and negatives. A row with an unseen id counts as wrong."""
        if split == "valid" and self._validated is not None and self._validated[0]() is predictor:
            return self._validated[1]
        rows, labels = self._click_rows(split)
        seen = self._is_seen(rows)
        scores = np.where(labels, -np.inf, np.inf)
        scores[seen] = _pair_scores(predictor, rows.compress(seen, 0), processes)
        require_finite(scores[seen])
        if split == "valid":  # They are wanted again for each threshold.
            self._validated = weakref.ref(predictor), (scores, labels)
        return scores, labels

    def _click_rows(self, split: HeldOut) -> tuple[np.ndarray, np.ndarray]:
        """The rows and their labels. Of a very large split, those of a fixed sample of the users."""
        if split not in self._negatives:
            self._negatives[split] = self._click_negatives(split)
        rows = np.concatenate([getattr(self.data.splits, split), self._negatives[split]])
        labels = np.arange(len(rows)) < len(rows) - len(self._negatives[split])
        is_drawn = np.random.default_rng(0).random(rows[:, 0].max(initial=0) + 1) * len(rows) < _MOST_CLICKS
        return rows[is_drawn[rows[:, 0]]], labels[is_drawn[rows[:, 0]]]

    def _click_negatives(self, split: HeldOut) -> np.ndarray:
        """The split's rows labelled 0, or else one fixed draw a positive among the items the user never chose."""
        if self.data.negatives is not None and len(getattr(self.data.negatives, split)):
            return getattr(self.data.negatives, split)
        splits = (getattr(self.data.splits, name) for name in ("train", "valid", split))
        seen = [torch.from_numpy(rows.compress(self._is_seen(rows), 0)) for rows in splits]
        known, users = torch.cat(seen), seen[-1][:, 0]
        sampler = NegativeSampler(known[:, 0], known[:, 1], len(self.data.users), len(self.data.items))
        items, possible = sampler(users, torch.Generator().manual_seed(0))
        return torch.stack([users, items], 1)[possible].numpy()


def _pair_scores(predictor: ItemPredictor, pairs: np.ndarray, processes: Processes) -> np.ndarray:
    """In the order of the users, so that no two processes work on the same one."""
    order, scores = pairs[:, 0].argsort(kind="stable"), np.empty(len(pairs), np.float32)
    scores[order] = processes.map(lambda own: predictor.score_pairs(*own.T.copy()), pairs[order])
    return scores
