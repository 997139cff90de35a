"""FM, NGCF, RippleNet, DistMult and RotatE against their equations, in values and gradients."""

from itertools import combinations

import pandas as pd
import pytest
import torch
from torch.nn.functional import leaky_relu, normalize
from torch_geometric import nn as pyg

from kgzoo import KgzooError
from kgzoo.data.loading import load
from kgzoo.models import FM, NGCF, DistMult, RippleNet, RotatE
from kgzoo.nn.networks import Query
from tests.graphs import assert_same_values_and_gradients, clubs

INTERACTIONS = [("ann", "a"), ("ann", "b"), ("bob", "b"), ("bob", "c"), ("cy", "d")]
TRIPLES = [("a", "genre", "x"), ("b", "genre", "x"), ("c", "genre", "x"), ("a", "sequel", "c"), ("c", "made", "y")]
TRIPLES += [("b", "made", "y")]
USERS, ITEMS = torch.arange(3), torch.arange(4)


def built(kind, **settings):
    torch.manual_seed(0)
    tables = {
        "train": pd.DataFrame(INTERACTIONS, columns=["user", "item"]),
        "triples": pd.DataFrame(TRIPLES, columns=["head", "relation", "tail"]),
    }
    model = kind(**settings).attach(load(tables, task="recommendation", valid_fraction=0)).double().eval()
    for parameter in model.parameters():
        parameter.data.normal_()
    return model


def edges_from(model, entity):
    """(relation, other end) of each triple that has the entity."""
    triples = model.graph.triples.tolist()
    return [(r, t) for h, r, t in triples if h == entity] + [(r, h) for h, r, t in triples if t == entity]


def table_of(score):
    return torch.stack([torch.stack([score(user, item) for item in range(4)]) for user in range(3)])


def assert_vectors_give(model, expected):
    users, items = model(model.graph, Query(USERS, ITEMS))
    torch.testing.assert_close(users @ items.T, expected, atol=1e-5, rtol=1e-5)
    gradients = (torch.autograd.grad(out.sin().sum(), list(model.parameters())) for out in (users @ items.T, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_fm_sums_its_features_and_their_pairs():
    model = built(FM, dim=3, temperature=None)
    users, entities = model.network.users.weight, model.network.entities.weight

    def score(user, item):
        around = edges_from(model, item)
        features = [users[user], entities[item], *(entities[other] / len(around) for _, other in around)]
        return sum(row[-1] for row in features) + sum(a[:-1] @ b[:-1] for a, b in combinations(features, 2))

    assert_vectors_give(model, table_of(score))


def test_ngcf_passes_its_messages():
    model = built(NGCF, dim=3, layers=[4, 2])
    network, pairs = model.network, [(user, item + 3) for user, item in model.graph.interactions.tolist()]
    around = [[b for a, b in pairs if a == node] + [a for a, b in pairs if b == node] for node in range(7)]
    layers = [x := network.embeddings.weight]
    for w1, w2 in zip(network.sums, network.products, strict=True):
        rows = []
        for i in range(7):
            message = w1.weight @ x[i] + w1.bias + w2.bias
            for j in around[i]:
                sent = w1.weight @ x[j] + w2.weight @ (x[j] * x[i])
                message = message + sent / (len(around[i]) * len(around[j])) ** 0.5
            rows.append(leaky_relu(message, 0.2))
        layers.append(normalize(x := torch.stack(rows)))
    users, items = torch.cat(layers, 1).split([3, 4])
    assert_vectors_give(model, users @ items.T)


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize("hidden", [[], [1]], ids=["whole", "hidden"])
def test_ripplenet_reads_each_ripple_set(hops, hidden):
    model = built(RippleNet, dim=3, hops=hops)
    e, matrices = model.network.entities.weight, model.network.relations.projection
    seen = [pair for row, pair in enumerate(model.graph.interactions.tolist()) if row not in hidden]

    def score(user, item):
        seeds, probe, total = [own for owner, own in seen if owner == user], e[item], 0 * e[item]
        for _ in range(hops):
            triples = [(h, r, t) for h in seeds for r, t in edges_from(model, h)]
            weights = [(probe @ matrices[r] @ e[h]).exp() for h, r, _ in triples]
            probe = sum((w / sum(weights) * e[t] for w, (*_, t) in zip(weights, triples, strict=True)), 0 * probe)
            seeds, total = [t for *_, t in triples], total + probe
        return total @ e[item]

    graph = model.graph.hiding(torch.tensor(hidden, dtype=torch.long))
    found = model(graph, Query(USERS, ITEMS.expand(3, -1))).pairs
    assert_same_values_and_gradients(found, table_of(score), [e, matrices])


def test_a_small_ripple_set_holds_real_triples_of_the_users_items_and_training_reaches_them_all():
    model, met = built(RippleNet, hops=1, memories=2).train(), set()
    for _ in range(50):
        heads, relations, tails, is_real = (part[0] for part in model.encode(model.graph).sets[0])
        assert is_real.all()
        met |= set(zip(heads.tolist(), relations.tolist(), tails.tolist(), strict=True))
    assert met == {(item, r, t) for item in (0, 1) for r, t in edges_from(model, item)}


def test_ripplenet_serves_a_history_as_its_user_and_needs_triples(fit):
    model = built(RippleNet)
    torch.testing.assert_close(model.predictor.score_history([0, 1]), model.score_items([0]))
    with pytest.raises(KgzooError, match="there are none"):
        fit("RippleNet", {"interactions": clubs()["interactions"]})


@pytest.mark.parametrize("kind", [DistMult, RotatE])
def test_link_scores_equal_pygs(kind):
    torch.manual_seed(0)
    model = kind(width=6, inverse_relations=False).attach(load("demo-graph")).double()
    entities, relations, scorer = model(model.graph, None)
    oracle = getattr(pyg, kind.__name__)(1, 1, 1, **({"margin": 0} if kind is RotatE else {}))
    tables = {"node_emb": entities, "rel_emb": relations}
    if kind is RotatE:
        angles = torch.complex(*relations.chunk(2, 1)).angle()
        tables = {"node_emb": entities[:, :3], "node_emb_im": entities[:, 3:], "rel_emb": angles}
    for name, table in tables.items():
        delattr(oracle, name)
        setattr(oracle, name, table.__getitem__)
    h, r, t = model.graph.triples[:50].T
    assert_same_values_and_gradients(
        scorer(entities[h], relations[r], entities[t]), oracle(h, r, t), [entities, relations]
    )
    torch.testing.assert_close(model.score_entities(t, r, "head")[torch.arange(50), h], oracle(h, r, t))
    torch.testing.assert_close(model.score_relations(h, t)[torch.arange(50), r], oracle(h, r, t))


def test_rotate_refuses_an_odd_width():
    with pytest.raises(KgzooError, match="must be even"):
        RotatE(width=7)
