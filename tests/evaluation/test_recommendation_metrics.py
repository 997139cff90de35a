import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from sklearn import metrics as sklearn
from torch_geometric import metrics as pyg

from kgzoo.errors import KgzooError
from kgzoo.evaluation import clicks
from kgzoo.evaluation.lists import top_k_metrics
from kgzoo.predictors.ranking import require_finite

ORACLES = {
    "recall": pyg.LinkPredRecall,
    "ndcg": pyg.LinkPredNDCG,
    "precision": pyg.LinkPredPrecision,
    "hit_rate": pyg.LinkPredHitRatio,
}


@given(st.integers(0, 1000), st.integers(1, 12))
def test_lists_match_pyg(seed, k):
    random = np.random.default_rng(seed)
    relevant = random.random((9, 12)) < random.random((9, 1))
    relevant[:, 0] = True
    lists = random.permuted(np.tile(np.arange(12), (9, 1)), axis=1)
    got = top_k_metrics(np.take_along_axis(relevant, lists, 1), relevant.sum(1), k)
    for name, oracle in ORACLES.items():
        metric = oracle(k)
        metric.update(torch.tensor(lists[:, :k]), torch.tensor(relevant).nonzero().T)
        assert got[f"{name}@{k}"].mean() == pytest.approx(float(metric.compute()), abs=1e-6)


def test_the_ideal_list_holds_all_relevant_items_except_in_kgats_own_ndcg():
    got = top_k_metrics(np.array([[True, False, False], [False] * 3]), np.array([2, 1]), 3, kgat_ndcg=True)
    assert got["ndcg@3"].tolist() == pytest.approx([0.6131, 0], abs=1e-4)
    assert got["kgat_ndcg@3"].tolist() == [1, 0]


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), max_size=30))
def test_clicks_match_sklearn_with_ties(rows):
    scores, labels = map(np.array, zip(*rows, (0, True), (1, False), strict=True))
    assert clicks.auc(scores, labels) == pytest.approx(sklearn.roc_auc_score(labels, scores))
    each = [sklearn.f1_score(labels, scores >= threshold) for threshold in set(scores)]
    assert clicks.f1(scores, labels, clicks.best_f1_threshold(scores, labels)) == pytest.approx(max(each))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_only_a_score_that_is_not_finite_is_an_error(bad):
    require_finite(torch.full((4,), 3e38))
    with pytest.raises(KgzooError, match="not finite"):
        require_finite(torch.tensor([1.0, bad]))
