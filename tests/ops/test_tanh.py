import pytest
import torch
from torch.testing import assert_close

from kgzoo.ops import tanh as ops
from tests.kernels import reaching


@pytest.fixture(autouse=True)
def always_the_kernels():
    torch.manual_seed(0)
    with reaching("tanh"):
        yield


def test_tanh_is_within_a_millionth_and_keeps_a_nan():
    x = torch.cat([torch.linspace(-12, 12, 100_001), torch.tensor([-torch.inf, 1e30, torch.nan])]).requires_grad_()
    out = ops.tanh(x)
    assert_close(out, x.tanh(), atol=1e-6, rtol=0, equal_nan=True)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (out, x.tanh())), equal_nan=True)


def test_tanh_dot_equals_torch_in_values_and_gradients():
    z, users = torch.randn(3, 37, 9, requires_grad=True), torch.randn(37, 9, requires_grad=True)
    got, expected, direction = ops.tanh_dot(z, users), (z.tanh() * users).sum(2), torch.randn(3, 37)
    assert_close(got, expected)
    assert_close(*(torch.autograd.grad(out, [z, users], direction) for out in (got, expected)))


@pytest.mark.parametrize(("slots", "width"), [(1, 1), (4, 8), (7, 9)])
def test_the_fused_mixture_equals_its_two_steps(slots, width):
    mixture = torch.rand(5, 37), torch.randint(5, (3, slots)), torch.rand(3, slots), torch.randn(3, slots, width)
    users = torch.randn(37, width)
    assert_close(ops.mix_tanh_dot(*mixture, users), (ops.mix(*mixture).tanh() * users).sum(2))
