"""Positives, repeats and splits, and what may depend on what."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from tests.data.support import facts, notes, pairs, table, write


def graph(text):
    return table(text, "head relation tail")


def random_table(seed, rows, **sizes):
    random = np.random.default_rng(seed)
    return pd.DataFrame({name: (random.random(rows) ** 2 * size).astype(int) for name, size in sizes.items()})


def timed(times):
    return pd.DataFrame({"user": "ann", "item": ["last", "first", "middle"], "date": times})


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("1.0", "0.0"), ("TRUE", "false"), ("1", "-1")])
@pytest.mark.parametrize("column", ["label", "rating"])
def test_rows_labelled_0_are_negatives(column, yes, no):
    data = load(table(f"ann tea {yes}, ann rye {no}, bob jam {no}", f"user item {column}"))
    assert pairs(data) == {("ann", "tea")}
    assert pairs(data, *data.negatives) == {("ann", "rye"), ("bob", "jam")}
    assert "labelled 0 negatives" in notes(data)
    assert "Kept 1 user with no positive" in notes(data)


def test_a_pair_that_was_ever_a_positive_is_one():
    data = load(table("ann tea 0, ann tea 1", "user item label"))
    assert (pairs(data), data.negatives) == ({("ann", "tea")}, None)


def test_held_out_labels_count_where_train_has_only_positives():
    columns = "user item rating"
    data = load({"train": table("ann tea 1, bob rye 1", columns), "test": table("ann rye 0, bob tea 1", columns)})
    assert pairs(data, data.splits.test) == {("bob", "tea")}


def test_every_rated_row_is_a_positive_unless_there_is_a_threshold(tmp_path):
    write(tmp_path, {"interactions.csv": "user;item;rating\nann;tea;4,5\nann;rye;0\nann;jam;4\n"})
    assert len(pairs(load(tmp_path))) == 3
    assert "Every rated row is a positive" in notes(load(tmp_path))
    data = load(tmp_path, rating_threshold=4)
    assert pairs(data, *data.negatives) == {("ann", "rye")}
    assert "rated 4 or more" in notes(data)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (table("a b 1, a c 5", "user item label"), {}, "row 2: '5' in column 'label' is not a label"),
        (table("a b 4, a c good", "user item rating"), {"rating_threshold": 3}, "row 2: 'good' .* is not a rating"),
        (table("a b 4", "user item rating"), {"rating_threshold": 9}, "No training row is a positive"),
        (table("a b"), {"rating_threshold": 3}, "no column of ratings"),
        (table("a b"), {"split": "time"}, "no column of times"),
        (table("a b"), {"split": "given"}, "no train table"),
        ({"train": table("a b")}, {"sample_negatives": True}, "draws on all positives"),
        (graph("a r b"), {"split": "time"}, "Triples have no times"),
        (timed(["01/03/2024", "02/01/2024", "03/02/2024"]), {"split": "time"}, "row 1: .* day or the month first"),
        (timed(["13/03/2024", "01/14/2024", "03/02/2024"]), {"split": "time"}, "row 2: .* and other rows the day"),
        (timed(["2024-03-01", "soon", "2024-02-01"]), {"split": "time"}, "row 2: 'soon' .* is not a time"),
        (timed(["5", "2024-03-01", "6"]), {"split": "time"}, "row 2: .* in one way"),
        (timed(["5", "7", "6"]), {"split": "time", "time_format": "%Q"}, "time_format cannot be used"),
    ],
)
def test_refusals(source, options, message):
    with pytest.raises(KgzooError, match=message):
        load(source, **options)


@pytest.mark.parametrize(
    ("times", "form"),
    [
        ([1000, 9, 80], None),
        (["2024-03-01", "2023-12-31 23:59", "2024-03-01T01:00+02:00"], None),
        (["01/03/2024", "13/01/2024", "02/02/2024"], None),
        (["03/01/2024 9:00", "01/13/2024 9:00", "02/02/2024 9:00"], None),
        (["1 March 2024", "Jan 5, 2024", "2024/02/01"], None),
        (["01.03.2024", "02.01.2024", "03.02.2024"], "%d.%m.%Y"),
        (pd.to_datetime(["2024-03-01", "2024-01-01", "2024-02-01"], utc=True), None),
    ],
)
def test_a_split_by_time_holds_out_the_latest(times, form):
    data = load(timed(times), split="time", time_format=form)
    assert [pairs(data, rows) for rows in data.splits] == [{("ann", item)} for item in ("first", "middle", "last")]


def test_ratings_and_times_by_position(tmp_path):
    write(tmp_path, {"ratings.dat": "1::7::5::978300760\n1::8::4::978300109\n1::9::1::978300999\n"})
    data = load(tmp_path, split="time", rating_threshold=4)
    assert (pairs(data, data.splits.train), pairs(data, data.splits.valid)) == ({("1", "8")}, {("1", "7")})
    assert pairs(data, data.negatives.test) == {("1", "9")}


@pytest.mark.parametrize("split", ["random", "rows"])
def test_a_random_split_keeps_every_user_in_train_and_meets_its_shares(split):
    rows = random_table(0, 3000, user=600, item=400).drop_duplicates()
    data = load(rows, split=split, valid_fraction=0.1, test_fraction=0.2)
    assert set(data.splits.train[:, 0]) == set(range(rows.user.nunique()))
    assert pairs(data) == set(map(tuple, rows.astype(str).to_numpy()))
    assert [len(part) / len(rows) for part in data.splits] == pytest.approx([0.7, 0.1, 0.2], abs=0.015)
    assert all(part.dtype == np.int64 and part.flags.c_contiguous for part in (*data.splits, data.triples))
    assert f"{len(data.splits.test):,} test (20%)" in notes(data)


def test_a_split_of_triples_keeps_every_entity_and_relation_in_train():
    rows = random_table(0, 600, head=300, relation=40, tail=300).drop_duplicates()
    data = load(rows)
    assert set(data.splits.train[:, ::2].ravel()) == set(range(len(data.entities)))
    assert set(data.splits.train[:, 1]) == set(range(len(data.relations)))
    assert len(facts(data)) == len(rows)
    assert len(data.splits.valid) == len(data.splits.test) == round(len(rows) / 10)


@pytest.mark.parametrize("source", [table("ann tea"), graph("a r b, c s d")])
def test_data_too_small_to_split_stays_in_train(source):
    data = load(source)
    assert [len(rows) for rows in data.splits] == [len(source), 0, 0]
    assert "no valid or test figures" in notes(data)


@pytest.mark.parametrize("source", ["demo-films", "demo-graph"])
def test_the_split_follows_its_own_seed(source):
    tests = [load(source, split_seed=seed).splits.test.tolist() for seed in (1, 1, 2)]
    assert tests[0] == tests[1] != tests[2]


def test_given_splits_are_used_as_they_are():
    tables = {"train": table("ann tea, ann jam, ann rye, bob oats"), "valid": table("ann oats")}
    data = load(tables, valid_fraction=0.5)
    assert [len(rows) for rows in data.splits] == [4, 1, 0]
    assert "valid_fraction is not used" in notes(data)
    assert [len(rows) for rows in load(tables, split="random").splits] == [3, 1, 1]


def test_repeats_and_overlap_leave_the_later_place_and_are_counted():
    data = load(
        {
            "train": table("ann tea, ann tea, bob jam, bob rye"),
            "valid": table("ann tea, ann jam"),
            "test": table("bob jam, ann jam, ann rye, ann rye"),
        }
    )
    assert [pairs(data, rows) for rows in data.splits[1:]] == [{("ann", "jam")}, {("ann", "rye")}]
    assert [note for note in data.notes if note.startswith(("Removed", "Kept 1 repeated"))] == [
        "Kept 1 repeated interaction from train in the run. A split counts each pair once, at its first row.",
        "Removed 1 interaction from valid for being in train too.",
        "Kept 1 repeated interaction from test in the run. A split counts each pair once, at its first row.",
        "Removed 2 interactions from test for being in train or valid too.",
    ]


def test_ids_only_in_held_out_rows_are_numbered_past_the_end():
    data = load({"train": graph("a r b"), "valid": graph("a r x"), "test": graph("y r x, a s b, b r a")})
    assert (list(data.entities), list(data.relations)) == (["a", "b"], ["r"])
    assert data.splits.valid.tolist() == [[0, 0, 2]]
    assert data.splits.test.tolist() == [[3, 0, 2], [0, 1, 1], [1, 0, 0]]
    assert "Test has 2 rows with an entity or relation that is not in train" in notes(data)
    assert "The reverse of 1 test triple (33%) is in train, 1 of them under the same relation" in notes(data)


def trained_on(data):
    vocabularies = [list(getattr(data, name, [])) for name in ("users", "items", "entities", "relations")]
    negatives = getattr(data, "negatives", None)
    arrays = [data.splits.train, getattr(data, "triples", []), negatives.train if negatives else []]
    return vocabularies, [np.asarray(rows).tolist() for rows in arrays]


@pytest.mark.parametrize("sizes", [{"user": 30, "item": 90, "label": 2}, {"head": 90, "relation": 9, "tail": 90}])
def test_held_out_rows_change_nothing_before_them(sizes):
    train, valid, other_valid, test, other_test = (random_table(seed, 150, **sizes) for seed in range(5))
    known = {"train": train}
    if "user" in sizes:
        known["triples"] = random_table(9, 80, head=120, relation=3, tail=120)
    for given in ({**known, "valid": valid}, known):
        first, *others = (load({**given, "test": rows}) for rows in (test, other_test, None))
        for other in others:
            assert trained_on(other) == trained_on(first)
            assert other.splits.valid.tolist() == first.splits.valid.tolist() != []
    assert trained_on(load({**known, "valid": valid})) == trained_on(load({**known, "valid": other_valid}))


def test_sampled_negatives_match_each_users_positives():
    everything = pd.DataFrame({"user": 99, "item": range(40)})
    data = load(pd.concat([random_table(0, 100, user=20, item=40), everything]), sample_negatives=True, split="rows")
    negatives = pairs(data, *data.negatives)
    assert not negatives & pairs(data)
    assert Counter(user for user, _ in negatives) == Counter(user for user, _ in pairs(data) if user != "99")


def test_a_split_by_time_makes_one_cut_through_both_labels():
    rows = pd.DataFrame(
        {"user": "u", "item": [f"i{t}" for t in range(30)], "label": [1] * 10 + [0] * 20, "time": range(30)}
    )
    data = load({"interactions": rows[::-1]}, split="time")
    assert [len(part) for part in data.splits] == [10, 0, 0]
    assert sorted(data.items.ids_at(data.negatives.test[:, 1])) == ["i27", "i28", "i29"]
