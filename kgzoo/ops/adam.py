"""AdamW for a large table of which a step reads few rows."""

from collections.abc import Callable
from typing import Any

import torch

from kgzoo.ops.dispatch import find_kernel


class TableAdamW(torch.optim.AdamW):
    """AdamW that also takes sparse gradients, and treats them as the dense ones they are.

    Unlike under `SparseAdam`, a row without a gradient still moves on its momentum.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        sparse = {}
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is None or not table.grad.is_sparse:
                    continue
                sparse[table] = table.grad
                if kernel := find_kernel("adam", table.numel(), table):
                    kernel.step(table, table.grad, self.state[table], group)
                    table.grad = None
                else:
                    table.grad = table.grad.to_dense()
        super().step()
        for table, grad in sparse.items():
            table.grad = grad
        return loss
