import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from pykeen import evaluation
from pykeen.evaluation.evaluator import filter_scores_

from kgzoo.errors import KgzooError
from kgzoo.evaluation.ranks import filtered_ranks, rank_metrics


def tied_scores(seed, queries=12, candidates=9):
    """Scores of only three values, answers, and a mask of other true answers."""
    torch.manual_seed(seed)
    shape = (queries, candidates)
    return torch.randint(3, shape).float(), torch.randint(candidates, (queries,)), torch.rand(shape) < 0.3


@given(seed=st.integers(0, 1000))
def test_a_rank_is_the_mean_position_among_its_ties(seed):
    scores, answers, known = tied_scores(seed)
    expected = []
    for row, answer, others in zip(scores.tolist(), answers.tolist(), known.tolist(), strict=True):
        kept = sorted((score for n, score in enumerate(row) if n == answer or not others[n]), reverse=True)
        expected.append(np.mean([position for position, score in enumerate(kept, 1) if score == row[answer]]))
    assert filtered_ranks(scores, answers, known.nonzero(as_tuple=True)).tolist() == expected


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_score_that_is_not_finite_is_an_error(value):
    scores, answers, known = tied_scores(0)
    scores[3, 4] = value
    with pytest.raises(KgzooError, match="not finite"):
        filtered_ranks(scores, answers, known.nonzero(as_tuple=True))


def test_figures_count_an_infinite_rank_as_a_miss():
    assert rank_metrics(np.array([1, 1.5, 4, np.inf]), candidates=5) == pytest.approx(
        {"mrr": (1 + 2 / 3 + 1 / 4) / 4, "mean_rank": 12.5 / 4, "hits@1": 0.25, "hits@3": 0.5, "hits@10": 0.75}
    )


def test_ranks_and_figures_match_pykeen():
    scores, answers, known = tied_scores(0, queries=500, candidates=40)
    rows, evaluator = torch.arange(500), evaluation.RankBasedEvaluator(clear_on_finalize=False)
    own, filtered = scores[rows, answers], filter_scores_(scores.clone(), known.nonzero())
    filtered[rows, answers] = own
    evaluator.process_scores_(torch.zeros(500, 3, dtype=torch.long), "tail", filtered, own[:, None])
    ranks, results = filtered_ranks(scores, answers, known.nonzero(as_tuple=True)).numpy(), evaluator.finalize()
    assert np.array_equal(ranks, np.concatenate(evaluator.ranks["tail", "realistic"]))
    for name, value in rank_metrics(ranks, 40).items():
        assert value == pytest.approx(results.get_metric(f"tail.realistic.{name}"))
