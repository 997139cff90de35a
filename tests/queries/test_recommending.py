"""Batches, histories, rules, audiences, similar items and scores of pairs, on each kind of recommender."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from pandas.testing import assert_frame_equal

import kgzoo
from kgzoo import KgzooError, SkippedWarning
from kgzoo.cli.main import main
from kgzoo.queries import answers, recommend
from tests.graphs import BRIEF_RANKER, numbers, shop

SETTINGS = {"PathRanker": BRIEF_RANKER, "KGAT": {"epochs": 8}, "EASE": {}, "RP3beta": {}}
USERS = ["c0", "c1", "c6"]


@pytest.fixture(scope="module", params=SETTINGS)
def run(fit, request):
    return kgzoo.load(fit(request.param, shop(), **SETTINGS[request.param]).path)


def same(first, second):
    assert_frame_equal(first.reset_index(drop=True), second.reset_index(drop=True), atol=1e-4)


def best_allowed(run, is_allowed, k):
    whole = run.recommend(USERS, k=80)
    kept = whole[is_allowed(whole)].groupby("user").head(k)
    return kept.assign(rank=kept.groupby("user").cumcount() + 1)


@pytest.mark.parametrize(
    ("where", "meets"),
    [
        ({"brand": "Bolt"}, lambda n: n % 4 == 1),
        (["BRAND=acme", "brand = Dune"], lambda n: (n % 4).isin([0, 3])),
        (["brand!=Acme", "price<23.5", "price>=2.5"], lambda n: (n % 4 > 0) & (n < 23) & (n >= 2)),
        ({"in_stock": True, "brand": ["Acme"]}, lambda n: (n % 5 > 0) & (n % 4 == 0)),
        ("price=41.5", lambda n: n == 41),
    ],
)
def test_a_list_under_conditions_is_the_best_of_what_meets_them(run, where, meets):
    expected = best_allowed(run, lambda whole: meets(numbers(whole["item"])), 6)
    assert len(expected)
    same(run.recommend(USERS, k=6, where=where), expected)


@given(st.lists(st.tuples(st.sampled_from(USERS), st.integers(0, 79)), min_size=1, max_size=60), st.integers(1, 12))
def test_candidates_and_exclusions_for_each_user_leave_the_best_of_the_rest(run, pairs, k):
    pairs = [(user, f"p{item}") for user, item in pairs]

    def is_listed(whole):
        return pd.MultiIndex.from_frame(whole[["user", "item"]]).isin(pairs)

    same(run.recommend(USERS, k, exclude=pairs), best_allowed(run, lambda whole: ~is_listed(whole), k))
    listed = run.answers("recommend", USERS, k, candidates=pd.DataFrame(pairs, columns=["user", "item"])).table()
    expected = best_allowed(run, is_listed, k)
    assert listed[["user", "rank", "item"]].values.tolist() == expected[["user", "rank", "item"]].values.tolist()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("brand=Acne", "Nearest: 'Acme'"),
        ("brnd=Acme", "Nearest: 'brand'"),
        ("brand<3", "no numbers"),
        ("price<low", "needs a number"),
        ("brand", "as in brand=Acme"),
        ({"brand": []}, "no value"),
    ],
)
def test_a_wrong_condition_is_named(run, where, message):
    with pytest.raises(KgzooError, match=message):
        run.recommend("c0", where=where)


def test_unknown_ids_in_a_batch_are_counted_and_a_lone_one_is_an_error(run):
    with pytest.warns(SkippedWarning) as caught:
        table = run.recommend(["c0", "stranger", "c1"], 2, candidates=["p999", *(f"p{n}" for n in range(40))])
    assert table.attrs["unknown"] == {"candidates": 1, "users": 1}
    assert ["p999" in str(caught[0].message), "stranger" in str(caught[1].message)] == [True, True]
    assert table["basis"].tolist() == ["history"] * 2 + ["bestsellers"] * 2 + ["history"] * 2
    assert (
        table["item"][2:4].tolist()
        == run.recommend(history=[], k=2, candidates=[f"p{n}" for n in range(40)])["item"].tolist()
    )
    for lone in (
        {"users": ["c1x"]},
        {"history": "p1x"},
        {"candidates": ["p1x", "p2x"]},
        {"exclude": "p1x"},
        {"item": "p1x"},
    ):
        with pytest.raises(KgzooError, match=r"Nearest: '[cp]1'"):
            run.recommend(**lone)


def test_a_batch_of_histories_equals_each_one_alone(run):
    histories = {"a": ["p1", "p5"], "c0": ["p2", "p6", "p2"], "b": [], "d": ["p3"]}
    alone = [
        run.recommend(user if user == "c0" else None, 4, items).assign(user=user) for user, items in histories.items()
    ]
    same(run.recommend(histories=histories, k=4).drop(columns="basis"), pd.concat(alone).drop(columns="basis"))
    as_new = run.recommend(histories=histories, k=4, new_users=True)
    assert (numbers(as_new["item"][4:8]) % 4 == 2).all()


def test_a_basket_adds_to_a_known_users_history(run):
    own = run.events().query("user == 'c0'").sort_values("time")["item"].astype(str).tolist()
    basket = [f"p{n}" for n in range(1, 40, 4)]
    table = run.recommend("c0", 80, basket)
    assert set(table["item"]) == set(run.data.items) - {*own, *basket}
    rank_of_brand = [
        each["rank"][numbers(each["item"]) % 4 == 1].mean() for each in (table, run.recommend("c0", 80, exclude=basket))
    ]
    assert rank_of_brand[0] < rank_of_brand[1] - 5
    assert (numbers(table["item"][:25]) % 4 == 0).sum() >= 6
    same(run.recommend("c0", history=[]), run.recommend("c0"))


def test_an_audience_is_the_users_in_whose_lists_the_item_scores_best(run):
    lists = run.recommend(k=80).query("item == 'p5'").sort_values("score", ascending=False, kind="stable")
    audience = run.recommend(item="Thing 5", k=5)
    assert list(audience) == ["item", "rank", "user", "score"]
    np.testing.assert_allclose(audience["score"], lists["score"][:5], atol=1e-4)
    assert (numbers(audience["user"]) % 4 == 1).all()
    assert set(run.recommend(item="p5", k=999)["user"]) == set(lists["user"])
    assert (numbers(run.recommend(item="p5", where="town=t2")["user"]) % 4 == 2).all()


def test_similar_items_are_of_the_same_brand(run):
    table = run.similar(["p1", "p2"], 5, where="in_stock=yes")
    assert len(table) == 10 and (numbers(table["item"]) % 4 == numbers(table["query"])).all()
    assert (table["item"] != table["query"]).all() and (numbers(table["item"]) % 5 > 0).all()


def test_a_pair_has_the_score_of_its_list_and_a_probability_that_follows_it(run):
    lists = run.recommend(USERS, k=80).sample(frac=1, random_state=0)
    scored = run.score(lists[["item", "user"]])
    assert scored[["user", "item", "name"]].values.tolist() == lists[["user", "item", "name"]].values.tolist()
    np.testing.assert_allclose(scored["score"], lists["score"], atol=1e-4)
    assert scored.sort_values("score")["probability"].is_monotonic_increasing
    by_fit = scored.groupby(numbers(scored["user"]) % 4 == numbers(scored["item"]) % 4)["probability"].mean()
    assert by_fit[True] > 0.6 > 0.3 > by_fit[False]


def test_a_long_batch_comes_in_blocks_with_a_bar(run, monkeypatch):
    whole, terminal = run.recommend(k=3), io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(recommend, "ROWS_A_BLOCK", 150)
    monkeypatch.setattr(answers, "_SECONDS_WITHOUT_BAR", 0)
    monkeypatch.setattr("sys.stderr", terminal)
    blocks = list(run.stream("recommend", k=3))
    assert list(map(len, blocks)) == [150, 150, 60] and "120/120" in terminal.getvalue()
    same(pd.concat(blocks), whole)


STOCK = {
    "lines": "p0\np4\n\np8\np999\n",
    "header": "SKU\r\np0\r\np4\r\np8\r\np999\r\n",
    "table": "Stock of today\n\nqty;sku\n1;p0\n2;p4\n3;p8\n4;p999\n",
    "no header": "p0,3\np4,3\np8,1\np999,2\n",
    "names": '"Thing 0"\n"Thing 4"\n"Thing 8"\n"p999"\n',
    "by user": "customer,sku\nc1,p0\nc1,p4\nc1,p8\nc1,p999\n",
}


@pytest.mark.parametrize("form", STOCK)
def test_a_stock_file_with_a_new_product_gives_lists(run, form, tmp_path, capsys):
    (path := tmp_path / "stock.csv").write_text(STOCK[form], encoding="utf-8-sig")
    assert main(["recommend", str(run.path), "--user", "c1", "--candidates", str(path), "--format", "json"]) == 0
    out, err = capsys.readouterr()
    assert (
        pd.read_json(io.StringIO(out))["item"].tolist()
        == run.recommend("c1", candidates=["p0", "p4", "p8"])["item"].tolist()
    )
    assert err == "Skipped 1 unknown item in candidates: 'p999'.\n"


def test_an_empty_file_excludes_nothing_and_histories_follow_their_times(run, tmp_path):
    (tmp_path / "none.txt").write_text("\n")
    same(run.recommend("c1", exclude=tmp_path / "none.txt"), run.recommend("c1"))
    (tmp_path / "h.csv").write_text("session,sku,time\ns,p1,2024-05-02\ns,p2,2024-05-01\n")
    same(run.recommend(histories=tmp_path / "h.csv"), run.recommend(histories={"s": ["p2", "p1"]}))


def test_rules_reach_a_session_that_has_a_customers_id_and_a_misspelled_user_is_counted(run):
    asked = {"histories": {"c1": ["p1"]}, "new_users": True, "k": 3}
    first, *others = run.recommend(**asked)["item"]
    assert run.recommend(**asked, exclude={"c1": [first]})["item"][:2].tolist() == others
    for rule in ({"C1": ["p5"]}, ["p999"]):
        with pytest.warns(SkippedWarning, match="1 unknown"):
            same(run.recommend("c1", exclude=rule), run.recommend("c1"))
