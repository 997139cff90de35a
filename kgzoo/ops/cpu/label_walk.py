"""KGNN-LS's label propagation over sampled edges, depth first and with no tensor of paths."""

from typing import Any

import numpy as np
import torch
from numba import float32, int64, uint64
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.cpu.launch import inlined, parallel, partition

Array = np.ndarray
_QUERIES_A_TASK = 64


def walk_labels(
    edges: Adjacency,
    relations: Tensor,
    chosen: Adjacency,
    logits: Tensor,
    users: Tensor,
    items: Tensor,
    hops: int,
    neighbours: int,
    unlabelled: float,
) -> Tensor:
    """`kgzoo.nn.user_hops.propagate_labels`, with a sample of its own."""
    seed = int(torch.randint(2**62, ()))
    graph = edges.ptr, edges.sources, relations, chosen.ptr, chosen.sources
    arrays = tuple(part.contiguous() for part in (*graph, users, items))
    return _Walk.apply(arrays, (chosen.num_sources, hops, neighbours, unlabelled, seed), logits.contiguous())


class _Walk(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arrays: Any, settings: Any, logits: Tensor) -> Tensor:
        labels, slopes = logits.new_empty(len(logits)), torch.zeros_like(logits)
        _walk(arrays, settings, logits, labels, slopes)
        ctx.save_for_backward(slopes)
        return labels

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, grad[:, None] * ctx.saved_tensors[0]


@inlined
def _below(bound: int, state: Any) -> tuple[int, Any]:
    """A uniform number below `bound`, and the next state of SplitMix64."""
    state += uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64((bits >> uint64(32)) * uint64(bound) >> uint64(32)), state


@inlined
def _draw(first: int, degree: int, state: Any, edges: Array, level: int) -> Any:
    """Fill `edges[level]` as `Adjacency.edges_into` samples: distinct edges where there are enough."""
    count = edges.shape[1]
    for slot in range(count):
        ceiling = degree - count + slot + 1 if degree >= count else degree
        pick, state = _below(ceiling, state)
        taken = False
        for earlier in range(slot):
            taken |= edges[level, earlier] == first + pick
        edges[level, slot] = first + (ceiling - 1 if taken and degree >= count else pick)
    return state


@inlined
def _holds(values: Array, start: int, count: int, wanted: int) -> bool:
    """Whether `wanted` is among `count` rising values."""
    while count > 1:
        half = count // 2
        start += half * (values[uint64(start + half)] <= wanted)
        count -= half
    return count > 0 and values[start] == wanted


@parallel
def _walk(thread: int, threads: int, arrays: Any, settings: Any, logits: Array, labels: Array, slopes: Array) -> None:
    """Walk each query's tree depth first. `slopes` gets the derivative of its label by each of its logits."""
    ptr, sources, relations, chosen_ptr, chosen, users, items = arrays
    num_items, hops, neighbours, unlabelled, seed = settings
    for task in range(*partition(thread, threads, (len(items) + _QUERIES_A_TASK - 1) // _QUERIES_A_TASK)):
        # For each level of the path: its edges, their weights and labels, how many have one, and the path's weight.
        edges, weights = np.empty((hops, neighbours), np.int64), np.empty((hops, neighbours), np.float32)
        arrived, done, reach = np.empty_like(weights), np.empty(hops, np.int64), np.ones(hops, np.float32)
        state = uint64(seed) + (uint64(task) << uint64(40))
        for query in range(task * _QUERIES_A_TASK, min((task + 1) * _QUERIES_A_TASK, len(items))):
            node, level, user, label = items[query], 0, users[query], float32(0)
            while True:
                labelled = node < num_items and node != items[query]
                if level < hops and not labelled and ptr[node + 1] > ptr[node]:
                    state = _draw(ptr[node], ptr[node + 1] - ptr[node], state, edges, level)
                    _softmax(logits, query, relations, edges, level, weights)
                    done[level] = 0
                    if level:
                        reach[level] = reach[level - 1] * weights[level - 1, done[level - 1]]
                    level += 1
                else:
                    label = float32(unlabelled)
                    if labelled:
                        label = float32(_holds(chosen, chosen_ptr[user], chosen_ptr[user + 1] - chosen_ptr[user], node))
                    while level:
                        parent = level - 1
                        arrived[parent, done[parent]] = label
                        done[parent] += 1
                        if done[parent] < neighbours:
                            break
                        label, level = float32(0), parent
                        for slot in range(neighbours):
                            label += weights[parent, slot] * arrived[parent, slot]
                        for slot in range(neighbours):
                            change = reach[parent] * weights[parent, slot] * (arrived[parent, slot] - label)
                            slopes[query, relations[edges[parent, slot]]] += change
                    if not level:
                        break
                node = sources[edges[level - 1, done[level - 1]]]
            labels[query] = label


@inlined
def _softmax(logits: Array, query: int, relations: Array, edges: Array, level: int, weights: Array) -> None:
    highest, whole = float32(-np.inf), float32(0)
    for slot in range(edges.shape[1]):
        weights[level, slot] = logits[query, relations[edges[level, slot]]]
        highest = max(highest, weights[level, slot])
    for slot in range(edges.shape[1]):
        weights[level, slot] = np.exp(weights[level, slot] - highest)
        whole += weights[level, slot]
    for slot in range(edges.shape[1]):
        weights[level, slot] /= whole
