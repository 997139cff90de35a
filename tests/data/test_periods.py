"""Splits by time."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from kgzoo.data.loading import load, read
from kgzoo.data.storage import digest
from kgzoo.data.summary import summarise
from kgzoo.errors import KgzooError
from tests.data.support import notes, orders, pairs, table

CUTS = {"valid_from": "2023-09-01", "test_from": "2023-11-01"}


def events_of(data):
    return data.events.to_pandas().astype({"user": str, "item": str, "split": str})


def test_dated_rows_are_cut_at_two_midnights_by_default():
    data = load(orders())
    spans = events_of(data).groupby("split").time.agg(["min", "max"])
    assert spans["max"]["train"].date() < spans["min"]["valid"].date()
    assert spans["max"]["valid"].date() < spans["min"]["test"].date()
    assert [len(rows) / sum(map(len, data.splits)) for rows in data.splits] == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert re.search(r"valid from 2023-10-\d\d and test from 2023-11-\d\d:", notes(data))


def test_given_dates_hold_out_what_each_customer_first_bought_after_them():
    rows = orders()
    first = rows.groupby(["user", "item"]).date.min()
    data = load(rows, **CUTS)
    users, items = (data.events[name].chunk(0).dictionary.to_pylist() for name in ("user", "item"))
    assert {(users[u], items[i]) for u, i in data.splits.test} == set(first.index[first >= CUTS["test_from"]])
    assert pairs(data, data.splits.train) == set(first.index[first < CUTS["valid_from"]])


def test_the_future_changes_nothing_before_it():
    rows, other = orders(), orders(users=120, seed=1)
    past = rows[rows.date < CUTS["test_from"]]
    graph = pd.DataFrame({"head": [f"p{n}" for n in range(70)], "relation": "brand", "tail": "Acme"})
    first, second = (
        read({"interactions": pd.concat([future[future.date >= CUTS["test_from"]], past]), "triples": graph}, **CUTS)
        for future in (rows, other)
    )
    assert digest(first.held_out, held_out=False) == digest(second.held_out, held_out=False)
    assert first.held_out.splits.valid.tolist() == second.held_out.splits.valid.tolist()
    assert digest(first.learning_from(("valid",)), False) == digest(second.learning_from(("valid",)), False)


def test_later_models_learn_from_more_and_the_counts_cover_all():
    rows = pd.concat([orders(), table("late novelty 2023-12-30", "user item date").astype({"date": "M8[us]"})])
    reading = read(rows, **CUTS)
    before, whole = reading.learning_from(("valid",)), reading.learning_from(("valid", "test"))
    assert pairs(before, before.splits.train) == set(map(tuple, rows[rows.date < "2023-11-01"].values[:, :2]))
    assert ("late" in before.users, len(before.splits.test)) == (False, len(reading.held_out.splits.test))
    assert pairs(whole, whole.splits.train) == set(map(tuple, rows.values[:, :2]))
    counts = [summarise(reading.held_out)[name] for name in ("users", "items", "entities")]
    assert counts == [81, rows.item.nunique(), rows.item.nunique()]


@pytest.mark.parametrize("split", ["calendar", "time"])
@given(rows=st.lists(st.tuples(st.integers(0, 4), st.integers(0, 30), st.integers(0, 6)), min_size=1, max_size=60))
def test_no_split_by_time_cuts_a_basket_or_looks_ahead(split, rows):
    events = events_of(load(pd.DataFrame(rows, columns=["user", "item", "time"]), split=split))
    events["part"] = events.split.map(["train", "valid", "test"].index)
    for _, own in events.groupby("user" if split == "time" else np.zeros(len(events))):
        parts = own.groupby("time").part
        assert (parts.nunique().max(), parts.first().iloc[0], parts.first().is_monotonic_increasing) == (1, 0, True)


def test_an_order_stays_whole_though_its_lines_are_seconds_apart():
    rows = orders().assign(order_id=lambda rows: np.arange(len(rows)) // 3)
    rows["date"] += pd.to_timedelta(np.arange(len(rows)) % 3, "s")
    assert events_of(load(rows, split="time")).groupby(rows.order_id).split.nunique().max() == 1
    assert events_of(load(rows, split="time", basket_column="none")).groupby(rows.order_id).split.nunique().max() > 1


def test_where_few_users_return_each_users_latest_rows_are_held_out():
    rows = pd.DataFrame({"user": np.arange(1000) // 10, "item": np.arange(1000) % 37, "time": np.arange(1000)})
    data = load(rows)
    assert set(events_of(data).query("split == 'test'").time) == set(range(9, 1000, 10))
    assert "too few to measure. Each user's latest rows are held out instead" in notes(data)
    forced = load(rows, split="calendar")
    assert (events_of(forced).query("split == 'test'").time.min(), "only 0 returning" in notes(forced)) == (900, True)


def test_one_date_for_all_rows_gives_a_random_split_and_says_so():
    data = load(orders().assign(date="2024-01-01"))
    assert data.splits.test.tolist() == load(orders().drop(columns="date")).splits.test.tolist() != []
    assert "No user has positives at two different times" in notes(data)


def test_a_dated_train_table_gives_its_latest_rows_for_validation():
    events = events_of(load({"train": orders()}))
    latest = events.query("split == 'train'").groupby("user").time.max()
    valid = events.query("split == 'valid'")
    assert len(valid) > 100
    assert (valid.time > valid.user.map(latest)).all()


def test_rows_with_no_time_are_trained_on_and_counted():
    rows = orders()
    rows.loc[:9, "date"] = None
    data = load(rows)
    assert set(events_of(data).split[:10]) == {"train"}
    assert "10 rows with no time" in notes(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_from": "2031-01-01"}, "the rows run from 2023-01-01"),
        ({"test_from": "soon"}, "Write it like the last row's time"),
        ({"test_from": "01/02/2023"}, "Write it like the last row's time"),
        ({"valid_from": "2023-12-01", "test_from": "2023-11-01"}, "Give an earlier date"),
        ({"test_from": "2023-11-01", "split": "random"}, "belong to a cut by date"),
        ({"test_from": "2023-11-01", "test_fraction": 0.2}, "set the same cut"),
        ({"test_from": "2023-11-01", "time_column": "none"}, "no column of times"),
    ],
)
def test_dates_that_are_refused(options, message):
    with pytest.raises(KgzooError, match=message):
        load(orders(), **options)


def test_the_catalogue_keeps_its_published_split(real_data):
    real_data("ml-100k")
    assert "at random within each user" in notes(load("ml-100k"))


def test_a_real_shop(real_data):
    data = load(real_data("online-retail"), valid_from="2011-10-12", test_from="2011-11-11")
    assert all(number in notes(data) for number in ("541,909", "135,080", "10,624"))
    assert (len(data.items), data.items.labels_at([0])) == (3665, ["WHITE HANGING HEART T-LIGHT HOLDER"])


def test_a_change_of_mind_after_the_cut_is_unknown_before_it():
    rows = orders().drop_duplicates(["user", "item"]).assign(rating=5)
    regrets = rows[rows.date < "2023-03-01"].assign(rating=1, date=pd.Timestamp("2023-12-15"))
    calm, changed = (read(source, rating_threshold=4, **CUTS) for source in (rows, pd.concat([rows, regrets])))
    assert [part.tolist() for part in changed.held_out.splits] == [part.tolist() for part in calm.held_out.splits]
    whole = changed.learning_from(("valid", "test"))
    assert (len(whole.splits.train), len(whole.negatives.train)) == (len(rows) - len(regrets), len(regrets))


def test_dates_play_no_part_in_a_split_at_random():
    rows = orders()
    assert load(rows, split="random").splits.test.tolist() == load(rows[["user", "item"]]).splits.test.tolist()
