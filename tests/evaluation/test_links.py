"""The evaluation protocol, on predictors whose scores are a table."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import FixedModel
from pykeen.triples import KGInfo
from sklearn.metrics import average_precision_score, roc_auc_score

from kgzoo.data.dataset import Splits, TripleData
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.evaluation.links import LinkEvaluator
from kgzoo.ops import chunks
from kgzoo.predictors.base import PARTS, TriplePredictor
from kgzoo.queries.predict import Predictions


class Table(TriplePredictor):
    """Scores are [heads, relations, tails]."""

    def __init__(self, scores, *splits):
        self.scores = scores
        entities, relations = ([f"{kind}{n}" for n in range(scores.size(axis))] for axis, kind in enumerate("er"))
        self.data = TripleData(
            entities=Vocabulary("entity", entities),
            relations=Vocabulary("relation", relations),
            splits=Splits(*(np.array(rows, np.int64).reshape(-1, 3) for rows in splits)),
        )
        self.evaluator = LinkEvaluator(self.data)

    def score(self, part, first, second):
        return self.scores.movedim(PARTS.index(part), 2)[first, second]

    def evaluate(self, split):
        return self.evaluator.evaluate(self, split).figures

    def breakdown(self, split):
        return self.evaluator.evaluate(self, split).groups()


def random_model(seed, entities=70):
    """A dense graph among the first six entities, and scores with many ties."""
    torch.manual_seed(seed)
    triples = torch.ones(6, 3, 6).nonzero()[torch.randperm(108)].tolist()
    return Table(torch.randint(4, (entities, 3, entities)).float(), triples[:40], triples[40:55], triples[55:70])


@given(seed=st.integers(0, 1000), split=st.sampled_from(["valid", "test"]), column=st.integers(0, 2))
def test_ranks_are_filtered_by_the_splits_up_to_their_own(seed, split, column):
    model = random_model(seed, entities=6)
    triples = getattr(model.data.splits, split)
    true = {tuple(row) for rows in model.data.splits[: 2 if split == "valid" else 3] for row in rows.tolist()}
    expected = []
    for triple in triples.tolist():
        others = {(*triple[:column], n, *triple[column + 1 :]) for n in range(model.scores.size(column))} - true
        gaps = [float(model.scores[other] - model.scores[tuple(triple)]) for other in others]
        expected.append(1 + sum(gap > 0 for gap in gaps) + gaps.count(0) / 2)
    assert model.evaluator.ranks(model, split, PARTS[column], triples).tolist() == expected


@pytest.mark.parametrize("at_once", [1, 2**24])
def test_a_constant_scorer_of_five_candidates_gets_a_third(at_once, monkeypatch):
    monkeypatch.setattr(chunks, "CPU_ELEMENTS", at_once)
    model = Table(torch.zeros(5, 150, 5), [(2, 0, 3)], [], [(0, relation, 1) for relation in range(150)])
    assert model.evaluate("test")["mrr"] == pytest.approx(1 / 3)


def test_unseen_ids_are_misses_and_the_figure_without_them_stands_beside():
    scores = torch.zeros(3, 2, 3)
    scores[0, 1, 2] = 1
    model = Table(scores, [(1, 0, 1)], [], [(0, 1, 2), (3, 1, 2), (0, 1, 4), (0, 2, 2)])
    figures = model.evaluate("test")
    assert [figures[name] for name in ("mrr", "head_hits@10", "relation_mrr")] == [0.25] * 3
    assert (figures["seen_mrr"], figures["unseen_rows"], figures["mean_rank"]) == (1, 3, (1 + 3 * 4) / 4)
    groups = [(record["group"], record["count"], record["mrr"]) for record in model.breakdown("test")]
    assert groups == [("r1", 3, pytest.approx(1 / 3)), ("(not in training)", 1, 0)]


def test_the_figures_agree_with_each_other():
    model = random_model(0)
    figures, records = model.evaluate("valid"), model.breakdown("valid")
    assert figures["mrr"] == pytest.approx((figures["head_mrr"] + figures["tail_mrr"]) / 2)
    assert figures["mrr"] == pytest.approx(sum(record["mrr"] * record["count"] for record in records) / 15)
    assert figures["mrr"] == pytest.approx(model.evaluator.monitored(model))


def test_new_weights_are_ranked_anew():
    model = random_model(0)
    before = model.evaluate("test")["mrr"]
    model.scores[tuple(model.data.splits.test.T)] = 10
    assert before < model.evaluate("test")["mrr"] == 1


def test_the_whole_protocol_matches_pykeen():
    model = random_model(0)
    peer = FixedModel(triples_factory=KGInfo(70, 3, create_inverse_triples=False))
    peer._generate_fake_scores = lambda h, r, t: model.scores[h, r, t]
    train, valid, test = map(torch.from_numpy, model.data.splits)
    results = RankBasedEvaluator().evaluate(peer, test, 4, additional_filter_triples=[train, valid], use_tqdm=False)
    figures = model.evaluate("test")
    for side, prefix in (("both", ""), ("head", "head_"), ("tail", "tail_")):
        for name in ("mrr", "mean_rank", "hits@1", "hits@3", "hits@10"):
            assert figures[prefix + name] == pytest.approx(results.get_metric(f"{side}.realistic.{name}"))


def changed(model, **fields):
    model.data = replace(model.data, **fields)
    model.evaluator = LinkEvaluator(model.data)
    return model


def test_only_the_types_that_a_relation_has_in_train_are_ranked():
    """Entities 0 to 2 are drugs, 3 and 4 diseases, and 5 has no type. Lower numbers score higher."""
    scores = -torch.arange(6.0).view(6, 1, 1) - torch.arange(2.0).view(2, 1) - torch.arange(6.0)
    model = Table(scores, [(0, 1, 3), (0, 0, 1)], [(1, 1, 4), (2, 1, 5), (1, 1, 2)], [])
    changed(model, types=Vocabulary("type", ["drug", "disease"]), entity_types=np.array([0, 0, 0, 1, 1, -1]))
    ranks = {part: model.evaluator.ranks(model, "valid", part, model.data.splits.valid).tolist() for part in PARTS}
    assert ranks == {"tail": [2, 3, np.inf], "head": [2, 3, 2], "relation": [1, 2, np.inf]}
    assert Predictions(model.data, lambda: model).answer(("e2", "r1", None), exclude_known=False).table()[
        "tail"
    ].tolist() == [
        "e3",
        "e4",
        "e5",
    ]
    standing = Predictions(model.data, lambda: model).standing
    assert [standing(np.array([2, 1, tail]), 2, model)[1] for tail in (4, 0)] == [2, None]
    # Both false triples outscore all true ones, but join two drugs. So does one true triple, which ties with them.
    false = np.array([(0, 1, 0), (0, 1, 1)])
    assert changed(model, negatives=Splits(false[:0], false, false[:0])).evaluate("valid")["auroc"] == 5 / 6


def test_figures_and_stopping_are_about_the_target_relations_alone():
    model = random_model(0)
    groups = {group["group"]: group for group in model.breakdown("valid")}
    changed(model, target_relations=[1])
    assert model.evaluate("valid")["mrr"] == groups["r1"]["mrr"] != groups["r0"]["mrr"]
    assert model.evaluator.monitored(model) == pytest.approx(groups["r1"]["mrr"])
    assert model.breakdown("valid") == [groups["r1"]]


@given(seed=st.integers(0, 1000))
def test_false_triples_give_the_auroc_and_average_precision_of_scikit_learn(seed):
    model = random_model(seed)
    assert "auroc" not in model.evaluate("test")
    true, false = model.data.splits.test, np.random.default_rng(seed).integers([6, 0, 0], [70, 3, 70], (40, 3))
    figures = changed(model, negatives=Splits(false[:0], false[:0], false)).evaluate("test")
    labels, scores = np.arange(55) < 15, model.scores[tuple(np.concatenate([true, false]).T)]
    assert figures["auroc"] == pytest.approx(roc_auc_score(labels, scores))
    assert figures["average_precision"] == pytest.approx(average_precision_score(labels, scores))
    assert all("auroc" in group for group in model.breakdown("test"))
