"""Aggregation and edge scores over an `Adjacency`. No tensor here grows with edges × width.

Every edge-sized argument and result is in the adjacency's order. Half precision is computed in float32, since a
hub's sum would lose its small terms.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.dense import block_rows
from kgzoo.ops.dispatch import find_kernel, uncompiled


@uncompiled
def aggregate(adjacency: Adjacency, weight: Tensor | None, x: Tensor) -> Tensor:
    """out[t] = Σ weight[e] · x[source of e] over the edges into t. `None` means the adjacency's weights, or ones.

    Shapes: weight [edges], x [sources, width], out [targets, width].
    """
    x = _widen(x)
    weight = adjacency.weight if weight is None else weight
    return _Aggregate.apply(adjacency, None if weight is None else weight.to(x.dtype), x)


@uncompiled
def edge_dot(adjacency: Adjacency, query: Tensor, x: Tensor) -> Tensor:
    """out[e] = query[target of e] · x[source of e]."""
    x = _widen(x)
    return _EdgeDot.apply(adjacency, query.to(x.dtype), x)


def pair_dots(left: Tensor, left_rows: Any, right: Tensor, right_rows: Any) -> Tensor:
    """out[i] = left[left_rows[i]] · right[right_rows[i]]. Each pair is an edge, so no vector is gathered for it."""
    sources, targets = (torch.as_tensor(rows, device=left.device) for rows in (right_rows, left_rows))
    edges, order = Adjacency.sort(sources, targets, len(right), len(left))
    products = edge_dot(edges, left, right)
    return torch.zeros_like(products).index_copy(0, order, products)


@uncompiled
def edge_sum(adjacency: Adjacency, values: Tensor) -> Tensor:
    """The sum of `values`, [edges] or [edges, heads], over the edges into each target."""
    return torch.segment_reduce(_widen(values), "sum", offsets=adjacency.ptr, unsafe=True)


@uncompiled
def edge_softmax(adjacency: Adjacency, logits: Tensor) -> Tensor:
    """Softmax of `logits`, [edges] or [edges, heads], over the edges into each target.

    A logit of -inf hides its edge, and a target with only hidden edges gets zeros.
    """
    logits = _widen(logits)
    targets = adjacency.targets
    largest = torch.segment_reduce(logits.detach(), "max", offsets=adjacency.ptr, unsafe=True)
    weights = largest.nan_to_num_(neginf=0.0).neg_().index_select(0, targets).add_(logits).exp_()
    totals = edge_sum(adjacency, weights)
    return totals.masked_fill(totals == 0, 1.0).reciprocal().index_select(0, targets).mul_(weights)


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _aggregate_backwards(adjacency: Adjacency, weight: Tensor | None, x: Tensor) -> Tensor:
    reverse, order = adjacency.transposed
    # The kept transposed weights carry no gradient, so a second derivative needs fresh ones.
    if weight is None or (weight is adjacency.weight and not torch.is_grad_enabled()):
        return aggregate(reverse, None, x)
    return aggregate(reverse, weight.index_select(0, order), x)


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, adjacency: Adjacency, weight: Tensor | None, x: Tensor) -> Tensor:
        ctx.adjacency = adjacency
        ctx.save_for_backward(weight, x if ctx.needs_input_grad[1] else None)
        if not adjacency.num_edges:
            return x.new_zeros(adjacency.num_targets, x.size(1))
        # Detached, because embedding_bag leaves its fast path for inputs that need a gradient.
        return embedding_bag(
            adjacency.sources,
            x.detach().contiguous(),
            adjacency.ptr,
            mode="sum",
            per_sample_weights=None if weight is None else weight.detach().contiguous(),
            include_last_offset=True,
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, x = ctx.saved_tensors
        return (
            None,
            edge_dot(ctx.adjacency, grad, x) if ctx.needs_input_grad[1] else None,
            _aggregate_backwards(ctx.adjacency, weight, grad) if ctx.needs_input_grad[2] else None,
        )


class _EdgeDot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, adjacency: Adjacency, query: Tensor, x: Tensor) -> Tensor:
        ctx.adjacency = adjacency
        ctx.save_for_backward(query, x)
        if kernel := find_kernel("edge_dot", adjacency.num_edges * x.size(1), x):
            return kernel.edge_dot(adjacency, query, x)
        out = x.new_empty(adjacency.num_edges)
        step = block_rows(x)
        for start in range(0, len(out), step):
            edges = slice(start, start + step)
            products = query.index_select(0, adjacency.targets[edges]).mul_(x.index_select(0, adjacency.sources[edges]))
            out[edges] = products.sum(1)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, x = ctx.saved_tensors
        return (
            None,
            aggregate(ctx.adjacency, grad, x) if ctx.needs_input_grad[1] else None,
            _aggregate_backwards(ctx.adjacency, grad, query) if ctx.needs_input_grad[2] else None,
        )
