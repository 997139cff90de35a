"""The likeliest triples of one relation that the graph lacks."""

from collections.abc import Iterator

import numpy as np

from kgzoo.queries.answers import Answers, Columns, in_blocks
from kgzoo.queries.lookups import Lookups
from kgzoo.queries.predict import Predictions
from kgzoo.queries.rules import Filters
from kgzoo.queries.score import Scores, of_answers

_TRIPLES_KEPT, _FEWEST_A_HEAD = 2**18, 16


def missing_facts(
    predictions: Predictions, scores: Scores, relation: object, k: int, filters: Filters, exclude_known: bool
) -> Answers:
    """Each head's best tails are scored from the other end too. The filters choose among the tails."""
    data, lookups = predictions.data, Lookups()
    number, heads = int(data.relations.indices([relation])[0]), np.arange(len(data.entities))
    allowed = filters.rules(data.entities, lambda: predictions.facts, lookups).allowed
    if predictions.types is not None:
        heads = heads[predictions.types.fits("head", np.array([number]), heads[:1])[0]]
    each = max(min(k, 4 * _TRIPLES_KEPT // len(heads)), _TRIPLES_KEPT // len(heads), _FEWEST_A_HEAD)

    def blocks() -> Iterator[Columns]:
        found = []
        for block in in_blocks(len(heads), predictions.queries_at_once, "heads"):
            queries = np.column_stack([heads[block], np.full(len(heads[block]), number)])
            ranked = predictions.best(2, queries, each, allowed, exclude_known, filters.candidates is None)
            found.append((np.column_stack([queries[ranked.queries], ranked.answers]), ranked.scores))
        triples, as_tails = map(np.concatenate, zip(*found, strict=True))
        predictor = predictions.predictor()
        if not exclude_known:  # A list gives a known triple no score of its own.
            as_tails = of_answers(predictor, "tail", triples)
        both = (as_tails + of_answers(predictor, "head", triples)) / np.float32(2)
        best = np.argsort(-both, kind="stable")[:k]
        columns = scores.columns(triples[best], both[best], scores.calibration(), lookups)
        ids = {name: columns.pop(name) for name in scores.roles}
        yield ids | {"rank": np.arange(1, len(best) + 1)} | columns

    return Answers(len(heads), blocks, lookups)
