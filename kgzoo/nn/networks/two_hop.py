"""The graph that KBGAT's encoder reads: one edge for each training row, and a capped number of two-hop edges."""

from typing import NamedTuple

import numpy as np


class TwoHopEdges(NamedTuple):
    """Auxiliary edges, each standing for a path of two edges."""

    edges: np.ndarray
    """[paths, 3] rows of (source, type, target). The types follow the relations."""
    types: np.ndarray
    """[types, 2], the two relations of each type."""
    steps: np.ndarray
    """[paths, 2], the positions of each path's first and second edge."""


def two_hop_edges(edges: np.ndarray, num_nodes: int, num_relations: int, cap: int) -> TwoHopEdges:
    """At most `cap` paths into each node, for `edges` of (source, relation, target), less those that return to it.

    A node with more paths gets evenly spaced ones. Paths are numbered and never listed, so hubs cost nothing, and the
    result depends on no seed. Paths between nodes that also share an edge stay: if they did not, training would only
    ever see two-hop edges between nodes that are not linked, and learn the opposite of what they mean.
    """
    order = np.argsort(edges[:, 2], kind="stable")
    ptr = np.concatenate([[0], np.bincount(edges[:, 2], minlength=num_nodes).cumsum()])
    middles = edges[order, 0]
    # The paths that end with the k-th sorted edge have the numbers before[k] to before[k + 1].
    before = np.concatenate([[0], np.diff(ptr)[middles].cumsum()])
    available = np.diff(before[ptr])
    taken = np.minimum(available, cap)
    target = np.repeat(np.arange(num_nodes), taken)
    nth = np.arange(len(target)) - (taken.cumsum() - taken)[target]
    number = before[ptr[target]] + (2 * nth + 1) * available[target] // (2 * taken[target])
    second = np.searchsorted(before, number, side="right") - 1
    steps = order[np.stack([ptr[middles[second]] + number - before[second], second], 1)]
    steps = steps[edges[steps[:, 0], 0] != target]
    # A sum has no order, so both orders of two relations are one type.
    low, high = np.sort(edges[steps, 1], axis=1).T
    pairs, kind = np.unique(low * num_relations + high, return_inverse=True)
    paths = np.stack([edges[steps[:, 0], 0], num_relations + kind, edges[steps[:, 1], 2]], 1)
    return TwoHopEdges(paths, np.stack(np.divmod(pairs, num_relations), 1), steps)
