"""How link predictors are evaluated."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from kgzoo.data.dataset import TripleData
from kgzoo.data.entity_types import TypeRules
from kgzoo.data.indexing.numbering import rows_in
from kgzoo.data.known import Known
from kgzoo.data.row_blocks import rows_with
from kgzoo.evaluation.base import ALONE, Evaluation, HeldOut, Processes
from kgzoo.evaluation.clicks import auc, average_precision
from kgzoo.evaluation.ranks import HITS_AT, SparseRanks, filtered_ranks, rank_metrics
from kgzoo.ops.chunks import chunk_size
from kgzoo.predictors.base import (
    MANY_ENTITIES,
    PARTS,
    SIDES,
    Array,
    Part,
    RelationScores,
    Side,
    TriplePredictor,
    to_numpy,
)
from kgzoo.predictors.calibration import Calibration

_SAMPLE, _CALIBRATING, _DRAWS = 2048, 1024, 32
_SPARSE_QUERIES = 256


class LinkEvaluator:
    """Ranks the entities for a missing head or tail, and the relations for a missing relation.

    Validation ranks are filtered by the training and validation triples, and test ranks by all three splits.
    Only the data's target relations are asked about, and only candidates of a fitting type are ranked.
    """

    def __init__(self, data: TripleData) -> None:
        self.data, self.rules = data, TypeRules.of(data)
        self._stride = max(len(data.entities), len(data.relations))

    def sample(self, size: int = _SAMPLE) -> np.ndarray:
        """Validation triples to make a choice on, the same ones each time."""
        triples = self.data.of_targets(self.data.splits.valid)
        return triples[np.random.default_rng(0).permutation(len(triples))[:size]]

    def monitored(self, predictor: TriplePredictor, processes: Processes = ALONE) -> float:
        return self.entity_figures(predictor, "valid", self.sample(), processes)["mrr"]

    def entity_figures(
        self, predictor: TriplePredictor, split: HeldOut, triples: np.ndarray, processes: Processes = ALONE
    ) -> dict[str, float]:
        """The figures over the heads and the tails of these triples."""
        ranks = np.concatenate([self.ranks(predictor, split, part, triples, processes) for part in SIDES])
        return rank_metrics(ranks, len(self.data.entities))

    def evaluate(self, predictor: TriplePredictor, split: HeldOut, processes: Processes = ALONE) -> Evaluation:
        triples = self.data.of_targets(getattr(self.data.splits, split))
        parts: tuple[Part, ...] = (*SIDES, "relation")
        ranks = {part: self.ranks(predictor, split, part, triples, processes) for part in parts}
        seen = self._is_seen(triples)
        figures = self._figures(ranks, np.ones_like(seen))
        if seen.any() and not seen.all():
            figures |= {f"seen_{name}": value for name, value in self._figures(ranks, seen).items()}
        labelled = self._labelled(predictor, split, triples, processes)
        figures |= _classification(*labelled[1:]) | {"triples": len(triples), "unseen_rows": int((~seen).sum())}
        ends = np.stack([ranks[side] for side in SIDES])
        by_triple = {"mrr": (1 / ends).mean(0)} | {f"hits@{k}": (ends <= k).mean(0) for k in HITS_AT}
        return Evaluation(figures, lambda: self._by_relation(ranks, triples, labelled), by_triple, triples)

    def calibration(self, predictor: TriplePredictor, processes: Processes = ALONE) -> Calibration | None:
        true, negatives = self.sample(_CALIBRATING), self.data.negatives
        true, false = true[self._is_seen(true)], self.data.of_targets(negatives.valid) if negatives else true[:0]
        false = np.random.default_rng(0).permutation(false[self._is_seen(false)])[:_CALIBRATING]
        triples = np.concatenate([true, false if len(false) else self._corrupted(true)])
        labels = np.arange(len(triples)) < len(true)
        return Calibration.fit(processes.map(predictor.score_triples, triples), labels) if len(true) else None

    def _corrupted(self, triples: np.ndarray) -> np.ndarray:
        """For each triple, one with a random entity of a fitting type at one end, which is not known to be true."""
        random, draws = np.random.default_rng(0), triples.repeat(_DRAWS, 0)
        ends = 2 * (np.arange(len(draws)) // _DRAWS % 2)
        draws[np.arange(len(draws)), ends] = random.integers(len(self.data.entities), size=len(draws))
        is_false = ~rows_in(draws, rows_with(self.data.splits[:2], 0, draws[:, 0]))
        usable = np.flatnonzero(is_false & (self.rules is None or self.rules.allows(draws)))
        return draws[usable[np.unique(usable // _DRAWS, return_index=True)[1]]]

    def ranks(
        self, predictor: TriplePredictor, split: HeldOut, part: Part, triples: np.ndarray, processes: Processes = ALONE
    ) -> np.ndarray:
        """The rank of each triple's `part`, filtered as for `split`.

        It is infinite for a triple with an unseen id, and for an answer of a type that the relation does not take.
        """
        if part != "relation" and len(self.data.entities) > MANY_ENTITIES and (scores := predictor.by_relation(part)):
            return self._sparse_ranks(scores, split, part, triples, processes)
        score = lambda *query: [predictor.score(*query)]  # noqa: E731
        return self.ranks_under(score, 1, split, part, triples, processes, predictor.device)[:, 0]

    def ranks_under(
        self,
        score: Callable[..., Iterable[Array]],
        count: int,
        split: HeldOut,
        part: Part,
        triples: np.ndarray,
        processes: Processes = ALONE,
        device: Any = "cpu",
    ) -> np.ndarray:
        """[triples, count] ranks, where `score(part, first, second)` gives so many arrays of scores."""
        known, stride = self._known(split, part, triples), self._stride
        # ConvKB's kernel gives each thread 64 queries.
        at_once = max(1, chunk_size(stride, torch.device(device)) // 64) * 64

        def rank(queries: np.ndarray) -> np.ndarray:
            found = np.empty((len(queries), count))
            for start in range(0, len(queries), at_once):
                keys, answers = queries[start : start + at_once].T
                distinct, repeated = np.unique(keys, return_inverse=True)
                filtered, fits = known.lookup(keys), self.rules and self.rules.fits(part, *np.divmod(keys, stride))
                for column, scores in enumerate(score(part, *np.divmod(distinct, stride))):
                    ranks = filtered_ranks(torch.as_tensor(scores)[repeated], answers, filtered, fits)
                    found[start : start + at_once, column] = ranks.cpu().numpy()
            return found

        return self._each_rank(rank, count, part, triples, processes)

    def _sparse_ranks(
        self,
        scores_of: Callable[[int], RelationScores],
        split: HeldOut,
        side: Side,
        triples: np.ndarray,
        processes: Processes,
    ) -> np.ndarray:
        known = self._known(split, side, triples)

        def rank(queries: np.ndarray) -> np.ndarray:
            first, second = np.divmod(queries[:, 0], self._stride)
            found, (anchors, relations) = (
                np.empty((len(queries), 1)),
                (first, second) if side == "tail" else (second, first),
            )
            for relation in np.unique(relations).tolist():
                scores, rows = scores_of(relation), np.flatnonzero(relations == relation)
                fits = self.rules.fits(side, first[rows[:1]], second[rows[:1]])[0] if self.rules else None
                ranks = SparseRanks(to_numpy(scores.common), fits)
                for some in np.array_split(rows, -(-len(rows) // _SPARSE_QUERIES)):
                    own = map(to_numpy, scores.own(anchors[some]))
                    found[some, 0] = ranks(own, queries[some, 1], known.lookup(queries[some, 0]))
            return found

        return self._each_rank(rank, 1, side, triples, processes)[:, 0]

    def _each_rank(
        self,
        rank: Callable[[np.ndarray], np.ndarray],
        count: int,
        part: Part,
        triples: np.ndarray,
        processes: Processes,
    ) -> np.ndarray:
        """`rank` takes (key, answer) rows in order, so that triples which share a query share its scores."""
        queries, order = np.stack(self._keys_and_answers(part, triples), 1), np.flatnonzero(self._is_seen(triples))
        order = order[np.argsort(queries[order, 0], kind="stable")]
        ranks = np.full((len(triples), count), np.inf)
        ranks[order] = processes.map(rank, queries[order])
        return ranks

    def _known(self, split: HeldOut, part: Part, triples: np.ndarray) -> Known:
        """The true answers to these triples' queries."""
        anchor = 2 if part == "head" else 0
        true = rows_with(self.data.splits[: 2 if split == "valid" else 3], anchor, triples[:, anchor])
        return Known(*self._keys_and_answers(part, true[self._is_seen(true)]))

    def _keys_and_answers(self, part: Part, triples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = np.delete(triples, PARTS.index(part), 1).T
        return first * self._stride + second, triples[:, PARTS.index(part)]

    def _labelled(
        self, predictor: TriplePredictor, split: HeldOut, true: np.ndarray, processes: Processes
    ) -> tuple[np.ndarray, ...]:
        """The relation, the score and the truth of each true and false triple. Empty if there are no false ones."""
        false = self.data.of_targets(getattr(self.data.negatives, split)) if self.data.negatives else true[:0]
        triples = np.concatenate([true, false]) if len(false) else false
        labels, seen = np.arange(len(triples)) < len(true), self._is_seen(triples)
        scores = np.where(labels, -np.inf, np.inf)  # A triple with an unseen id counts as wrong.
        scores[seen] = processes.map(predictor.score_triples, triples[seen]) if seen.any() else ()
        if self.rules is not None:  # As in the ranks, a triple of the wrong types is never predicted.
            scores[np.flatnonzero(seen)[~self.rules.allows(triples[seen])]] = -np.inf
        return triples[:, 1], scores, labels

    def _by_relation(self, ranks: dict[Part, np.ndarray], triples: np.ndarray, labelled: Any) -> list[dict[str, Any]]:
        """The most frequent relation comes first."""
        known = len(self.data.relations)
        relations, (of_labelled, scores, labels) = np.minimum(triples[:, 1], known), labelled
        names, counts = [*self.data.relations.labels_at(np.arange(known)), "(not in training)"], np.bincount(relations)
        return [
            {"group": names[relation], "count": int(counts[relation])}
            | self._figures(ranks, relations == relation)
            | _classification(scores[of_labelled == relation], labels[of_labelled == relation])
            for relation in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        ]

    def _figures(self, ranks: dict[Part, np.ndarray], rows: np.ndarray) -> dict[str, float]:
        entities = len(self.data.entities)
        figures = rank_metrics(np.concatenate([ranks[part][rows] for part in SIDES]), entities)
        for part, values in ranks.items():
            metrics = rank_metrics(values[rows], len(self.data.relations) if part == "relation" else entities)
            figures |= {f"{part}_{name}": value for name, value in metrics.items()}
        return figures

    def _is_seen(self, triples: np.ndarray) -> np.ndarray:
        return (triples[:, ::2] < len(self.data.entities)).all(1) & (triples[:, 1] < len(self.data.relations))


def _classification(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    if labels.all() or not labels.any():
        return {}
    return {"auroc": auc(scores, labels), "average_precision": average_precision(scores, labels)}
