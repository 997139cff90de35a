import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import softplus

import kgzoo
from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from kgzoo.models import KBGAT, ComplEx, TransE
from kgzoo.nn.networks.graphs import with_inverses
from kgzoo.training import link
from tests.graphs import assert_same_weights

PAPER = {
    "width": 16,
    "embedding_width": 8,
    "layers": 2,
    "heads": 2,
    "two_hop": 3,
    "smoothing": None,
    "sharpness": None,
    "inverse_relations": False,
    "loss": "soft-margin",
    "transe_epochs": 2,
    "encoder_epochs": 2,
    "epochs": 2,
    "lr": 0.001,
}


def table(rows):
    return pd.DataFrame(list(rows), columns=["head", "relation", "tail"])


def families():
    """Person p belongs to family p mod 5 under three relations. Some people have one of the three held out."""
    rows = table((f"p{p}", relation, f"f{p % 5}") for p in range(30) for relation in "abc")
    valid, test = rows[0:40:4], rows[48::4]
    return {"train": rows.drop([*valid.index, *test.index]), "valid": valid, "test": test}


def attention_edges(model):
    return [torch.from_numpy(model.attention()[name]) for name in ("sources", "targets", "relations", "weights")]


def vectors(model):
    return model(model.graph, None)[:2]


def built(rows, model=KBGAT, **settings):
    torch.manual_seed(0)
    tables = {"train": table(rows), "valid": table([rows[0][::-1]])}
    return model(**{"width": 16} | settings).attach(load(tables, task="link"))


@pytest.mark.parametrize("settings", [{"width": 16, "epochs": 3, "two_hop": 2}, PAPER], ids=["default", "paper"])
def test_the_test_file_changes_no_weight_and_no_validation_figure(fit, settings):
    # These rows answer training and validation queries, and bring a new entity and a new relation.
    other = table([("p0", "a", "f1"), ("p1", "b", "f3"), ("stranger", "a", "f0"), ("p2", "new", "f2")])
    first, second = (fit("KBGAT", tables, **settings) for tables in (families(), families() | {"test": other}))
    assert_same_weights(first.model, second.model)
    changed = {name for name, value in first.metrics.items() if value != second.metrics[name]}
    assert "test/mrr" in changed
    assert not any(name.startswith("val/") for name in changed)


@pytest.mark.parametrize(
    "settings",
    [
        {"decoder": "complex"},
        {"decoder": "complex", "normalise": False, "n3": 0.01},
        {"decoder": "transe"},
        {"layers": 0},
        {"loss": "margin", "margin": 6.0},
        {"members": 2},
        {"layers": 2, "heads": 2, "two_hop": 2},
    ],
    ids=str,
)
def test_each_variant_learns_the_planted_answer(fit, settings):
    assert fit("KBGAT", families(), width=16, epochs=30, check_every=30, **settings).metrics["test/tail_mrr"] > 0.8


def test_the_papers_stages_run_in_order_and_their_result_loads(fit):
    run = fit("KBGAT", families(), **PAPER)
    stages = [record["stage"] for record in run.model.schedule.history]
    assert stages == ["transe", "transe", "encoder", "encoder", "decoder", "decoder"]
    # The decoder's table starts as the encoder's output, and has moved only a little since.
    encoded = run.model.encoding(run.model.graph).entities
    assert torch.cosine_similarity(run.model.predictor.entities, encoded).min() > 0.9
    assert kgzoo.load(run.path).test()["test/mrr"] == run.metrics["test/mrr"]


def test_the_encoder_trains_after_a_warm_start(fit):
    model = fit("KBGAT", families(), width=16, warm_start_epochs=2, epochs=1).model
    assert [record["stage"] for record in model.schedule.history] == ["warm start", "warm start", "train"]
    assert not torch.equal(model.network.encoder.entity_weight, torch.eye(16))


def test_without_attention_edges_weigh_alike_after_training(fit):
    run = fit("KBGAT", families(), width=16, epochs=3, attention=False)
    _, targets, _, weights = attention_edges(kgzoo.load(run.path).model)
    torch.testing.assert_close(weights, 1 / targets.bincount()[targets])


def test_without_layers_the_embeddings_are_scored_and_nothing_is_explained(fit):
    run = kgzoo.load(fit("KBGAT", families(), width=16, epochs=2, layers=0, normalise=False).path)
    torch.testing.assert_close(run.model.predictor.entities, run.model.network.entity_embeddings.weight)
    with pytest.raises(KgzooError, match="attention"):
        run.explain(head="p0", relation="a", tail="f0")


@pytest.mark.parametrize("decoder", ["complex", "convkb"])
def test_n3_cubes_the_moduli_of_each_triple(decoder):
    model = built([("a", "r", "b"), ("b", "s", "c")], decoder=decoder, normalise=False, n3=0.5)
    (a, b, _), (r, *_) = vectors(model)
    numbers = [torch.complex(*vector.chunk(2)) if decoder == "complex" else vector for vector in (a, r, b)]
    torch.testing.assert_close(model.loss(torch.tensor([0]))["n3"], 0.5 * torch.cat(numbers).abs().pow(3).sum())


