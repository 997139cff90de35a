"""PyG's graphs as data."""

import pandas as pd
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

import kgzoo
from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from tests.data.support import facts, notes, pairs

EDGES, TYPES = torch.tensor([[0, 1, 2, 0, 3], [1, 2, 3, 2, 1]]), torch.tensor([0, 1, 0, 1, 0])
ROWS = {"train": [0, 1, 2], "valid": [3], "test": [4]}
RATES, REVERSE = ("user", "rates", "movie"), ("movie", "rev_rates", "user")


def spelled(edges, types):
    return {tuple(map(str, row)) for row in torch.stack([edges[0], types, edges[1]], 1).tolist()}


def rated(edges):
    return {(f"user:{user}", f"movie:{movie}") for user, movie in edges.T.tolist()}


def films(**attributes):
    """30 users rate 6 films each. Film 20 has a genre and no rating, and film 21 has no edge."""
    data, users = HeteroData(), torch.arange(30).repeat_interleave(6)
    data["user"].num_nodes, data["movie"].x, data["genre"].num_nodes = 30, torch.ones(22, 3), 4
    data[RATES].edge_index = torch.stack([users, (users + 3 * torch.arange(6).repeat(30)) % 20])
    data[RATES].update(attributes)
    data["movie", "has", "genre"].edge_index = torch.stack([torch.arange(21), torch.arange(21) % 4])
    return data


def with_masks():
    masks = [torch.isin(torch.arange(5), torch.tensor(rows)) for rows in ROWS.values()]
    return Data(edge_index=EDGES, edge_type=TYPES, train_mask=masks[0], val_mask=masks[1], test_mask=masks[2])


def with_prefixes():
    both_ways = {"edge_index": torch.cat([EDGES, EDGES.flip(0)], 1), "edge_type": torch.cat([TYPES, TYPES + 2])}
    indices = {f"{name}_edge_index": EDGES[:, rows] for name, rows in ROWS.items()}
    return Data(**both_ways, **indices, **{f"{name}_edge_type": TYPES[rows] for name, rows in ROWS.items()})


def one_for_each_split():
    return {name: Data(edge_index=EDGES[:, rows], edge_type=TYPES[rows], num_nodes=4) for name, rows in ROWS.items()}


@pytest.mark.parametrize("graph", [with_masks, with_prefixes, one_for_each_split])
def test_the_splits_of_pygs_link_data_sets_are_kept(graph):
    data = load(graph())
    assert [facts(data, rows) for rows in data.splits] == [spelled(EDGES[:, r], TYPES[r]) for r in ROWS.values()]


def test_a_graph_without_types_has_one_relation_and_says_what_is_unused():
    graph = Data(torch.ones(6, 2), EdgeIndex(EDGES), torch.ones(5), train_mask=torch.ones(6, dtype=torch.bool))
    before, data = graph.keys(), load(graph)
    assert facts(data) == {(head, "to", tail) for head, _, tail in spelled(EDGES, TYPES)}
    assert "Not used: 'edge_attr', 'train_mask', 'x'" in notes(data) and "No edge touches 2 nodes" in notes(data)
    assert sorted(graph.keys()) == sorted(before)


def test_edges_outside_all_masks_are_counted():
    graph = with_masks()
    graph.train_mask[0] = False
    assert "Left out 1 edge that no mask selects" in notes(load(graph))


def test_node_types_and_relations_of_one_name_stay_apart():
    graph = HeteroData()
    graph["drug", "to", "gene"].edge_index = graph["gene", "to", "gene"].edge_index = torch.tensor([[0], [0]])
    graph["gene", "causes", "disease"].edge_index = torch.tensor([[0], [0]])
    expected = [("drug:0", "drug__to__gene", "gene:0"), ("gene:0", "gene__to__gene", "gene:0")]
    assert facts(load(graph)) == {*expected, ("gene:0", "causes", "disease:0")}


def test_the_users_edges_are_the_interactions_and_their_reverses_leak_nothing():
    graph = ToUndirected()(films())
    graph["movie", "seen_by", "user"].edge_index = graph[REVERSE].edge_index
    data = load(graph)
    assert pairs(data) == rated(graph[RATES].edge_index) and len(data.items) == 22
    assert {relation for _, relation, _ in facts(data)} == {"has", "seen_by"}
    assert {(user, movie) for movie, name, user in facts(data) if name == "seen_by"} <= pairs(data, data.splits.train)
    assert "rev_rates" in notes(data) and "Not used: 'x'" in notes(data)
    assert {relation for _, relation, _ in facts(load(graph, task="link"))} == {"rates", "has", "seen_by"}


