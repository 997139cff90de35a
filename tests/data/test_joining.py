"""More rows for a recommender's data give what reading all rows at once would."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from kgzoo import KgzooError
from kgzoo.data.loading import load, with_more_interactions
from kgzoo.queries.conditions import Facts
from tests.data.support import table
from tests.graphs import shop, write_tables

UNSPLIT = {"valid_fraction": 0.0, "test_fraction": 0.0}


def updated(old, more, fitted_with=None, **options):
    return with_more_interactions(old, more, options, fitted_with or {})


def pairs(data, rows):
    return sorted(zip(data.users.ids_at(rows[:, 0]), data.items.ids_at(rows[:, 1]), strict=True))


def triples(data):
    labels = [*data.items, *list(data.entities)[len(data.items) :]]
    return sorted((labels[head], list(data.relations)[relation], labels[tail]) for head, relation, tail in data.triples)


def events(data):
    return sorted(map(str, data.events.to_pandas().to_dict("records")))


ROWS = st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("wxyz"), st.integers(1, 5)), min_size=2, max_size=16)


@given(ROWS, st.data(), st.booleans())
def test_rows_in_two_parts_that_may_overlap_equal_the_whole(rows, data, repeats):
    rows = pd.DataFrame([("a", "v", 5), *rows], columns=["user", "item", "rating"])
    rows["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.index, "h")
    cut = data.draw(st.integers(1, len(rows) - 1))
    options = UNSPLIT | {"rating_threshold": 3, "repeats": repeats}
    whole, more = load(rows, **options), rows[data.draw(st.integers(0, cut)) :]
    joined = updated(old := load(rows[:cut], **options), more, options)
    assert pairs(joined, joined.splits.train) == pairs(whole, whole.splits.train) and events(joined) == events(whole)
    assert (joined.negatives and pairs(joined, joined.negatives.train)) == (
        whole.negatives and pairs(whole, whole.negatives.train)
    )
    assert list(joined.users)[: len(old.users)] == list(old.users)


def test_a_few_new_products_take_the_runs_ranges_and_a_new_value_replaces_the_old(tmp_path):
    old = load(shop(), **UNSPLIT)
    (tmp_path / "today.csv").write_text(
        "SKU;Name;Brand;Price;In_Stock\np80;Thing 80;Echo;9,75;yes\np1;Better thing;Acme;1000;no\n"
    )
    data = updated(old, tmp_path / "today.csv")
    assert [row for row in triples(data) if row[0] in ("p1", "p80")] == [
        *[("p1", "brand", "Acme"), ("p1", "in_stock", "in_stock=no"), ("p1", "price", "price=72.5..79.5")],
        *[("p80", "brand", "Echo"), ("p80", "in_stock", "in_stock=yes"), ("p80", "price", "price=8.5..15.5")],
    ]
    assert [row for row in triples(data) if row[0] not in ("p1", "p80")] == [
        row for row in triples(old) if row[0] != "p1"
    ]
    for where, expected in (
        ("price>100", ["Better thing"]),
        (["price>9.6", "price<10"], ["Thing 80"]),
        ("price<2", ["Thing 0"]),
    ):
        assert data.items.labels_at(np.flatnonzero(Facts.of_items(data).meeting(where))) == expected
    own = data.item_words[data.item_words[:, 0] == data.items.indices(["p80"])[0], 1]
    assert data.words.ids_at(own) == ["thing", "80"] and events(data) == events(old)


def test_columns_are_those_that_the_fit_was_told(tmp_path):
    (tmp_path / "a.csv").write_text("Artikel,Kunde,Laden\nx,a,l\ny,b,l\n")
    (tmp_path / "b.csv").write_text("Artikel,Kunde,Laden\nz,a,l\n")
    old = load(tmp_path / "a.csv", user_column="Kunde", item_column="Artikel", **UNSPLIT)
    for more in (tmp_path / "b.csv", table("a z", "user item")):
        data = updated(old, more)
        assert pairs(data, data.splits.train) == [("a", "x"), ("a", "z"), ("b", "y")]


def test_links_hold_and_an_entity_may_become_an_item():
    tables = {
        "interactions": table("a 1, b 2", "user item"),
        "links": table("1 2, 2 7", "item entity"),
        "triples": table("2 by 1, 7 by 1, 9 by 1, 3 by 1", "head relation tail"),
    }
    more = {
        "interactions": table("a 3, a 4", "user item"),
        "links": table("4 9", "item entity"),
        "triples": table("2 in 8", "head relation tail"),
    }
    both = {name: pd.concat([tables[name], more[name]]) for name in tables}
    data, whole = updated(load(tables, **UNSPLIT), more), load(both, **UNSPLIT)
    assert triples(data) == triples(whole) and sorted(data.entities) == sorted(whole.entities)
    assert sorted(data.items.ids_at(data.triples[data.triples[:, 0] < 4, 0])) == ["1", "1", "2", "4"]


def test_new_users_and_their_attributes(tmp_path):
    more = write_tables(tmp_path, {"customers": table("c0 t3, fresh t9", "customer town")})
    data = updated(load(shop(), **UNSPLIT), more)
    facts = dict(
        zip(data.users.ids_at(data.user_facts[:, 0]), data.user_values.ids_at(data.user_facts[:, 2]), strict=True)
    )
    assert len(data.user_facts) == 121 and [facts[user] for user in ("c0", "c1", "fresh")] == [
        "town=t3",
        "town=t1",
        "town=t9",
    ]


def test_held_out_rows_stay_so_until_the_new_rows_settle_them():
    old = load(
        {"train": table("a x, b y", "user item"), "test": table("a y, n q, b x", "user item")}, valid_fraction=0.0
    )
    data = updated(old, {"train": table("a y, n x, a q", "user item"), "test": table("b q, a x", "user item")})
    assert pairs(data, data.splits.test) == [("b", "q"), ("b", "x"), ("n", "q")]
    assert len(data.splits.train) == 5


def test_a_users_entity_in_new_triples_is_never_shown():
    rows = shop()["interactions"][["customer", "sku"]]

    def copied(some):
        return {
            "interactions": some,
            "triples": some.assign(r="bought")[["customer", "r", "sku"]].set_axis(["head", "relation", "tail"], axis=1),
        }

    data = updated(load(copied(rows[:-8]), **UNSPLIT), copied(rows[-8:]))
    assert len(data.triples) == len(rows) and not len(data.impersonal().triples)


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        (table("c0 p1 17", "customer sku time"), {}, "are dates, and the new ones plain numbers"),
        (table("c0 p1", "customer sku"), {"repeats": True}, "cannot change"),
        (table("c0 p1", "customer sku"), {"split": "random"}, "splits nothing"),
        (table("c0 p1", "who what"), {}, "cannot tell which column"),
        (table("c0 p1 2", "kunde sku menge"), {}, "may hold interactions, or be about items"),
    ],
)
def test_a_doubtful_update_is_refused(more, options, message):
    old = load(shop(), **UNSPLIT)
    with pytest.raises(KgzooError, match=message):
        updated(old, more, **options)


def written(folder, text, name="today.csv"):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize(("first", "then"), [("7", "7.0"), ("7.0", "7")])
def test_a_whole_number_is_one_id_with_or_without_its_point(tmp_path, first, then):
    old = load(written(tmp_path, f"user,item\n{first},{first}\n8,x\n"), **UNSPLIT)
    data = updated(old, written(tmp_path, f"user,item\n{then},x\n8,{then}\n"))
    assert (list(data.users), list(data.items), len(data.splits.train)) == ([first, "8"], [first, "x"], 4)


@pytest.mark.parametrize(
    ("text", "where", "expected"),
    [
        ("sku,price\np1,300\n", "price>100", 1),
        ("sku,colour\np1,red\np2,red\np3,blue\n", "colour=red", 2),
        ("sku,in_stock\np1,false\np2,0\np3,No\np5,TRUE\n", "in_stock=no", 16 + 3 - 1),
        ("sku,brand\np1,acme\n", "brand=ACME", 21),
    ],
)
def test_a_lone_table_of_a_few_cells_changes_the_items_in_the_runs_own_spelling(tmp_path, text, where, expected):
    old = load(shop(), **UNSPLIT)
    data = updated(old, written(tmp_path, text))
    assert (len(data.users), len(data.items), Facts.of_items(data).meeting(where).sum()) == (120, 80, expected)
    assert set(data.entities) - set(old.entities) <= {"red", "blue"}


def test_rows_without_a_header_and_dates_of_one_day_are_read_as_the_fits_were(tmp_path):
    first = written(
        tmp_path, "user,item,date,qty\n" + "".join(f"c1,p{day},{day:02}/05/2024,1\n" for day in range(1, 29))
    )
    for fitted_with in ({}, {"time_format": "%d/%m/%Y", "text_columns": ["desc"]}):
        old = load(first, **UNSPLIT, time_format=fitted_with.get("time_format"))
        for day in ("03/06/2024", "2024-06-03"):
            more = written(tmp_path, f"c1,p2,{day},3\nc3,p2,{day},-2\n", "more.csv")
            rows = updated(old, more, fitted_with).events.to_pandas()[-2:]
            assert rows["returned"].tolist() == [False, True] and (rows["time"] == "2024-06-03").all()
    assert len(updated(load(shop(), **UNSPLIT), {"items": table("p80 2", "sku price")}, fitted_with).items) == 81


def test_lines_of_a_user_and_their_items_stay_so(tmp_path):
    (first := tmp_path / "first").mkdir()
    written(first, "0 1 2\n1 0\n", "train.txt"), written(first, "org_id remap_id\na 0\nb 1\n", "user_list.txt")
    old, lines = load(first, valid_fraction=0.0), written(tmp_path, "0 3 4 5\n2 1 2 5\n", "train.txt")
    assert len(updated(old, tmp_path).splits.train) == 9
    with pytest.raises(KgzooError, match="a user's items on each line"):
        updated(old, lines)


@pytest.mark.parametrize(("had", "sent", "expected"), [(2, 1, 2), (1, 2, 2), (2, 2, 2)])
def test_equal_rows_are_counted(had, sent, expected):
    rows = table("a x 2024-01-01, b y 2024-01-02", "user item date")
    data = updated(load(rows.iloc[[1] + [0] * had], repeats=True, **UNSPLIT), rows.iloc[[0] * sent])
    assert len(data.events) == 1 + expected
    assert len(updated(updated(data, table("a x", "user item")), table("a x", "user item")).events) == 3 + expected


def test_users_numbers_and_items_dates_compare_exactly():
    tables = shop()
    tables["users"]["age"], tables["items"]["added"] = np.arange(120), pd.date_range("2024-01-01", periods=80)
    data = updated(load(tables, **UNSPLIT), {"users": table("c0 200", "customer age")})
    assert data.users.ids_at(np.flatnonzero(Facts.of_users(data).meeting("age>118"))) == ["c0", "c119"]
    facts = Facts.of_items(data)
    assert [facts.meeting(where).sum() for where in ("added<2024-01-04", {"added": pd.Timestamp("2024-01-02")})] == [
        3,
        1,
    ]
    for where, message in (("added<2024", "needs a date"), ("price<2024-01-01", "needs a number"), (5, "as in brand")):
        with pytest.raises(KgzooError, match=message):
            facts.meeting(where)
