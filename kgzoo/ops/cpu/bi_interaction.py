"""A stack of KGAT's bi-interaction layers at a subset of the nodes. The graph is never cut or renumbered.

Every width is a multiple of `LANES`.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import uint64
from numba.extending import register_jitable
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.cpu.block_product import block_product
from kgzoo.ops.cpu.buffers import empty_table, zeros_per_thread
from kgzoo.ops.cpu.launch import inlined, parallel, partition
from kgzoo.ops.cpu.simd import above, accumulate, choose, load, prefetch, splat, splat_at, store, uniform
from kgzoo.ops.dispatch import LANES

_BLOCK = 48
_LOOK_AHEAD = 24
_TARGETS_A_TURN = 128
_FEW_EDGES = 0.2


class NodeSet(NamedTuple):
    """The nodes that a table has rows for."""

    nodes: Tensor
    positions: Tensor
    """The row of each node of the graph, or -1."""

    @classmethod
    def every(cls, count: int) -> NodeSet:
        return cls(torch.arange(count), torch.arange(count, dtype=torch.int32))

    @classmethod
    def of(cls, count: int, *parts: Tensor) -> NodeSet:
        positions = torch.full((count,), -1, dtype=torch.int32)
        for part in parts:
            positions.index_fill_(0, part, 0)
        nodes = (positions == 0).nonzero().flatten()
        return cls(nodes, positions.index_copy_(0, nodes, torch.arange(len(nodes), dtype=torch.int32)))

    def has_few(self, edges: Adjacency) -> bool:
        """Whether the edges into these nodes are few enough to be visited one by one."""
        return bool(
            (edges.ptr[1:].index_select(0, self.nodes) - edges.ptr.index_select(0, self.nodes)).sum()
            < _FEW_EDGES * edges.num_edges
        )

    def with_neighbours(self, edges: Adjacency) -> NodeSet:
        """These nodes and the sources of their edges, or every node if finding those would not pay."""
        if not self.has_few(edges):
            return NodeSet.every(len(self.positions))
        return NodeSet.of(
            len(self.positions), self.nodes, edges.sources.index_select(0, edges.edges_into(self.nodes)[1])
        )

    @property
    def is_every(self) -> bool:
        return len(self.nodes) == len(self.positions)

    @property
    def lookup(self) -> Tensor:
        """`positions` for a kernel, which needs none if the table has every node."""
        return self.positions[:0] if self.is_every else self.positions

    def rows(self, nodes: Tensor) -> Tensor:
        return self.positions.index_select(0, nodes).long()


def propagate_to(
    edges: Adjacency, x: Tensor, nodes: Tensor, layers: list[tuple[Tensor, Tensor, float]], slope: float
) -> list[Tensor]:
    """The features of `nodes` before the first layer and after each. `edges` has weights.

    A layer is its weights [2, out, in], its biases [2, out] and its dropout. It computes
    LeakyReLU(W₁ (x + n) + b₁) + LeakyReLU(W₂ (x ⊙ n) + b₂), where n is the weighted sum over `edges`.
    """
    needed = [NodeSet.of(len(x), nodes)]
    for _ in layers[1:]:
        needed.insert(0, needed[0].with_neighbours(edges))
    features, x, sources = [], x.contiguous(), NodeSet.every(len(x))
    for (weights, biases, dropout), targets in zip(layers, needed, strict=True):
        x, own = _BiInteraction.apply(x, weights, biases, edges, sources, targets, nodes, slope, dropout)
        features.append(own)
        sources = targets
    return [*features, x.index_select(0, sources.rows(nodes))]


def _arrays(edges: Any) -> tuple[Tensor, ...]:
    return tuple(part.contiguous() for part in (edges.ptr, edges.sources, edges.weight))


class _BiInteraction(torch.autograd.Function):
    """One layer. `x` has a row for each of `sources`, which must hold the `targets` and their neighbours.

    Returns a row for each of `targets`, and the rows of `x` for the nodes `wanted`: taken here, their gradient needs
    no table of its own.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, biases: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        edges, sources, targets, wanted, slope, dropout = rest
        own, wanted, count = sources.rows(targets.nodes), sources.rows(wanted), len(targets.nodes)
        around, out = empty_table(count, x.size(1)), empty_table(count, weights.size(1))
        _add_neighbours(_arrays(edges), targets.nodes, sources.lookup, x, around, False)
        bits = torch.empty(out.numel() // LANES, 3, dtype=torch.uint16)
        key = int(torch.randint(2**32, ())) if dropout else 0
        _forward((x, own, around), (weights.mT.contiguous(), slope, float(dropout)), biases, key, out, bits)
        ctx.save_for_backward(x, own, around, weights, bits, wanted)
        ctx.rest = edges, sources, targets, slope, float(dropout)
        return out, x.index_select(0, wanted)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, to_wanted: Tensor) -> tuple[Tensor | None, ...]:
        x, own, around, weights, bits, wanted = ctx.saved_tensors
        edges, sources, targets, slope, dropout = ctx.rest
        to_x = empty_table(*x.shape) if len(own) == len(x) else empty_table(*x.shape).zero_()
        # Nodes that are no targets read a first row of zeros, which is cheaper than a test for each edge.
        padded = empty_table(len(own) + (not targets.is_every), x.size(1))
        padded[0], to_around = 0, padded[len(padded) - len(own) :]
        to_weights, to_biases = zeros_per_thread(*weights.mT.shape), zeros_per_thread(*weights.shape[:2])
        results = to_x, to_around, to_weights, to_biases
        _backward((x, own, around), (weights, slope, dropout), bits, gradient.contiguous(), results)
        if targets.has_few(edges):
            _add_to_neighbours(_arrays(edges), targets.nodes, sources.positions, to_around, to_x)
        else:
            _add_neighbours(_arrays(edges.transposed[0]), sources.nodes, targets.lookup + 1, padded, to_x, True)
        return to_x.index_add_(0, wanted, to_wanted), to_weights.sum(0).mT, to_biases.sum(0), *[None] * 6


