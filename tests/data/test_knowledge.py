"""Links, attributes and names."""

import pandas as pd
import pytest

from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from tests.data.support import FACTS, INTERACTIONS, TRIPLES, facts, labels, notes, write


@pytest.fixture
def shop(tmp_path):
    """Loads the interactions beside these tables."""

    def loaded(options=None, **tables):
        files = {f"{name}.csv": text for name, text in {"interactions": INTERACTIONS, **tables}.items()}
        return load(write(tmp_path, files), **options or {})

    return loaded


def catalogue(size=60, options=None, **columns):
    ids = [f"p{n}" for n in range(size)]
    tables = {
        "interactions": pd.DataFrame({"user": "ann", "item": ids}),
        "items": pd.DataFrame({"item": ids, **columns}),
    }
    return load(tables, **options or {})


def test_an_item_is_the_entity_of_its_name(shop):
    data = shop(triples=TRIPLES)
    assert list(data.entities)[:3] == list(data.items) == ["tea", "milk", "rye bread"]
    assert facts(data) == FACTS
    assert "covers 2 of 3 items (66.7%). The others can still be recommended" in notes(data)


def test_interactions_alone_load_with_a_note(shop):
    data = shop()
    assert (data.triples.shape, len(data.relations), len(data.entities)) == ((0, 3), 0, 3)
    assert "no knowledge graph" in notes(data)


def test_a_linked_item_with_no_interaction_is_an_item(shop):
    data = shop(triples="head,relation,tail\nQ1,like,Q2\n", links="item,entity\ntea,Q1\ncocoa,Q2\n")
    assert list(data.items) == ["tea", "milk", "rye bread", "cocoa"]
    assert list(data.entities) == ["Q1", "milk", "rye bread", "Q2"]
    assert data.triples.tolist() == [[0, 0, 3]]


def test_an_unlinked_item_is_not_its_namesake(shop):
    data = shop(triples=TRIPLES, links="item,entity\ntea,tea\nmilk,\n", names="entity,name\nmilk,The entity\n")
    assert 1 not in data.triples[:, ::2]
    assert list(data.entities).count("milk") == 2
    assert labels(data.items)[1] == "milk"
    assert "leave their item unlinked: 1 row" in notes(data)


def test_links_that_are_not_one_to_one_lose_nothing(shop):
    data = shop(links="item,entity\ntea,Q1\ntea,Q2\nmilk,Q1\ntea,Q1\n")
    assert facts(data) == {("Q1", "linked_to", "Q2"), ("milk", "linked_to", "Q1")}
    assert "2 linked_to triples" in notes(data)
    assert "Removed 1 repeated link" in notes(data)


def test_a_graph_that_misses_every_item_says_how_ids_are_written(shop):
    said = notes(shop(items="item,brand\n001,Acme\n002,Acme\n"))
    assert "none of the items in train, which are written like 'tea', 'milk', while its own ids are like '001'" in said


def test_display_names(shop):
    names = "entity,name\nQ1,Entity tea\nQ2,Entity milk\nDevon,Devonshire\nrye bread,Rye\n"
    data = shop(
        triples=TRIPLES, links="item,entity\ntea,Q1\nmilk,Q2\n", names=names, items="id,Title\ntea,Green\nmilk,\n"
    )
    assert labels(data.items) == labels(data.entities)[:3] == ["Green", "Entity milk", "Rye"]
    assert "Devonshire" in labels(data.entities)


def test_each_attribute_cell_is_a_triple(shop):
    data = shop(items="sku,name,brand,tags\ntea,Tea,Acme,hot | green\nmilk,Milk,,cold\ncocoa,Cocoa,Acme,hot|\n")
    tags = {("tea", "tags", "hot"), ("tea", "tags", "green"), ("milk", "tags", "cold"), ("cocoa", "tags", "hot")}
    assert facts(data) == {("tea", "brand", "Acme"), ("cocoa", "brand", "Acme"), *tags}
    assert "cocoa" in list(data.items)


def test_attributes_join_the_graph_but_numbers_and_namesakes_stay_apart(shop):
    items = "item,origin,year,organic,brand,with\ntea,Devon,1995.0,yes,milk,milk\nmilk,Devon,1995,no,Acme,tea\n"
    data = shop(items=items, triples=TRIPLES)
    assert list(data.entities).count("Devon") == 1
    tails = {relation: tail for head, relation, tail in facts(data) - FACTS if head == "tea"}
    assert tails == {
        "origin": "Devon",
        "year": "year=1995",
        "organic": "organic=yes",
        "brand": "brand=milk",
        "with": "milk",
    }


def test_commas_split_values_only_on_request(shop):
    items = 'item,maker\ntea,"Smith, Jo"\n'
    assert "--data.value_separator" in notes(shop(items=items))
    assert facts(shop(items=items)) == {("tea", "maker", "Smith, Jo")}
    assert {tail for _, _, tail in facts(shop({"value_separator": ","}, items=items))} == {"Smith", "Jo"}


def test_lists_are_several_values():
    assert facts(catalogue(2, tags=[["a", "b"], []])) == {("p0", "tags", "a"), ("p0", "tags", "b")}


