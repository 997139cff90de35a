"""Types of entities, and the relations that a user chooses to measure."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData

from kgzoo.data import storage
from kgzoo.data.loading import load, read, task_of
from kgzoo.errors import KgzooError
from tests.data.support import INTERACTIONS, TRIPLES, facts, labels, notes, write
from tests.graphs import families

TYPES = {"tea": "drink", "milk": "drink", "Assam": "place", "Devon": "place", "England": "place"}
NODES = "id,name,type\n" + "".join(f"{id_},{id_.upper()},{kind}\n" for id_, kind in TYPES.items())


def types_of(data):
    return {
        id_: list(data.types)[kind] for id_, kind in zip(data.entities, data.entity_types, strict=True) if kind >= 0
    }


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("nodes.csv", NODES),
        ("nodes.csv", "Nodes of the graph\n\n" + NODES.replace(",", ";").replace("type", "Kind")),
        ("nodes.tsv", NODES.replace(",", "\t").partition("\n")[2]),
        ("node_types.csv", NODES.replace("MILK,drink", "MILK, Drink") + "tea,TEA,drink\n"),
    ],
)
def test_a_table_of_nodes_gives_types_and_names(tmp_path, file, text):
    data = load(write(tmp_path, {"triples.csv": TRIPLES, file: text}))
    for each in (data, storage.unpack(storage.pack(data).get)):
        assert types_of(each) == TYPES
        assert labels(each.entities) == [id_.upper() for id_ in each.entities]


def test_missing_types_and_unused_nodes_are_counted(tmp_path):
    nodes = NODES.replace("TEA,drink", "TEA,").replace("milk,MILK", "cocoa,COCOA")
    data = load(write(tmp_path, {"triples.csv": TRIPLES, "nodes.csv": nodes}))
    assert set(types_of(data)) == {"Assam", "Devon", "England"}
    assert "no type for 2 of the entities" in notes(data) and "no triple has 1 node" in notes(data)


def test_the_column_of_types_can_be_named_or_declined(tmp_path):
    folder = write(tmp_path, {"triples.csv": TRIPLES, "nodes.csv": NODES.replace("type", "sort")})
    assert load(folder).types is None and "--data.type_column" in notes(load(folder))
    assert types_of(load(folder, type_column="sort")) == TYPES
    assert load(write(tmp_path, {"nodes.csv": NODES}), type_column="none").types is None


@pytest.mark.parametrize(
    ("nodes", "message"),
    [(NODES + "tea,TEA,plant\n", "'tea' more than one type"), ("id,type\n1,a\n2,b\n", "none of the triples' entities")],
)
def test_a_table_that_cannot_be_right_is_refused(tmp_path, nodes, message):
    with pytest.raises(KgzooError, match=message):
        load(write(tmp_path, {"triples.csv": TRIPLES, "nodes.csv": nodes}), type_column="type")


def test_a_file_that_only_has_the_name_is_passed_over(tmp_path):
    data = load(write(tmp_path, {"triples.csv": TRIPLES, "nodes.csv": "id,type\n1,a\n2,b\n"}))
    assert data.types is None and "So it is not used" in notes(data)


def test_other_targets_are_other_data():
    tables = {"train": families()[4:], "valid": families()[:4]}
    assert len({storage.digest(load(tables, target_relations=name)) for name in (None, "lives_in", "child_of")}) == 3


def test_a_hetero_data_has_its_node_types():
    graph = HeteroData()
    graph["drug", "treats", "disease"].edge_index = torch.tensor([[0, 1], [0, 0]])
    assert types_of(load(graph, task="link")) == {"drug:0": "drug", "drug:1": "drug", "disease:0": "disease"}


def test_options_for_links_are_refused_for_interactions(tmp_path):
    folder = write(tmp_path, {"interactions.csv": INTERACTIONS, "triples.csv": TRIPLES})
    with pytest.raises(KgzooError, match="target_relations has no use here"):
        load(folder, task="recommendation", target_relations="from")
    assert (task_of(folder)[0], task_of(folder, target_relations="from")[0]) == ("recommendation", "link")


def test_only_the_pairs_of_target_relations_are_held_out():
    rows = families().drop_duplicates()
    twins = rows[rows["relation"] == "lives_in"][::2].rename(columns={"head": "tail", "tail": "head"})
    reading = read(pd.concat([rows, twins.assign(relation="houses")]), target_relations=["lives_in"])
    data = reading.held_out
    assert data.relations.ids_at(np.array(data.target_relations)) == ["lives_in"]
    assert [len(data.of_targets(rows)) for rows in data.splits] == [192, 24, 24]
    train, held_out = facts(data, data.splits.train), facts(data, *data.splits[1:])
    assert {relation for _, relation, _ in held_out} == {"lives_in", "houses"}
    assert not {frozenset(fact[::2]) for fact in train} & {frozenset(fact[::2]) for fact in held_out}
    assert len(reading.learning_from(("valid", "test")).splits.train) == len(rows) + len(twins)


def test_a_target_that_cannot_be_measured_is_refused():
    rows = families()
    with pytest.raises(KgzooError, match="Nearest: 'lives_in'"):
        load(rows, target_relations="live_in")
    with pytest.raises(KgzooError, match="The valid split has no triple of 'knows'"):
        load({"train": rows[2:], "valid": rows[:2]}, target_relations="knows")
