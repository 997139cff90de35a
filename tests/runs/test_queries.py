import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import kgzoo
from kgzoo import KgzooError
from tests.graphs import clubs, write_tables

ODD_IDS = ["NA", "null", "nan", "7", "007", "1e3", "two words", "東京", "<b>x</b>", "=1+1"]


@pytest.fixture(scope="module")
def run(fit, tmp_path_factory):
    """Opened after it was moved, with its source gone."""
    source = write_tables(tmp_path_factory.mktemp("source"), clubs())
    moved = shutil.move(fit("KGAT", source, epochs=5).path, tmp_path_factory.mktemp("elsewhere"))
    shutil.rmtree(source)
    return kgzoo.load(moved)


@pytest.fixture(scope="module")
def graph_run(fit):
    return kgzoo.load(fit("KBGAT", "demo-graph", epochs=1, width=16, refit=False).path)


def test_a_moved_run_repeats_its_figures(run):
    assert run.test() == {name: value for name, value in run.metrics.items() if name.startswith("test/")}


def test_recommendations_are_the_models_best_unknown_items(run):
    table, known = run.recommend(k=3), set(map(tuple, clubs()["interactions"].to_numpy()))
    assert list(table) == ["user", "rank", "item", "score"]
    for user, scores in zip(run.data.users, run.model.score_items(torch.arange(48)).tolist(), strict=True):
        best = sorted((-s, item) for s, item in zip(scores, run.data.items, strict=True) if (user, item) not in known)[
            :3
        ]
        rows = table[table.user == user]
        assert (list(rows.item), list(rows["rank"])) == ([item for _, item in best], [1, 2, 3])
        assert list(rows.score) == pytest.approx([-score for score, _ in best], abs=1e-5)


def test_candidates_and_known_items_limit_the_list(run):
    known = clubs()["interactions"].item[0]
    assert len(run.recommend("u0", k=99)) == 33
    assert len(run.recommend("u0", k=99, exclude_known=False)) == 40
    assert list(run.recommend("u0", candidates=[known, "i1", "i1"]).item) == ["i1"]
    assert run.recommend("u0", candidates=[]).empty
    assert run.recommend([]).empty


def test_a_history_is_served_and_left_out(run):
    table = run.recommend(history=["i1", "i5", "i9"], k=7)
    assert set(table.item) == {f"i{n}" for n in range(13, 40, 4)}


def test_queries_never_propagate_the_graph_again(run, monkeypatch):
    def ask():
        return [run.recommend("u1"), run.recommend(history=["i1"]), run.explain("u1", "i5")]

    before = ask()
    monkeypatch.setattr(type(run.model.network), "embed", None)
    assert all(first.equals(second) for first, second in zip(before, ask(), strict=True))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"users": "U 12"}, "Unknown user 'U 12'. Nearest: 'u12'"),
        ({"candidates": ["i400"]}, "Unknown item 'i400'. Nearest: .*'i4'"),
        ({"k": 0}, "at least 1"),
        ({"users": ["u1", "u2"], "history": ["i1"]}, "give histories"),
    ],
)
def test_a_wrong_query_names_its_cause(run, query, message):
    with pytest.raises(KgzooError, match=message):
        run.recommend(**query)


def test_each_kind_of_run_names_its_own_query(run, graph_run):
    with pytest.raises(KgzooError, match="answers `recommend`"):
        run.predict(head="a", relation="b")
    with pytest.raises(KgzooError, match="answers `predict`"):
        graph_run.recommend()
    with pytest.raises(KgzooError, match="exactly two"):
        graph_run.predict(head="a")


@pytest.mark.parametrize("missing", ["head", "relation", "tail"])
def test_predictions_follow_the_scores_and_leave_out_every_split(graph_run, missing):
    data, model, parts = graph_run.data, graph_run.model, ["head", "relation", "tail"]
    rows, vocabularies = np.concatenate(data.splits), (data.entities, data.relations, data.entities)
    known = set(zip(*(names.ids_at(column) for names, column in zip(vocabularies, rows.T, strict=True)), strict=True))
    triple = {
        part: names.ids_at(rows[-1:, n])[0] for n, (part, names) in enumerate(zip(parts, vocabularies, strict=True))
    }
    query = triple | {missing: None}
    everything, new = (graph_run.predict(**query, k=999, exclude_known=exclude) for exclude in (False, True))
    head, relation, tail = torch.tensor(rows[-1:]).T
    scores = {
        "head": model.score_entities(tail, relation, "head"),
        "relation": model.score_relations(head, tail),
        "tail": model.score_entities(head, relation, "tail"),
    }[missing][0]
    assert list(everything) == [*parts, "rank", "score"]
    itself = {"head": [tail], "relation": [], "tail": [head]}[missing]
    assert list(everything.score) == sorted(np.delete(scores.numpy(), list(map(int, itself))), reverse=True)
    assert list(everything.score) == scores[vocabularies[parts.index(missing)].indices(everything[missing])].tolist()
    assert set(map(tuple, new[parts].to_numpy())) == set(map(tuple, everything[parts].to_numpy())) - known
    assert graph_run.predict(**query, candidates=[triple[missing]]).empty