def test_continuous_numbers_become_ranges_and_codes_do_not():
    data = catalogue(price=[f"{n},5" for n in range(59)] + ["on request"], brand_id=[n // 2 for n in range(60)])
    tails = {(head, relation): tail for head, relation, tail in facts(data)}
    assert tails["p0", "price"] == tails["p4", "price"] == "price=0.5..4.5"
    assert (tails["p58", "price"], tails["p59", "price"]) == ("price=53.5..58.5", "price=on request")
    assert tails["p58", "brand_id"] == "brand_id=29"
    assert "grouped into 10 ranges" in notes(data)


def test_a_column_that_joins_no_items_is_left_out_unless_listed():
    columns = {"blurb": [f"Text {n}" for n in range(60)], "brand": "Acme"}
    data = catalogue(**columns)
    assert list(data.relations) == ["brand"]
    assert "'blurb' is left out" in notes(data)
    assert list(catalogue(options={"attributes": ["blurb"]}, **columns).relations) == ["blurb"]


@pytest.mark.parametrize(
    "items",
    [
        "title,brand\ntea,Acme\n",
        ",Ware,brand\n0,tea,Acme\n",
        "Our range\n\nWare;brand\ntea;Acme\n",
        "brand,product_id\nAcme,tea\n",
        "artist_id,id,brand\n,tea,Acme\n",
    ],
)
def test_the_id_column_of_items(shop, items):
    assert facts(shop(items=items)) == {("tea", "brand", "Acme")}


def test_items_call_their_id_what_the_interactions_do(shop):
    data = shop(interactions="user,isbn\nann,0012\n", items="book_id,isbn,title\n1,0012,Emma\n")
    assert labels(data.items) == ["Emma"]


def test_a_bare_list_of_items(shop):
    assert list(shop(items="rye bread\nhot cocoa\nstill water\n").items)[3:] == ["hot cocoa", "still water"]


def test_attributes_need_a_header(shop):
    with pytest.raises(KgzooError, match="starts with the item 'tea' and not with a header"):
        shop(items="tea,Acme\nmilk,Bolt\n")
    assert ("tea", "column2", "Acme") in facts(shop({"header": False}, items="tea,Acme\nmilk,Bolt\n"))


@pytest.mark.parametrize(
    "spell",
    [
        "${:,.2f}".format,
        "{:.2f} THB".format,
        lambda price: f"US ${price:.2f}" if price else "Free",
        lambda price: f"{price:,.2f} €".translate(str.maketrans(",.", ".,")),
        lambda price: f"{price:,.2f}\u00a0zł".translate(str.maketrans(",.", " ,")),
        lambda price: f"CHF {price:,.2f}".replace(",", "'"),
    ],
)
def test_money_gives_the_ranges_of_plain_numbers(spell):
    prices = [n * 41.25 for n in range(60)]
    assert facts(catalogue(price=list(map(spell, prices)))) == facts(catalogue(price=prices))


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y %H:%M", "%b %d, %Y"])
def test_dates_become_ranges(form):
    data = catalogue(released=pd.date_range("2020-01-01", periods=60).strftime(form))
    assert (len(data.entities) - 60, ("p5", "released", "released=2020-01-01..2020-01-06") in facts(data)) == (10, True)


def test_placeholders_make_no_triple_and_are_counted():
    data = catalogue(6, brand=["null", "#N/A", "-", "\\N", "Acme", "NA"], country=["DE", "NA", *["n/a"] * 4])
    assert facts(data) == {("p4", "brand", "Acme"), ("p0", "country", "DE"), ("p1", "country", "NA")}
    assert "'brand' has 5 placeholders" in notes(data)


@pytest.mark.parametrize(
    "cell", ["['a', 'b; c']", '["a", "b; c", null]', "['a' 'b; c']", '{a,"b; c"}', 'c("a", "b; c")']
)
def test_lists_written_in_a_cell(cell):
    assert facts(catalogue(3, tags=[cell, "[]", ""])) == {("p0", "tags", "a"), ("p0", "tags", "b; c")}


def test_the_semicolon_of_an_html_entity_separates_nothing():
    tails = {tail for _, _, tail in facts(catalogue(2, maker=["Ash &amp; Elm;Caf&#233; Co", "R&b;Soul"]))}
    assert tails == {"Ash &amp; Elm", "Caf&#233; Co", "R&b", "Soul"}


@pytest.mark.parametrize("name", ["items", "triples"])
def test_rows_of_a_property_and_its_value(shop, name):
    rows = "changed,item_id,attribute,value\n9,1,shelf,2\n9,2,colour,red\n9,2,shelf,N/A\n"
    data = shop(interactions="user,item\nann,1\nann,2\n", **{name: rows})
    assert facts(data) == {("1", "shelf", "shelf=2"), ("2", "colour", "red")}


def test_the_id_is_the_column_that_matches_and_a_short_description_is_the_name(shop):
    data = shop(items="kind,Description,ref\nfood,Green tea,tea\nfood,Oat milk,milk\nTotal,,\n")
    assert labels(data.items) == ["Green tea", "Oat milk", "rye bread"]


def test_a_key_and_a_value_are_ordinary_columns_where_each_item_has_one_row():
    assert list(catalogue(3, key="C", genre="jazz", value="high").relations) == ["key", "genre", "value"]


def test_values_that_are_the_ids_of_entities_stay_ids():
    rows = pd.DataFrame({"entity": [1, 2], "property": "near", "value": [2, 1]})
    assert facts(load(rows)) == {("1", "near", "2"), ("2", "near", "1")}


def test_given_splits_read_their_values_as_train_does():
    rows = pd.DataFrame({"entity": [1, 2, 3, 1], "property": "near", "value": [2, 3, 1, 3]})
    data = load({"train": rows[:3], "test": rows[3:]}, valid_fraction=0)
    assert facts(data, data.splits.test) == {("1", "near", "3")}
