"""Workbooks, JSON, RDF, and the folders in which public data sets come."""

import bz2
import json

import pandas as pd
import pytest

from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from tests.data.support import PAIRS, facts, labels, notes, orders, pairs, table, write

ROWS = pd.DataFrame(sorted(PAIRS), columns=["user", "item"])


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
            writer.sheets[name]["A1"] = "Our shop"
    return path


def test_every_format_gives_the_same_events(tmp_path):
    rows = orders(users=5).assign(user=lambda rows: rows.user.str[1:].astype(int) + 10**12, quantity=2.5)
    rows.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    rows.to_json(tmp_path / "a.json", orient="records", date_format="iso", indent=2)
    workbook(tmp_path / "a.xlsx", Export=rows)
    for name, said in (("a.jsonl", "JSON"), ("a.json", "JSON"), ("a.xlsx", "a workbook")):
        data = load(tmp_path / name)
        assert data.events.equals(load(rows).events)
        assert f"{name}: read as {said}" in notes(data)


def test_ids_stay_exact_in_workbooks_and_json(tmp_path):
    assert list(load(workbook(tmp_path / "a.xlsx", A=table("NA 007, null 1e3"))).items) == ["007", "1e3"]
    write(tmp_path, {"a.jsonl": '{"user": 12345678901234567891, "item": "007"}\n{"user": null, "item": 7}\n'})
    assert pairs(load(tmp_path / "a.jsonl")) == {("12345678901234567891", "007")}


def test_worksheets_are_tables_by_name_or_parts_of_one(tmp_path):
    about = pd.DataFrame({"Remark": ["Draft"]})
    data = load(workbook(tmp_path / "a.xlsx", Orders=ROWS, Products=table("tea Acme", "sku brand"), About=about))
    assert (pairs(data), facts(data), "'About'" in notes(data)) == (PAIRS, {("tea", "brand", "Acme")}, True)
    assert (pairs(load(tmp_path)), facts(load(tmp_path))) == (PAIRS, facts(data))
    assert pairs(load(workbook(tmp_path / "b.xlsx", About=about, May=ROWS[:2], June=ROWS[2:]))) == PAIRS
    with pytest.raises(KgzooError, match="'A', 'B', and each could be the table"):
        load(workbook(tmp_path / "c.xlsx", A=ROWS, B=ROWS.assign(rating=1)))
    with pytest.raises(KgzooError, match="line 4 of 'June': the item"):
        load(workbook(tmp_path / "d.xlsx", May=ROWS, June=table("ann _")))


def test_a_workbook_is_limited_by_its_unpacked_size(tmp_path):
    path = workbook(tmp_path / "a.xlsx", A=pd.concat([ROWS] * 500))
    with pytest.raises(KgzooError, match="max_file_gb"):
        load(path, max_file_gb=2 * path.stat().st_size / 1e9)


def test_turtle_gives_the_same_ids_each_time(tmp_path):
    text = '@prefix e: <http://e/> .\ne:a e:likes e:b, [ e:in _:x ] ;\n  e:name "A" .\n'
    data = load(write(tmp_path, {"g.ttl.bz2": bz2.compress(text.encode())}))
    unnamed = "_:g.ttl.bz2#1"
    expected = {("http://e/a", "http://e/b"), ("http://e/a", unnamed), (unnamed, "_:x")}
    assert {(head, tail) for head, _, tail in facts(data)} == expected
    assert "read as Turtle" in notes(data)


def test_turtle_with_a_relative_prefix(tmp_path):
    assert list(load(write(tmp_path, {"g.ttl": "@prefix : <#> .\n:a :r :b .\n"})).relations) == ["file:///#r"]


def test_ntriples_with_rare_characters(tmp_path):
    write(tmp_path, {"g.nt": "<http://e/a\u00a0b> <http://e/r> _:größe .\n_:größe <http://e/r> <http://e/\\u00e9>.\n"})
    assert list(load(tmp_path).entities) == ["http://e/a\u00a0b", "_:größe", "http://e/é"]


def test_reviews_and_their_metadata_join_by_the_column_that_matches(tmp_path):
    reviews = [{"asin": f"v{n}" if n else "p0", "parent_asin": f"p{n % 3}", "user_id": f"u{n}"} for n in range(6)]
    meta = [{"shop": "S", "tags": ["a", "b"][:n], "info": {"size": "L"}, "parent_asin": f"p{n}"} for n in range(3)]
    files = {"Toys.jsonl": reviews, "meta_Toys.jsonl": meta}
    data = load(write(tmp_path, {name: "\n".join(map(json.dumps, rows)) for name, rows in files.items()}))
    assert list(data.items) == ["p0", "p1", "p2"]
    assert {fact for fact in facts(data) if fact[0] != "p2" and fact[1] != "shop"} == {
        ("p1", "tags", "a"),
        *((item, "info", "size: L") for item in ("p0", "p1")),
    }


def test_movielens_files_need_no_flag(tmp_path):
    films = "".join(f"{n}::Été {n} (1999)::Drama|War\n" for n in range(1, 7)).encode("cp1252")
    data = load(write(tmp_path, {"ratings.dat": "9::1::5::978300760\n", "movies.dat": films}))
    assert (labels(data.items)[::5], len(data.triples)) == (["Été 1 (1999)", "Été 6 (1999)"], 12)
    assert list(data.relations) == ["genres"]


def test_longer_file_names_that_say_what_they_hold(tmp_path):
    write(tmp_path, {"2024-ShopOrders.csv": ROWS.to_csv(), "all products.csv": "id,brand\ntea,Acme\n"})
    assert (pairs(load(tmp_path)), len(load(tmp_path).triples)) == (PAIRS, 1)