def test_an_entity_is_its_own_answer_only_under_a_relation_that_has_such_triples(fit):
    rows = [(f"e{n}", "near", f"e{(n + 1) % 6}") for n in range(6)] + [("e0", "cites", "e0"), ("e1", "cites", "e2")]
    run = fit("ComplEx", pd.DataFrame(rows, columns=["head", "relation", "tail"]), epochs=1, width=8)
    for exclude_known in (True, False):
        assert "e3" not in set(run.predict("e3", "near", exclude_known=exclude_known)["tail"])
        assert "e3" not in set(run.predict(None, "near", "e3", exclude_known=exclude_known)["head"])
    assert "e3" in set(run.predict("e3", "cites")["tail"])
    assert list(run.predict("e3", None, "e3").relation) == ["cites"]


def test_a_triple_labelled_false_is_no_new_fact(fit):
    rows = pd.DataFrame({"head": list("abca"), "relation": "r", "tail": list("bcdd"), "label": [1, 1, 1, 0]})
    assert list(fit("ComplEx", rows, epochs=1, width=8).predict("a", "r")["tail"]) == ["c"]


def test_ids_come_back_unchanged_and_exports_reproduce_the_scores(fit, tmp_path):
    rows = pd.DataFrame(
        [(user, item) for user in ODD_IDS for item in ODD_IDS if user != item], columns=["user", "item"]
    )
    run = kgzoo.load(fit("KGAT", write_tables(tmp_path / "odd", {"interactions": rows}), epochs=1).path)
    table = run.recommend()
    assert sorted(table.user) == sorted(ODD_IDS)
    assert list(table.user) == list(table.item)
    assert "dot product" in run.export(tmp_path / "out")
    ids = json.loads((tmp_path / "out/export.json").read_text())["ids"]
    scores = np.load(tmp_path / "out/users.npy") @ np.load(tmp_path / "out/items.npy").T
    exported = [scores[ids["users"].index(name), ids["items"].index(name)] for name in table.user]
    assert exported == pytest.approx(list(table.score), abs=1e-5)
    assert "'=1+1,'=1+1" in (tmp_path / "out/items.csv").read_text()
    with pytest.raises(KgzooError, match="overwritten"):
        run.export(tmp_path / "out")


def test_models_without_dot_products_or_paths_say_so(fit, graph_run, tmp_path):
    assert "cannot reproduce" in graph_run.export(tmp_path)
    assert len(np.load(tmp_path / "entities.npy")) == len(graph_run.data.entities)
    popularity = fit("Popularity", clubs())
    with pytest.raises(KgzooError, match="not a dot product"):
        popularity.export(tmp_path)
    with pytest.raises(KgzooError, match="no attention paths"):
        popularity.explain("u1", "i1")


def stored_triples(paths):
    steps = [step for path in paths for step in path]
    return {(s["from"], s["relation"], s["to"])[:: 1 if s["forward"] else -1] for s in steps}


def test_explanations_walk_real_training_edges_from_the_user_to_the_item(run, tmp_path):
    item = run.recommend("u1").item[0]
    table = run.explain("u1", item, k=6, picture=tmp_path / "paths.svg")
    users, items = run.data.splits.train.T
    train = {
        (u if u == "u1" else "another user", "interacted with", i)
        for u, i in zip(run.data.users.ids_at(users), run.data.items.ids_at(items), strict=True)
    }
    assert stored_triples(table.steps) <= train | set(map(tuple, clubs()["triples"].to_numpy()))
    assert list(table["rank"]) == [1, 2, 3, 4, 5, 6]
    assert table.weight.is_monotonic_decreasing
    assert table.path.str.endswith(f"-[genre]-> g1 <-[genre]- {item}").any()
    for steps in table.steps:
        assert ["u1", *(step["to"] for step in steps)] == [*(step["from"] for step in steps), item]
    assert item in (tmp_path / "paths.svg").read_text()


def test_a_triple_is_explained_by_training_triples(graph_run):
    data = graph_run.data
    names = (data.entities, data.relations, data.entities)
    train, test = (
        list(zip(*(v.ids_at(c) for v, c in zip(names, rows.T, strict=True)), strict=True)) for rows in data.splits[::2]
    )
    paths = [steps for h, r, t in test[:20] for steps in graph_run.explain(head=h, relation=r, tail=t).steps]
    assert len(paths) > 10
    assert stored_triples(paths) <= set(train)


def test_attention_by_relation_sums_to_one_a_node(run):
    table = run.attention_by_relation()
    assert len(table) == 4
    assert (table.edges * table.mean_attention).sum() == pytest.approx(48 + 40 + 4)
