from collections import Counter

import numpy as np
from hypothesis import given, strategies as st

from kgzoo.nn.networks.two_hop import two_hop_edges

graphs = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2), st.integers(0, 5)), max_size=20)


def all_paths(edges):
    return {
        (first, second)
        for first, (start, _, middle) in enumerate(edges)
        for second, (via, _, end) in enumerate(edges)
        if middle == via and start != end
    }


@given(edges=graphs, cap=st.sampled_from([0, 1, 3, 1000]))
def test_each_edge_stands_for_a_distinct_real_path(edges, cap):
    found = two_hop_edges(np.array(edges, np.int64).reshape(-1, 3), 7, 3, cap)
    steps = list(map(tuple, found.steps.tolist()))
    assert len(set(steps)) == len(steps)
    assert set(steps) == all_paths(edges) if cap == 1000 else set(steps) <= all_paths(edges)
    assert max(Counter(found.edges[:, 2]).values(), default=0) <= cap
    for (source, kind, target), (first, second) in zip(found.edges, steps, strict=True):
        assert (source, target) == (edges[first][0], edges[second][2])
        assert found.types[kind - 3].tolist() == sorted([edges[first][1], edges[second][1]])


def test_the_ten_billion_paths_through_a_hub_are_never_listed():
    leaves, zeros = np.arange(1, 100_001), np.zeros(100_000, np.int64)
    star = np.concatenate([np.stack([leaves, zeros, zeros], 1), np.stack([zeros, zeros + 1, leaves], 1)])
    assert len(two_hop_edges(star, 100_001, 2, cap=2).edges) == 2 * 100_000 - 2
