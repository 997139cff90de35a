"""KGCN's last activation, which is paid for each (user, item) pair and each coordinate."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding

from kgzoo.ops.dispatch import find_kernel

_FEWEST_USERS = 32


def tanh(x: Tensor) -> Tensor:
    return _Tanh.apply(x.contiguous()) if suits_kernel(x, work=x.numel()) else x.tanh()


def tanh_dot(z: Tensor, users: Tensor) -> Tensor:
    """out[v, u] = tanh(z[v, u]) · users[u]. Shapes: z [items, users, width], users [users, width]."""
    if suits_kernel(z, users, work=z.numel()):
        return _TanhDot.apply(z.contiguous(), users.contiguous())
    return (z.tanh() * users).sum(2)


def mix(powers: Tensor, rows: Tensor, counts: Tensor, values: Tensor) -> Tensor:
    """out[v, u] = the mean of values[v, k] over k, with the weights counts[v, k] · powers[rows[v, k], u]."""
    weights = embedding(rows, powers).mul_(counts[:, :, None])
    return torch.bmm((weights / weights.sum(1, keepdim=True)).mT.to(values.dtype), values)


def mix_tanh_dot(powers: Tensor, rows: Tensor, counts: Tensor, values: Tensor, users: Tensor) -> Tensor:
    """`tanh_dot(mix(...), users)`. Without gradients the CPU does both in one loop, which stores no mixture."""
    floats = powers, counts, values, users
    needs_gradient = torch.is_grad_enabled() and any(part.requires_grad for part in floats)
    if needs_gradient or not suits_kernel(*floats, work=len(values) * users.numel()) or len(users) < _FEWEST_USERS:
        return tanh_dot(mix(powers, rows, counts, values), users)
    from kgzoo.ops.cpu.tanh import mixture_dot

    out = values.new_zeros(len(values), len(users))
    mixture_dot(*(part.contiguous() for part in (powers, rows, counts, values, users.T)), out)
    return out


def suits_kernel(*tensors: Tensor, work: int, name: str = "tanh") -> bool:
    return bool(find_kernel(name, work, *tensors))


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        from kgzoo.ops.cpu.tanh import elementwise

        out = torch.empty_like(x)
        elementwise(x.view(-1), out.view(-1))
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(grad, *ctx.saved_tensors)


class _TanhDot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, users: Tensor) -> Tensor:
        from kgzoo.ops.cpu.tanh import dot_forward

        ctx.save_for_backward(z, users)
        out = z.new_empty(z.shape[:2])
        dot_forward(z, users, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        from kgzoo.ops.cpu.tanh import dot_backward

        z, users = ctx.saved_tensors
        z_grad, users_grad = torch.empty_like(z), torch.zeros_like(users)
        dot_backward(z, users, grad.contiguous(), z_grad, users_grad)
        return z_grad, users_grad
