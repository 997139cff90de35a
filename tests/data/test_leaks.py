"""No held-out row reaches a model by another table, or as its own twin."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from kgzoo.data.loading import load, read
from kgzoo.errors import KgzooError
from tests.data.support import facts, notes, orders, pairs, table, write

PARTS = ["head", "relation", "tail"]


def purchases(user="c{}", item="p{}"):
    random = np.random.default_rng(0)
    rows = [(user.format(u), item.format(i)) for u in range(60) for i in random.choice(200, 10, replace=False)]
    return pd.DataFrame(rows, columns=["user", "item"])


def as_triples(heads, relation, tails):
    return pd.DataFrame({"head": heads, "relation": relation, "tail": tails})


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("user", "item", "entity", "step"),
    [
        ("c{}", "p{}", "{}", 1),
        ("c{}", "p{}", "{}", 29),
        ("{}", "{}", "{}", 1),
        ("{}", "{}", "{}", 7),
        ("{}", "p{}", "http://shop/customer/{}", 3),
        ("{}", "p{}", "User_{}", 3),
        ("c{}", "p{}", "{}-under-another-name", 1),
    ],
)
def test_the_graph_loses_just_the_held_out_pairs_and_only_while_measuring(user, item, entity, step, reverse):
    rows = purchases(user, item)
    copied = rows[::step]
    ends = [copied.user.map(entity.format), copied.item][:: -1 if reverse else 1]
    reading = read({"interactions": rows, "triples": as_triples(ends[0], "had", ends[1])})
    data = reading.held_out
    expected = {(entity.format(u), i) for u, i in pairs(data, data.splits.train) & set(map(tuple, copied.values))}
    assert {(tail, head) if reverse else (head, tail) for head, _, tail in facts(data)} == expected
    assert len(expected) < len(copied) == len(reading.learning_from(("valid", "test")).triples)
    assert "The graph repeats interactions under 'had'" in notes(data)


def test_purchases_that_go_through_an_order():
    rows = purchases()
    numbers = [f"order{n // 5}" for n in range(len(rows))]
    graph = pd.concat([as_triples(rows.user, "placed", numbers), as_triples(numbers, "has", rows.item)])
    data = load({"interactions": rows, "triples": graph})
    buyer = {tail: head for head, relation, tail in facts(data) if relation == "placed"}
    reached = {(buyer[head], tail) for head, relation, tail in facts(data) if relation == "has"}
    assert reached == pairs(data, data.splits.train)


def test_a_cut_by_date_and_given_splits_are_covered_too():
    rows = orders()
    graph = as_triples(rows.user, "had", rows.item)
    given = {"train": rows[::2], "test": rows[1::2], "items": rows[["item"]].drop_duplicates()}
    for tables in ({"interactions": rows}, given):
        data = load(tables | {"triples": graph})
        assert {(head, tail) for head, _, tail in facts(data)} == pairs(data, data.splits.train)


def test_numbers_that_only_happen_to_be_users_ids_cost_no_triple():
    random = np.random.default_rng(0)
    graph = as_triples(random.integers(200, size=3000), random.integers(3, size=3000), random.integers(60, size=3000))
    items = pd.DataFrame({"item": range(200), "size": random.integers(10, size=200)})
    data = load({"interactions": purchases("{}", "{}"), "triples": graph, "items": items})
    assert len(data.triples) == len(graph.drop_duplicates()) + 200


@pytest.mark.parametrize("user", ["c{}", "{}"])
@pytest.mark.parametrize("without", [[], ["who"], ["order_id"]])
def test_orders_given_as_items_keep_only_what_describes_an_item(user, without):
    rows = purchases(user)
    lines = rows.rename(columns={"user": "who"}).assign(order_id=rows.index // 5, town=rows.user + "ville")
    lines["brand"] = "b" + rows.item.str[-1]
    data = load({"interactions": rows, "items": lines.drop(columns=without)})
    assert list(data.relations) == ["brand"]
    assert "repeats the interactions" in notes(data)


def test_buyers_listed_in_a_cell_and_orders_given_as_links():
    rows = purchases()
    data = load({"interactions": rows, "items": rows.groupby("item").user.agg("|".join).rename("buyers").reset_index()})
    assert {(tail, head) for head, _, tail in facts(data)} <= pairs(data, data.splits.train)
    with pytest.raises(KgzooError, match="joins items to their own users"):
        load({"interactions": rows, "links": rows.rename(columns={"user": "entity"})})


@given(rows=st.lists(st.tuples(st.integers(0, 7), st.sampled_from("rs"), st.integers(0, 7)), min_size=1, max_size=80))
def test_all_triples_between_two_entities_are_in_one_split(rows):
    data = load(pd.DataFrame(rows, columns=PARTS))
    joined = [{frozenset(row[::2]) for row in part.tolist()} for part in data.splits]
    assert sum(map(len, joined)) == len(set.union(*joined))
    assert set(data.splits.train[:, ::2].ravel()) == set(range(len(data.entities)))
    assert len(facts(data)) == len(set(rows))


@pytest.mark.parametrize(("relation", "reverse"), [("r", True), ("s", True), ("s", False)])
def test_a_random_graph_with_twins_scores_at_chance_unless_its_splits_are_given(fit, relation, reverse):
    ends = np.random.default_rng(0).integers(100, size=(2, 500)).astype(str)
    first, twins = as_triples(ends[0], "r", ends[1]), as_triples(ends[int(reverse)], relation, ends[1 - reverse])
    settings = {"width": 64, "epochs": 15, "refit": False}
    assert fit("ComplEx", pd.concat([first, twins]), **settings).metrics["test/mrr"] < 0.12
    leaky = fit("ComplEx", {"train": pd.concat([first, twins[:400]]), "test": twins[400:]}, **settings)
    assert leaky.metrics["test/mrr"] > 0.4
    assert "Given splits stay as they are" in "".join(leaky.details["notes"])


@pytest.mark.parametrize("header", ["", "head\trelation\ttail\tlabel\n", "s\tp\to\tis_true\n"])
def test_false_triples_are_counted_and_never_true(tmp_path, header):
    test = f"{header}a\tr\tc\t1\nb\tr\tc\t-1\nc\tr\ta\t\n"
    data = load(
        write(tmp_path, {"train.tsv": f"{header}a\tr\tb\t1\nc\tr\tb\t1\nb\tr\ta\t0\nx\tq\ty\t0\n", "test.tsv": test})
    )
    assert (facts(data), list(data.relations)) == ({("a", "r", "b"), ("c", "r", "b"), ("a", "r", "c")}, ["r"])
    assert [len(rows) for rows in data.negatives] == [2, 0, 1]
    assert "test.tsv: skipped 1 row with no label" in notes(data)


def test_false_triples_stay_out_of_a_recommenders_graph_even_if_also_true():
    graph = table("tea is hot yes, tea is cold no, tea is red yes, tea is red no", "head relation tail valid")
    assert facts(load({"interactions": table("ann tea"), "triples": graph})) == {("tea", "is", "hot")}


def test_a_doubtful_label_is_never_guessed():
    graph = table("a r b yes, b r c no", "head relation tail checked")
    with pytest.raises(KgzooError, match="may say which triples are true"):
        load(graph)
    assert [len(facts(load(graph, label_column=column))) for column in ("checked", "none")] == [1, 2]
    with pytest.raises(KgzooError, match="'maybe' in column 'label' is not a label"):
        load(table("a r b 1, b r c 0, c r a maybe", "head relation tail label"))


@pytest.mark.parametrize("column", ["order_id", "email"])
def test_a_graph_that_knows_users_by_another_column_of_the_interactions(column):
    rows = purchases().assign(
        order_id=lambda rows: [f"o{n // 2}" for n in rows.index], email=lambda rows: rows.user + "@x"
    )
    data = load({"interactions": rows, "triples": as_triples(rows[column], "has", rows.item)[::3]})
    user_of = dict(zip(rows[column], rows.user, strict=True))
    expected = pairs(data, data.splits.train) & set(zip(rows.user[::3], rows.item[::3], strict=True))
    assert {(user_of[head], tail) for head, _, tail in facts(data)} == expected


def test_numbered_users_among_other_facts_and_in_a_cell():
    rows = purchases("{}", "p{}")
    noise = as_triples(purchases("{}").user[:40], "reviewed", purchases().item[::-1][:40].values)
    graph = pd.concat([as_triples(rows.user, "reviewed", rows.item)[::6], noise])
    buyers = rows.groupby("item").user.agg("|".join).rename("buyers").reset_index()
    data = load({"interactions": rows, "triples": graph, "items": buyers})
    assert not {(head, tail) for head, _, tail in facts(data)} & pairs(data, *data.splits[1:])
    assert list(data.relations) == ["reviewed"]


def test_an_items_table_with_several_rows_an_item_is_no_table_of_orders():
    items = table("tea hot Al, tea green Al, jam red Bo", "item tag reader")
    assert len(load({"interactions": table("ann tea, ann jam"), "items": items}).triples) == 5


@pytest.mark.parametrize(("yes", "no"), [("SUPPORTED", "REFUTED"), ("valid", "invalid"), ("+", "-")])
def test_other_words_for_true_and_false(yes, no):
    assert facts(load(table(f"a r b {yes}, b r c {no}", "subject predicate object label"))) == {("a", "r", "b")}


def test_labels_that_are_not_understood_or_misnamed_are_refused_and_counts_are_no_labels(tmp_path):
    with pytest.raises(KgzooError, match="'gold' in column 'label' is not a label"):
        load(table("a r b gold, b r c dross", "head relation tail label"))
    labelled = table("a r b 1, b r c 0", "head relation tail label")
    with pytest.raises(KgzooError, match="label_column"):
        load({"train": labelled, "test": labelled}, label_column="lable")
    text = "".join(f"e{n}\tr\te{n + 1}\t{1 + (n == 3)}\n" for n in range(20))
    assert len(facts(load(write(tmp_path, {"triples.tsv": text})))) == 20
