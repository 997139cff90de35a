import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import kgzoo
from kgzoo.models import KGCN, MF, MODELS, ComplEx
from kgzoo.queries.recommend import Recommendations
from kgzoo.runs.folder import ATTENTION, MANIFEST
from kgzoo.training.closed_form import ClosedForm
from tests.graphs import clubs, families
from tests.kernels import reaching

VECTORS, TRIPLES = "vectors.safetensors", "triples.safetensors"


def without(name, run, folder):
    """The run as if that file had not been saved."""
    shutil.copytree(run.path, folder := folder / "without")
    manifest = json.loads((folder / MANIFEST).read_text())
    del manifest["files"][name]
    (folder / "model" / name).unlink()
    (folder / MANIFEST).write_text(json.dumps(manifest))
    return kgzoo.load(folder)


def assert_same_without_the_model(name, run, folder, ask):
    quick, slow = kgzoo.load(run.path), without(name, run, folder)
    assert_frame_equal(ask(quick), ask(slow), atol=1e-4)
    assert ("model" in vars(quick), "model" in vars(slow)) == (False, True)


@pytest.mark.parametrize("precision", ["32-true", "64-true"])
def test_vectors_recommend_as_their_model_does(fit, tmp_path, precision):
    run = fit("KGAT", clubs(), epochs=2, trainer={"precision": precision})
    assert_same_without_the_model(VECTORS, run, tmp_path, lambda run: run.recommend())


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
    run = kgzoo.load(fit("KBGAT", "demo-graph", epochs=1, width=8, layers=0).path)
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
    run = kgzoo.load(fit(ShiftedComplEx, "demo-graph", epochs=1, width=4).path)
    head, tail = run.data.entities.ids_at(np.arange(2))
    assert (
        run.predict(head=head, tail=tail).score.min()
        > 50
        > run.predict(head, next(iter(run.data.relations))).score.max()
    )


class ReversedMF(MF):
    def score_items(self, users):
        return -super().score_items(users)


def test_a_vector_model_with_scores_of_its_own_ranks_by_them(fit):
    run = kgzoo.load(fit(ReversedMF, clubs(), epochs=3, dim=4, cutoffs=[3], refit=False).path)
    assert run.recommend("u1", 1, exclude_known=False).score[0] == pytest.approx(
        run.model.score_items(torch.tensor(run.data.users.indices(["u1"]))).max()
    )
    with reaching("top_k"):
        assert run.test()["test/ndcg@3"] == pytest.approx(run.metrics["test/ndcg@3"])
    assert run.metrics["test/auc"] < 0.5


def test_a_pair_model_that_was_fitted_in_float64_answers_as_it_did(fit):
    run = fit("KGCN", clubs(), epochs=1, dim=8, trainer={"precision": "64-true"})
    assert_frame_equal(kgzoo.load(run.path).recommend("u1"), run.recommend("u1"), atol=1e-4)


HISTORY_MODELS = {"KGAT", "KGCN", "KGNNLS", "RippleNet", "PathRanker", "EASE", "RP3beta", "Favourites", "Popularity"}
EVERY_QUERY = """
import contextlib, io, sys
from kgzoo.cli.main import main
for path, *commands in {jobs!r}:
    for command in map(str.split, commands):
        with contextlib.redirect_stdout(io.StringIO()):
            assert main([command[0], path, *command[1:]]) == 0, (path, command)
    print(path, sorted(sys.modules.keys() & {{"pytorch_lightning", "wandb", "torch", "torch._dynamo"}}))
"""


def test_no_query_of_any_model_imports_lightning_and_each_answers_as_its_model(fit):
    jobs = {}
    for name, (_, task, _) in MODELS.items():
        settings = {} if issubclass(getattr(kgzoo.models, name), ClosedForm) else {"epochs": 1}
        settings |= {"PathRanker": {"vector_epochs": 1, "steps": 2}, "PathPredictor": {"queries": 32}}.get(name, {})
        run = fit(name, families(8) if task == "link" else clubs(), refit=False, **settings)
        if task == "link":
            commands = ["predict --head elder1 --relation knows", "similar --entity elder1", "score"]
            expected = run.model.predict_step([("elder1", "knows", None)])
            assert_frame_equal(kgzoo.load(run.path).predict("elder1", "knows"), expected, atol=1e-4)
        else:
            commands = ["recommend", "recommend --item i1", "score"] + ["recommend --history i1"] * (
                name in HISTORY_MODELS
            )
            of_model = Recommendations(run.data, lambda _, run=run: run.model.predictor)
            for asked in [{"users": "u1"}, {"history": ["i1", "i5"]}][: 1 + (name in HISTORY_MODELS)]:
                scores = kgzoo.load(run.path).recommend(**asked)["score"]
                np.testing.assert_allclose(scores, of_model.answer(**asked).table()["score"], atol=1e-4)
        jobs[name] = [str(run.path), *commands]
    first = ["EASE", "MF", "Popularity", "PathRanker"]
    script = EVERY_QUERY.format(jobs=[*map(jobs.pop, first), *jobs.values()])
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    loaded = [line.partition(" ")[2] for line in done.stdout.splitlines()]
    assert loaded[2:4] == ["[]", "['torch']"] and loaded[-1] == "['torch', 'torch._dynamo']"