@parallel
def _add_neighbours(
    thread: int, threads: int, edges: Any, targets: Any, positions: Any, x: Any, out: Any, add: bool
) -> None:
    """Set or `add` to out[i] the sum of weight · x[positions[source]] over the edges into targets[i], which rise.

    `edges` holds the ptr, the sources and the weights. Without `positions`, a source is its own position.
    """
    graph, width = (*edges, targets, positions), x.shape[1]
    # Threads take turns, since some stretches of a graph have more edges or nearer sources than others.
    for first in range(thread * _TARGETS_A_TURN, len(targets), threads * _TARGETS_A_TURN):
        stop = min(first + _TARGETS_A_TURN, len(targets))
        # Each call becomes a loop of its own without tests, which takes a fifth less time.
        for column in range(0, width - 3 * LANES, 4 * LANES):
            if len(positions):
                _add_columns(graph, True, first, stop, x, out, add, column, 4)
            else:
                _add_columns(graph, False, first, stop, x, out, add, column, 4)
        if width & 2 * LANES:
            _add_columns(graph, len(positions) > 0, first, stop, x, out, add, width & -4 * LANES, 2)
        if width & LANES:
            _add_columns(graph, len(positions) > 0, first, stop, x, out, add, width - LANES, 1)


@inlined
def _add_columns(
    graph: Any, indirect: bool, first: int, stop: int, x: Any, out: Any, add: bool, column: int, vectors: int
) -> None:
    ptr, sources, weight, targets, positions = graph
    width, last = x.shape[1], len(sources) - 1
    for row in range(first, stop):
        end = ptr[uint64(targets[uint64(row)] + 1)]
        gap = ptr[uint64(targets[uint64(min(row + 1, len(targets) - 1))])] - end
        a = b = c = d = splat(0.0)
        for edge in range(ptr[uint64(targets[uint64(row)])], end):
            later = edge + _LOOK_AHEAD
            source, coming = sources[uint64(edge)], sources[uint64(min(later + gap * (later >= end), last))]
            if indirect:
                source, coming = positions[uint64(source)], positions[uint64(coming)]
            at, ahead, factor = source * width + column, coming * width + column, splat_at(weight, edge)
            prefetch(x, ahead)
            a += factor * load(x, at)
            if vectors > 1:
                prefetch(x, ahead + LANES)
                b += factor * load(x, at + LANES)
            if vectors > 2:
                prefetch(x, ahead + 2 * LANES)
                prefetch(x, ahead + 3 * LANES)
                c += factor * load(x, at + 2 * LANES)
                d += factor * load(x, at + 3 * LANES)
        sums = a, b, c, d
        for vector in range(vectors):
            at = row * width + column + vector * LANES
            store(out, at, sums[vector] + load(out, at) if add else sums[vector])


@parallel
def _add_to_neighbours(thread: int, threads: int, edges: Any, targets: Any, positions: Any, x: Any, out: Any) -> None:
    """Add weight · x[i] to out[positions[source]] over the edges into targets[i]. Each thread takes its own columns."""
    (ptr, sources, weight), width = edges, x.shape[1]
    for column in range(thread * LANES, width, threads * LANES):
        for row in range(len(targets)):
            values = load(x, row * width + column)
            for edge in range(ptr[targets[row]], ptr[targets[row] + 1]):
                accumulate(out, positions[sources[edge]] * width + column, splat_at(weight, edge) * values)


