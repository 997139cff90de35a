"""`PathNetwork`'s scores without gradients. Each query runs through all layers while its states are in the cache.

The steps are the other path kernels' loops. What this adds is the arithmetic that torch does between them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import float32
from numba.extending import register_jitable
from torch import Tensor

from kgzoo.ops.branches import Branches
from kgzoo.ops.cpu.branches import branch_under
from kgzoo.ops.cpu.frontier import EMPTY, select_edges, slot_of, table_size
from kgzoo.ops.cpu.launch import inlined, parallel
from kgzoo.ops.cpu.node_update import update_rows
from kgzoo.ops.cpu.path_messages import add_up, normalise
from kgzoo.ops.cpu.row_products import products
from kgzoo.ops.cpu.simd import floored_exp, load, splat, store, total
from kgzoo.ops.dispatch import LANES
from kgzoo.ops.paths import LARGEST_LOGIT, LEAST_FLOW

_LARGEST = np.float32(LARGEST_LOGIT)
_products, _select, _add_up, _normalise, _update = (
    launch.loop for launch in (products, select_edges, add_up, normalise, update_rows)
)


class Weights(NamedTuple):
    """A network's parameters as contiguous arrays.

    Attributes:
        layers: `relation`, `att`, `lin_size`, `lin` transposed, and LayerNorm's two, each stacked over the layers.
        degree: The weight and the bias of `lin_degree`.
        prior: The profiles of all nodes, `wanted` and `slopes`.
        read_out: `lin` transposed, LayerNorm's two, and the two of `lin_score`.
    """

    layers: tuple[np.ndarray, ...]
    degree: tuple[np.ndarray, ...]
    prior: tuple[np.ndarray, ...]
    read_out: tuple[np.ndarray, ...]
    eps: float


def walk(
    graph: Branches,
    weights: Weights,
    budget: Any,
    anchors: Tensor,
    relations: Tensor,
    contexts: Tensor,
    listed: Tensor,
    hidden: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, ...]:
    """The query, the node, the prior and the score of each node that a query reaches, and of the `listed` ones.

    `contexts` is [queries, 2 × layers + 2, width]: the first state, each layer's two maps of it, and the read-out's.
    `hidden` takes one triple from each query's graph. It has the node, the branch and the edge at both of its ends,
    as [queries, 2, 3], and the profiles of those nodes without it. The second node counts as listed.
    """
    edges = min(budget.edges, graph.edges.num_edges)
    nodes = min(budget.nodes, edges, graph.num_nodes)
    most = min(1 + len(weights.layers[0]) * nodes + len(listed) + (hidden is not None), graph.num_nodes)
    limits = budget.senders, edges, nodes, table_size(min(2 * edges, (graph.num_nodes + 1) // 2)), table_size(most)
    arrays = graph.of_nodes.ptr, graph.of_nodes.sources, graph.edges.ptr, graph.edges.sources
    found, values = np.full((len(anchors), most), EMPTY), np.empty((2, len(anchors), most), np.float32)
    hidden = hidden or (anchors.new_full((len(anchors), 2, 3), EMPTY), contexts[:, :2])
    queries = tuple(part.contiguous() for part in (anchors, relations, contexts, listed, *hidden))
    _walk((*arrays, graph.log_sizes, graph.log_degrees), tuple(weights), limits, queries, found, values)
    used = np.flatnonzero(found != EMPTY)
    return tuple(map(torch.from_numpy, (used // most, found.take(used), *values.reshape(2, -1).take(used, 1))))


@parallel
def _walk(thread: int, threads: int, graph: Any, weights: Any, limits: Any, queries: Any, found: Any, out: Any) -> None:
    (layers, degree, prior, read_out, eps), (anchors, relations, contexts, listed, all_ends, changed) = weights, queries
    most, width = found.shape[1], contexts.shape[2]
    states, only = np.empty((most, width), np.float32), np.zeros(most, np.int64)
    for query in range(thread, len(anchors), threads):
        context, visited, total_flow = contexts[query], found[query], np.zeros(most, np.float32)
        table, ends = np.full(limits[4], EMPTY, np.int32), all_ends[query]
        _, count = _visit(table, visited, anchors[query], 0)
        nodes, x, flow = anchors[query : query + 1].copy(), context[:1].copy(), np.ones(1, np.float32)
        _copy_row(states, 0, x, 0)
        for layer in range(len(layers[0])):
            nodes, news, flow, features = _hop(
                graph, ends, layers, layer, limits, nodes, x, flow, context[2 * layer + 1]
            )
            rows, own, x = np.empty_like(nodes), np.empty_like(news), np.empty_like(news)
            for at in range(len(nodes)):
                rows[at], grown = _visit(table, visited, nodes[at], count)
                if grown > count:
                    log_degree = _log_degree(graph, ends, nodes[at])
                    for column in range(width):
                        states[count, column] = degree[0][column] * float32(0.3) * log_degree + degree[1][column]
                count = grown
                _copy_row(own, at, states, rows[at])
            inputs = news, own, features, context[2 * layer + 2 :], layers[3][layer], layers[4][layer], layers[5][layer]
            _update(0, 1, only[: len(nodes)], eps, inputs, x)
            for at in range(len(nodes)):
                for column in range(width):
                    x[at, column] += own[at, column]
                _copy_row(states, rows[at], x, at)
                total_flow[rows[at]] += flow[at]

        reached = count
        for node in listed:
            _, count = _visit(table, visited, node, count)
        if ends[1, 0] != EMPTY:
            _, count = _visit(table, visited, ends[1, 0], count)
        profiles, features = np.empty((count, width), np.float32), np.empty((4, reached), np.float32)
        for row in range(count):
            _copy_row(profiles, row, prior[0], visited[row])
            for end in range(2):
                if visited[row] == ends[end, 0]:
                    _copy_row(profiles, row, changed[query], end)
            value, edges = _prior(graph, ends, prior, relations[query], visited[row], profiles, row)
            out[0, query, row] = out[1, query, row] = value
            if row < reached:
                features[0, row] = float32(2) + float32(0.3) * math.log(total_flow[row] + float32(1e-9))
                features[1, row], features[3, row] = float32(0.3) * value, edges > 0
                features[2, row] = math.log(float32(1 + edges))
        hidden = np.empty_like(profiles[:reached])
        _update(0, 1, only[:reached], eps, (profiles, states, features, context[-1:], *read_out[:3]), hidden)
        for row in range(reached):
            out[1, query, row] += _dot(hidden, row, read_out[3], 0) + read_out[4][0] + float32(2)


@register_jitable
def _hop(graph: Any, hidden: Any, layers: Any, layer: int, limits: Any, nodes: Any, x: Any, flow: Any, key: Any) -> Any:
    """The next frontier's nodes, their messages, their flow, and the two features of their update."""
    (ptr, kinds, starts, ends, log_sizes, _), senders, count = graph, min(limits[0], len(nodes)), 0
    for row in range(senders):
        count += ptr[nodes[row] + 1] - ptr[nodes[row]]
    offered, rows, relations = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.int64)
    keys, sizes, at = np.empty((senders, len(key)), np.float32), np.empty(count, np.float32), 0
    for row in range(senders):
        for column in range(len(key)):
            keys[row, column] = x[row, column] + key[column]
        for branch in range(ptr[nodes[row]], ptr[nodes[row] + 1]):
            offered[at], rows[at], relations[at], sizes[at] = branch, row, kinds[branch], log_sizes[branch]
            if branch == hidden[0, 1] or branch == hidden[1, 1]:
                if starts[branch + 1] - starts[branch] == 1:
                    continue
                sizes[at] = math.log(float32(starts[branch + 1] - starts[branch] - 1))
            at += 1
    offered, rows, relations, count = offered[:at], rows[:at], relations[:at], at
    logits, totals = np.empty((2, count), np.float32), np.zeros(senders, np.float32)
    _products(0, 1, keys, rows, layers[1][layer], relations, logits)
    flows, gates, to_walk, to_gate = logits[0], logits[1], layers[2][layer, 0], layers[2][layer, 1]
    for at in range(count):
        flows[at] = floored_exp(min(max(flows[at] + to_walk * sizes[at], -_LARGEST), _LARGEST))
        gates[at] = float32(1) / (float32(1) + floored_exp(min(-gates[at] - to_gate * sizes[at], float32(80))))
        sizes[at] = floored_exp(-sizes[at])
    for at in range(count):
        totals[rows[at]] += flows[at]
    for at in range(count):
        flows[at] = flow[rows[at]] / totals[rows[at]] * flows[at] * sizes[at] + float32(LEAST_FLOW)

    kept, counts = (
        (np.empty((1, 2, limits[1]), np.int32), np.empty((1, limits[2]), np.int64)),
        np.zeros((2, 2), np.int64),
    )
    whole = np.zeros(2, np.int64)
    whole[1] = count
    edges = starts, ends, limits[3] >= len(ptr) - 1, (hidden[0, 2], hidden[1, 2])
    _select(0, 1, edges, offered, flows, whole, limits[3], kept, counts)
    count = counts[1, 1]
    sums = np.zeros((count, len(key)), np.float32), np.zeros(count, np.float32), np.zeros(count, np.float32)
    _add_up(0, 1, (rows, relations, kept[0][0, 0], kept[0][0, 1], counts[0]), (x, layers[0][layer], gates, flows), sums)
    _normalise(0, 1, sums)
    features = np.empty((2, count), np.float32)
    for row in range(count):
        features[0, row] = float32(2) + float32(0.3) * math.log(sums[2][row])
        features[1, row] = math.log(float32(1) + sums[1][row])
    return kept[1][0, :count], sums[0], sums[2], features