def test_a_hidden_batch_leaves_no_trace_in_the_encoding():
    """Two graphs that differ in their last triple encode alike once it is hidden, two-hop edges included."""
    ring = [("a", "r", "b"), ("b", "s", "c"), ("c", "r", "d"), ("d", "s", "a")]
    settings = {"layers": 2, "two_hop": 100, "hide_batch": True, "smoothing": None}
    models = [built([*ring, last], **settings) for last in (("a", "s", "c"), ("b", "r", "d"))]
    seen = []
    for model in models:
        model.network.register_forward_hook(lambda _network, _inputs, out: seen.append(out[:2]))
        model.loss(torch.tensor([4]))
    torch.testing.assert_close(*seen)
    assert not torch.allclose(*(model.predictor.entities for model in models))


@pytest.mark.parametrize("inverse_relations", [True, False])
def test_attention_edges_are_the_training_triples(inverse_relations):
    model = built(families()["train"].to_numpy().tolist(), inverse_relations=inverse_relations, encoder_dropout=0.5)
    sources, targets, relations, weights = attention_edges(model)
    train = model.data.splits.train
    expected = np.concatenate([train, *[train[:, ::-1] + [0, 3, 0]] * inverse_relations])
    assert np.array_equal(torch.stack([sources, relations, targets], 1), expected)
    totals = torch.zeros(35).index_add(0, targets, weights)[targets]
    torch.testing.assert_close(totals, torch.ones_like(totals))


@pytest.mark.parametrize("inverse_relations", [True, False])
def test_queries_score_the_exported_vectors_without_dropout(inverse_relations):
    model = built([("a", "r", "b"), ("b", "s", "c")], inverse_relations=inverse_relations, dropout=0.5)
    one, two = torch.tensor([1]), torch.tensor([2])
    found = [model.score_entities(two, one, side)[0] for side in ("tail", "head")] + [
        model.score_relations(one, two)[0]
    ]
    e, g, score = model.predictor.entities, model.predictor.relations, model.network.scorer.eval()
    heads = score(e[2], g[3], e) if inverse_relations else score(e, g[1], e[2])
    torch.testing.assert_close(found, [score(e[2], g[1], e), heads, score(e[1], g[:2], e[2])])


@pytest.mark.parametrize("loss", ["margin", "soft-margin"])
def test_pairwise_losses_follow_their_equations_and_never_draw_a_training_triple(loss):
    # For the first triple, (a, r, a) is the only false tail, and there is no false head.
    model = built([("a", "r", "b"), ("b", "r", "b")], ComplEx, loss=loss, inverse_relations=False, margin=2.0)
    (a, b), (r,) = vectors(model)
    true, false = model.network.scorer(a, r, b), model.network.scorer(a, r, a)
    expected = (false - true + 2).relu() / 2 if loss == "margin" else (2 * softplus(-true) + softplus(false)) / 4
    torch.testing.assert_close(model.loss(torch.tensor([0, 2]))["entity"], expected)


def test_relation_prediction_is_trained_for():
    model = built([("a", "r", "b"), ("b", "s", "c")], ComplEx, relation_loss=3.0)
    heads, relations, tails = model.graph.triples.T
    expected = torch.nn.functional.cross_entropy(model.score_relations(heads, tails), relations)
    torch.testing.assert_close(model.loss(torch.arange(4))["relation"], 3 * expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"decoder": "conve"}, "Nearest: 'convkb'"),
        ({"width": 0}, "width must be above 0"),
        ({"layers": 2, "heads": 5}, "heads that divide its width"),
        ({"two_hop": -1}, "two_hop must be at least 0"),
        ({"warm_start_epochs": 1, "embedding_width": 8}, "must equal width"),
        ({"layers": 0, "encoder_epochs": 3}, "need an encoder"),
        ({"walks": 1000}, "from 0 to 32"),
        ({"loss": "hinge"}, "Unknown loss"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(KgzooError, match=message):
        KBGAT(**settings)


def test_relation_prediction_can_cover_the_inverses():
    model = built([("a", "r", "b"), ("b", "s", "c")], ComplEx, relation_loss=1.0, predict_inverses=True)
    (entities, table), (anchors, relations, answers) = vectors(model), with_inverses(model.graph.triples, 2).T
    scores = model.network.scorer.score_all("relation", entities[anchors], entities[answers], table)
    expected = torch.nn.functional.cross_entropy(scores, relations)
    torch.testing.assert_close(model.loss(torch.arange(4))["relation"], expected)


@pytest.mark.parametrize("inverse_relations", [True, False])
def test_walks_do_not_change_a_softmax_over_all_entities(inverse_relations):
    rows = families()["train"].to_numpy().tolist()
    plain, walked = (built(rows, ComplEx, walks=walks, inverse_relations=inverse_relations) for walks in (0, 3))
    for batch in (torch.arange(0, 130, 3), torch.tensor([2, 1])):
        torch.testing.assert_close(walked.loss(batch), plain.loss(batch))


@pytest.mark.parametrize("model", [ComplEx, TransE])
def test_a_small_batch_trains_on_its_own_entities_as_on_the_whole_table(model, fit, monkeypatch):
    settings = {"width": 8, "loss": "soft-margin", "batch_size": 4, "negatives": 2, "epochs": 1, "lr": 0.01}
    asked, forward = [], model.forward
    monkeypatch.setattr(model, "forward", lambda self, graph, query: asked.append(query) or forward(self, graph, query))
    narrowed = fit(model, families(), **settings).model
    assert len(asked[0]) <= 4 * (2 + 2)
    monkeypatch.setattr(link._Batch, "narrowed", lambda batch: batch)
    torch.testing.assert_close(
        narrowed.state_dict(), fit(model, families(), **settings).model.state_dict(), atol=1e-4, rtol=0
    )
