"""What `Branches` tells of single nodes, read from each node's own branches and not searched for among all."""

import math
from typing import Any

import torch
from numba import float32
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.cpu.buffers import zeros_per_thread
from kgzoo.ops.cpu.launch import inlined, parallel, partition
from kgzoo.ops.cpu.simd import accumulate, load, splat
from kgzoo.ops.dispatch import LANES


def counts(graph: Any, nodes: Tensor, relations: Tensor) -> Tensor:
    nodes, relations = (part.contiguous() for part in torch.broadcast_tensors(nodes, relations))
    out = graph.log_sizes.new_empty(nodes.shape)
    _counts(
        (graph.of_nodes.ptr, graph.of_nodes.sources, graph.edges.ptr), nodes.view(-1), relations.view(-1), out.view(-1)
    )
    return out


def profiles(graph: Any, nodes: Tensor, table: Tensor) -> Tensor:
    return _Profiles.apply((graph.of_nodes.ptr, graph.of_nodes.sources, graph.log_sizes, nodes.contiguous()), table)


class _Profiles(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: tuple[Tensor, ...], table: Tensor) -> Tensor:
        ctx.graph, ctx.shape, out = graph, table.shape, table.new_zeros(len(graph[3]), table.size(1))
        _sums(graph, table.contiguous(), out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        _gradients(ctx.graph, gradient.contiguous(), to_table := zeros_per_thread(*ctx.shape))
        return None, to_table.sum(0)


@inlined
def branch_under(ptr: Any, kinds: Any, node: int, relation: int) -> int:
    """The node's branch under this relation, or -1."""
    low, high = ptr[node], ptr[node + 1]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if kinds[middle] < relation else (low, middle)
    return low if low < ptr[node + 1] and kinds[low] == relation else -1


@parallel
def _counts(thread: int, threads: int, graph: Any, nodes: Any, relations: Any, out: Any) -> None:
    (ptr, kinds, starts), (start, stop) = graph, partition(thread, threads, len(nodes))
    for at in range(start, stop):
        branch = branch_under(ptr, kinds, nodes[at], relations[at])
        out[at] = starts[branch + 1] - starts[branch] if branch >= 0 else 0


@parallel
def _sums(thread: int, threads: int, graph: Any, table: Any, out: Any) -> None:
    (ptr, kinds, log_sizes, nodes), width = graph, table.shape[1]
    (start, stop), second = partition(thread, threads, len(nodes)), table.size // 2
    for row in range(start, stop):
        first, last = ptr[nodes[row]], ptr[nodes[row] + 1]
        scale = float32(1 / math.sqrt(max(1, last - first)))
        for branch in range(first, last):
            for column in range(0, width, LANES):
                at = kinds[branch] * width + column
                term = load(table, at) + splat(log_sizes[branch]) * load(table, second + at)
                accumulate(out, row * width + column, splat(scale) * term)


@parallel
def _gradients(thread: int, threads: int, graph: Any, gradient: Any, to_table: Any) -> None:
    (ptr, kinds, log_sizes, nodes), width, own = graph, gradient.shape[1], to_table[thread]
    (start, stop), second = partition(thread, threads, len(nodes)), own.size // 2
    for row in range(start, stop):
        first, last = ptr[nodes[row]], ptr[nodes[row] + 1]
        scale = float32(1 / math.sqrt(max(1, last - first)))
        for branch in range(first, last):
            for column in range(0, width, LANES):
                at, part = kinds[branch] * width + column, splat(scale) * load(gradient, row * width + column)
                accumulate(own, at, part)
                accumulate(own, second + at, splat(log_sizes[branch]) * part)