@inlined
def _visit(table: Any, visited: Any, node: int, count: int) -> tuple[Any, int]:
    """The node's row among the `count` visited ones, to which it is added if it is new, and their new count."""
    slot = slot_of(table, visited, node, False)
    if table[slot] != EMPTY:
        return np.int64(table[slot]), count
    table[slot], visited[count] = count, node
    return count, count + 1


@inlined
def _log_degree(graph: Any, hidden: Any, node: int) -> Any:
    """log(1 + degree)."""
    if node == hidden[0, 0] or node == hidden[1, 0]:
        return math.log(float32(graph[2][graph[0][node + 1]] - graph[2][graph[0][node]]))
    return graph[5][node]


@inlined
def _prior(graph: Any, hidden: Any, prior: Any, relation: int, node: int, profiles: Any, row: int) -> tuple[Any, int]:
    """The node's prior as an answer, and how often it is one."""
    (ptr, kinds, starts, _, _, _), (_, wanted, slopes) = graph, prior
    branch = branch_under(ptr, kinds, node, (relation + len(wanted) // 2) % len(wanted))
    edges = starts[branch + 1] - starts[branch] if branch >= 0 else 0
    edges -= edges > 0 and (branch == hidden[0, 1] or branch == hidden[1, 1])
    value = _dot(profiles, row, wanted, relation) + slopes[relation, 2] * _log_degree(graph, hidden, node)
    if edges:
        value += slopes[relation, 0] + float32(1) + (slopes[relation, 1] + float32(0.5)) * math.log(float32(1 + edges))
    return value, edges


@inlined
def _dot(left: Any, left_row: int, right: Any, right_row: int) -> Any:
    width, product = left.shape[1], splat(0.0)
    for column in range(0, width, LANES):
        product += load(left, left_row * width + column) * load(right, right_row * width + column)
    return total(product)


@inlined
def _copy_row(into: Any, into_row: int, source: Any, row: int) -> None:
    width = source.shape[1]
    for column in range(0, width, LANES):
        store(into, into_row * width + column, load(source, row * width + column))
