"""The ranker's sparse products, against loops."""

from collections import Counter

import pytest
import torch
from hypothesis import given, strategies as st

from kgzoo.ops import chunks
from kgzoo.ops.adjacency import Adjacency, offsets
from kgzoo.ops.walks import Links, path_sums, strongest
from tests.graphs import assert_same_values_and_gradients
from tests.kernels import kernel_or_torch, threads

NODES, TYPES = 12, 3
nodes = st.integers(0, NODES - 1)
graphs = st.lists(st.lists(st.tuples(nodes, st.integers(0, TYPES - 1)), max_size=9), min_size=NODES, max_size=NODES)
queries = st.lists(st.tuples(*[st.lists(nodes, unique=True)] * 2), min_size=1, max_size=5)


def rows_of(lists):
    flat = torch.tensor([node for row in lists for node in row], dtype=torch.long)
    return Adjacency(offsets(torch.tensor(list(map(len, lists)))), flat, NODES)


def links_of(graph):
    targets, types = (rows_of([[edge[part] for edge in edges] for edges in graph]) for part in range(2))
    return Links.of(targets, types.sources)


@pytest.mark.parametrize("use_kernel", [False, True])
@given(graph=graphs, asked=queries, k=st.integers(1, NODES + 1), count=st.integers(1, 2))
def test_strongest_keeps_the_highest_sums_and_the_lower_target_among_equals(use_kernel, graph, asked, k, count):
    (sources, barred), table = map(rows_of, zip(*asked, strict=True)), torch.tensor([1.0, 2.0, 0.0])
    scale, expected = 1.0 + torch.arange(NODES) % 2, []
    for held, excluded in asked:
        sums = Counter()
        for node in held:
            for target, kind in graph[node]:
                sums[target] += (node % 3 + 1) * float(table[kind] * scale[target]) * (target not in excluded)
        expected.append(sorted((+sums).items(), key=lambda entry: (-entry[1], entry[0]))[:k])
    with kernel_or_torch("strongest", use_kernel), threads(count), pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CPU_ELEMENTS", 64)
        best = strongest(sources.weighted(sources.sources % 3 + 1.0), links_of(graph), k, table, scale, barred)
    assert best.degrees.tolist() == list(map(len, expected))
    assert list(zip(best.sources.tolist(), best.weight.tolist(), strict=True)) == [e for row in expected for e in row]


@pytest.mark.parametrize("use_kernel", [False, True])
@given(graph=graphs, asked=queries, backwards=st.booleans(), width=st.sampled_from([16, 48]), count=st.integers(1, 2))
def test_path_sums_add_up_each_edges_message(use_kernel, graph, asked, backwards, width, count):
    torch.manual_seed(0)
    sources, ends = map(rows_of, zip(*asked, strict=True))
    x, table = (torch.randn(rows, width, requires_grad=True) for rows in (sources.num_edges, TYPES))
    expected = [torch.zeros(width) for _ in range(ends.num_edges + 1)]
    for end, (query, last) in enumerate(zip(ends.targets.tolist(), ends.sources.tolist(), strict=True)):
        for entry, first in enumerate(asked[query][0], int(sources.ptr[query])):
            near, far = (last, first) if backwards else (first, last)
            expected[end] = expected[end] + sum(x[entry] * table[kind] for target, kind in graph[near] if target == far)
    with kernel_or_torch("path_sums", use_kernel), threads(count):
        got = path_sums(x, table, sources, links_of(graph), ends, backwards)
        assert_same_values_and_gradients(got, torch.stack(expected)[:-1], [x, table])
