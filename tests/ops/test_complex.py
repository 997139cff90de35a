"""The kernels for complex vectors, against torch's own complex numbers."""

import pytest
import torch

from kgzoo.ops import complex as ops
from tests.graphs import assert_same_values_and_gradients
from tests.kernels import kernel_or_torch


def as_complex(vectors):
    return torch.complex(*vectors.chunk(2, 1))


@pytest.fixture(params=[True, False], ids=["kernels", "torch"])
def pair(request):
    torch.manual_seed(0)
    first, second = torch.randn(2, 5, 38)
    first[0] = 0
    with kernel_or_torch("complex", request.param):
        yield first.requires_grad_(), second.requires_grad_()


@pytest.mark.parametrize("conjugate", [False, True])
def test_product(pair, conjugate):
    first, second = map(as_complex, pair)
    expected = (first.conj() if conjugate else first) * second
    assert_same_values_and_gradients(ops.product(*pair, conjugate), torch.cat([expected.real, expected.imag], 1), pair)


def test_cubed_moduli(pair):
    assert_same_values_and_gradients(ops.cubed_moduli(pair[0]), as_complex(pair[0]).abs().pow(3).sum(1), pair[:1])
