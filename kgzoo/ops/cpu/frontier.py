"""`kgzoo.ops.frontier`, with hash tables and counting sorts in place of general sorts."""

from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.cpu.launch import inlined, parallel, partition
from kgzoo.ops.frontier import DROPPED_BITS, LEVELS, ONE

EMPTY = -1


def select(
    edges: Adjacency, offered: Tensor, flows: Tensor, ptr: Tensor, max_edges: int, max_nodes: int
) -> tuple[Tensor, ...]:
    queries = len(ptr) - 1
    found = np.empty((queries, 2, max_edges), np.int32), np.empty((queries, max_nodes), np.int64)
    counts = np.zeros((2, queries + 1), np.int64)
    size = table_size(min(2 * max_edges, (edges.num_sources + 1) // 2))
    graph = edges.ptr, edges.sources, size >= edges.num_sources, (EMPTY, EMPTY)
    select_edges(graph, offered, flows.contiguous(), ptr, size, found, counts)
    starts = counts.cumsum(1)
    kept_edges, kept_nodes = np.empty((2, starts[0, -1]), np.int64), np.empty((3, starts[1, -1]), np.int64)
    _pack(found, starts, kept_edges, kept_nodes)
    return tuple(map(torch.from_numpy, (*kept_edges, starts[0], *kept_nodes)))


def positions(keys: Tensor, wanted: Tensor) -> Tensor:
    out = torch.empty_like(wanted)
    _positions(keys.contiguous(), wanted.contiguous(), table_size(len(keys)), out)
    return out


def table_size(entries: int) -> int:
    """A power of two, so that at most half of it is in use."""
    return 1 << (2 * entries - 1).bit_length()


@inlined
def slot_of(table: Any, keys: Any, key: int, is_direct: bool) -> int:
    """Where `table` has the position of `key` among `keys`, or would have it."""
    if is_direct:
        return key
    mask = len(table) - 1
    slot = (key * 0x2545F4914F6CDD1D >> 32) & mask
    while table[slot] != EMPTY and keys[table[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@register_jitable
def _sort_by_flow(bits: Any, first: int, count: int, order: Any, starts: Any) -> None:
    starts[:] = 0
    for at in range(first, first + count):
        starts[min(max((ONE - bits[at]) >> DROPPED_BITS, 0), LEVELS - 1) + 1] += 1
    for level in range(LEVELS):
        starts[level + 1] += starts[level]
    for at in range(first, first + count):
        level = min(max((ONE - bits[at]) >> DROPPED_BITS, 0), LEVELS - 1)
        order[starts[level]] = at
        starts[level] += 1


@parallel
def select_edges(
    thread: int, threads: int, graph: Any, offered: Any, flows: Any, ptr: Any, size: int, found: Any, counts: Any
) -> None:
    (starts, ends, is_direct, hidden), (all_edges, all_nodes) = graph, found
    max_edges, max_nodes = all_edges.shape[2], all_nodes.shape[1]
    table, levels = np.full(size, EMPTY, np.int32), np.empty(LEVELS + 1, np.int32)
    nodes, arrived = np.empty(max_edges, np.int64), np.empty(max_edges, np.float32)
    slots, ranks = np.empty(max_edges, np.int32), np.empty(max_edges, np.int32)
    order = np.empty(max(max_edges, len(offered)), np.int32)
    for query in range(thread, len(ptr) - 1, threads):
        branches, targets, offers = all_edges[query, 0], all_edges[query, 1], ptr[query + 1] - ptr[query]
        _sort_by_flow(flows.view(np.int32), ptr[query], offers, order, levels)
        followed = met = 0
        for offer in range(offers):
            branch = order[offer]
            start, flow = starts[offered[branch]], flows[branch]
            for edge in range(start, min(starts[offered[branch] + 1], start + max_edges - followed)):
                if edge == hidden[0] or edge == hidden[1]:
                    continue
                slot = slot_of(table, nodes, ends[edge], is_direct)
                # Without a jump, which the CPU would often guess wrong.
                is_new = table[slot] == EMPTY
                nodes[met], slots[met], arrived[met] = ends[edge], slot, 0
                target = met if is_new else table[slot]
                table[slot], branches[followed], targets[followed] = target, branch, target
                arrived[target] += flow
                met, followed = met + is_new, followed + 1
            if followed == max_edges:
                break
        _sort_by_flow(arrived.view(np.int32), 0, met, order, levels)
        for rank in range(met):
            ranks[order[rank]], table[slots[rank]] = rank, EMPTY
        for rank in range(min(met, max_nodes)):
            all_nodes[query, rank] = nodes[order[rank]]
        kept = 0
        for edge in range(followed):
            branches[kept], targets[kept] = branches[edge], ranks[targets[edge]]
            kept += targets[kept] < max_nodes
        counts[0, query + 1], counts[1, query + 1] = kept, min(met, max_nodes)


@parallel
def _pack(thread: int, threads: int, found: Any, starts: Any, edges: Any, nodes: Any) -> None:
    all_edges, all_nodes = found
    for query in range(thread, len(all_nodes), threads):
        first_edge, first_node = starts[0, query], starts[1, query]
        for at in range(starts[0, query + 1] - first_edge):
            edges[0, first_edge + at] = all_edges[query, 0, at]
            edges[1, first_edge + at] = all_edges[query, 1, at] + first_node
        for at in range(starts[1, query + 1] - first_node):
            nodes[0, first_node + at], nodes[1, first_node + at] = all_nodes[query, at], query
            nodes[2, first_node + at] = at


@parallel
def _positions(thread: int, threads: int, keys: Any, wanted: Any, size: int, out: Any) -> None:
    table = np.full(size, EMPTY, np.int32)
    for at in range(len(keys)):
        table[slot_of(table, keys, keys[at], False)] = at
    start, stop = partition(thread, threads, len(wanted))
    for at in range(start, stop):
        out[at] = table[slot_of(table, keys, wanted[at], False)]
