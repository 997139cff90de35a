"""What a row says beyond its user and item: returns, kinds of event, repeats and changes of mind."""

import pandas as pd
import pytest

from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from tests.data.support import INTERACTIONS, TRIPLES, notes, pairs, table, write


def kept(data, *columns):
    return data.events.to_pandas()[list(columns)].astype(object).values.tolist()


def test_guests_are_counted_and_returns_are_kept_but_are_no_purchases():
    data = load(table("ann tea 2, ann tea -1, bob jam (3), _ tea 1, _ rye -5, ann oats 0", "user item Qty"))
    assert (pairs(data), data.negatives, list(data.users), list(data.items)) == (
        {("ann", "tea")},
        None,
        ["ann"],
        ["tea"],
    )
    assert kept(data, "user", "item", "quantity", "returned")[1:3] == [
        ["ann", "tea", -1, True],
        ["bob", "jam", -3, True],
    ]
    assert "skipped 2 rows with no user" in notes(data)
    assert "2 rows with a negative quantity as returns, not as purchases (3 with those that have no user)" in notes(
        data
    )


@pytest.mark.parametrize(
    ("column", "sale", "undone"),
    [
        ("is_return", "no", "yes"),
        ("Order Status", "shipped", "Cancelled"),
        ("amount", "$4.50", "-$4.50"),
        ("type", "sale", "refund"),
        ("event_type", "add_to_cart", "remove_from_cart"),
        ("event", "OrderPlaced", "OrderRefunded"),
        ("return_status", "Not returned", "Returned"),
        ("post_status", "partially_refunded", "wc-refunded"),
        ("returned", "", "x"),
        ("cancelled_at", "", "2024-01-01"),
        ("refund_amount", "0.00", "4.50"),
    ],
)
def test_other_marks_of_a_return(column, sale, undone):
    rows = pd.DataFrame({"user": "ann", "item": ["tea", "jam"], column: [sale, undone]})
    assert pairs(load(rows)) == {("ann", "tea")}


def test_a_repeat_keeps_its_own_time():
    data = load(table("ann tea 2024-05-01, ann jam 2024-02-01, ann tea 2024-01-01", "user item date"))
    assert [(item, time.month) for item, time in kept(data, "item", "time")] == [("tea", 5), ("jam", 2), ("tea", 1)]
    assert (pairs(data, data.splits.train), pairs(data, data.splits.test)) == ({("ann", "tea")}, {("ann", "jam")})
    assert kept(data, "split") == [["test"], ["test"], ["train"]]


def test_a_repeat_of_a_pair_held_out_at_random_is_held_out_too():
    rows = pd.DataFrame({"user": "ann", "item": [*range(20)] * 2})
    splits = load(rows).events["split"].to_pylist()
    assert (splits[:20], splits.count("test")) == (splits[20:], 4)


@pytest.mark.parametrize(
    ("column", "good", "bad", "options"),
    [("rating", 5, 1, {"rating_threshold": 4}), ("rating", "up", "down", {}), ("liked", 1, 0, {})],
)
def test_the_latest_opinion_counts(column, good, bad, options):
    data = load(
        table(f"a tea {bad} 9, a tea {good} 1, a jam {good} 8, a jam {bad} 2", f"user item {column} time"), **options
    )
    assert (pairs(data), pairs(data, *data.negatives)) == ({("a", "jam")}, {("a", "tea")})


def test_a_click_is_not_taken_back():
    assert pairs(load(table("a tea 1 1, a tea 0 2", "user item clicked time"))) == {("a", "tea")}


@pytest.mark.parametrize(("yes", "no"), [("1", "-1"), ("Like", "Dislike"), ("👍", "👎"), ("ja", "nein"), ("1e0", "0")])
@pytest.mark.parametrize("gap", ["_", "N/A"])
def test_a_gap_among_labels_is_skipped_and_counted(yes, no, gap):
    data = load(table(f"a tea {yes}, a jam {no}, b tea {gap}", "user item rating"))
    assert (pairs(data), pairs(data, *data.negatives)) == ({("a", "tea")}, {("a", "jam")})
    assert "skipped 1 row with no rating" in notes(data)


