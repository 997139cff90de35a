"""How link predictors are evaluated."""

from typing import Any

import numpy as np
import torch

from kgzoo.data.dataset import TripleData
from kgzoo.data.known import Known
from kgzoo.evaluation.base import ALONE, Evaluation, HeldOut, Processes
from kgzoo.evaluation.ranks import filtered_ranks, rank_metrics
from kgzoo.ops.chunks import chunk_size
from kgzoo.predictors.base import PARTS, Part, TriplePredictor
from kgzoo.predictors.counts import FrequencyPredictor

_SAMPLE = 2048
_ENDS: tuple[Part, Part] = ("head", "tail")


class LinkEvaluator:
    """Ranks all entities for a missing head or tail, and all relations for a missing relation.

    Validation ranks are filtered by the training and validation triples, and test ranks by all three splits.
    """

    def __init__(self, data: TripleData) -> None:
        self.data = data

    def baseline(self) -> tuple[str, TriplePredictor, "LinkEvaluator"]:
        data = self.data
        return "Frequency", FrequencyPredictor(data.splits.train, len(data.entities), len(data.relations)), self

    def monitored(self, predictor: TriplePredictor, processes: Processes = ALONE) -> float:
        triples = self.data.splits.valid
        sample = triples[np.random.default_rng(0).permutation(len(triples))[:_SAMPLE]]
        ranks = np.concatenate([self.ranks(predictor, "valid", part, sample, processes) for part in _ENDS])
        return rank_metrics(ranks, len(self.data.entities))["mrr"]

    def evaluate(self, predictor: TriplePredictor, split: HeldOut, processes: Processes = ALONE) -> Evaluation:
        triples = getattr(self.data.splits, split)
        parts: tuple[Part, ...] = (*_ENDS, "relation")
        ranks = {part: self.ranks(predictor, split, part, triples, processes) for part in parts}
        seen = self._is_seen(triples)
        figures = self._figures(ranks, np.ones_like(seen))
        if seen.any() and not seen.all():
            figures |= {f"seen_{name}": value for name, value in self._figures(ranks, seen).items()}
        figures |= {"triples": len(triples), "unseen_rows": int((~seen).sum())}
        return Evaluation(figures, lambda: self._by_relation(ranks, triples))

    def ranks(
        self, predictor: TriplePredictor, split: HeldOut, part: Part, triples: np.ndarray, processes: Processes = ALONE
    ) -> np.ndarray:
        """The rank of each triple's `part`, filtered as for `split`. It is infinite for a triple with an unseen id."""
        answer, stride = PARTS.index(part), max(len(self.data.entities), len(self.data.relations))
        first, second = (column for column in range(3) if column != answer)
        true = np.concatenate(self.data.splits[: 2 if split == "valid" else 3])
        true = true[self._is_seen(true)]
        known = Known(true[:, first] * stride + true[:, second], true[:, answer])
        # ConvKB's kernel gives each thread 64 queries.
        at_once = max(1, chunk_size(stride, torch.device(predictor.device)) // 64) * 64

        def rank(queries: np.ndarray) -> np.ndarray:
            found = [np.zeros(0)]
            for start in range(0, len(queries), at_once):
                keys, answers = queries[start : start + at_once].T
                distinct, repeated = np.unique(keys, return_inverse=True)
                scores = torch.as_tensor(predictor.score(part, *np.divmod(distinct, stride)))[repeated]
                answers, rows, columns = (torch.tensor(a, device=scores.device) for a in (answers, *known.lookup(keys)))
                found.append(filtered_ranks(scores, answers, (rows, columns)).cpu().numpy())
            return np.concatenate(found)

        queries = np.stack([triples[:, first] * stride + triples[:, second], triples[:, answer]], 1)
        # In order, so that triples which share a query share its scores.
        order = np.flatnonzero(self._is_seen(triples))
        order = order[np.argsort(queries[order, 0], kind="stable")]
        ranks = np.full(len(triples), np.inf)
        ranks[order] = processes.map(rank, queries[order])
        return ranks

    def _by_relation(self, ranks: dict[Part, np.ndarray], triples: np.ndarray) -> list[dict[str, Any]]:
        """The most frequent relation comes first."""
        known = len(self.data.relations)
        relations = np.minimum(triples[:, 1], known)
        names, counts = [*self.data.relations.labels_at(np.arange(known)), "(not in training)"], np.bincount(relations)
        return [
            {"group": names[relation], "count": int(counts[relation])} | self._figures(ranks, relations == relation)
            for relation in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        ]

    def _figures(self, ranks: dict[Part, np.ndarray], rows: np.ndarray) -> dict[str, float]:
        entities = len(self.data.entities)
        figures = rank_metrics(np.concatenate([ranks[part][rows] for part in _ENDS]), entities)
        for part, values in ranks.items():
            metrics = rank_metrics(values[rows], len(self.data.relations) if part == "relation" else entities)
            figures |= {f"{part}_{name}": value for name, value in metrics.items()}
        return figures

    def _is_seen(self, triples: np.ndarray) -> np.ndarray:
        return (triples[:, ::2].max(1) < len(self.data.entities)) & (triples[:, 1] < len(self.data.relations))
