"""Equal scores rank in the order in which the data first names the ids, in queries and in evaluation alike."""

import numpy as np
import pandas as pd
import pytest

from kgzoo.ops import dispatch
from kgzoo.runs.ranking import best_answers


@pytest.mark.parametrize("columns", [1, 7, 8, 9, 300, 20_000])
@pytest.mark.parametrize("levels", [1, 4, 1000])
@pytest.mark.parametrize("narrowed", [False, True], ids=["all", "candidates"])
def test_answers_are_those_of_a_stable_sort(columns, levels, narrowed):
    random = np.random.default_rng(0)
    scores = random.integers(levels, size=(12, columns)).astype(np.float32)
    known = random.random(scores.shape) < np.linspace(0, 1, 12)[:, None]
    candidates = random.permutation(columns)[: columns // 2] if narrowed else None
    ranked = best_answers(scores.copy(), 7, known.nonzero(), candidates)
    for row in range(12):
        allowed = [column for column in (candidates if narrowed else range(columns)) if not known[row, column]]
        expected = [column for _, column in sorted(zip(-scores[row, allowed], allowed, strict=True))[:7]]
        assert ranked.answers[ranked.queries == row].tolist() == expected
        assert ranked.scores[ranked.queries == row].tolist() == scores[row, expected].tolist()


@pytest.mark.parametrize("items", [40, 3000])
@pytest.mark.parametrize("kernel", [False, True], ids=["torch", "kernel"])
def test_evaluation_measures_the_list_that_is_served(fit, monkeypatch, items, kernel):
    monkeypatch.setitem(dispatch.KERNELS, "top_k", 0 if kernel else 2**40)
    # Each item has one buyer, and the first to be named is the last in the alphabet.
    names = [f"item {items - number:04}" for number in range(items)]
    train = pd.DataFrame({"user": [f"user {number % 20}" for number in range(items)], "item": names})
    test = pd.DataFrame({"user": ["user 1"], "item": [names[3]]})
    run = fit("Popularity", {"train": train, "test": test}, cutoffs=[3], data_options={"valid_fraction": 0.0})
    assert list(run.recommend("user 2", k=3).item) == [names[0], names[1], names[3]]
    assert list(run.recommend("user 1", k=2, candidates=names[:9:-1]).item) == names[10:12]
    assert run.metrics["test/ndcg@3"] == pytest.approx(1 / np.log2(4))
