"""`kgzoo.ops.paths.sum_messages`. Queries share no node, so each thread takes whole queries."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.cpu.buffers import zeros_per_thread
from kgzoo.ops.cpu.launch import parallel, partition
from kgzoo.ops.cpu.simd import accumulate, load, splat, store, total
from kgzoo.ops.dispatch import LANES
from kgzoo.ops.frontier import Selection


def sum_messages(
    x: Tensor, table: Tensor, sources: Tensor, relations: Tensor, gates: Tensor, flows: Tensor, edges: Selection
) -> tuple[Tensor, Tensor, Tensor]:
    indices = tuple(part.contiguous() for part in (sources, relations, edges.branches, edges.targets, edges.ptr))
    return _SumMessages.apply(indices, len(edges.nodes), *(part.contiguous() for part in (x, table, gates, flows)))


class _SumMessages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, indices: tuple[Tensor, ...], count: int, *inputs: Tensor) -> tuple[Tensor, ...]:
        x = inputs[0]
        results = x.new_zeros(count, x.size(1)), x.new_zeros(count), x.new_zeros(count)
        add_up(indices, inputs, results)
        normalise(results)
        ctx.indices = indices
        ctx.save_for_backward(*inputs, *results)
        return results

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, results = ctx.saved_tensors[:4], ctx.saved_tensors[4:]
        to_sums = tuple(map(torch.empty_like, results))
        _before_normalising(results, tuple(part.contiguous() for part in gradients), to_sums)
        to_x, to_gates, to_flows = (torch.zeros_like(inputs[position]) for position in (0, 2, 3))
        to_table = zeros_per_thread(*inputs[1].shape)
        _hand_back(ctx.indices, inputs, to_sums, (to_x, to_table, to_gates, to_flows))
        return None, None, to_x, to_table.sum(0), to_gates, to_flows


@parallel
def add_up(thread: int, threads: int, indices: Any, inputs: Any, results: Any) -> None:
    (sources, relations, branches, targets, ptr), (x, table, gates, flows) = indices, inputs
    (out, masses, arrived), width, half = results, x.shape[1], x.shape[1] // 2
    for query in range(thread, len(ptr) - 1, threads):
        for edge in range(ptr[query], ptr[query + 1]):
            branch, target = branches[edge], targets[edge]
            source, relation, into = sources[branch] * width, relations[branch] * width, target * width
            gate, flow = gates[branch], flows[branch]
            masses[target] += gate
            arrived[target] += flow
            for left in range(0, half, LANES):
                right = left + half
                accumulate(out, into + left, splat(gate) * load(x, source + left) * load(table, relation + left))
                accumulate(out, into + right, splat(flow) * load(x, source + right) * load(table, relation + right))


@parallel
def normalise(thread: int, threads: int, results: Any) -> None:
    (out, masses, arrived), width = results, results[0].shape[1]
    start, stop = partition(thread, threads, len(out))
    for row in range(start, stop):
        first, second = splat(1 / math.sqrt(1 + masses[row])), splat(1 / (arrived[row] or 1))
        for left in range(row * width, row * width + width // 2, LANES):
            store(out, left, first * load(out, left))
            store(out, left + width // 2, second * load(out, left + width // 2))


@parallel
def _before_normalising(thread: int, threads: int, results: Any, gradients: Any, to_sums: Any) -> None:
    (out, masses, arrived), (to_out, to_masses, to_arrived), width = results, gradients, results[0].shape[1]
    start, stop = partition(thread, threads, len(out))
    for row in range(start, stop):
        first, second = 1 / math.sqrt(1 + masses[row]), 1 / (arrived[row] or 1)
        along_first = along_second = splat(0.0)
        for left in range(row * width, row * width + width // 2, LANES):
            right = left + width // 2
            along_first += load(to_out, left) * load(out, left)
            along_second += load(to_out, right) * load(out, right)
            store(to_sums[0], left, splat(first) * load(to_out, left))
            store(to_sums[0], right, splat(second) * load(to_out, right))
        to_sums[1][row] = to_masses[row] - total(along_first) * first * first / 2
        to_sums[2][row] = to_arrived[row] - total(along_second) * second


@parallel
def _hand_back(thread: int, threads: int, indices: Any, inputs: Any, to_sums: Any, gradients: Any) -> None:
    (sources, relations, branches, targets, ptr), (x, table, gates, flows) = indices, inputs
    (to_out, to_masses, to_arrived), (to_x, to_tables, to_gates, to_flows) = to_sums, gradients
    to_table, width, half = to_tables[thread], x.shape[1], x.shape[1] // 2
    for query in range(thread, len(ptr) - 1, threads):
        first = ptr[query]
        while first < ptr[query + 1]:
            # A run of edges of one branch adds up its targets' gradients first.
            branch, last, to_gate, to_flow = branches[first], first, np.float32(0), np.float32(0)
            while last < ptr[query + 1] and branches[last] == branch:
                to_gate += to_masses[targets[last]]
                to_flow += to_arrived[targets[last]]
                last += 1
            source, relation = sources[branch] * width, relations[branch] * width
            for column in range(0, width, LANES):
                back = splat(0.0)
                for edge in range(first, last):
                    back += load(to_out, targets[edge] * width + column)
                state, vector = load(x, source + column), load(table, relation + column)
                if column < half:
                    to_gate += total(back * state * vector)
                else:
                    to_flow += total(back * state * vector)
                back = back * splat(gates[branch] if column < half else flows[branch])
                accumulate(to_x, source + column, back * vector)
                accumulate(to_table, relation + column, back * state)
            to_gates[branch] += to_gate
            to_flows[branch] += to_flow
            first = last
