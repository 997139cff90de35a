"""`kgzoo.ops.paths.row_products` without gathering either side."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kgzoo.ops.cpu.buffers import zeros_per_thread
from kgzoo.ops.cpu.launch import parallel, partition
from kgzoo.ops.cpu.simd import accumulate, load, splat, total
from kgzoo.ops.dispatch import LANES


def row_products(x: Tensor, rows: Tensor, table: Tensor, entries: Tensor) -> Tensor:
    return _RowProducts.apply(x.contiguous(), rows.contiguous(), table.contiguous(), entries.contiguous())


class _RowProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor, table: Tensor, entries: Tensor) -> Tensor:
        ctx.save_for_backward(x, rows, table, entries)
        out = x.new_empty(table.size(1), len(rows))
        products(x, rows, table, entries, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, rows, table, entries = ctx.saved_tensors
        to_x, to_table = zeros_per_thread(*x.shape), zeros_per_thread(*table.shape)
        _gradients(x, rows, table, entries, gradient.contiguous(), to_x, to_table)
        return to_x.sum(0), None, to_table.sum(0), None


@parallel
def products(thread: int, threads: int, x: Any, rows: Any, table: Any, entries: Any, out: Any) -> None:
    _, heads, width = table.shape
    start, stop = partition(thread, threads, len(rows))
    for pair in range(start, stop):
        for head in range(heads):
            left, right, product = rows[pair] * width, (entries[pair] * heads + head) * width, splat(0.0)
            for column in range(0, width, LANES):
                product += load(x, left + column) * load(table, right + column)
            out[head, pair] = total(product)


@parallel
def _gradients(
    thread: int, threads: int, x: Any, rows: Any, table: Any, entries: Any, gradient: Any, to_x: Any, to_table: Any
) -> None:
    (_, heads, width), own_x, own_table = table.shape, to_x[thread], to_table[thread]
    start, stop = partition(thread, threads, len(rows))
    for pair in range(start, stop):
        for head in range(heads):
            left, right = rows[pair] * width, (entries[pair] * heads + head) * width
            factor = splat(gradient[head, pair])
            for column in range(0, width, LANES):
                accumulate(own_x, left + column, factor * load(table, right + column))
                accumulate(own_table, right + column, factor * load(x, left + column))
