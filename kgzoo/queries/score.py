"""The score and the probability of given triples, or of given pairs of a user and an item."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kgzoo.data.dataset import InteractionData
from kgzoo.data.wording import count
from kgzoo.predictors.base import PARTS, SIDES, Side
from kgzoo.predictors.calibration import Calibration
from kgzoo.predictors.ranking import require_finite
from kgzoo.queries.answers import ROWS_A_BLOCK, Answers, Columns, in_blocks
from kgzoo.queries.inputs import PAIR, Rows, columns_of
from kgzoo.queries.lookups import Lookups

_ROWS_A_STEP = 4096


class Scores:
    """Every row keeps its place. One with an unknown id has no score."""

    def __init__(self, data: Any, predictor: Callable[[], Any], calibration: Callable[[], Calibration | None]) -> None:
        self.data, self.predictor, self.calibration = data, predictor, calibration
        self.has_pairs = isinstance(data, InteractionData)
        self.vocabularies = (
            (data.users, data.items) if self.has_pairs else (data.entities, data.relations, data.entities)
        )
        self.roles = PAIR if self.has_pairs else PARTS

    def answer(self, given: Rows = None) -> Answers:
        """By default the rows that the model has learned from."""
        lookups, rows = Lookups(), self.data.splits.train
        if given is not None:
            names = zip(
                self.roles,
                self.vocabularies,
                columns_of(given, self.roles, "pairs" if self.has_pairs else "triples"),
                strict=True,
            )
            found = [
                lookups.numbered(own, lookups.find(vocabulary, own, role, "No score for", lone=len(own) == 1))
                for role, vocabulary, own in names
            ]
            rows = np.column_stack(found)
        predictor, is_scored = self.predictor(), (rows < [len(each) for each in self.vocabularies]).all(1)
        if self.has_pairs and not predictor.serves_everyone:
            is_idle = is_scored & ~self.data.has_history.take(rows[:, 0], mode="clip")
            lookups.notes += [f"No score for {count(is_idle.sum(), 'row')} whose user has no history."] * bool(
                is_idle.any()
            )
            is_scored &= ~is_idle
        if given is None and not self.has_pairs and not predictor.hides_own_edge:
            lookups.notes.append(
                "This model has memorised these triples. To find errors among them, fit PathPredictor."
            )
        if (calibration := self.calibration()) is None:
            lookups.notes.append("The run has no validation rows to calibrate on, so there are no probabilities.")

        def blocks() -> Iterator[Columns]:
            scores = np.full(len(rows), np.nan, np.float32)
            scores[is_scored] = (_of_pairs if self.has_pairs else of_triples)(predictor, rows[is_scored])
            for start in range(0, max(1, len(rows)), ROWS_A_BLOCK):
                block = slice(start, start + ROWS_A_BLOCK)
                yield self.columns(rows[block], scores[block], calibration, lookups)

        return Answers(len(rows), blocks, lookups)

    def columns(
        self, rows: np.ndarray, scores: np.ndarray, calibration: Calibration | None, lookups: Lookups
    ) -> Columns:
        parts = list(zip(self.roles, self.vocabularies, rows.T, strict=True))
        columns: Columns = {role: lookups.ids_at(vocabulary, own).tolist() for role, vocabulary, own in parts}
        columns |= {
            "score": scores,
            "probability": calibration(scores) if calibration else np.full_like(scores, np.nan),
        }
        for role, vocabulary, own in parts:
            if vocabulary.names is not None and role != "user":
                labels, is_known = np.array(columns[role], object), own < len(vocabulary)
                labels[is_known] = vocabulary.labels_at(own[is_known])
                columns["name" if role == "item" else f"{role}_name"] = labels.tolist()
        return columns


def of_triples(predictor: Any, triples: np.ndarray) -> np.ndarray:
    return sum(of_answers(predictor, side, triples) for side in SIDES) / np.float32(2)  # type: ignore[return-value]


def of_answers(predictor: Any, side: Side, triples: np.ndarray) -> np.ndarray:
    order = np.lexsort((triples[:, 2 - PARTS.index(side)], triples[:, 1]))
    return _in_order(lambda rows: predictor.score_answers(side, rows), triples, order, f"{side}s")


def _of_pairs(predictor: Any, pairs: np.ndarray) -> np.ndarray:
    order = pairs[:, 0].argsort(kind="stable")
    return _in_order(lambda rows: predictor.score_unseen_pairs(*rows.T.copy()), pairs, order, "pairs")


def _in_order(score: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, order: np.ndarray, unit: str) -> np.ndarray:
    """`order` brings together the rows that share a query, and with it most of the work."""
    scores = np.empty(len(rows), np.float32)
    for block in in_blocks(len(rows), _ROWS_A_STEP, unit):
        scores[order[block]] = score(rows[order[block]])
    require_finite(scores)
    return scores
