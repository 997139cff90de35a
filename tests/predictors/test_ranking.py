"""Equal scores rank in the order in which the data first names the ids, in queries and in evaluation alike."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st

from kgzoo.errors import DivergedError
from kgzoo.ops import dispatch
from kgzoo.predictors.ranking import top_k
from tests.kernels import kernel_or_torch


def as_form(scores, form):
    return scores.copy() if form == "numpy" else torch.tensor(scores).to(getattr(torch, form, torch.float32))


def assert_stable_sort(ranked, scores, known, allowed, k):
    for row, values in enumerate(scores):
        columns = [column for column in allowed if not known[row, column]]
        expected = [column for _, column in sorted(zip(-values[columns], columns, strict=True))[:k]]
        own = ranked.queries == row
        assert ranked.answers[own].tolist() == expected
        assert ranked.scores[own].tolist() == values[expected].tolist()
        assert ranked.ranks[own].tolist() == list(range(1, len(expected) + 1))


@pytest.mark.parametrize("columns", [1, 7, 8, 9, 300, 5003])
@pytest.mark.parametrize("levels", [1, 4, 250])
@pytest.mark.parametrize("narrowed", [False, True], ids=["all", "candidates"])
@pytest.mark.parametrize("form", ["numpy", "float32", "float64", "bfloat16"])
def test_answers_are_those_of_a_stable_sort(columns, levels, narrowed, form):
    random = np.random.default_rng(0)
    scores = random.integers(levels, size=(12, columns)).astype(np.float32)
    known = random.random(scores.shape) < np.linspace(0, 1, 12)[:, None]
    allowed = np.sort(random.permutation(columns)[: columns // 2]) if narrowed else None
    ranked = top_k([as_form(scores, form)], 7, known.nonzero(), allowed)
    assert_stable_sort(ranked, scores, known, allowed if narrowed else range(columns), 7)


@pytest.mark.parametrize("form", ["numpy", "float32", "kernel"])
@given(st.integers(1, 200), st.integers(1, 90), st.integers(1, 100), st.booleans())
def test_blocks_side_by_side_rank_as_one(form, columns, k, width, rising):
    random = np.random.default_rng(columns)
    scores = random.integers(-20, 20, size=(9, columns)).astype(np.float32)
    scores, known = np.sort(scores) if rising else scores, random.random(scores.shape) < np.linspace(0, 1, 9)[:, None]
    blocks = (as_form(scores[:, start : start + width], form) for start in range(0, columns, width))
    with kernel_or_torch("top_k", form == "kernel"):
        assert_stable_sort(top_k(blocks, k, known.nonzero()), scores, known, range(columns), k)


@pytest.mark.parametrize("form", ["numpy", "float32", "kernel"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("column", [3, 5, 39], ids=["first", "masked", "last"])
def test_a_score_that_is_not_finite_is_an_error(form, value, column):
    scores = np.zeros((4, 40), np.float32)
    scores[2, column] = value
    with kernel_or_torch("top_k", form == "kernel"), pytest.raises(DivergedError):
        top_k([as_form(scores, form)], 3, (np.array([2]), np.array([5])))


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
