"""A softmax's denominator estimated from partitions of the candidates."""

import torch

from kgzoo.ops import Adjacency, softmax
from tests.graphs import assert_same_values_and_gradients


def test_the_mean_over_the_draws_is_the_whole_sum(monkeypatch):
    torch.manual_seed(0)
    left, right = (torch.randn(rows, 4).mul(0.5).requires_grad_() for rows in (150, 103))
    hidden = torch.rand(150, 103) < 0.1
    targets, sources = hidden.nonzero().T
    excluded, estimates = Adjacency.sort(sources, targets, 103, 150)[0], []
    for first in range(3):
        torch.manual_seed(1)
        monkeypatch.setattr(torch, "randint", lambda *_, first=first, **__: torch.tensor(first))
        estimates.append(softmax.log_sum_exp_products(left, right, excluded, partitions=3).exp())
    assert not torch.allclose(estimates[0], estimates[1])
    whole = ((left @ right.T).exp() * ~hidden).sum(1)
    assert_same_values_and_gradients(sum(estimates) / 3 / 100, whole / 100, [left, right])


def test_every_candidate_gets_a_gradient_in_one_step():
    torch.manual_seed(0)
    left, right = torch.randn(320, 4), torch.randn(1000, 4, requires_grad=True)
    nothing = Adjacency(torch.zeros(321, dtype=torch.long), torch.zeros(0, dtype=torch.long), 1000)
    softmax.log_sum_exp_products(left, right, nothing, partitions=10).sum().backward()
    assert right.grad.any(1).all()


def test_candidates_do_not_stay_in_one_partition_together():
    torch.manual_seed(0)
    left, right = torch.zeros(1, 2), torch.zeros(12, 2, requires_grad=True)
    nothing, together = Adjacency(torch.zeros(2, dtype=torch.long), torch.zeros(0, dtype=torch.long), 12), 0
    for _ in range(300):
        (gradient,) = torch.autograd.grad(softmax.log_sum_exp_products(left + 1, right, nothing, partitions=3), right)
        together = together + gradient[:, :1] @ gradient[:, :1].T
    assert together.all()