@pytest.mark.parametrize("ratings", [["like", "dislike", "meh"], [1, -1] * 20 + [11]])
def test_a_stray_cell_among_labels_is_refused(ratings):
    with pytest.raises(KgzooError, match=f"row {len(ratings)}: .* is not a label"):
        load(pd.DataFrame({"user": "a", "item": range(len(ratings)), "rating": ratings}))


def test_kinds_of_event_are_kept_and_can_be_chosen_with_no_header(tmp_path):
    write(tmp_path, {"interactions.csv": "7,51,90,click,1600000000\n7,52,91,buy,1600000005\n"})
    data = load(tmp_path)
    assert (kept(data, "event"), len(pairs(data)), "rating" in notes(data)) == ([["click"], ["buy"]], 2, False)
    chosen = load(tmp_path, positive_events=["Buy"])
    assert (pairs(chosen), chosen.negatives, len(chosen.events)) == ({("7", "52")}, None, 2)
    with pytest.raises(KgzooError, match="Nearest: 'buy'"):
        load(tmp_path, positive_events=["bye"])


@pytest.mark.parametrize("nobody", ["NULL", "guest", "#N/A"])
def test_an_id_that_may_mean_nobody_is_named_with_the_way_to_skip_it(nobody):
    rows = table(f"{nobody} tea, {nobody} jam, ann tea")
    assert f"""--data.skip_ids '["{nobody}"]'""" in notes(load(rows))
    assert (len(pairs(load(rows))), pairs(load(rows, skip_ids=[nobody]))) == (3, {("ann", "tea")})


def test_an_id_is_found_with_or_without_the_end_of_a_float():
    data = load(table("17.0 4, 18 4.0, 18.0 5"))
    assert data.users.indices(["17", 17, "18", "18.0"]).tolist() == [0, 0, 1, 2]
    assert data.items.indices(["5.0"]).tolist() == [2]


@pytest.mark.parametrize(
    ("text", "option", "value"),
    [
        (TRIPLES, "rating_threshold", 4),
        (TRIPLES, "time_column", "head"),
        (TRIPLES, "sample_negatives", True),
        (TRIPLES, "attributes", ["a"]),
        (TRIPLES, "label_column", "truth"),
        (INTERACTIONS, "time_format", "%Y"),
        (INTERACTIONS, "positive_events", ["buy"]),
        (INTERACTIONS, "item_name_column", "title"),
        (INTERACTIONS, "tail_column", "x"),
    ],
)
def test_an_option_that_could_have_no_effect_is_refused(tmp_path, text, option, value):
    with pytest.raises(KgzooError, match=f"--data.{option}"):
        load(write(tmp_path, {"train.csv": text}), **{option: value})


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("customer_type", ["New", "Returning", "New"]),
        ("ticket_type", ["Single", "Return", "Single"]),
        ("status", ["Returned", "Returned", "On loan"]),
        ("units", ["kg", "each", "kg"]),
        ("app_version", ["1.2.7", "1.2.10", "2.1.11"]),
    ],
)
def test_a_column_that_only_sounds_like_one_of_those_is_left_alone(column, cells):
    data = load(pd.DataFrame({"user": "ann", "item": ["tea", "jam", "rye"], column: cells}))
    assert (len(pairs(data)), data.events.column_names) == (3, ["user", "item", "positive", "split"])


def test_two_columns_may_mark_returns_and_a_named_one_must_leave_some_rows():
    rows = table("a tea 0 0 p, a jam 1 0 q, a rye 0 1 r", "user item cancelled returned box")
    assert pairs(load(rows)) == {("a", "tea")}
    with pytest.raises(KgzooError, match="marks every row as a return"):
        load(rows, return_column="box")
