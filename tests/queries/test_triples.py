"""Batches of queries, missing facts, similar entities, and the scores and probabilities of triples."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from pandas.testing import assert_frame_equal

import kgzoo
from kgzoo import KgzooError, SkippedWarning
from kgzoo.ops import dispatch
from kgzoo.predictors.calibration import Calibration
from tests.graphs import families, family_splits
from tests.models.test_pathpredictor import QUICK

TRIPLE = ["head", "relation", "tail"]
SETTINGS = {
    "PathPredictor": QUICK,
    "ComplEx": {"epochs": 8, "width": 32},
    "KBGAT": {"epochs": 2, "width": 32, "inverse_relations": False},
}


@pytest.fixture(scope="module", params=SETTINGS)
def run(fit, request):
    return kgzoo.load(fit(request.param, family_splits(), **SETTINGS[request.param]).path)


@pytest.fixture(scope="module")
def with_errors(fit):
    errors = pd.DataFrame([(f"parent{n}a-child0", "grandchild_of", f"elder{n + 9}") for n in range(6)], columns=TRIPLE)
    rows = pd.concat([families(), errors, pd.DataFrame([("elder1", "knows", "elder1")], columns=TRIPLE)])
    return fit(None, rows, **QUICK), errors


def test_a_batch_equals_its_queries_alone_and_skips_the_unknown(run, tmp_path):
    queries = [
        ("parent3a", "knows", None),
        (None, "child_of", "elder2"),
        ("parent1a", None, "elder5"),
        ("elder0", "knows", None),
    ]
    alone = pd.concat([run.predict(*query, k=3) for query in queries], ignore_index=True)
    assert_frame_equal(run.predict(queries=queries, k=3), alone, atol=1e-4)
    (tmp_path / "q.tsv").write_text(
        "Head\tRelation\tTail\nparent3a\tknows\t?\n\tchild_of\telder2\nnobody\tknows\t\nparent1a\t\telder5\nelder0\tknows\t\n"
    )
    with pytest.warns(SkippedWarning, match="1 unknown entity in head: 'nobody'"):
        assert_frame_equal(run.predict(queries=tmp_path / "q.tsv", k=3), alone, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("parent3a,knows\n", ("parent3a", "knows", None)),
        ("parent3a,knows,\n", ("parent3a", "knows", None)),
        (",knows,parent3a\n", (None, "knows", "parent3a")),
        ("?,knows,parent3a\n", (None, "knows", "parent3a")),
        ("parent3a,,elder9\n", ("parent3a", None, "elder9")),
        ("tail;relation\nparent3a;knows\n", (None, "knows", "parent3a")),
        ("head,tail\nparent3a,elder9\n", ("parent3a", None, "elder9")),
    ],
)
def test_each_way_to_write_a_file_of_queries(run, tmp_path, text, query):
    (tmp_path / "q.csv").write_text(text)
    assert_frame_equal(run.predict(queries=tmp_path / "q.csv"), run.predict(*query))


def test_rules_choose_among_the_answers(run):
    whole = run.predict("parent3a", "knows", k=999)
    town = families().query("relation == 'lives_in'")["tail"].iloc[0]
    living = families().query("relation == 'lives_in' and tail == @town")["head"]
    expected = whole["tail"][
        whole["tail"].isin(set(living) & set(family_splits()["train"].query("tail == @town")["head"]))
    ]
    assert (
        run.predict("parent3a", "knows", k=3, where={"lives_in": town}, exclude=expected[:1])["tail"].tolist()
        == expected[1:4].tolist()
    )


def test_a_triple_has_one_score_which_is_the_mean_of_its_two_ends(run):
    triples = family_splits()["test"][:5]
    ends = [
        [
            run.predict(**{**row, side: None}, candidates=row[side], exclude_known=False)["score"][0]
            for side in ("head", "tail")
        ]
        for row in triples.to_dict("records")
    ]
    scored = run.score(triples)
    assert list(scored) == [*TRIPLE, "score", "probability"]
    np.testing.assert_allclose(scored["score"], np.mean(ends, 1), atol=1e-4)
    assert run.score(triples.values[2].tolist())["score"][0] == pytest.approx(scored["score"][2], abs=1e-4)


def test_a_row_with_an_unknown_id_keeps_its_place_and_has_no_score(run):
    with pytest.warns(SkippedWarning, match="unknown relation"):
        scored = run.score([("elder1", "hates", "elder2"), ("elder1", "knows", "elder2")])
    assert scored["relation"].tolist() == ["hates", "knows"] and scored["probability"].isna().tolist() == [True, False]
    with pytest.raises(KgzooError, match="Nearest: 'knows'"):
        run.score([("elder1", "know", "elder2")])
    assert run.score([]).empty and run.predict(queries=[]).empty


def test_a_relations_missing_facts_are_the_best_of_all_its_unknown_triples(run):
    entities, known = list(run.data.entities), {tuple(row) for rows in family_splits().values() for row in rows.values}
    every = [(head, "child_of", tail) for head in entities for tail in entities if head != tail]
    expected = run.score([triple for triple in every if triple not in known]).nlargest(7, "score")
    found = run.predict(relation="child_of", k=7)
    assert list(found) == [*TRIPLE, "rank", "score", "probability"]
    np.testing.assert_allclose(found[["score", "probability"]], expected[["score", "probability"]], atol=1e-3)


def test_a_known_triple_scores_as_on_a_graph_that_lacks_it(with_errors):
    predictor, rows = with_errors[0].predictor, with_errors[0].data.splits.train
    rows = np.concatenate([rows[::40], rows[rows[:, 0] == rows[:, 2]]])
    with dispatch.disabled("path_walk"):
        rebuilt = predictor.score_triples(rows)
    with dispatch.recording() as kernels:
        np.testing.assert_allclose(predictor.score_triples(rows[:-1]), rebuilt[:-1], atol=2e-3)
    assert "path_walk" in kernels and predictor.score_triples(rows)[-1] == pytest.approx(rebuilt[-1], abs=2e-3)


def test_sorting_by_score_finds_planted_errors(with_errors):
    run, errors = with_errors
    lowest = run.score().query("relation == 'grandchild_of'").nsmallest(len(errors), "score")
    assert sorted(lowest[TRIPLE].values.tolist()) == errors.values.tolist()


def test_similar_entities_with_and_without_vectors(fit, run):
    vectors = run.predictor.embeddings()["entities"].numpy()
    cosines = vectors @ vectors[0] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[0])
    assert run.similar(entity=next(iter(run.data.entities)), k=3)["entity"].tolist() == run.data.entities.ids_at(
        np.argsort(-cosines)[1:4]
    )
    if run.model_name == "PathPredictor":
        alone = fit(None, families(), embeddings=False, epochs=1, queries=32)
        assert alone.similar(entity="parent3a-child0", k=1)["entity"][0] == "parent3a-child1"


@given(st.floats(0.5, 3), st.floats(0.1, 0.9))
def test_a_calibration_recovers_the_true_odds_whatever_the_share_of_true_rows(gap, share):
    random = np.random.default_rng(0)
    labels = random.random(20_000) < share
    calibration, scores = (
        Calibration.fit(random.normal(size=len(labels)) + gap * labels, labels),
        np.linspace(-1, gap + 1, 9),
    )
    np.testing.assert_allclose(calibration(scores), 1 / (1 + np.exp(gap**2 / 2 - gap * scores)), atol=0.08)
    assert min(np.diff(calibration.scores)) > 0 and 0 < calibration.probabilities[0] < calibration.probabilities[-1] < 1