@pytest.mark.parametrize("name", ["rating", "edge_label"])
def test_ratings_and_times_are_read_as_columns(name):
    graph = films(time=1_600_000_000 + 86_400 * torch.arange(6).repeat(30), **{name: 2 + torch.arange(180) % 3})
    edges, data = graph[RATES].edge_index, load(graph, rating_threshold=3, split="time")
    assert pairs(data) == rated(edges[:, graph[RATES][name] >= 3])
    assert pairs(data, data.splits.test) <= rated(edges[:, 5::6]) and len(data.splits.test)


@pytest.mark.parametrize("options", [{}, {"disjoint_train_ratio": 0.3}, {"split_labels": True}], ids=str)
def test_random_link_split_keeps_its_positives_and_negatives(options):
    graph = ToUndirected()(films())
    parts = RandomLinkSplit(edge_types=RATES, rev_edge_types=REVERSE, **options)(graph)
    data = load(dict(zip(ROWS, parts, strict=True)))
    train, with_valid = rated(parts[1][RATES].edge_index), rated(parts[2][RATES].edge_index)
    expected = [train, with_valid - train, rated(graph[RATES].edge_index) - with_valid]
    assert [pairs(data, rows) for rows in data.splits] == expected
    assert len(data.negatives.test) and not pairs(data, *data.negatives) & pairs(data)
    assert len(data.triples) == 21


def test_ratings_among_sampled_negatives_need_a_threshold():
    split = RandomLinkSplit(edge_types=RATES, add_negative_train_samples=False)
    parts = dict(zip(ROWS, split(films(edge_label=torch.arange(180) % 5)), strict=True))
    with pytest.raises(KgzooError, match="rating_threshold"):
        load(parts)
    assert len(load(parts, rating_threshold=1).negatives.test)


@pytest.mark.parametrize("named", ["views", ("user", "views", "movie"), ["user", "views", "movie"]])
def test_the_user_chooses_between_two_kinds_of_interaction(named):
    graph = films()
    graph["user", "views", "movie"].edge_index = graph[RATES].edge_index[:, :90]
    with pytest.raises(KgzooError, match=r"'rates'.*'views'.*edge_type"):
        load(graph)
    assert pairs(load(graph, edge_type=named)) == rated(graph[RATES].edge_index[:, :90])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Data(torch.ones(3, 2)), {}, "no edges"),
        (Data(edge_index=EDGES.T), {}, r"must be \[2, edges\]"),
        (Data(edge_index=EDGES - 1), {}, "indices from 0"),
        (Data(edge_index=EDGES, edge_type=TYPES[1:]), {}, "each of the 5 edges"),
        (Data(edge_index=EDGES, edge_type=TYPES, edge_label_index=EDGES), {}, "each edge's relation"),
        (Data(edge_index=EDGES), {"task": "recommendation"}, "no interactions"),
        (films().edge_type_subgraph([("movie", "has", "genre")]), {"task": "recommendation"}, "users to items"),
        (films(), {"edge_type": "likes"}, "'rates'.*'has'"),
        (films(), {"edge_type": "rates", "task": "link"}, "edge_type has no use"),
        (pd.DataFrame({"user": [1], "item": [2]}), {"edge_type": "rates"}, "no HeteroData"),
    ],
)
def test_mistakes_are_named(source, options, message):
    with pytest.raises(KgzooError, match=message):
        load(source, **options)


def test_a_run_is_fitted_on_a_graph_and_answers_by_node(tmp_path):
    run = kgzoo.fit("KGAT", films(), tmp_path / "films", data_options={"edge_type": RATES}, epochs=1, quiet=True)
    assert kgzoo.load(run.path).recommend("user:3", k=2)["item"].str.startswith("movie:").tolist() == [True, True]
    run = kgzoo.fit("ComplEx", with_masks(), tmp_path / "links", epochs=1, quiet=True)
    assert set(run.predict(head=0, relation=1, k=4, exclude_known=False)["tail"]) <= set("0123")
