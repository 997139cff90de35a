"""The ways that large data takes, on small data with their thresholds lowered."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from hypothesis import given, strategies as st
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from safetensors.numpy import load as load_arrays

import kgzoo
from kgzoo import KgzooError, models
from kgzoo.data import row_blocks, storage, vocabulary
from kgzoo.data.indexing import numbering, pair_split, triples
from kgzoo.data.loading import load, read
from kgzoo.evaluation import links, recommendation
from kgzoo.evaluation.base import Processes
from kgzoo.evaluation.ranks import SparseRanks, filtered_ranks
from kgzoo.models import pathranker
from kgzoo.nn.networks import Graph, graphs, prior
from kgzoo.ops import branches
from kgzoo.predictors import counts, paths as path_predictor
from kgzoo.runs import training
from kgzoo.training import model as model_module, paths
from tests.graphs import families, family_splits
from tests.kernels import kernel_or_torch


@pytest.fixture
def small_blocks(monkeypatch):
    for module in (row_blocks, numbering, triples, branches, graphs, paths):
        monkeypatch.setattr(module, "BLOCK", 37)


def many_entities(monkeypatch):
    for module in (links, path_predictor):
        monkeypatch.setattr(module, "MANY_ENTITIES", 0)
    monkeypatch.setattr(prior, "_NODES_AT_ONCE", 50)


def as_set(rows):
    return set(map(tuple, rows.tolist()))


@given(st.lists(st.integers(0, 60), max_size=90))
def test_first_keys_are_found_by_sorting(keys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numbering, "BLOCK", 0)
        assert numbering.is_first(np.array(keys, int)).tolist() == [k not in keys[:n] for n, k in enumerate(keys)]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.int64, np.float16, np.float32, np.float64])
def test_arrays_written_in_pieces_are_a_safetensors_file(dtype):
    arrays = {
        "odd": np.ones(3, np.uint8),
        "own": np.arange(6).reshape(2, 3).astype(dtype),
        "none": np.ones((0, 3), dtype),
    }
    np.testing.assert_equal(found := load_arrays(b"".join(storage.safetensors_pieces(arrays))), arrays)
    assert found["own"].dtype == dtype


def test_many_ids_are_found_by_their_hashes(monkeypatch):
    monkeypatch.setattr(vocabulary, "_MANY", 3)
    monkeypatch.setattr(vocabulary, "hash", len, raising=False)  # So that they collide.
    ids = vocabulary.Vocabulary("entity", ["bb", "a", "cc", "7.0", "cc", "d"])
    assert ids.find(["cc", "d", "ee", "bb", 7]).tolist() == [2, 5, -1, 0, 3]
    assert (ids.ids_at(np.array([5, 0])), list(ids)[3:]) == (["d", "bb"], ["7.0", "cc", "d"])
    with pytest.raises(KgzooError, match="Nearest: 'bb'"):
        ids.indices(["bbb"])
    pickled = pickle.dumps(ids)
    monkeypatch.setattr(vocabulary, "hash", lambda text: -len(text))  # As in another process.
    assert pickle.loads(pickled).find(["d"]).tolist() == [5]


@pytest.mark.parametrize("targets", [None, ["grandchild_of"]])
def test_a_large_graph_holds_out_few_whole_pairs_and_keeps_every_id(small_blocks, monkeypatch, targets):
    monkeypatch.setattr(pair_split, "LARGE", 100)
    monkeypatch.setattr(pair_split, "HELD_OUT_OF_LARGE", 10)
    table = families(80)
    table = pd.concat([table, table[::3].assign(head=table["tail"][::3], tail=table["head"][::3], relation="back")])
    reading = read(table, target_relations=targets)
    train, valid, test = (data := reading.held_out).splits
    assert all(10 <= len(data.of_targets(rows)) <= 12 for rows in (valid, test))
    assert len(np.unique(train[:, ::2])) == len(data.entities) and len(np.unique(train[:, 1])) == len(data.relations)
    pairs = [as_set(np.sort(rows[:, ::2])) for rows in data.splits]
    assert sum(map(len, pairs)) == len(set.union(*pairs))
    whole = reading.learning_from(("valid", "test"))
    named = zip(
        *(
            ids.ids_at(rows)
            for ids, rows in zip((whole.entities, whole.relations, whole.entities), whole.splits.train.T, strict=True)
        ),
        strict=True,
    )
    assert set(named) == as_set(table.to_numpy())
    assert np.shares_memory(whole.splits.train, train) and not len(whole.splits.valid) + len(whole.splits.test)
    assert len(load(table, test_fraction=0.1).splits.test) == pytest.approx(len(table) / 10, abs=3)


def test_a_large_graph_holds_out_pairs_with_two_triples_no_more_often(monkeypatch):
    monkeypatch.setattr(pair_split, "LARGE", 100)
    monkeypatch.setattr(pair_split, "HELD_OUT_OF_LARGE", 1500)
    ends = np.random.default_rng(0).integers(2000, size=(2, 30_000)).astype(str)
    table = pd.DataFrame({"head": ends[0], "relation": ["once"] * 20_000 + ["twice"] * 10_000, "tail": ends[1]})
    data = load(pd.concat([table, table[20_000:].rename(columns={"head": "tail", "tail": "head"})]))
    assert np.concatenate(data.splits[1:])[:, 1].mean() == pytest.approx(0.5, abs=0.04)


def test_branches_are_the_same_in_blocks_and_with_rows_left_out(monkeypatch):
    data = load(families())
    graph = Graph.of(data.splits.train, len(data.entities), len(data.relations))
    expected = graph.with_triples(graph.triples[torch.arange(len(graph.triples)) % 7 > 0]).branches
    for module in (branches, graphs):
        monkeypatch.setattr(module, "BLOCK", 37)
    got = replace(graph, left_out=torch.arange(0, len(graph.triples), 7)).branches
    got, expected = (
        (each.edges.ptr, each.edges.sources, each.of_nodes.ptr, each.of_nodes.sources, each.log_sizes, each.log_degrees)
        for each in (got, expected)
    )
    torch.testing.assert_close(got, expected)


@pytest.mark.parametrize("use_kernel", [True, False])
def test_profiles_follow_their_equation_in_values_and_gradients(use_kernel):
    torch.manual_seed(0)
    edges = torch.stack([torch.randint(size, (60,)) for size in (8, 3, 9)], 1).unique(dim=0)
    table, nodes, weights = torch.randn(6, 32, requires_grad=True), torch.tensor([8, 2, 0, 2]), torch.randn(4, 32)
    expected = []
    for node in nodes:
        kinds, sizes = edges[edges[:, 0] == node, 1].unique(return_counts=True)
        terms = (table[kind] + table[3 + kind] * size.log() for kind, size in zip(kinds, sizes, strict=True))
        expected.append(sum(terms, torch.zeros(32)) / max(1, len(kinds)) ** 0.5)
    with kernel_or_torch("branches", use_kernel):
        got = branches.Branches.of(*edges.T, 9, 3).profiles(table, nodes)
        both = [(each, torch.autograd.grad((each * weights).sum(), table)) for each in (got, torch.stack(expected))]
    torch.testing.assert_close(*both, atol=1e-5, rtol=1e-5)


@given(st.integers(0, 10**6), st.booleans())
def test_sparse_ranks_are_the_dense_ones(seed, is_typed):
    random = np.random.default_rng(seed)
    common, answers = random.integers(4, size=9).astype(np.float32), random.integers(9, size=5)
    own, known = (np.nonzero(random.random((5, 9)) < 0.3) for _ in range(2))
    dense, fits = np.tile(common, (5, 1)), random.random(9) < 0.7 if is_typed else None
    dense[own] = random.integers(6, size=len(own[0]))
    got = SparseRanks(common, fits)((*own, dense[own]), answers, known)
    expected = filtered_ranks(torch.tensor(dense), answers, known, fits if fits is None else np.tile(fits, (5, 1)))
    assert got.tolist() == expected.tolist()


def test_many_entities_get_the_same_figures_and_scores_without_dense_rows(fit, monkeypatch):
    run = fit(None, family_splits(), embeddings=False, epochs=1, queries=256, layers=2, nodes=8)
    rows = np.concatenate([run.data.splits.train[:20], run.data.splits.test[:20]])
    frequency = counts.FrequencyPredictor(run.data.splits.train, len(run.data.entities), len(run.data.relations))

    def measured():
        predictor, evaluator = kgzoo.load(run.path).predictor, run.model.evaluator
        figures = [evaluator.entity_figures(each, "test", run.data.splits.test) for each in (predictor, frequency)]
        return figures, predictor.score_triples(rows)

    expected = measured()
    many_entities(monkeypatch)
    monkeypatch.delattr(path_predictor.PathTriplePredictor, "_rows")
    figures, scores = measured()
    assert figures == [pytest.approx(each, rel=0.01) for each in expected[0]]
    np.testing.assert_allclose(scores, expected[1], atol=1e-3)


def test_a_large_graph_is_built_once_for_training_and_finds_its_rule(fit, small_blocks, monkeypatch):
    many_entities(monkeypatch)
    monkeypatch.setattr(paths, "_ONE_ROUND", 0)
    monkeypatch.setattr(training, "_NEGLIGIBLE", 1)
    monkeypatch.setattr(model_module, "_MOST_ROWS_IN_CHECKPOINT", 0)
    walked, loss = [], paths.PathRanking.loss

    def watched(self, network, graph, rows, *more):
        assert not rows.graph().branches.has_edges(*rows.queries.T).any()
        walked.append(rows.graph())
        return loss(self, network, graph, rows, *more)

    monkeypatch.setattr(paths.PathRanking, "loss", watched)
    table, settings = families(150), {"epochs": 2, "queries": 300, "batch_size": 8, "layers": 3, "lr": 0.01}
    run = fit(None, table, embeddings=False, data_options={"valid_fraction": 0.02, "test_fraction": 0.02}, **settings)
    assert len(set(walked)) == 1 and run.metrics["refit"]
    assert run.metrics["test/mrr"] > 3 * run.details["baseline"]["figures"]["mrr"]
    assert run.predictor.graph.branches.edges.num_edges == 2 * len(table.drop_duplicates())
    with pytest.raises(KgzooError, match="holds no data"):
        models.PathPredictor.load_from_checkpoint(run.path / "last.ckpt")


def test_an_interrupted_fit_answers_alone_and_from_the_whole_graph(small_blocks, monkeypatch):
    def stop(_trainer, model, *_):
        model.processes = Processes(0, 2)
        raise InterruptedError

    monkeypatch.setattr(paths, "_ONE_ROUND", 0)
    model, data = models.PathPredictor(embeddings=False, epochs=1, queries=64), load(families())
    trainer = Trainer(
        accelerator="cpu", logger=False, enable_checkpointing=False, callbacks=[LambdaCallback(on_train_batch_end=stop)]
    )
    with pytest.raises(InterruptedError):
        trainer.fit(model, kgzoo.KGDataModule(data))
    assert model.processes.size == 1
    assert model.predictor.graph.branches.edges.num_edges == 2 * len(data.splits.train)


def test_held_out_rows_with_a_new_relation_are_trained_on(fit, monkeypatch, capsys):
    monkeypatch.setattr(training, "_NEGLIGIBLE", 1)
    tables = family_splits()
    tables["test"] = tables["test"].assign(relation="knows_of")
    fit(None, tables, embeddings=False, epochs=1, queries=64, refit=True, quiet=False)
    assert "Refitting with" in capsys.readouterr().err


def test_a_job_past_the_machines_memory_is_refused_but_its_run_opens(fit, monkeypatch):
    quick = {"epochs": 1, "queries": 64, "embedding_training": {"epochs": 1}, "refit": False}
    run = fit(None, families(), **quick)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=500_000))
    with pytest.raises(KgzooError, match=r"fits with --model\.embeddings false"):
        fit(None, families(), **quick)
    with pytest.raises(KgzooError, match=r"PathRanker on [\d,]+ interactions .* this machine has"):
        Trainer(accelerator="cpu", logger=False).fit(models.PathRanker(), kgzoo.KGDataModule("demo-films"))
    assert kgzoo.load(run.path).test()["test/mrr"] == run.metrics["test/mrr"]


def test_many_interactions_get_no_vectors_unless_they_are_asked_for(monkeypatch):
    monkeypatch.setattr(pathranker, "_MOST_ROWS_WITH_VECTORS", 100)
    settings, data = ({}, {"vector_epochs": 5}, {"paths": ["vectors"]}), load("demo-films")
    built = [models.PathRanker(**each).attach(data) for each in settings]
    assert [("vectors" in model.network.paths, len(model.stages())) for model in built] == [
        (False, 1),
        (True, 3),
        (True, 3),
    ]


def test_many_items_and_rows_get_the_same_lists_and_nearly_the_same_auc(monkeypatch):
    data = load("demo-films")
    expected = models.Popularity().attach(data).evaluate("test")
    monkeypatch.setattr(counts, "_MANY_ITEMS", 0)
    monkeypatch.setattr(counts, "_LEADERS", 25)
    monkeypatch.setattr(recommendation, "_MOST_CLICKS", len(data.splits.test))
    figures = models.Popularity().attach(data).evaluate("test")
    assert figures["ndcg@20"] == expected["ndcg@20"]
    assert 0 < abs(figures["auc"] - expected["auc"]) < 0.03
