"""PathRanker on small data in which each kind of evidence is the only way to the answer."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import kgzoo
from kgzoo.cli.main import main
from kgzoo.data.events import Events
from kgzoo.data.loading import load
from kgzoo.models import PathRanker
from kgzoo.nn.ranker.graph import CATEGORIES, LEVELS, LEVELS_AN_OCTAVE
from kgzoo.nn.ranker.queries import Users
from kgzoo.ops import dispatch
from kgzoo.ops.adjacency import Adjacency
from kgzoo.training.folds import folds, usual_hiding, vectors_graph
from tests.graphs import assert_same_values_and_gradients, assert_same_weights, clubs, given_splits
from tests.kernels import reaching

BRIEF = {"epochs": 4, "steps": 16, "vector_epochs": 5, "refit": False}
TOWNS, FLAVOURS = ["Ely", "Rye", "Hay", "Diss"], ["mint", "lime", "rose", "plum"]


def club(ids):
    return ids.str.extract(r"(\d+)")[0].astype(int) % 4


def shop():
    """Four clubs. Items from 80 on and users from 160 on have no rows."""
    items, users = np.arange(88), np.arange(164)
    return given_splits(clubs(160, 80)) | {
        "triples": pd.DataFrame(
            {"head": [f"i{n}" for n in items], "relation": "genre", "tail": [f"g{n % 4}" for n in items]}
        ),
        "users": pd.DataFrame({"user": [f"u{n}" for n in users], "town": np.take(TOWNS, users % 4)}),
        "items": pd.DataFrame({"item": [f"i{n}" for n in items]}),
    }


def dated(choose, weeks=16, users=80):
    random, start = np.random.default_rng(0), pd.Timestamp("2024-01-01")
    rows = [
        (f"u{user}", f"i{item}", start + pd.Timedelta(weeks=week, hours=user), *more)
        for week in range(weeks)
        for user in range(users)
        for item, *more in choose(random, user, week)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "date", "event"][: len(rows[0])])


@pytest.fixture(scope="module")
def run(fit):
    return fit(None, shop(), candidates=32, **BRIEF)


def test_it_is_the_default_and_its_saved_predictor_gives_the_models_lists(run):
    loaded = kgzoo.load(run.path)
    pd.testing.assert_frame_equal(loaded.recommend(), run.model.predict_step(None))
    assert run.model_name == "PathRanker" and "model" not in vars(loaded)
    assert "could not be made" not in (run.path / "report.html").read_text()


def test_the_sums_over_links_and_attributes_follow_their_equations(run):
    network, graph = run.model.snapshot(run.model.network), run.predictor.graph
    users, ends = Users.of(graph, torch.tensor([5]), False), Adjacency(torch.tensor([0, 88]), torch.arange(88), 88)
    with reaching("path_sums", "strongest"):
        walk = network.walk(graph, users)
        evidence = network.evidence(graph, walk, ends)
    heads, logits = network.splits[0], users.entry_features @ network.lin_entry.weight.T
    logits = logits + (users.relations[:, None] == 0) * network.user_relations.weight[0]
    links, shared = [torch.zeros(heads)] * 88, [torch.zeros(16)] * 88
    attributes = [set(graph.attributes.out_of(torch.tensor([item]))[1].tolist()) for item in range(88)]
    for entry, node in enumerate(users.nodes.sources.tolist()):
        for _, item, kind in torch.stack(graph.links.out_of(torch.tensor([node])), 1).tolist():
            category, level = divmod(kind, LEVELS)
            strength = (network.centres[category] - level) / LEVELS_AN_OCTAVE * np.log(2)
            own = network.link_biases[category] + network.link_powers[category] * strength
            links[item] = links[item] + (network.mask[category] * own.exp())[:heads] * logits[entry, :heads].exp()
        for held, attribute in enumerate(walk.attributes.sources.tolist() * (node < 88)):
            for item in (item for item in range(88) if attribute in attributes[node] & attributes[item]):
                shared[item] = shared[item] + logits[entry, heads : heads + 16].exp() * walk.gates[held]
    weights = [network.lin_entry.weight, network.link_powers, network.relations[0].weight]
    got, expected = torch.cat(evidence[:2], 1), torch.cat([torch.stack(links), torch.stack(shared)], 1)
    assert_same_values_and_gradients(got.log1p().nan_to_num() / 1000, expected.log1p().nan_to_num() / 1000, weights)
    assert_close(got, expected, rtol=1e-3, atol=1e-4)
    assert len(CATEGORIES) == len(network.centres) and got.count_nonzero() > 500


def test_the_code_for_a_gpu_gives_the_kernels_scores(run):
    with reaching("path_sums", "strongest"):
        expected = run.predictor.score_items(np.arange(9))
    with dispatch.portable():
        assert_close(run.predictor.score_items(np.arange(9)), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("allowed", [None, range(0, 88, 2), range(70, 88)])
def test_a_short_or_filtered_list_is_the_start_of_the_whole_order(run, allowed):
    users, candidates = ["u0", "u7", "u161"], allowed and [f"i{n}" for n in allowed]
    whole = run.recommend(users, k=88)
    expected = whole[whole["item"].isin(candidates or whole["item"])].groupby("user").head(4)
    found = run.recommend(users, k=4, candidates=candidates)
    assert list(found["item"]) == list(expected["item"])
    assert_close(found["score"].to_numpy(), expected["score"].to_numpy(), atol=1e-4, rtol=0)


def test_everybody_gets_a_list_that_says_what_it_comes_from(run, capsys):
    history = shop()["train"].query("user == 'u2'")["item"]
    own = run.recommend("u2", exclude_known=False).query("item not in @history")
    visitor = run.recommend(history=history, attributes={"town": "Hay"}, k=len(own))
    assert_close(visitor["score"].to_numpy(), own["score"].to_numpy(), atol=1e-4, rtol=0)
    for table in (run.recommend("u161", k=5), run.recommend(attributes={"town": "rye"}, k=5)):
        assert set(club(table["item"])) == {1} and set(table["basis"]) == {"attributes"}
    assert (set(visitor["basis"]), set(run.recommend(history=[])["basis"])) == ({"history"}, {"bestsellers"})
    assert main(["recommend", str(run.path), "--attribute", "town=Rye", "-k1", "--format=csv"]) == 0
    assert capsys.readouterr().out.split()[-1].split(",")[2::2] == [table["item"][0], "attributes"]


def test_a_new_item_comes_before_the_known_items_of_other_clubs(run):
    lists = run.recommend([f"u{n}" for n in range(20)], k=22)
    new = lists[lists["item"].str[1:].astype(int) >= 80]
    assert (club(new["item"]) == club(new["user"])).sum() >= 36  # Of 40.


def test_words_alone_place_a_new_item(fit):
    tables = shop()
    tables["items"]["name"] = [f"{FLAVOURS[n % 4]} tea {n}" for n in range(88)]
    run = fit(None, {name: tables[name] for name in ("train", "valid", "items")}, **BRIEF)
    best = run.recommend([f"u{n}" for n in range(20)], k=2, candidates=[f"i{n}" for n in range(80, 88)])
    assert (club(best["item"]) == club(best["user"])).all()
    assert "the same word: mint" in " ".join(run.explain("u0", "i80", k=20)["reason"])


def test_reasons_tell_a_good_recommendation_from_a_bad_one(run):
    order = run.recommend("u1", k=88)
    good, bad = (run.explain("u1", order["item"].iloc[place], k=99) for place in (0, -1))
    assert (good.attrs["item_rank"], bad.attrs["item_rank"]) == (1, len(order))
    assert good["score"][0] == pytest.approx(order["score"][0], abs=1e-4) and good["share"].sum() == pytest.approx(1)
    assert good["weight"].sum() > 2 * bad["weight"].sum()
    assert good["reason"].str.match(r"because you chose i\d+, with the same genre: g1").any()
    own = shop()["train"].query("user == 'u1'")["item"].iloc[0]
    assert not run.explain("u1", own, k=99)["reason"].str.contains(f"chose ({own},|it before)").any()


def test_the_weights_of_the_reasons_add_up_to_the_lead_in_score(run):
    predictor, items = run.predictor, torch.tensor([1, 2, 83])
    walk, rows = predictor.walk([3]), Adjacency(torch.tensor([0, 3]), items, 88)
    with torch.no_grad():
        scores = predictor.network(predictor.graph, (walk.users, rows))
    totals = torch.tensor([sum(reason.weight for reason in predictor.reasons(3, item)) for item in items.tolist()])
    assert_close(totals.diff(), scores.diff(), atol=0.02, rtol=0.01)


@pytest.mark.parametrize("model", ["PathRanker", "KGAT"])
def test_no_explanation_names_another_user_even_if_the_graph_holds_them(fit, model):
    rows = clubs()["interactions"]
    bought = pd.DataFrame({"head": rows["user"], "relation": "bought", "tail": rows["item"]})
    settings = BRIEF if model == "PathRanker" else {"epochs": 2}
    run = fit(model, {"interactions": rows, "triples": bought}, **settings | {"refit": True})
    text = pd.concat([run.explain("u1", item, k=20) for item in run.recommend("u1", k=3)["item"]]).to_json(
        orient="records"
    )
    assert set(pd.Series([text]).str.findall(r"\bu\d+")[0]) == {"u1"}


def test_it_follows_what_sells_now_and_what_a_user_has_just_looked_at(fit):
    def choose(random, user, week):
        looked_at = [np.random.default_rng([user, each]).integers(100, 400) for each in (week, week + 1)]
        return [(looked_at[1], "view"), (looked_at[0], "buy"), (random.integers(3 * week, 3 * week + 9), "buy")]

    run = fit(None, dated(choose), data_options={"positive_events": ["buy"]}, **BRIEF | {"refit": True})
    assert run.recommend(history=[], k=5)["item"].str[1:].astype(int).between(40, 54).all()
    lists = run.recommend([f"u{user}" for user in range(40)], k=3).groupby("user")["item"].agg(set)
    assert np.mean([f"i{choose(np.random.default_rng(), u, 15)[0][0]}" in lists[f"u{u}"] for u in range(40)]) > 0.8


def test_with_repeats_it_recommends_and_measures_buying_again(fit):
    rows = dated(lambda random, user, _: [(user,), (random.integers(200),)])
    run = fit(None, rows, data_options={"repeats": True}, **BRIEF)
    best = run.recommend(k=1)
    assert (best["item"].str[1:] == best["user"].str[1:]).mean() > 0.95 and run.metrics["test/hit_rate@20"] > 0.95
    assert run.explain("u3", "i3")["reason"][0] == "because you chose it before"
    assert "i3" not in set(run.recommend("u3", exclude_known=True)["item"])
    assert "Favourites" in run.details["baseline"]["tried"]


def test_the_test_file_changes_no_weight(fit, run):
    tables = shop()
    tables["test"] = pd.DataFrame({"user": ["u1", "stranger"], "item": ["i86", "novelty"]})
    assert_same_weights(fit(None, tables, candidates=32, **BRIEF).model, run.model)


@pytest.mark.parametrize("split", ["calendar", "time", "random"])
def test_a_fold_holds_none_of_its_answers_and_hides_as_validation_does(split):
    data = load(
        dated(lambda random, *_: [(random.integers(200),)]).assign(
            date=lambda rows: rows["date"] + int(split == "time") * pd.to_timedelta(rows.index % 80, "W")
        ),
        split=split,
    )
    graph = PathRanker().attach(data).graph
    assert usual_hiding(data, Events.of(data)) == split
    made = folds(graph, split)
    for fold, seen in [*((fold, fold.graph) for fold in made), (made[0], vectors_graph(graph, split))]:
        answers = fold.users[fold.answers.targets] * 1000 + fold.answers.sources
        assert len(answers) > 50 and not torch.isin(answers, seen.events @ torch.tensor([1000, 1])).any()


@pytest.mark.parametrize("rows", ["a x", "a x, b y", "a x, a y, b x", "a x, b x, c x"])
def test_the_least_data_gives_lists(fit, rows):
    table = pd.DataFrame([row.split() for row in rows.split(", ")], columns=["user", "item"])
    run = fit(None, table, epochs=1, steps=2, vector_epochs=1)
    assert set(run.recommend(history=[])["item"]) == set(table["item"])
    assert "could not be made" not in (run.path / "report.html").read_text()


def test_taking_away_the_top_reason_costs_more_than_taking_away_another_item(run):
    predictor, losses = run.predictor, []
    for user in range(0, 160, 4):
        item = int(run.data.items.indices(run.recommend(f"u{user}", k=1)["item"])[0])
        own = int(run.data.users.indices([f"u{user}"])[0])
        weights = dict.fromkeys(run.data.splits.train[run.data.splits.train[:, 0] == own, 1].tolist(), 0.0)
        for reason in predictor.reasons(own, item):
            if reason.kind not in ("user", "item", "second step"):
                weights[reason.source] += reason.weight
        ends = max(weights, key=weights.get), min(weights, key=weights.get)
        losses.append([float(predictor.without([own], [end]).score_items([0])[0, item]) for end in ends])
    without_top, without_least = np.transpose(losses)
    assert (without_top < without_least).mean() > 0.8
