"""docs/own-models.md, run as a user would."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import kgzoo
from kgzoo.cli.main import main
from kgzoo.models import KBGAT
from kgzoo.nn.networks import Scores, Table
from tests.graphs import clubs

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/own-models.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def command(line, folder):
    # -P keeps the working folder off the path, as the console script does.
    arguments = [sys.executable, "-P", "-m", *shlex.split(line)]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "WANDB_MODE": "disabled"}
    return subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "my_models.py").write_text("\n".join([*blocks("python")[:2], "open('imported', 'w').close()"]))
    for line in "".join(blocks("bash")).splitlines():
        done = command(line, folder)
        assert done.returncode == 0 and done.stdout, done.stderr
    return folder


def test_both_models_learn(folder):
    assert kgzoo.load(folder / "runs/own").metrics["test/mrr"] > 0.3
    assert kgzoo.load(folder / "runs/mean").metrics["test/ndcg@20"] > 0.3


def test_a_query_imports_the_class_only_when_it_is_named(folder):
    head, relation = (next(iter(ids)) for ids in (kgzoo.load(folder / "runs/own").data.entities, ["citizen_of"]))
    query = f"kgzoo predict runs/own --head {shlex.quote(head)} --relation {relation} --format csv"
    (folder / "imported").unlink()
    refused = command(query, folder)
    assert (refused.returncode, (folder / "imported").exists()) == (1, False)
    assert "--model my_models.Rotation" in refused.stderr
    assert len(command(f"{query} --model my_models.Rotation", folder).stdout.splitlines()) == 11


def test_the_model_moves_to_other_data(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    exec("import my_models, kgzoo\n" + blocks("python")[2], names := {})
    assert names["moved"].score_items([0, 1]).shape == (2, 1)
    del sys.modules["my_models"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent.Model", "Cannot import"), ("json.Model", "has no class"), ("KGAT", "with its module")],
)
def test_a_class_that_cannot_be_imported_is_named(folder, name, message, capsys):
    path = list(sys.path)
    assert main(["test", str(folder / "runs/own"), "--model", name]) == 1
    assert (message in capsys.readouterr().err, sys.path) == (True, path)


class Bilinear(kgzoo.LinkPredictor):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.mix = torch.nn.Linear(self.width, self.width, bias=False)

    def score(self, head, relation, tail):
        return (self.mix(head * relation) * tail).sum(-1)


class EncodedDistMult(KBGAT):
    def score(self, head, relation, tail):
        return (head * relation * tail).sum(-1)


class Nearest(kgzoo.PairRecommender):
    def build(self, graph):
        self.users, self.items = Table(graph, "users", width=8), Table(graph, "items", width=8)

    def forward(self, graph, query):
        return Scores(-(self.users(query.users)[:, None] - self.items(query.items)).square().sum(2))


def test_a_score_may_have_layers_of_its_own(fit):
    first, second = (fit(Bilinear, "demo-graph", width=16, epochs=epochs, refit=False) for epochs in (1, 8))
    assert not torch.equal(first.model.mix.weight, second.model.mix.weight)
    loaded = kgzoo.load(second.path)
    predictor, before = loaded.predictor, loaded.test()
    assert before["test/mrr"] == second.metrics["test/mrr"] > 2 * first.metrics["test/mrr"]
    loaded.model.mix.weight.data.zero_()
    assert loaded.model.evaluator.evaluate(predictor, "test").prefixed("test") == before


def test_a_score_replaces_a_bundled_models_decoder(fit):
    predictor = kgzoo.load(fit(EncodedDistMult, "demo-graph", width=8, epochs=1).path).predictor
    expected = (predictor.entities[[3]] * predictor.relations[[1]]) @ predictor.entities.T
    torch.testing.assert_close(predictor.score("tail", [3], [1]), expected)


@pytest.mark.parametrize("settings", [{}, {"loss": "bpr", "l2": 1e-4}], ids=str)
def test_a_pair_recommender_is_two_methods(fit, settings):
    run = fit(Nearest, clubs(), refit=False, **settings)
    assert kgzoo.load(run.path).test()["test/auc"] == run.metrics["test/auc"] > 0.85
