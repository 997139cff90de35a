import numpy as np
import pytest
from hypothesis import given, strategies as st

from kgzoo.queries import paths
from kgzoo.queries.paths import AttentionGraph
from tests.graphs import RELATIONS, edge_lists


def graph_of(edges, depth):
    sources, targets, relations = np.array(edges, dtype=np.int64).reshape(-1, 3).T
    weights = np.random.default_rng(0).uniform(0.1, 1, 2 * len(edges))
    both = np.r_[sources, targets], np.r_[targets, sources], np.r_[relations, relations + RELATIONS]
    return AttentionGraph(*both, weights, RELATIONS, depth)


def every_weight(graph, nodes, edges, end):
    """Of all simple paths that continue this one. An edge counts with its attention at the nearer end."""
    if nodes[-1] == end:
        inward, outward = graph.weights[edges], np.roll(graph.weights, len(graph.weights) // 2)[edges]
        half = len(edges) // 2
        middle = inward[half] if len(edges) == 1 else np.sqrt(inward[half] * outward[half]) ** (len(edges) % 2)
        yield inward[:half].prod() * middle * outward[len(edges) - half :].prod()
    elif len(edges) < 2 * graph.depth:
        for edge in np.flatnonzero((graph.targets == nodes[-1]) & ~np.isin(graph.sources, nodes)):
            yield from every_weight(graph, [*nodes, graph.sources[edge]], [*edges, edge], end)


@given(edge_lists, st.integers(1, 2))
def test_finds_every_simple_path_with_its_weight(edges, depth):
    graph = graph_of(edges, depth)
    expected = sorted(every_weight(graph, [0], [], 1), reverse=True)
    assert [path.weight for path in graph.strongest(0, 1, 10_000)] == pytest.approx(expected)
    assert [path.weight for path in graph.strongest(0, 1, 1)] == pytest.approx(expected[:1])


def test_a_hub_does_not_use_up_the_search(monkeypatch):
    monkeypatch.setattr(paths, "_EDGES_A_HOP", 50)
    hub = [(2, leaf, 0) for leaf in range(5, 5000)]
    graph = graph_of([(0, 2, 0), (0, 3, 0), (3, 4, 1), (4, 1, 2), *hub], 2)
    assert [len(path.edges) for path in graph.strongest(0, 1, 3)] == [3]
    assert len(graph._walks(0)[2].weights) < 50
