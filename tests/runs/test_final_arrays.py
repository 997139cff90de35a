import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import kgzoo
from kgzoo.models import KGCN, MF, ComplEx
from kgzoo.ops import dispatch
from kgzoo.runs.folder import ATTENTION, MANIFEST, MIXTURES, TRIPLES
from kgzoo.runs.frames import frame_of
from kgzoo.runs.run import Run
from kgzoo.runs.scorers import MixtureScorer
from tests.graphs import clubs


def without(name, run, folder):
    """The run as it was saved before there was such a file."""
    shutil.copytree(run.path, folder := folder / "earlier")
    manifest = json.loads((folder / MANIFEST).read_text())
    del manifest["files"][name]
    (folder / "model" / name).unlink()
    (folder / MANIFEST).write_text(json.dumps(manifest))
    return Run(folder, few_queries=True)


def assert_same_without_the_model(name, run, folder, ask):
    quick, earlier = Run(run.path, few_queries=True), without(name, run, folder)
    assert_frame_equal(ask(quick), ask(earlier), atol=1e-4)
    assert ("model" in vars(quick), "model" in vars(earlier)) == (False, True)


@pytest.mark.parametrize(("model", "aggregator"), [("KGCN", "sum"), ("KGNNLS", "concat")])
def test_kgcn_recommends_from_its_mixtures(fit, tmp_path, model, aggregator):
    tables = clubs()
    tables["triples"] = pd.concat([tables["triples"][3:], tables["triples"][::3].assign(relation="era", tail="old")])
    run = fit(model, tables, epochs=2, dim=8, aggregator=aggregator)
    assert_same_without_the_model(MIXTURES, run, tmp_path, lambda run: run.recommend())
    arrays = run.folder.arrays(MIXTURES)
    for scale in (1, 1e4):
        arrays["relations"] = arrays["relations"] * scale
        run.model.convs[0].relation.data *= scale
        without_torch = MixtureScorer(arrays)
        without_torch._kernel = None
        expected = run.model.score_items(torch.arange(48))
        np.testing.assert_allclose(without_torch.score_items(np.arange(48)), expected, atol=1e-3)


@pytest.mark.parametrize("model", ["KBGAT", "TransE", "ComplEx"])
@pytest.mark.parametrize("inverse", [True, False])
def test_link_models_predict_from_their_vectors(fit, tmp_path, model, inverse):
    run = fit(model, "demo-graph", epochs=1, width=8, inverse_relations=inverse)
    rows, names = run.data.splits.train[-1:].T, (run.data.entities, run.data.relations, run.data.entities)
    head, relation, tail = (vocabulary.ids_at(row)[0] for vocabulary, row in zip(names, rows, strict=True))
    queries = [(None, relation, tail), (head, None, tail), (head, relation, None)]
    assert_same_without_the_model(TRIPLES, run, tmp_path, lambda run: pd.concat([run.predict(*q) for q in queries]))


def test_explanations_come_from_the_saved_attention(fit, tmp_path):
    run = fit("KGAT", clubs(), epochs=1)
    assert_same_without_the_model(ATTENTION, run, tmp_path, lambda run: run.explain("u1", "i5").drop(columns="steps"))


def test_kbgat_without_layers_predicts_and_says_why_it_cannot_explain(fit):
    run = Run(fit("KBGAT", "demo-graph", epochs=1, width=8, layers=0).path, few_queries=True)
    head, tail = run.data.entities.ids_at(np.arange(2))
    assert len(run.predict(head=head, tail=tail, k=2)) == 2 and "model" not in vars(run)
    with pytest.raises(kgzoo.KgzooError, match="Fit KBGAT with layers"):
        run.explain(head=head, tail=tail)


class ShiftedKGCN(KGCN):
    def score_items(self, users):
        return super().score_items(users) + 100


class ShiftedComplEx(ComplEx):
    def score_relations(self, heads, tails):
        return super().score_relations(heads, tails) + 100


def test_a_subclass_with_scores_of_its_own_is_asked_itself(fit):
    run = fit(ShiftedKGCN, clubs(), epochs=1, dim=4)
    assert kgzoo.load(run.path).recommend("u1").score.min() > 50
    assert TRIPLES not in fit(ShiftedComplEx, "demo-graph", epochs=1, width=4).folder.manifest["files"]


class ReversedMF(MF):
    def score_items(self, users):
        return -super().score_items(users)


def test_a_vector_model_with_scores_of_its_own_ranks_by_them(fit, monkeypatch):
    run = kgzoo.load(fit(ReversedMF, clubs(), epochs=3, dim=4, cutoffs=[3]).path)
    assert run.recommend("u1", 1, exclude_known=False).score[0] == pytest.approx(
        run.model.score_items(torch.tensor(run.data.users.indices(["u1"]))).max()
    )
    monkeypatch.setitem(dispatch.KERNELS, "top_k", 0)
    assert run.test()["test/ndcg@3"] == pytest.approx(run.metrics["test/ndcg@3"])


def test_a_fit_in_float64_saves_mixtures_that_the_kernel_can_read(fit, tmp_path):
    run = fit("KGCN", clubs(), epochs=1, dim=8, trainer={"precision": "64-true"})
    assert_same_without_the_model(MIXTURES, run, tmp_path, lambda run: run.recommend("u1"))


@pytest.mark.parametrize("rows", [0, 2])
def test_a_frame_is_what_pandas_would_make(rows):
    def columns():
        return {"id": ["nan", ""][:rows], "rank": np.arange(rows), "score": np.ones(rows, np.float32)}

    frame = frame_of(columns())
    assert_frame_equal(frame, pd.DataFrame(columns()))
    frame.columns.name = "changed"
    frame.loc[0] = ["new", 7, 0.5]
    assert_frame_equal(frame_of(columns()), pd.DataFrame(columns()))
