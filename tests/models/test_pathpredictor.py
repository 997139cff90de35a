"""PathPredictor from its data to its answers. What all models share is in test_contract.py."""

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback

import kgzoo
from kgzoo import KgzooError
from kgzoo.data.loading import load
from kgzoo.evaluation.base import ALONE
from kgzoo.evaluation.blends import choose_blend
from kgzoo.models import PathPredictor
from kgzoo.predictors import paths
from kgzoo.runs import checkpoints
from kgzoo.training.path_settings import usual_layers
from tests.graphs import assert_same_weights, families, family_splits, write_tables

QUICK = {"epochs": 4, "layers": 3, "lr": 0.01, "embedding_width": 16, "embedding_training": {"epochs": 3}}
TINY = QUICK | {"epochs": 2, "queries": 128}
ELDER = {"head": "parent2a-child0", "relation": "grandchild_of", "tail": "elder2"}


@pytest.fixture(scope="module")
def run(fit):
    return fit(None, family_splits(), **QUICK)


def test_it_is_the_default_for_triples_and_learns_rules_that_embeddings_miss(run):
    assert run.model_name == "PathPredictor"
    assert run.metrics["test/mrr"] > 0.9 and run.metrics["test/relation_mrr"] > 0.9
    assert max(row.get("val/mrr", 0) for row in run.details["history"] if row["stage"] == "embeddings") < 0.5


def test_without_embeddings_no_weight_belongs_to_an_entity():
    small, large = (PathPredictor(embeddings=False, layers=3).attach(load(families(count))) for count in (20, 40))
    assert len(small.data.entities) < len(large.data.entities)
    assert [value.shape for value in small.state_dict().values()] == [v.shape for v in large.state_dict().values()]


def test_the_test_file_changes_no_weight_and_no_validation_figure(fit):
    tables = family_splits()
    other = tables | {"test": tables["test"][::2].assign(tail="town0", relation="knows")}
    first, second = (fit("PathPredictor", each, **TINY) for each in (tables, other))
    assert_same_weights(first.model, second.model)
    assert first.metrics["val/mrr"] == second.metrics["val/mrr"]
    assert first.metrics["test/mrr"] != second.metrics["test/mrr"]


@pytest.mark.parametrize("epoch", [1, 4], ids=["embeddings", "paths"])
def test_a_stopped_fit_resumes_to_the_same_weights(fit, tmp_path, monkeypatch, epoch):
    def stop(trainer, _):
        if trainer.current_epoch == epoch:
            raise InterruptedError

    monkeypatch.setattr(checkpoints, "_TRAINING_PER_SAVING", 0)
    source = write_tables(tmp_path / "data", family_splits())
    with pytest.raises(InterruptedError):
        fit(None, source, tmp_path / "run", trainer={"callbacks": [LambdaCallback(on_train_epoch_start=stop)]}, **TINY)
    assert_same_weights(fit(resume=tmp_path / "run").model, fit(None, source, **TINY).model)


def test_validation_gives_the_weight_to_the_part_that_knows_the_answers(run):
    predictor, (heads, relations, tails) = run.model.snapshot(run.model).predictor, run.data.splits.valid.T

    def oracle(anchors, asked, *_):
        scores = torch.zeros(len(anchors), len(run.data.entities))
        for anchor, relation, answer in [
            *zip(heads, relations, tails, strict=True),
            *zip(tails, relations + 4, heads, strict=True),
        ]:
            scores[(anchors == anchor) & (asked == relation), answer] = 1
        return scores

    assert run.model.blend.entities >= 0.3
    for value in predictor.network.parameters():
        value.data.normal_()
    predictor.embedded.score_tails = oracle
    assert choose_blend(run.model.evaluator, predictor, None, ALONE).entities <= 0.2
    assert choose_blend(run.model.evaluator, predictor, 0.9, ALONE).entities == 0.9


def test_a_refit_keeps_the_blend_that_validation_chose(fit):
    held_out, refitted = (fit(None, families(), refit=refit, **TINY) for refit in (False, True))
    assert len(refitted.data.splits.train) == len(families().drop_duplicates())
    assert torch.equal(refitted.model.choices, held_out.model.choices)


def test_a_refit_keeps_the_depth_that_was_measured(fit):
    shares, settings = {"valid_fraction": 0.25, "test_fraction": 0.25}, TINY | {"layers": None}
    run = fit(None, families().sample(frac=1, random_state=0), data_options=shares, **settings)
    model = kgzoo.load(run.path).model
    assert f"Paths of up to {len(model.network.convs)} edges" in "".join(run.details["notes"])
    assert len(model.network.convs) > usual_layers(model.graph)


