import pytest
import torch

from kgzoo.ops import Adjacency, dropout, in_row_blocks, softmax
from kgzoo.ops.cpu.buffers import empty_table
from kgzoo.ops.ridge import ridge_predictions
from kgzoo.ops.unit_rows import unit_rows
from tests.graphs import assert_same_values_and_gradients


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_of_each_column_and_keeps_the_mean(p):
    torch.manual_seed(0)
    out = dropout(torch.ones(20_001, 7), p)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    assert (out == 0).float().mean(0).tolist() == pytest.approx([p] * 7, abs=0.015)
    assert torch.equal(dropout(out, p, training=False), out)


@pytest.mark.parametrize(("rows", "width"), [(0, 16), (1, 16), (1000, 48)])
def test_an_empty_table_has_its_shape_and_starts_on_a_cache_line(rows, width):
    table = empty_table(rows, width)
    assert (table.shape, table.dtype, table.is_contiguous()) == ((rows, width), torch.float32, True)
    assert not rows or table.data_ptr() % 64 == 0


def test_blocks_change_neither_values_nor_gradients():
    inputs = [torch.randn(1100, 600, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    sizes = []

    def function(a, b):
        sizes.append(len(a))
        return (a * b).cumsum(1)

    assert_same_values_and_gradients(in_row_blocks(function, *inputs), function(*inputs), inputs)
    assert len(sizes) > 2


@pytest.mark.parametrize("kept", [0, 2**26], ids=["recomputed", "kept"])
@pytest.mark.parametrize("rows", [1, 128, 300])
def test_log_sum_exp_leaves_out_the_excluded(monkeypatch, kept, rows):
    monkeypatch.setattr(softmax, "_KEPT_FOR_BACKWARD", kept)
    monkeypatch.setattr(softmax, "_CPU_BLOCK", 1)
    torch.manual_seed(0)
    left, right = (torch.randn(n, 4, dtype=torch.float64, requires_grad=True) for n in (rows, 9))
    mask = torch.rand(rows, 9) < 0.4
    mask[-1] = rows > 1
    targets, sources = mask.nonzero().T
    got = softmax.log_sum_exp_products(left, right, Adjacency.sort(sources, targets, 9, rows)[0])
    expected = (left @ right.T).masked_fill(mask, softmax.EXCLUDED).logsumexp(1)
    assert_same_values_and_gradients(got, expected, [left, right])


def test_ridge_matches_the_closed_form():
    torch.manual_seed(0)
    dense = torch.rand(30, 12, dtype=torch.float64) * (torch.rand(30, 12) < 0.3)
    values, known = torch.randn(30, 3, dtype=torch.float64), torch.arange(30) < 24
    targets, sources = dense.nonzero().T
    features = Adjacency.sort(sources, targets, 12, 30)[0].weighted(dense[targets, sources])
    fitted, mean = dense[known], values[known].mean(0)
    coefficients = torch.linalg.solve(fitted.T @ fitted + 2 * torch.eye(12), fitted.T @ (values[known] - mean))
    torch.testing.assert_close(
        ridge_predictions(features, values, known, 2), mean + dense @ coefficients, atol=3e-3, rtol=0
    )


def test_unit_rows_has_the_derivatives_of_a_division_and_spares_a_row_of_zeros():
    x = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    assert_same_values_and_gradients(unit_rows(x), x / x.norm(dim=1, keepdim=True), [x])
    assert torch.autograd.gradgradcheck(unit_rows, [x])
    zeros = torch.zeros(1, 3, requires_grad=True)
    assert_same_values_and_gradients(unit_rows(zeros), 0 * zeros, [zeros])
