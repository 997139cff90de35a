"""Any ids that a layout can hold come back the same."""

import csv
import io
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given, strategies as st

from kgzoo.data.indexing.numbering import is_first, row_keys
from kgzoo.data.loading import load
from kgzoo.data.tables import sheet
from tests.data.support import facts, labels, notes, pairs, write

AWKWARD = [
    "NA",
    "null",
    "nan",
    "None",
    "7",
    "007",
    "7.0",
    "1e3",
    "a b",
    "東京",
    "=1+1",
    "<b>x</b>",
    '"',
    "a,b;c|d",
    "#1",
]
HEADER = ("head", "relation", "tail")


def ids(banned=""):
    letters = st.characters(codec="utf-8", exclude_characters=f"\0\r\ufeff{banned}")
    return st.sampled_from(AWKWARD) | st.text(letters, min_size=1, max_size=6).filter(lambda text: text == text.strip())


def triples(cells):
    return st.lists(st.tuples(cells, cells, cells).filter(lambda row: row != HEADER), min_size=1, max_size=8)


def tabbed(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def saved(tmp_path_factory):
    return lambda files: write(tmp_path_factory.mktemp("ids"), files)


@given(rows=triples(ids()), separator=st.sampled_from(",;|"))
@example(rows=[(text, text, text) for text in AWKWARD], separator=",")
def test_csv(saved, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([HEADER, *rows])
    assert facts(load(saved({"triples.csv": text.getvalue()}))) == set(rows)


@given(rows=triples(ids("\t\n")))
def test_recbole(saved, rows):
    interactions = [(user, item) for user, _, item in rows]
    files = {
        "x.inter": tabbed([("user_id:token", "item_id:token"), *interactions]),
        "x.kg": tabbed([[f"{role}_id:token" for role in HEADER], *rows]),
    }
    data = load(saved(files), valid_fraction=0, test_fraction=0)
    assert (pairs(data), facts(data)) == (set(interactions), set(rows))


@given(rows=triples(ids()))
def test_dataframes_and_parquet(saved, rows):
    frame = pd.DataFrame(rows, columns=HEADER)
    assert facts(load(frame)) == facts(load(saved({"triples.parquet": frame.to_parquet()}))) == set(rows)


@given(rows=triples(ids("\n")))
def test_openke(saved, rows):
    numbers = {name: number for number, name in enumerate({cell: None for row in rows for cell in row})}
    names = tabbed([[len(numbers)], *numbers.items()])
    train = tabbed([[len(rows)], *([numbers[head], numbers[tail], numbers[relation]] for head, relation, tail in rows)])
    assert facts(load(saved({"entity2id.txt": names, "relation2id.txt": names, "train2id.txt": train}))) == set(rows)


@given(rows=triples(st.integers(0, 10**30).map(str)), name=ids("\n"))
def test_kgat_with_gaps_and_huge_ids(saved, rows, name):
    users = f"org_id remap_id\n{name} {rows[0][0]}\n"
    data = load(saved({"train.txt": tabbed(rows), "kg_final.txt": tabbed(rows), "user_list.txt": users}))
    assert pairs(data) == {(user, item) for user, *items in rows for item in items}
    assert facts(data) == set(rows)
    assert len(data.entities) <= 3 * len(rows)
    assert labels(data.users)[0] == name


@given(rows=triples(ids().map(lambda text: f"http://e/{quote(text)}")))
def test_ntriples(saved, rows):
    assert facts(load(saved({"g.nt": "".join("<{}> <{}> <{}> .\n".format(*row) for row in rows)}))) == set(rows)


@pytest.mark.parametrize("users", [("ann", "ANN"), ("7", "007"), ("7", "7.0"), ("é", "e\u0301"), ("a b", "a\u00a0b")])
def test_look_alikes_stay_apart_and_are_noted(users):
    data = load(pd.DataFrame({"user": users, "item": "tea"}))
    assert tuple(data.users) == users
    assert "Kept 1 user id apart from a look-alike" in notes(data)


def test_ids_that_a_spreadsheet_rounded_are_noted():
    assert "may have rounded 1 item id" in notes(load(pd.DataFrame({"user": ["ann"], "item": ["9.78031E+12"]})))


@given(chunks=st.lists(st.lists(st.text("ab", max_size=2) | st.text("aé", min_size=6, max_size=20)), min_size=1))
def test_strings_are_numbered_as_by_a_dict(chunks):
    column = pa.chunked_array([pa.array(["cut off", *chunk], pa.large_string())[1:] for chunk in chunks])
    numbers = {}
    expected = [numbers.setdefault(text, len(numbers)) for text in column.to_pylist()]
    codes, distinct = sheet.encode(column)
    assert (codes.tolist(), distinct.to_pylist()) == (expected, list(numbers))


def test_ids_keep_their_numbers_across_the_blocks_of_a_large_file(tmp_path):
    numbers = np.random.default_rng(0).integers(0, 400_000, 200_000) ** 2
    rows = pd.DataFrame({"user": numbers, "item": numbers % 7}).astype(str)
    rows.to_csv(tmp_path / "interactions.csv", index=False)
    data = load(tmp_path)
    assert list(data.users) == rows["user"].unique().tolist()
    assert data.events["user"].to_pylist() == rows["user"].tolist()


def test_rows_are_told_apart_where_their_product_passes_64_bits():
    top = 2**31 - 1
    rows = np.array([[0, top, top], [4, top, top], [top, 0, 0], [4, top, top]], np.int32)
    assert is_first(row_keys(rows)).tolist() == [True, True, True, False]