def test_a_list_from_the_leaders_is_the_list_from_all_scores(fit, monkeypatch):
    monkeypatch.setattr(paths, "SHORTLIST", 20)
    run = fit(None, family_splits(), embeddings=False, epochs=1, layers=2)
    query = {"head": "parent2a-child0", "relation": "knows"}
    from_all = run.predict(**query, k=200, candidates=list(run.data.entities))
    longer_than_the_leaders = run.predict(**query, k=200)
    monkeypatch.setattr(paths.PathTriplePredictor, "score", None)
    for table in (run.predict(**query, k=3), longer_than_the_leaders):
        np.testing.assert_allclose(table["score"], from_all["score"][: len(table)], atol=1e-4)
    assert len(longer_than_the_leaders) == 200


def test_an_explanation_is_the_rule_with_the_score_and_rank_of_predict(run):
    table = kgzoo.load(run.path).explain(**ELDER)
    assert table["path"][0] == "parent2a-child0 -[child_of]-> parent2a -[child_of]-> elder2"
    assert table["weight"].is_monotonic_decreasing and 0.2 < table["weight"].sum() <= 1 + 1e-6
    best = run.predict(ELDER["head"], ELDER["relation"], k=1, exclude_known=False).iloc[0]
    assert (best["tail"], table["triple_rank"][0]) == ("elder2", 1)
    assert table["score"][0] == pytest.approx(best["score"], abs=1e-5)


def test_each_step_of_a_path_is_a_triple_from_whichever_end_it_is_asked(run):
    facts = set(map(tuple, family_splits()["train"].values))
    for side in ("head", "tail"):
        for steps in run.explain(**ELDER, side=side, k=5)["steps"]:
            assert [ELDER["head"], *(step["to"] for step in steps)] == [*(step["from"] for step in steps), "elder2"]
            assert {(s["from"], s["relation"], s["to"])[:: 1 if s["forward"] else -1] for s in steps} <= facts


def test_each_relation_is_explained_by_its_own_rule(fit):
    """An aunt is a mother's sister, and a mentor a firm's boss. For person 0 those two are the same."""
    rows = [("p0", "mother", "m0"), ("m0", "sister", "both"), ("p0", "works_at", "f0"), ("f0", "boss", "both")]
    for n in range(1, 100):
        rows += [(f"p{n}", "mother", f"m{n}"), (f"m{n}", "sister", f"a{n}"), (f"p{n}", "aunt", f"a{n}")]
        rows += [(f"p{n}", "works_at", f"f{n}"), (f"f{n}", "boss", f"b{n}"), (f"p{n}", "mentor", f"b{n}")]
    data = {"train": pd.DataFrame(rows, columns=["head", "relation", "tail"])}
    run = fit(None, data, data_options={"valid_fraction": 0}, embeddings=False, epochs=3, layers=2)
    best = [run.explain(head="p0", relation=name, tail="both")["path"][0] for name in ("aunt", "mentor")]
    assert best == ["p0 -[mother]-> m0 -[sister]-> both", "p0 -[works_at]-> f0 -[boss]-> both"]


def test_a_known_triple_is_explained_without_its_own_edge(run):
    table = run.explain(head="parent1b-child1", relation="grandchild_of", tail="elder1")
    assert min(map(len, table["steps"])) > 1 and table["score"][0] < 0


def test_a_triple_that_no_path_reaches_still_has_its_score_and_rank(fit):
    run = fit(None, family_splits(), embeddings=False, epochs=1, queries=32, layers=1)
    table = run.explain(**ELDER | {"tail": "parent9b"})
    assert table.empty and table.attrs["score"] < 0 and table.attrs["triple_rank"] >= 1
    with pytest.raises(KgzooError, match="give the relation too"):
        run.explain(head="elder1", tail="elder2")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"path_weight": 1.5}, "path_weight must be from 0 to 1"),
        ({"hide_pairs": -1}, "hide_pairs must be from 0 to 1"),
        ({"layers": 0}, "layers must be above 0"),
        ({"embeddings": False, "embedding_width": 8}, "no use without embeddings"),
        ({"embedding_training": {"epochs": 1.5}}, "epochs cannot be 1.5"),
        ({"embedding_training": {"epoch": 3}}, "Nearest: 'epochs'"),
    ],
)
def test_a_slip_in_a_setting_is_named(settings, message):
    with pytest.raises(KgzooError, match=message):
        PathPredictor(**settings)
