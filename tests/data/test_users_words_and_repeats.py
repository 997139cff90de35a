"""What PathRanker reads beside the pairs and the triples."""

import numpy as np
import pandas as pd
import pytest

from kgzoo.data import storage
from kgzoo.data.events import Events
from kgzoo.data.loading import load, read
from kgzoo.errors import KgzooError
from kgzoo.queries.user_attributes import user_facts
from tests.graphs import clubs, write_tables

ROWS = clubs()["interactions"]
USERS = pd.DataFrame({"user": [f"u{n}" for n in range(50)], "town": ["Ely", "i1"] * 25, "age": range(20, 70)})


def facts_of(data):
    users, _, values = data.user_facts.T
    return set(zip(data.users.ids_at(users), data.user_values.ids_at(values), strict=True))


def words_of(data, item):
    return set(data.words.ids_at(data.item_words[data.item_words[:, 0] == data.items.indices([item])[0], 1]))


def test_a_users_table_adds_users_and_values_that_are_no_items():
    data, plain = load({"interactions": ROWS, "users": USERS}), load({"interactions": ROWS})
    assert {("u49", "town=i1"), ("u0", "town=Ely"), ("u0", "age=20..24")} <= facts_of(data)
    assert (list(data.entities), len(data.triples)) == (list(plain.entities), 0)


@pytest.mark.parametrize("save", [{}, {"sep": ";"}, {"sep": "\t", "lineterminator": "\r\n"}, {"index": True}])
def test_it_is_read_however_it_was_saved(tmp_path, save):
    folder = write_tables(tmp_path, {"interactions": ROWS})
    table = USERS.rename(columns={"user": "Customer ID"})[["age", "Customer ID", "town"]]
    table.to_csv(folder / "Customers.csv", **{"index": False} | save)
    assert facts_of(load(folder)) == facts_of(load({"interactions": ROWS, "users": USERS}))


def test_a_table_of_other_users_is_refused_if_named_and_noted_if_found(tmp_path):
    tables = {"interactions": ROWS, "users": USERS.assign(user="x" + USERS["user"])}
    with pytest.raises(KgzooError, match="lists none of the interactions' users"):
        load(tables)
    data = load(write_tables(tmp_path, tables))
    assert data.user_facts is None and any("users is not used" in note for note in data.notes)


def test_orders_given_as_users_give_only_what_describes_the_user():
    orders = ROWS.assign(town="t" + ROWS["user"].str[-1], label_text="about " + ROWS["item"])
    assert list(load({"interactions": ROWS, "users": orders}).user_relations) == ["town"]


def test_a_new_users_attributes_find_their_values():
    data = load({"interactions": ROWS, "users": USERS})
    found = user_facts(data, {"Town": ["ely"], "age": [23, 3, 99.5]})
    assert set(data.user_values.ids_at(found[:, 1])) == {"town=Ely", "age=20..24", "age=65..69"}
    with pytest.raises(KgzooError, match="Ely"):
        user_facts(data, {"town": "Eli"})


def test_words_come_from_names_and_descriptions():
    items = pd.DataFrame({"item": ["i0", "i1"], "name": ["Green TEA", "绿茶 x"], "summary": ["<b>Café</b>-tea", "N/A"]})
    items.loc[2] = "i2", "tea", ""
    data = load({"interactions": ROWS, "items": items})
    assert (words_of(data, "i0"), words_of(data, "i1")) == ({"green", "tea", "café"}, {"绿", "茶"})
    assert words_of(load({"interactions": ROWS, "items": items}, text_columns=[]), "i0") == {"green", "tea"}
    assert load({"interactions": ROWS, "items": items}, words=False).words is None


def test_only_a_model_that_reads_them_depends_on_words_and_users():
    one, other = (load({"interactions": ROWS, "users": USERS.assign(town=town)}) for town in ("Ely", "Rye"))
    assert storage.digest(one) == storage.digest(other)
    assert storage.digest(one, log=True) != storage.digest(other, log=True)


def test_with_repeats_a_pair_counts_once_in_each_period():
    days = ["2024-01-01", "2024-01-02", "2024-02-01", "2024-02-02", "2024-03-01", "2024-03-01"]
    rows = pd.DataFrame({"user": "ann", "item": ["tea", "tea", "tea", "tea", "tea", "jam"], "date": days})
    cuts = {"valid_from": "2024-02-01", "test_from": "2024-03-01"}
    reading = read(rows, repeats=True, **cuts)
    assert [len(split) for split in reading.held_out.splits] == [1, 1, 2]
    assert [len(split) for split in reading.learning_from(("valid",)).splits] == [1, 0, 2]
    assert [len(split) for split in load(rows, **cuts).splits] == [1, 0, 1]
    events = Events.of(reading.held_out)
    assert events.decayed(1, 1.0)[1].tolist() == [1] and events.decayed(1, 1.0, every_row=True)[1].tolist() == [1.5]


def test_a_random_split_with_repeats_keeps_each_held_out_row_from_the_training_log():
    data = load(pd.concat([ROWS, ROWS]), repeats=True)
    assert len(Events.of(data).pairs) == pytest.approx(0.8 * 2 * len(ROWS), abs=2)
    assert np.isin(data.splits.test @ [100, 1], data.splits.train @ [100, 1]).mean() > 0.5