@register_jitable
def _sums_and_products(x: Any, own: Any, around: Any, first: int, rows: int, sums: Any, products: Any) -> None:
    width = x.shape[1]
    for row in range(rows):
        at = own[first + row] * width
        for column in range(0, width, LANES):
            node, neighbourhood = load(x, at + column), load(around, (first + row) * width + column)
            store(sums, row * width + column, node + neighbourhood)
            store(products, row * width + column, node * neighbourhood)


@parallel
def _forward(thread: int, threads: int, nodes: Any, layer: Any, biases: Any, key: int, out: Any, bits: Any) -> None:
    """The layer's output for x[own] and their neighbourhoods `around`. Shapes: weights [2, in, out], biases [2, out].

    `bits`, [rows · out / LANES, 3], gets the lanes where each of the two terms is positive, and those dropped.
    """
    (x, own, around), (weights, slope, dropout) = nodes, layer
    start, stop = partition(thread, threads, len(own))
    width, zeros, leak, scale = out.shape[1], splat(0.0), splat(slope), splat(1 / (1 - dropout))
    inputs, terms = np.empty((2, _BLOCK, x.shape[1]), np.float32), np.empty((2, _BLOCK, width), np.float32)
    for first in range(start, stop, _BLOCK):
        rows = min(_BLOCK, stop - first)
        _sums_and_products(x, own, around, first, rows, inputs[0], inputs[1])
        following = min(first + _BLOCK, stop - 1)
        for term in range(2):
            soon = x[own[following] :] if term else around[following:]
            block_product(inputs[term], False, weights[term], terms[term], rows, x.shape[1], False, soon)
        for row in range(rows):
            for column in range(0, width, LANES):
                at, output_at = row * width + column, (first + row) * width + column
                a = load(terms, at) + load(biases, column)
                b = load(terms, _BLOCK * width + at) + load(biases, width + column)
                a_positive, b_positive = above(a, zeros), above(b, zeros)
                dropped = above(splat(dropout), uniform(key, output_at))
                total = choose(a_positive, a, a * leak) + choose(b_positive, b, b * leak)
                store(out, output_at, total * choose(dropped, zeros, scale))
                vector = uint64(output_at) // uint64(LANES)
                bits[vector, 0], bits[vector, 1], bits[vector, 2] = a_positive, b_positive, dropped


@parallel
def _backward(thread: int, threads: int, nodes: Any, layer: Any, bits: Any, gradient: Any, results: Any) -> None:
    """Set to_x[own] and `to_around`, and add to each thread's own copy of `to_weights` and `to_biases`.

    Shapes: weights [2, out, in], to_weights [threads, 2, in, out], to_biases [threads, 2, out].
    """
    (x, own, around), (weights, slope, dropout) = nodes, layer
    to_x, to_around, to_weights, to_biases = results[0], results[1], results[2][thread], results[3][thread]
    start, stop = partition(thread, threads, len(own))
    depth, width = x.shape[1], gradient.shape[1]
    zeros, leak, scale = splat(0.0), splat(slope), splat(1 / (1 - dropout))
    inputs, to_terms = np.empty((2, _BLOCK, depth), np.float32), np.empty((2, _BLOCK, width), np.float32)
    for first in range(start, stop, _BLOCK):
        rows = min(_BLOCK, stop - first)
        for row in range(rows):
            for column in range(0, width, LANES):
                output_at = (first + row) * width + column
                vector = uint64(output_at) // uint64(LANES)
                kept = load(gradient, output_at) * choose(bits[vector, 2], zeros, scale)
                for term in range(2):
                    to_term = choose(bits[vector, term], kept, kept * leak)
                    store(to_terms, (term * _BLOCK + row) * width + column, to_term)
                    accumulate(to_biases, term * width + column, to_term)
        _sums_and_products(x, own, around, first, rows, inputs[0], inputs[1])
        following = min(first + _BLOCK, stop - 1)
        for term in range(2):
            soon = x[own[following] :] if term else around[following:]
            block_product(inputs[term], True, to_terms[term], to_weights[term], depth, rows, True, soon)
            # From here on, `inputs` holds their gradients.
            soon = gradient[following:] if term else to_around[first:]
            block_product(to_terms[term], False, weights[term], inputs[term], rows, width, False, soon)
        for row in range(rows):
            for column in range(0, depth, LANES):
                at, around_at = own[first + row] * depth + column, (first + row) * depth + column
                to_sum, to_product = load(inputs, row * depth + column), load(inputs, (_BLOCK + row) * depth + column)
                store(to_x, at, to_sum + to_product * load(around, around_at))
                store(to_around, around_at, to_sum + to_product * load(x, at))
